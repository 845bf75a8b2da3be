// Reads trees, declarations and records. parse.cpp puts whole texts together from these.
#pragma once

#include <algorithm>
#include <charconv>
#include <utility>

#include "ir/text/records.h"
#include "ir/text/spelling.h"
#include "ir/text/tokens.h"

namespace sparloom::ir::text {

using spelling::Precedence;

template <class Number>
Number number_from(std::string_view text, const Span& span) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    kernel_error(span, "this is not a valid number");
  return value;
}

// An expression, or a literal that has yet to meet its type.
struct Operand {
  Expr expr;
  std::string untyped;  // the text of a literal with no suffix

  Expr as(Type wanted) const;
  Expr beside(const Operand& other) const;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokenize(text)) {}

  void declarations();
  // All but its name and its declarations, up to `close`. Its arguments are in the order of their
  // declarations.
  void read_launch(Launch& launch, std::string_view close);
  Expr expr();
  Stmt statements(std::string_view close);
  Stmt body();

  // ---- Tokens
  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  [[noreturn]] void fail(const std::string& wanted) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  template <class Words>
  std::optional<typename Words::Key> accept_from(const Words& table) {
    for (const auto& row : table) {
      if (!row.word.empty() && accept(row.word)) return row.key;
    }
    return std::nullopt;
  }

  template <class Words>
  Words::Key expect_from(const Words& table, const std::string& wanted) {
    const auto found = accept_from(table);
    if (!found) fail(wanted);
    return *found;
  }

  const std::string& take(Token::Kind kind, const std::string& wanted);
  std::string word();
  template <class Number = int>
  Number count_after(std::string_view symbol = {}) {
    if (!symbol.empty()) expect(symbol);
    const std::string sign = accept("-") ? "-" : "";
    const Span& span = peek().span;
    return number_from<Number>(sign + take(Token::Kind::Number, "an integer"), span);
  }

  template <class Value>
  Value closed(Value value) {
    expect(")");
    return value;
  }

  // Where a node that starts at the next token is said to be. A located text gives its nodes places of their
  // own.
  Span here() const;
  Span place();
  bool accept_attribute(std::string_view key);

  // ---- Records
  // Attributes come in the order of their fields. A body is left to the caller.
  template <Record T>
  T attributes(bool has_title = true) {
    T record = {};
    bool is_first = true;
    Fields<T>::each(record, [&](std::string_view key, auto& field) {
      if constexpr (!std::same_as<decltype(field), Stmt&>) {
        if (!std::exchange(is_first, false) || !is_title(key)) {
          attribute(key, field);
        } else if (has_title) {
          read(field);
        }
      }
    });
    return record;
  }

  template <class T>
  void attribute(std::string_view key, T& field) {
    if (!accept_attribute(key)) return;
    if constexpr (std::same_as<T, bool>) {
      field = true;
      if (!peek().is("(")) return;
    }
    expect("(");
    read(field);
    expect(")");
  }

  template <class T>
  void read(T& field) {
    if constexpr (std::is_enum_v<T>) {
      field = expect_from(words_of(field), "another word");
    } else if constexpr (std::same_as<T, bool>) {
      field = accept("true");
      if (!field) expect("false");
    } else if constexpr (std::is_arithmetic_v<T>) {
      field = count_after<T>();
    } else if constexpr (Optional<T>) {
      read(field.emplace());
    } else if constexpr (List<T> && requires { std::tuple_size<T>::value; }) {
      for (auto& element : field) {
        if (&element != field.data()) expect(",");
        read(element);
      }
    } else if constexpr (List<T>) {
      if (peek().is(")")) return;
      do read(field.emplace_back());
      while (accept(","));
    } else if constexpr (Record<T>) {
      expect("{");
      field = attributes<T>();
      expect("}");
    } else {
      field = use<T>();
    }
  }

  void read(Expr& field);
  void read(Span& span);
  void read(std::string& text);
  void read(Rewrite& rewrite);

 private:
  // ---- Declarations
  // Puts the node in scope under its name as spelt, such as i'1. The node itself keeps only the hint, i.
  template <class Node>
  Identity<Node> define(Node node, Identity<Node> (*make)(Node)) {
    std::string spelt = node.name;
    node.name = spelt.substr(0, spelt.find('\''));
    const Identity<Node> named = make(std::move(node));
    scope_.emplace_back(std::move(spelt), named);
    return named;
  }

  template <class Named>
  const Named* find(std::string_view name) const {
    const auto found =
        std::find_if(scope_.rbegin(), scope_.rend(), [&](const auto& entry) { return entry.first == name; });
    return found == scope_.rend() ? nullptr : std::get_if<Named>(&found->second);
  }

  template <class Named>
  Named use() {
    const auto* found = find<Named>(peek().text);
    if (found == nullptr) fail("a declared name of the right kind");
    next();
    return *found;
  }

  Type type();
  Interval interval();
  // Returns whether a type was given.
  bool var_head(VarNode& node);
  Var declared_var();
  bool storage_attribute(Storage& storage);
  void buffer_attribute(BufferNode& node, Allocate& flags);
  Allocate declared_buffer(Space space);
  void declare_level();
  void declare_reducer();

  // ---- Expressions
  Operand operand_after(std::string_view symbol);
  std::vector<Expr> list(std::string_view close);
  std::vector<Expr> indices();
  // The infix operator that comes next, if it binds at least as tightly as `level`.
  std::optional<BinaryOp> infix(Precedence level) const;
  Operand operand(Precedence level = Precedence::Or);
  Operand number(const std::string& sign);
  Operand prefixed();
  Expr call();
  Expr reduction();
  Walk walk();
  Var loop_head(Domain& domain);
  // Whether a ':' is first or last in the brackets after the next name.
  bool starts_walk() const;

  // ---- Statements
  std::vector<Stmt> statement_list(std::string_view close);
  Sharing sharing();
  decltype(StmtNode::node) statement();
  Store store_statement();
  While while_statement();
  If if_statement();
  Let let_statement();
  For for_statement();
  Copy copy_statement();
  FetchAdd fetch_statement();
  Barrier barrier();
  Tile tile();
  Multiply multiply_statement();
  Engine engine();
  Await await_statement();
  void launch_axis(Launch& launch);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  std::vector<std::pair<std::string, std::variant<Var, Buffer, Level, Reducer>>> scope_;
  bool located_ = false;
  std::vector<std::shared_ptr<const Source>> sources_;
};

}  // namespace sparloom::ir::text
