// Writes expressions, and the heads of reductions and loops.
#include <cmath>

#include "ir/text/printer.h"

namespace sparloom::ir::text {
namespace {

using spelling::in_quotes;
using spelling::is_literal;

std::string float_text(double value, Type type) {
  std::string text =
      type == Type::F64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  return std::isfinite(value) && text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

// What one of two operands can count on the parser to infer from the other.
Type type_beside(const Expr& other) { return !other || is_literal(other) ? Type::I64 : other->type; }

bool is_wide(const Domain& domain) {
  const auto* range = std::get_if<Range>(&domain);
  const auto wide = [](const Expr& bound) { return !bound || bound->type == Type::I64; };
  return range == nullptr || (wide(range->begin) && wide(range->end) && wide(range->step));
}

}  // namespace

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

}  // namespace sparloom::ir::text
