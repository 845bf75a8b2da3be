// The printer's lines, records, names and declarations.
#include "ir/text/printer.h"

#include <algorithm>
#include <utility>

namespace sparloom::ir::text {
namespace {

using spelling::in_quotes;

std::string identifier(std::string hint) {
  std::ranges::replace_if(hint, [](char c) { return !spelling::is_word(c); }, '_');
  return hint.empty() || spelling::is_digit(hint[0]) ? "_" + hint : hint;
}

std::string interval_text(std::string_view name, const Interval& interval) {
  return interval == Interval{} ? "" : fmt::format(" @{}({}, {})", name, interval.low, interval.high);
}

}  // namespace

std::string Printer::print(const Style& style, const std::function<void(Printer&)>& write) {
  Printer scout(style);
  write(scout);
  Printer printer(style);
  printer.free_vars_ = std::move(scout.free_vars_);
  printer.free_others_ = std::move(scout.free_others_);
  printer.sources_ = std::move(scout.sources_);
  write(printer);
  return std::move(printer.text_);
}

void Printer::line(std::string_view text) {
  text_.append(2 * depth_, ' ').append(std::exchange(statement_place_, {})).append(text).append("\n");
}

void Printer::nested(const std::string& head, const std::function<void()>& write_inside, bool close) {
  line(head + "{");
  ++depth_;
  write_inside();
  --depth_;
  if (close) line("}");
}

std::string Printer::place(const Span& span) {
  if (!style_.spans || (!span.source && span.line == 0)) return "";
  const auto known = std::ranges::find(sources_, span.source.get());
  const auto number = span.source ? known - sources_.begin() + 1 : 0;
  if (span.source && known == sources_.end()) sources_.push_back(span.source.get());
  return fmt::format("${}.{}.{}", number, span.line, span.column);
}

// ---- Records

std::string Printer::value(const Expr& field) { return field ? expr(field) : ""; }

std::string Printer::value(const Span& span) { return place(span); }

std::string Printer::value(const std::string& text) {
  const bool is_plain = identifier(text) == text && std::ranges::count(spelling::kKeywords, text) == 0;
  return is_plain ? text : in_quotes(text);
}

std::string Printer::value(const Rewrite& rewrite) {
  std::string text;
  for (const Rewrite::Argument& argument : rewrite.arguments) {
    text += (text.empty() ? "" : ", ") +
            std::visit([&](const auto& each) { return this->value(each); }, argument);
  }
  const std::string at = place(rewrite.span);
  return fmt::format("{}{}({})", at.empty() ? "" : at + " ", value(rewrite.name), text);
}

// ---- Names. One is free again when its scope ends.

std::string Printer::take_name(const void* identity, const std::string& hint) {
  const std::string stem = identifier(hint);
  std::string name = stem;
  for (int n = 1; !taken_.insert(name).second; ++n)
    name = fmt::format("{}{}{}", stem, style_.as_first_release ? '_' : '\'', n);
  return names_[identity] = name;
}

std::string Printer::define(const void* identity, const std::string& hint) {
  if (const auto found = names_.find(identity); found != names_.end()) return found->second;
  scope_.push_back(identity);
  return take_name(identity, hint);
}

void Printer::close_scope(size_t size) {
  for (; scope_.size() > size; scope_.pop_back()) {
    taken_.erase(names_.at(scope_.back()));
    names_.erase(scope_.back());
  }
}

std::string Printer::name(const Var& var) {
  if (!var) return "<null>";
  if (const auto found = names_.find(var.get()); found != names_.end()) return found->second;
  free_vars_.insert(var);
  return take_name(var.get(), var->name);
}

void Printer::find_uses(const Buffer& buffer) { description(buffer); }

void Printer::find_uses(const Level& level) { attributes(*level); }

void Printer::find_uses(const Reducer& reducer) {
  const size_t length = text_.size();
  declare(reducer);
  text_.resize(length);
}

// ---- Declarations

std::string Printer::description(const Var& var, bool with_type) {
  std::string text = with_type ? fmt::format(": {}", name_of(var->type)) : "";
  text += interval_text("range", var->range);
  if (var->multiple_of != 1) text += fmt::format(" @multiple({})", var->multiple_of);
  if (var->estimate) text += fmt::format(" @about({})", *var->estimate);
  if (var->dynamic) text += " @dynamic";
  return var->label.empty() ? text : text + " @label(" + value(var->label) + ")";
}

std::string Printer::definition(const Var& var, bool with_type) {
  return var ? define(var.get(), var->name) + description(var, with_type) : "<null>";
}

std::string Printer::description(const Buffer& buffer) {
  std::string text = fmt::format(": {}", name_of(buffer->type));
  if (!buffer->shape.empty()) text += "[" + list(buffer->shape) + "]";
  if (!buffer->strides.empty()) text += " @strides(" + list(buffer->strides) + ")";
  if (const auto* sparse = std::get_if<Sparse>(&buffer->storage)) {
    text += fmt::format(" @{}{}", kFormats[sparse->format].word, sparse->has_values ? "" : " @pattern");
    if (sparse->format == SparseFormat::Bsr)
      text += fmt::format(" @block({}, {})", sparse->block[0], sparse->block[1]);
    if (sparse->is_new) text += " @new";
    if (sparse->is_sorted) text += " @sorted";
    if (!sparse->levels.empty()) text += attribute("levels", sparse->levels);
  } else if (const auto* like = std::get_if<Like>(&buffer->storage)) {
    text += attribute("like", like->pattern);
  } else if (const auto* ragged = std::get_if<Ragged>(&buffer->storage)) {
    text += attribute("ragged", ragged->group);
    if (ragged->blocks) text += attribute("blocks", ragged->blocks);
  }
  if (buffer->elements) text += attribute("elements", buffer->elements);
  if (buffer->alignment != BufferNode{}.alignment) text += fmt::format(" @align({})", buffer->alignment);
  text += interval_text("offsets", buffer->offsets) + interval_text("values", buffer->values);
  if (buffer->multiple_of != 1) text += fmt::format(" @multiple({})", buffer->multiple_of);
  if (buffer->swizzle != 0) text += fmt::format(" @swizzle({})", buffer->swizzle);
  if (buffer->coherent) text += " @coherent";
  if (buffer->constant) text += " @constant";
  text += attribute("typical_extent", buffer->typical_extent);
  return place(buffer->span).empty() ? text : text + attribute("span", buffer->span);
}

void Printer::declare(const Buffer& buffer) {
  const std::string head = "buffer " + name(buffer);
  const std::string text = head + description(buffer);
  line(buffer->space == Space::Global ? text
                                      : fmt::format("{} @{}", text, spelling::kSpaces[buffer->space].word));
}

void Printer::declare(const Level& level) {
  const std::string head = "level " + name(level);
  const std::string text = attributes(*level);
  line(head + text.substr(value(level->name).size() + 1));
}

void Printer::declare(const Reducer& reducer) {
  const size_t outer = scope_.size();
  const std::string head = "reducer " + name(reducer);
  std::string ours;
  std::string theirs;
  for (size_t cell = 0; cell < reducer->ours.size(); ++cell) {
    const Buffer& own = reducer->ours[cell];
    ours += fmt::format("{}{}: {} = {}", cell == 0 ? "" : ", ", define(own.get(), own->name),
                        name_of(own->type), expr(reducer->identity[cell], Precedence::Or, own->type));
    theirs += (cell == 0 ? "" : ", ") + definition(reducer->theirs[cell], false);
  }
  write_nested(fmt::format("{}({}; {}) ", head, ours, theirs), reducer->merge, !reducer->update);
  if (reducer->update) write_nested("} @update ", reducer->update);
  close_scope(outer);
}

void Printer::write_declarations() {
  if (style_.spans) line("located");
  for (const Source* source : sources_)
    line(fmt::format("source {} {}", in_quotes(source->name), in_quotes(source->text)));
  for (const Var& var : free_vars_) line("var " + name(var) + description(var, true));
  for (const auto& [serial, named] : free_others_)
    std::visit([&](const auto& each) { declare(each); }, named);
}

}  // namespace sparloom::ir::text
