#include "frontend/derive/expression_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "frontend/lang/domains.h"
#include "frontend/lang/precedence.h"
#include "frontend/lang/typing.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/ranges.h"

namespace sparloom::derive {
namespace {

using ir::BinaryOp;
using ir::Expr;
using ir::Type;

using lang::precedence::Level;
using enum Level;

// kAtom for those that are written as calls.
Level level_of(BinaryOp op) {
  const auto* found = std::ranges::find(lang::precedence::kOperators, op, &lang::precedence::Operator::op);
  return found != std::end(lang::precedence::kOperators) ? found->level : kAtom;
}

std::string bracketed(const auto& piece, int level) {
  return piece.level < level ? fmt::format("({})", piece.text) : piece.text;
}

// What a cast converts, if the checker would add that cast by itself beside a value of the cast's type.
Expr widened_by(const Expr& expr) {
  const auto* cast = expr.as<ir::Cast>();
  if (cast == nullptr || ir::is_half(cast->operand->type) || expr->type == Type::Bool) return {};
  return ir::wider(cast->operand->type, expr->type) == expr->type ? cast->operand : Expr();
}

bool may_wrap(const Expr& operand, Type type) {
  return ir::is_integer(operand->type) && ir::is_integer(type) &&
         !ir::range_of(type).contains(passes::Ranges().interval(operand));
}

bool is_inferred(const ir::Reduce& node) {
  if (!std::holds_alternative<ir::Range>(node.domain)) return false;
  try {
    return passes::same_domain(lang::bind_reduction({{node.var}}, node.op, node.value, node.filter)[0].domain,
                               node.domain);
  } catch (const ir::UserError&) {
    return false;
  }
}

// The order in which a let takes its variables: by the last axis that each indexes, then by name.
std::vector<size_t> parameter_order(const Part& part) {
  std::vector<size_t> order(part.parameters.size());
  std::iota(order.begin(), order.end(), 0);
  const auto last_axis = [&](size_t at) {
    size_t highest = 0;
    ir::visit_exprs(part.value, [&](const Expr& expr) {
      const auto* read = expr.as<ir::Load>();
      for (size_t axis = 0; read != nullptr && axis < read->indices.size(); ++axis) {
        if (ir::uses(read->indices[axis], part.parameters[at])) highest = std::max(highest, axis);
      }
    });
    return std::pair(highest, part.parameters[at]->name);
  };
  std::ranges::stable_sort(order, {}, last_axis);
  return order;
}

}  // namespace

ExpressionWriter::ExpressionWriter(const passes::gradient::Derived& kernel, std::vector<std::string>& lines)
    : parts_(kernel), lines_(lines) {
  for (const ir::Var& size : kernel.sizes) taken_.insert(size->name);
  for (const ir::Parameter& parameter : kernel.parameters) {
    taken_.insert(parameter.name);
    if (parameter.tensor) tensors_[parameter.tensor] = parameter.name;
  }
}

bool ExpressionWriter::declare(const ir::Buffer& tensor) {
  return !tensors_.contains(tensor) && tensors_.emplace(tensor, new_name(tensor->name)).second;
}

std::string ExpressionWriter::unused(const std::string& hint,
                                     const std::function<bool(const std::string&)>& is_used) const {
  std::string name = hint;
  for (int number = 2; name == "inf" || taken_.contains(name) || is_used(name); ++number)
    name = fmt::format("{}{}", hint, number);
  return name;
}

std::string ExpressionWriter::new_name(const std::string& hint) {
  return *taken_
              .insert(
                  unused(hint, [&](const std::string& name) { return given_to_variables_.contains(name); }))
              .first;
}

ExpressionWriter::Scope::Scope(ExpressionWriter& writer, const std::vector<ir::Var>& variables)
    : writer_(writer), outer_(writer.variables_) {
  const auto is_visible = [&](const std::string& name) {
    return std::ranges::any_of(writer.variables_, [&](const auto& entry) { return entry.second == name; });
  };
  for (const ir::Var& var : variables)
    writer.given_to_variables_.insert(writer.variables_[var] = writer.unused(var->name, is_visible));
}

std::string ExpressionWriter::name_of(const ir::Var& var) const {
  const auto found = variables_.find(var);
  return found != variables_.end() ? found->second : var->name;
}

const std::string& ExpressionWriter::name_of(const Part& part) {
  if (const auto known = lets_.find(&part); known != lets_.end()) return known->second;
  const auto* reduce = part.value.as<ir::Reduce>();
  const std::string_view kind = reduce != nullptr                ? ir::kReduceOps[reduce->op].result
                                : part.value->type == Type::Bool ? "holds"
                                                                 : "part";
  const std::string& name = lets_[&part] = new_name(part.name.empty() ? std::string(kind) : part.name);
  const Type outer_type = std::exchange(float_type_, Type::F64);
  const Scope around(*this, {});
  variables_.clear();
  const Scope scope(*this, part.parameters);
  std::vector<std::string> parameters;
  for (const size_t at : parameter_order(part)) parameters.push_back(name_of(part.parameters[at]));
  const std::string text = spelled_out(part.value).text;
  lines_.push_back(fmt::format("let {}[{}] = {}", name, fmt::join(parameters, ", "), text));
  float_type_ = outer_type;
  return name;
}

std::string ExpressionWriter::stored(const Expr& expr, const ir::Buffer& tensor) {
  const Type outer_type =
      std::exchange(float_type_, ir::is_float(tensor->type) ? ir::compute_type(tensor->type) : Type::F64);
  const auto* cast = expr.as<ir::Cast>();
  const bool is_implied = cast != nullptr && expr->type == tensor->type &&
                          !lang::is_constant(cast->operand) &&
                          (ir::is_float(tensor->type) || !ir::is_float(cast->operand->type));
  std::string text = piece(is_implied ? cast->operand : expr).text;
  float_type_ = outer_type;
  return text;
}

std::string ExpressionWriter::index(const Expr& expr) {
  const Expr narrow = widened_by(expr);
  return piece(narrow && ir::is_integer(narrow->type) ? narrow : expr).text;
}

std::string ExpressionWriter::extent(const Expr& expr) {
  uses_lets_ = false;
  std::string text = index(expr);
  uses_lets_ = true;
  return text;
}

std::string ExpressionWriter::element(const ir::Buffer& tensor, const std::vector<Expr>& indices) {
  std::vector<std::string> texts;
  texts.reserve(indices.size());
  for (const Expr& each : indices) texts.push_back(index(each));
  return fmt::format("{}[{}]", name_of(tensor), fmt::join(texts, ", "));
}

std::string ExpressionWriter::domain(const ir::Domain& domain) {
  if (const auto* bounds = std::get_if<ir::Range>(&domain)) {
    const std::string begin = index(bounds->begin);
    return fmt::format("{}..{}", begin, index(bounds->end));
  }
  const auto& [pattern, axis, fixed] = std::get<ir::Walk>(domain);
  return axis == 1 ? fmt::format("{}[{}, :]", name_of(pattern), index(fixed))
                   : fmt::format("{}[:, {}]", name_of(pattern), index(fixed));
}

ExpressionWriter::Piece ExpressionWriter::piece(const Expr& expr) {
  const std::optional<Use> use = uses_lets_ ? parts_.use_at(expr) : std::nullopt;
  if (!use) return spelled_out(expr);
  std::vector<std::string> arguments;
  for (const size_t at : parameter_order(*use->part)) arguments.push_back(name_of(use->arguments[at]));
  return {fmt::format("{}[{}]", name_of(*use->part), fmt::join(arguments, ", ")), kAtom};
}

ExpressionWriter::Piece ExpressionWriter::spelled_out(const Expr& expr) {
  return ir::match(
      expr, [&](const ir::IntConst&) { return constant(expr); },
      [&](const ir::FloatConst&) { return constant(expr); },
      [&](const ir::VarRef& node) { return Piece{name_of(node.var), kAtom}; },
      [&](const ir::Load& node) { return Piece{element(node.buffer, node.indices), kAtom}; },
      [&](const ir::Unary& node) { return unary(node); },
      [&](const ir::Binary& node) { return binary(node); },
      [&](const ir::Cast& node) { return cast(node.operand, expr->type); },
      [&](const ir::Select& node) {
        const std::string condition = value(node.condition);
        const auto [if_true, if_false] = neighbours(node.if_true, node.if_false);
        return Piece{fmt::format("select({}, {}, {})", condition, if_true.text, if_false.text), kAtom};
      },
      // What it guards fails by itself: a remainder by zero, an index of -1, or a negative power.
      [&](const ir::Check& node) { return firm(node.value); },
      [&](const ir::Reduce& node) { return reduction(node); },
      [](const auto&) -> Piece { throw ir::InternalError("a checked program holds no collective"); });
}

ExpressionWriter::Piece ExpressionWriter::firm(const Expr& expr) {
  Piece result = piece(expr);
  if (!lang::is_constant(expr) || expr->type == Type::I64 || expr->type == Type::Bool) return result;
  return {fmt::format("{}({})", ir::name_of(expr->type), result.text), kAtom};
}

std::pair<ExpressionWriter::Piece, ExpressionWriter::Piece> ExpressionWriter::neighbours(const Expr& left,
                                                                                         const Expr& right) {
  if (lang::is_constant(left) && lang::is_constant(right)) {
    Piece first = left->type == float_type_ ? constant(left) : firm(left);
    if (left->type == float_type_ && first.text.find_first_not_of("-0123456789") == std::string::npos)
      first.text += ".0";
    return {first, constant(right)};
  }
  const Expr narrow_right = lang::is_constant(left) ? Expr() : widened_by(right);
  const Expr narrow_left = lang::is_constant(right) || narrow_right ? Expr() : widened_by(left);
  const Piece first = piece(narrow_left ? narrow_left : left);
  return {first, piece(narrow_right ? narrow_right : right)};
}

ExpressionWriter::Piece ExpressionWriter::constant(const Expr& expr) const {
  if (const auto whole = ir::as_integer(expr)) {
    if (expr->type == Type::Bool) return {fmt::format("bool({})", *whole), kAtom};
    return {std::to_string(*whole), *whole < 0 ? kNegate : kAtom};
  }
  const double real = expr.as<ir::FloatConst>()->value;
  if (std::isnan(real)) return {"0.0 / 0.0", kMultiply};
  if (std::isinf(real) && taken_.contains("inf")) return {real < 0 ? "-1.0 / 0.0" : "1.0 / 0.0", kMultiply};
  const std::string text =
      expr->type == Type::F32 ? fmt::format("{}", static_cast<float>(real)) : fmt::format("{}", real);
  return {text == "-0" ? "-0.0" : text, std::signbit(real) ? kNegate : kAtom};
}

ExpressionWriter::Piece ExpressionWriter::cast(const Expr& operand, Type type) {
  Piece inner = piece(operand);
  if (ir::is_half(operand->type) && type == Type::F32) return inner;
  if (may_wrap(operand, type)) {
    // A cast that is written out saturates, so it is given a value that fits.
    const auto [low, high] = ir::range_of(type);
    inner.text = fmt::format("((i64({0}) + {1}) & {2}) - {1}", inner.text, -low, high - low);
  }
  return {fmt::format("{}({})", ir::name_of(type), inner.text), kAtom};
}

ExpressionWriter::Piece ExpressionWriter::unary(const ir::Unary& node) {
  const Piece operand = firm(node.operand);
  if (node.op == ir::UnaryOp::Not) return {fmt::format("not {}", bracketed(operand, kNot)), kNot};
  // The sign of a product is that of its first factor, whichever way it is grouped.
  if (node.op == ir::UnaryOp::Negate) {
    const bool is_product = ir::is_float(node.operand->type) && operand.level == kMultiply &&
                            operand.text.find('%') == std::string::npos && operand.text[0] != '-';
    return is_product ? Piece{fmt::format("-{}", operand.text), kMultiply}
                      : Piece{fmt::format("-{}", bracketed(operand, kAtom)), kNegate};
  }
  return {fmt::format("{}({})", ir::kUnaryOps[node.op].word, operand.text), kAtom};
}

ExpressionWriter::Piece ExpressionWriter::binary(const ir::Binary& node) {
  const auto [left, right] = neighbours(node.left, node.right);
  const std::string_view word = ir::kBinaryOps[node.op].word;
  const Level level = level_of(node.op);
  if (level == kAtom) return {fmt::format("{}({}, {})", word, left.text, right.text), kAtom};
  const bool is_order = node.op == BinaryOp::Less || node.op == BinaryOp::LessEqual;
  if (is_order && lang::is_constant(node.left)) {
    return {fmt::format("{} {} {}", bracketed(right, level + 1),
                        node.op == BinaryOp::Less ? ">" : ">=", bracketed(left, level + 1)),
            level};
  }
  // Comparisons chain, so neither side of one may be another.
  return {fmt::format("{} {} {}", bracketed(left, level == kCompare ? level + 1 : level), word,
                      bracketed(right, level + 1)),
          level};
}

ExpressionWriter::Piece ExpressionWriter::reduction(const ir::Reduce& node) {
  const std::string over = is_inferred(node) ? "" : " in " + domain(node.domain);
  const std::string empty = node.empty ? ", empty = " + piece(node.empty).text : "";
  const Scope scope(*this, {node.var});
  const std::string term = value(node.value);
  const std::string filter = node.filter ? " if " + value(node.filter) : "";
  return {fmt::format("{}({} for {}{}{}{})", ir::kReduceOps[node.op].word, term, name_of(node.var), over,
                      filter, empty),
          kAtom};
}

}  // namespace sparloom::derive
