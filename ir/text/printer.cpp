#include "ir/text/printer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/build.h"

namespace sparloom::ir::text {
namespace {

std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') result += '\\';
    result += c == '\n' ? 'n' : c;
  }
  return result + '"';
}

std::string identifier(std::string hint) {
  std::ranges::replace_if(hint, [](char c) { return !spelling::is_word(c); }, '_');
  return hint.empty() || spelling::is_digit(hint[0]) ? "_" + hint : hint;
}

std::string float_text(double value, Type type) {
  std::string text =
      type == Type::F64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  return std::isfinite(value) && text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string interval_text(std::string_view name, const Interval& interval) {
  return interval == Interval{} ? "" : fmt::format(" @{}({}, {})", name, interval.low, interval.high);
}

std::string sharing_text(Sharing sharing) {
  return sharing == Sharing::Unknown ? "" : fmt::format(" @{}", spelling::kSharings[sharing].word);
}

bool is_literal(const Expr& expr) {
  return expr.as<IntConst>() != nullptr || expr.as<FloatConst>() != nullptr;
}

// What one of two operands can count on the parser to infer from the other.
Type type_beside(const Expr& other) { return !other || is_literal(other) ? Type::I64 : other->type; }

bool is_wide(const Domain& domain) {
  const auto* range = std::get_if<Range>(&domain);
  const auto wide = [](const Expr& bound) { return !bound || bound->type == Type::I64; };
  return range == nullptr || (wide(range->begin) && wide(range->end) && wide(range->step));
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

std::string Printer::expr(const Expr& value, Precedence context, Type wanted) {
  if (!value) return "<null>";
  Text text = match(value, [&](const auto& node) { return spell(node, value->type); });
  const bool has_fraction = value.as<FloatConst>() != nullptr;
  if (is_literal(value) && value->type != Type::Bool &&
      value->type != spelling::literal_type(has_fraction, wanted)) {
    text.text += fmt::format("_{}", name_of(value->type));
  }
  if (const std::string at = place(value->span); !at.empty())
    return at + (text.level < Precedence::Atom ? " (" + text.text + ")" : " " + text.text);
  return text.level < context ? "(" + text.text + ")" : text.text;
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

// ---- Expressions

std::string Printer::list(const std::vector<Expr>& values) {
  std::string text;
  for (const Expr& value : values) text += (text.empty() ? "" : ", ") + expr(value);
  return text;
}

std::string Printer::access(const Buffer& buffer, const std::vector<Expr>& indices) {
  const std::string text = name(buffer);
  return indices.empty() ? text : text + "[" + list(indices) + "]";
}

std::string Printer::pair(const Expr& left, const Expr& right) {
  const std::string text = expr(left, Precedence::Or, type_beside(right));
  return text + ", " + expr(right, Precedence::Or, type_beside(left));
}

std::string Printer::domain_text(const Domain& domain, Type type) {
  return std::visit(Overloaded{[&](const Range& range) {
                                 std::string text = expr(range.begin, Precedence::Or, type) + "..";
                                 text += expr(range.end, Precedence::Or, type);
                                 const std::string step = expr(range.step, Precedence::Or, type);
                                 if (step != "1") text += " step " + step;
                                 if (!range.level) return text;
                                 const std::string level = name(range.level);
                                 return text + " @line(" + level + ", " + expr(range.line) + ")";
                               },
                               [&](const Walk& walk) {
                                 const std::string pattern = name(walk.pattern);
                                 const std::string fixed = expr(walk.fixed);
                                 return pattern +
                                        (walk.axis == 1 ? "[" + fixed + ", :]" : "[:, " + fixed + "]");
                               }},
                    domain);
}

std::string Printer::loop_head(const Var& var, const Domain& domain) {
  const Type type = var ? var->type : Type::I64;
  const std::string over = domain_text(domain, type);
  return "for " + definition(var, type != Type::I64 || !is_wide(domain)) + " in " + over;
}

Text Printer::spell(const IntConst& node, Type type) {
  if (type == Type::Bool) return {node.value != 0 ? "true" : "false"};
  return {std::to_string(node.value)};
}

Text Printer::spell(const FloatConst& node, Type type) { return {float_text(node.value, type)}; }

Text Printer::spell(const VarRef& node, Type) { return {name(node.var)}; }

Text Printer::spell(const Load& node, Type) { return {access(node.buffer, node.indices)}; }

Text Printer::spell(const Cast& node, Type type) {
  return {fmt::format("{}({})", name_of(type), expr(node.operand))};
}

Text Printer::spell(const Vote& node, Type) {
  return {fmt::format("vote({}, {})", expr(node.condition), node.width)};
}

Text Printer::spell(const Shuffle& node, Type) {
  return {fmt::format("shuffle({}, {}, {})", expr(node.value), node.distance, node.width)};
}

Text Printer::spell(const Unary& node, Type) {
  if (node.op == UnaryOp::Not) return {"not " + expr(node.operand, Precedence::Not), Precedence::Not};
  if (node.op == UnaryOp::Negate && !is_literal(node.operand)) {
    return {"-" + expr(node.operand, Precedence::Atom), Precedence::Prefix};
  }
  return {fmt::format("{}({})", kUnaryOps[node.op].word, expr(node.operand))};
}

Text Printer::spell(const Binary& node, Type type) {
  const std::string_view word = kBinaryOps[node.op].word;
  const Precedence level = spelling::precedence_of(node.op);
  if (level == Precedence::Atom) return {fmt::format("{}({})", word, pair(node.left, node.right))};
  const Precedence inner = spelling::tighter(level);
  const std::string left =
      expr(node.left, level == Precedence::Compare ? inner : level, type_beside(node.right));
  const std::string right = expr(node.right, inner, type_beside(node.left));
  const bool marked = node.may_wrap && spelling::has_wrapping_form(node.op) && is_integer(type);
  return {fmt::format("{} {}{} {}", left, word, marked ? "%" : "", right), level};
}

Text Printer::spell(const Select& node, Type) {
  const std::string condition = expr(node.condition);
  return {fmt::format("select({}, {})", condition, pair(node.if_true, node.if_false))};
}

Text Printer::spell(const Check& node, Type type) {
  std::string text = std::string(spelling::kDemands[node.demand].word) + "(" + expr(node.value);
  for (const Expr& bound : {node.begin, node.end}) text += ", " + expr(bound, Precedence::Or, type);
  text += ", " + in_quotes(node.message);
  if (node.position) text += ", " + expr(node.position);
  return {text + ")"};
}

Text Printer::spell(const Reduce& node, Type type) {
  const size_t outer = scope_.size();
  std::string text = fmt::format("{}({}", kReduceOps[node.op].word, loop_head(node.var, node.domain));
  if (node.filter) text += " if " + expr(node.filter);
  text += ": " + expr(node.value);
  close_scope(outer);
  if (node.empty) text += ", empty = " + expr(node.empty, Precedence::Or, type);
  return {text + ")"};
}

// ---- Statements

void Printer::write_statements(const Stmt& body) {
  const size_t outer = scope_.size();
  const auto* block = body.as<Block>();
  for (const Stmt& stmt : block != nullptr ? block->statements : std::vector{body}) {
    if (!stmt) continue;
    const std::string at = place(stmt->span);
    statement_place_ = at.empty() ? "" : at + " ";
    match(stmt, [&](const auto& node) { write(node); });
  }
  close_scope(outer);
}

void Printer::write_nested(const std::string& head, const Stmt& body, bool close) {
  nested(head, [&] { write_statements(body); }, close);
}

void Printer::write(const Let& node) {
  const Type type = node.var ? node.var->type : Type::I64;
  const bool with_type = !node.value || type != node.value->type;
  const std::string value = expr(node.value, Precedence::Or, with_type ? type : Type::I64);
  line("let " + definition(node.var, with_type) + " = " + value);
}

void Printer::write(const Allocate& node) {
  const std::string rest = description(node.buffer);
  line(fmt::format("{} {}{}{}{}{}", spelling::kSpaces[node.buffer->space].word,
                   define(node.buffer.get(), node.buffer->name), rest, node.zeroed ? " @zeroed" : "",
                   node.uniform ? " @uniform" : "", node.cleared ? " @cleared" : ""));
}

void Printer::write(const Store& node) {
  const std::string target = access(node.buffer, node.indices);
  const Type type = node.op == StoreOp::Assign ? node.buffer->type : compute_type(node.buffer->type);
  line(fmt::format("{} {} {}{}", target, kStoreOps[node.op].word, expr(node.value, Precedence::Or, type),
                   sharing_text(node.sharing)));
}

void Printer::write(const Copy& node) {
  const std::string target = access(node.target, node.target_indices);
  const std::string source = access(node.source, node.source_indices);
  line(fmt::format("copy {} {} = {}{}{}", node.count, target, source,
                   node.condition ? " where " + expr(node.condition) : "", sharing_text(node.sharing)));
}

void Printer::write(const Multiply& node) {
  std::vector<std::string> tiles;
  for (const Tile* tile : {&node.sums, &node.left, &node.right})
    tiles.push_back(access(tile->buffer, tile->indices) + (tile->transposed ? " @transposed" : ""));
  line(fmt::format("multiply {} by {} in {} {} += {} * {}", node.rows, node.columns, node.width, tiles[0],
                   tiles[1], tiles[2]));
}

void Printer::write(const Async& node) {
  write_nested(fmt::format("async {} ", spelling::kEngines[node.engine].word), node.body);
}

void Printer::write(const Await& node) {
  line(fmt::format("await {} {}{}{}", spelling::kEngines[node.engine].word, node.pending,
                   node.reason.empty() ? "" : " " + in_quotes(node.reason),
                   node.sums.empty() ? "" : attribute("sums", node.sums)));
}

void Printer::write(const FetchAdd& node) {
  const std::string target = access(node.target, node.target_indices);
  const std::string counter = access(node.counter, node.indices);
  line(fmt::format("fetch {} = {} += {}", target, counter,
                   expr(node.amount, Precedence::Or, node.counter->type)));
}

void Printer::write(const For& node) {
  std::string tail;
  if (node.kind != LoopKind::Serial) {
    tail = fmt::format(" {}{}", is_bound_loop(node.kind) ? "bind " : "", kLoopKinds[node.kind].word);
  }
  for (const Accumulator& accumulator : node.accumulators) {
    const std::string reducer = name(accumulator.reducer);
    tail += attribute(reducer, accumulator.state);
  }
  const size_t outer = scope_.size();
  write_nested(loop_head(node.var, node.domain) + tail + " ", node.body);
  close_scope(outer);
}

void Printer::write(const If& node) {
  const std::string tail =
      node.tail == Tail::None ? "" : fmt::format("@{} ", spelling::kTails[node.tail].word);
  write_nested("if " + expr(node.condition) + " " + tail, node.then_body, !node.else_body);
  if (node.else_body) write_nested("} else ", node.else_body);
}

void Printer::write(const Barrier& node) {
  std::string text = std::to_string(node.width);
  if (node.width == kBlockWidth) text = "block";
  if (node.width == kWarpWidth) text = "warp";
  line("sync " + text + (node.reason.empty() ? "" : " " + in_quotes(node.reason)) +
       (node.publishes_tiles ? " @publishes_tiles" : ""));
}

void Printer::write(const Arrive& node) {
  const std::string cell = access(node.counter, node.indices);
  write_nested("arrive " + cell + " of " + expr(node.expected) + " ", node.last);
}

void Printer::write(const Prefetch& node) { line("prefetch " + access(node.buffer, node.indices)); }

void Printer::write(const While& node) {
  write_nested("while " + expr(node.condition) + (node.may_not_end ? " @may_not_end " : " "), node.body);
}

void Printer::write(const Block& node) { write_nested("", make_stmt(node)); }

void Printer::write_axis(std::string_view kind, int axis, const Var& var, const std::string& extent) {
  if (!var && extent == "1") return;
  line(fmt::format("{}.{}{} < {}", kind, "xyz"[axis],
                   var ? " " + definition(var, var->type != Type::I64) : "", extent));
}

void Printer::write_launch(const Launch& launch) {
  std::vector<Buffer> streamed;
  for (const LaunchBuffer& argument : launch.buffers) {
    if (argument.streamed) streamed.push_back(argument.buffer);
  }
  for (const std::string& heading : launch.heading) line("heading " + in_quotes(heading));
  for (const Note& remark : launch.remarks) line("remark" + attributes(remark));
  for (const BarrierDecision& decision : launch.barriers) line("decision" + attributes(decision));
  if (!streamed.empty()) line("streams " + value(streamed));
  if (launch.has_threads) line("threaded");
  if (launch.needs_barriers) line("needs_barriers");
  if (launch.resident_blocks > 0) line(fmt::format("resident {}", launch.resident_blocks));
  const size_t outer = scope_.size();
  for (int axis = 0; axis < 3; ++axis)
    write_axis("block", axis, launch.block_vars[axis], launch.grid[axis] ? expr(launch.grid[axis]) : "1");
  for (int axis = 0; axis < 3; ++axis)
    write_axis("thread", axis, launch.thread_vars[axis], std::to_string(launch.block[axis]));
  write_statements(launch.body);
  close_scope(outer);
}

}  // namespace sparloom::ir::text
