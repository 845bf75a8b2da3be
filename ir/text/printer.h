// Writes trees, declarations and records. print.cpp puts whole texts together from these.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <map>
#include <set>

#include "ir/text/print.h"
#include "ir/text/records.h"
#include "ir/text/spelling.h"

namespace sparloom::ir::text {

using spelling::Precedence;

struct Text {
  std::string text;
  Precedence level = Precedence::Atom;
};

class Printer {
 public:
  explicit Printer(const Style& style) : style_(style) {
    if (!style.as_first_release)
      taken_.insert(spelling::kLaterKeywords.begin(), spelling::kLaterKeywords.end());
  }

  // A first printing finds what is free, so that the second can name and declare it before all else.
  static std::string print(const Style& style, const std::function<void(Printer&)>& write);
  std::string expr(const Expr& value, Precedence context = Precedence::Or, Type wanted = Type::I64);
  void line(std::string_view text);
  void nested(const std::string& head, const std::function<void()>& write_inside, bool close = true);
  // Empty if the style has no spans.
  std::string place(const Span& span);
  // In order of creation, so each comes after those that it uses.
  void write_declarations();
  void write_statements(const Stmt& body);
  void write_nested(const std::string& head, const Stmt& body, bool close = true);
  // All but its name and its declarations. Its arguments follow from its body.
  void write_launch(const Launch& launch);

  // ---- Records
  // The fields that are not as they start, each after a space. A body is left to the caller.
  template <Record T>
  std::string attributes(const T& record) {
    const T blank = {};
    std::vector<std::string> defaults;
    Fields<T>::each(
        blank, [&](std::string_view key, const auto& field) { defaults.push_back(attribute(key, field)); });
    std::string text;
    size_t at = 0;
    Fields<T>::each(record, [&](std::string_view key, const auto& field) {
      const std::string own = attribute(key, field);
      if (at++ == 0 && is_title(key)) {
        text += " " + value(field);
      } else if (own != defaults[at - 1] && key != "serial") {
        text += own;
      }
    });
    return text;
  }

  template <class T>
  std::string attribute(std::string_view key, const T& field) {
    if constexpr (Optional<T>) {
      return field ? attribute(key, *field) : "";
    } else if constexpr (std::same_as<T, Stmt>) {
      return "";
    } else {
      const std::string text = value(field);
      return std::same_as<T, bool> && text == "true" ? fmt::format(" @{}", key)
                                                     : fmt::format(" @{}({})", key, text);
    }
  }

  template <class T>
  std::string value(const T& field) {
    if constexpr (std::is_enum_v<T>) {
      return std::string(words_of(field)[field].word);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return fmt::format("{}", field);
    } else if constexpr (Optional<T>) {
      return field ? value(*field) : "none";
    } else if constexpr (List<T>) {
      std::string text;
      for (const auto& element : field) text += (&element == field.data() ? "" : ", ") + value(element);
      return text;
    } else if constexpr (Record<T>) {
      return "{" + attributes(field) + " }";
    } else if constexpr (std::same_as<T, Stmt>) {
      return "";
    } else {
      return field ? name(field) : "";
    }
  }

  std::string value(const Expr& field);
  std::string value(const Span& span);
  static std::string value(const std::string& text);
  std::string value(const Rewrite& rewrite);

 private:
  // ---- Names. One is free again when its scope ends.
  std::string take_name(const void* identity, const std::string& hint);
  std::string define(const void* identity, const std::string& hint);
  void close_scope(size_t size);
  std::string name(const Var& var);
  template <class Node>
  std::string name(const Identity<Node>& named) {
    if (!named) return "<null>";
    if (const auto found = names_.find(named.get()); found != names_.end()) return found->second;
    free_others_.emplace(named->serial, named);
    std::string text = take_name(named.get(), named->name);
    find_uses(named);
    return text;
  }

  void find_uses(const Buffer& buffer);
  void find_uses(const Level& level);
  void find_uses(const Reducer& reducer);

  // ---- Declarations
  std::string description(const Var& var, bool with_type);
  std::string definition(const Var& var, bool with_type);
  std::string description(const Buffer& buffer);
  void declare(const Buffer& buffer);
  void declare(const Level& level);
  void declare(const Reducer& reducer);

  // ---- Expressions
  std::string list(const std::vector<Expr>& values);
  std::string access(const Buffer& buffer, const std::vector<Expr>& indices);
  std::string pair(const Expr& left, const Expr& right);
  std::string domain_text(const Domain& domain, Type type);
  std::string loop_head(const Var& var, const Domain& domain);
  static Text spell(const IntConst& node, Type type);
  static Text spell(const FloatConst& node, Type type);
  Text spell(const VarRef& node, Type);
  Text spell(const Load& node, Type);
  Text spell(const Cast& node, Type type);
  Text spell(const Vote& node, Type);
  Text spell(const Shuffle& node, Type);
  Text spell(const Unary& node, Type);
  Text spell(const Binary& node, Type type);
  Text spell(const Select& node, Type);
  Text spell(const Check& node, Type type);
  Text spell(const Reduce& node, Type type);

  // ---- Statements
  void write(const Let& node);
  void write(const Allocate& node);
  void write(const Store& node);
  void write(const Copy& node);
  void write(const For& node);
  void write(const If& node);
  void write(const Barrier& node);
  void write(const Arrive& node);
  void write(const Multiply& node);
  void write(const Async& node);
  void write(const Await& node);
  void write(const FetchAdd& node);
  void write(const Prefetch& node);
  void write(const While& node);
  void write(const Block& node);
  void write_axis(std::string_view kind, int axis, const Var& var, const std::string& extent);

  Style style_;
  std::string statement_place_;  // for the next line
  std::vector<const Source*> sources_;
  std::string text_;
  size_t depth_ = 0;
  std::map<const void*, std::string> names_;
  std::set<std::string> taken_{spelling::kKeywords.begin(), spelling::kKeywords.end()};
  std::vector<const void*> scope_;
  std::set<Var> free_vars_;
  std::map<uint64_t, std::variant<Buffer, Level, Reducer>> free_others_;  // by serial
};

}  // namespace sparloom::ir::text
