#include "frontend/dsl/state.h"
#include "frontend/errors/errors.h"

namespace sparloom {

namespace syntax = lang::syntax;

namespace dsl {

ir::Span span_of(Location where) {
  return ir::span_in_file(where.file_name(), static_cast<int>(where.line()),
                          static_cast<int>(where.column()));
}

syntax::Name new_name(std::string_view text, Location where) {
  static std::atomic<uint64_t> objects = 0;
  return {std::string(text), span_of(where), {++objects}};
}

syntax::Name new_unnamed(std::string_view hint, Location where) {
  syntax::Name name = new_name(hint, where);
  name.origin.unnamed = true;
  return name;
}

Expr use_of(const syntax::Name& name, Location where) {
  return make(syntax::Identifier{name.text, name.origin}, where);
}

Expr make(decltype(syntax::ExprNode::node) node, Location where) {
  return Expr(
      std::make_shared<const Expr::State>(Expr::State{syntax::make_expr(std::move(node), span_of(where))}));
}

syntax::Expr syntax_of(const Operand& operand) {
  const syntax::Expr& expr = operand.expr.state().syntax;
  const bool leaf = expr->depth == 1 && expr.as<syntax::Access>() == nullptr;
  return leaf ? syntax::make_expr(expr->node, span_of(operand.where)) : expr;
}

syntax::Name name_of(const Index& variable, Location where) {
  const auto* identifier = variable.state().syntax.as<syntax::Identifier>();
  if (identifier == nullptr)
    ir::kernel_error(span_of(where), "this Index has been overwritten with an expression");
  return {identifier->name, span_of(where), identifier->origin};
}

}  // namespace dsl

namespace {

using dsl::syntax_of;
using ir::BinaryOp;

Expr identifier(std::string_view name, Location where) {
  return guarded([&] { return dsl::use_of(dsl::new_name(name, where), where); });
}

Expr unary(ir::UnaryOp op, const Operand& operand) {
  return guarded([&] { return dsl::make(syntax::Unary{op, syntax_of(operand)}, operand.where); });
}

Expr binary(BinaryOp op, const Operand& left, const Operand& right) {
  return guarded(
      [&] { return dsl::make(syntax::Binary{op, syntax_of(left), syntax_of(right)}, right.where); });
}

Expr call(std::string_view name, std::initializer_list<Operand> arguments) {
  return guarded([&] {
    syntax::Call node = {std::string(name)};
    for (const Operand& argument : arguments) node.arguments.push_back(syntax_of(argument));
    return dsl::make(std::move(node), arguments.begin()->where);
  });
}

Expr reduce(ir::ReduceOp op, const Operand& value, const Over& domain) {
  return guarded([&] {
    syntax::Reduction node = domain.state().clause;
    node.op = op;
    node.value = syntax_of(value);
    return dsl::make(std::move(node), value.where);
  });
}

Over make_over(syntax::Reduction clause) {
  return Over(std::make_shared<const Over::State>(Over::State{std::move(clause)}));
}

Over make_over(const Index& variable, Location where, syntax::Domain domain) {
  return make_over({.variable = dsl::name_of(variable, where), .domain = std::move(domain)});
}

}  // namespace

Expr Expr::integer(int64_t value, bool is_unsigned, Location where) {
  return guarded([&] {
    if (is_unsigned && value < 0) ir::kernel_error(dsl::span_of(where), "this number does not fit in i64");
    return dsl::make(syntax::Integer{value}, where);
  });
}

Expr Expr::real(double value, Location where) {
  return guarded([&] { return dsl::make(syntax::Real{value}, where); });
}

Size::Size(std::string_view name, Location where) : Expr(identifier(name, where)) {}
Index::Index(Location where)
    : Expr(guarded([&] { return dsl::use_of(dsl::new_unnamed("i", where), where); })) {}
Index::Index(std::string_view name, Location where) : Expr(identifier(name, where)) {}

Expr operator+(const Operand& left, const Operand& right) { return binary(BinaryOp::Add, left, right); }
Expr operator-(const Operand& left, const Operand& right) { return binary(BinaryOp::Sub, left, right); }
Expr operator*(const Operand& left, const Operand& right) { return binary(BinaryOp::Mul, left, right); }
Expr operator/(const Operand& left, const Operand& right) { return binary(BinaryOp::Div, left, right); }
Expr operator%(const Operand& left, const Operand& right) { return binary(BinaryOp::Mod, left, right); }
Expr operator&(const Operand& left, const Operand& right) { return binary(BinaryOp::BitAnd, left, right); }
Expr operator|(const Operand& left, const Operand& right) { return binary(BinaryOp::BitOr, left, right); }
Expr operator^(const Operand& left, const Operand& right) { return binary(BinaryOp::BitXor, left, right); }
Expr operator<<(const Operand& left, const Operand& right) {
  return binary(BinaryOp::ShiftLeft, left, right);
}
Expr operator>>(const Operand& left, const Operand& right) {
  return binary(BinaryOp::ShiftRight, left, right);
}
Expr operator<(const Operand& left, const Operand& right) { return binary(BinaryOp::Less, left, right); }
Expr operator<=(const Operand& left, const Operand& right) {
  return binary(BinaryOp::LessEqual, left, right);
}
Expr operator>(const Operand& left, const Operand& right) { return right < left; }
Expr operator>=(const Operand& left, const Operand& right) { return right <= left; }
Expr operator==(const Operand& left, const Operand& right) { return binary(BinaryOp::Equal, left, right); }
Expr operator!=(const Operand& left, const Operand& right) { return binary(BinaryOp::NotEqual, left, right); }
Expr operator&&(const Operand& left, const Operand& right) { return binary(BinaryOp::And, left, right); }
Expr operator||(const Operand& left, const Operand& right) { return binary(BinaryOp::Or, left, right); }
Expr operator!(const Operand& operand) { return unary(ir::UnaryOp::Not, operand); }
Expr operator-(const Operand& operand) { return unary(ir::UnaryOp::Negate, operand); }

Over over(const Index& variable, Location where) {
  return guarded([&] { return make_over(variable, where, {}); });
}

Over over(const Index& variable, const Operand& begin, const Operand& end) {
  return guarded([&] { return make_over(variable, begin.where, {syntax_of(begin), syntax_of(end)}); });
}

Over over(const Index& variable, const Operand& entries) {
  return guarded([&] { return make_over(variable, entries.where, {syntax_of(entries)}); });
}

Over Over::where(const Operand& condition) const {
  return guarded([&] {
    syntax::Reduction clause = state_->clause;
    const syntax::Expr added = syntax_of(condition);
    clause.filter = clause.filter
                        ? syntax::make_expr(syntax::Binary{BinaryOp::And, clause.filter, added}, added->span)
                        : added;
    return make_over(std::move(clause));
  });
}

Over Over::if_empty(const Operand& value) const {
  return guarded([&] {
    syntax::Reduction clause = state_->clause;
    clause.empty = syntax_of(value);
    return make_over(std::move(clause));
  });
}

Expr sum(const Operand& value, const Over& domain) { return reduce(ir::ReduceOp::Sum, value, domain); }
Expr prod(const Operand& value, const Over& domain) { return reduce(ir::ReduceOp::Prod, value, domain); }
Expr max(const Operand& value, const Over& domain) { return reduce(ir::ReduceOp::Max, value, domain); }
Expr min(const Operand& value, const Over& domain) { return reduce(ir::ReduceOp::Min, value, domain); }
Expr mean(const Operand& value, const Over& domain) { return reduce(ir::ReduceOp::Mean, value, domain); }
Expr var(const Operand& value, const Over& domain) { return reduce(ir::ReduceOp::Variance, value, domain); }
Expr logsumexp(const Operand& value, const Over& domain) {
  return reduce(ir::ReduceOp::LogSumExp, value, domain);
}
Expr argmax(const Operand& value, const Over& domain) { return reduce(ir::ReduceOp::ArgMax, value, domain); }
Expr argmin(const Operand& value, const Over& domain) { return reduce(ir::ReduceOp::ArgMin, value, domain); }

Expr max(const Operand& left, const Operand& right) { return call("max", {left, right}); }
Expr min(const Operand& left, const Operand& right) { return call("min", {left, right}); }
Expr ceil_div(const Operand& left, const Operand& right) { return call("ceil_div", {left, right}); }
Expr select(const Operand& condition, const Operand& if_true, const Operand& if_false) {
  return call("select", {condition, if_true, if_false});
}
Expr cast(Type type, const Operand& value) { return call(ir::name_of(static_cast<ir::Type>(type)), {value}); }
Expr cast(const TypeParameter& type, const Operand& value) { return call(type.name(), {value}); }
Expr pow(const Operand& base, const Operand& exponent) { return binary(BinaryOp::Pow, base, exponent); }
Expr atan2(const Operand& y, const Operand& x) { return binary(BinaryOp::Atan2, y, x); }
Expr abs(const Operand& value) { return call("abs", {value}); }
Expr exp(const Operand& value) { return call("exp", {value}); }
Expr log(const Operand& value) { return call("log", {value}); }
Expr sqrt(const Operand& value) { return call("sqrt", {value}); }
Expr tanh(const Operand& value) { return call("tanh", {value}); }
Expr erf(const Operand& value) { return call("erf", {value}); }
Expr floor(const Operand& value) { return call("floor", {value}); }
Expr ceil(const Operand& value) { return call("ceil", {value}); }
Expr round(const Operand& value) { return call("round", {value}); }
Expr rsqrt(const Operand& value) { return call("rsqrt", {value}); }
Expr expm1(const Operand& value) { return call("expm1", {value}); }
Expr log1p(const Operand& value) { return call("log1p", {value}); }
Expr sin(const Operand& value) { return call("sin", {value}); }
Expr cos(const Operand& value) { return call("cos", {value}); }
Expr isnan(const Operand& value) { return call("isnan", {value}); }
Expr wrap(const Operand& index) { return call("wrap", {index}); }
Expr clamp(const Operand& index) { return call("clamp", {index}); }

}  // namespace sparloom
