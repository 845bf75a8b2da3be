#include "frontend/lang/expressions.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/lang/limits.h"
#include "frontend/lang/lints.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/extents.h"
#include "passes/coiteration/places.h"

namespace sparloom::lang {
namespace {

using ir::BinaryOp;
using ir::Span;

void require_indices(const std::string& name, size_t wanted, size_t given, const Span& span) {
  if (wanted == given) return;
  ir::kernel_error(
      span, fmt::format("'{}' takes {} {}, not {}", name, wanted, wanted == 1 ? "index" : "indices", given));
}

// `wrap(position)` or `clamp(position)` on an axis of this extent.
ir::Expr confine(const std::string& how, const ir::Expr& position, const ir::Expr& extent,
                 const std::string& tensor, const Span& span) {
  const auto apply = [&](BinaryOp op, const ir::Expr& left, const ir::Expr& right) {
    return ir::make_expr(ir::Binary{op, left, right, true}, ir::Type::I64, span);
  };
  ir::Expr count = extent;
  if (ir::as_integer(extent).value_or(0) < 1) {
    const ir::Check nonempty = {
        extent,
        ir::integer(1),
        ir::integer(std::numeric_limits<int64_t>::max()),
        {},
        fmt::format("'{}' on an empty axis of '{}': its extent is {{value}}", how, tensor)};
    count = ir::make_expr(nonempty, ir::Type::I64, span);
  }
  if (how == "wrap") return apply(BinaryOp::Mod, position, count);
  return apply(BinaryOp::Min, apply(BinaryOp::Max, position, ir::integer(0)), count - 1);
}

}  // namespace

ir::Type Context::resolve(const syntax::ElementType& type) const {
  if (!type.parameter) return type.fixed;
  const auto found = types.find(type.parameter->text);
  if (found != types.end()) return found->second;
  ir::kernel_error(type.parameter->span,
                   fmt::format("'{}' is a type parameter of another kernel", type.parameter->text));
}

void Context::note_counter(const ir::Var& var) {
  ranges.define(var, ir::range(ir::integer(-kMaxBound), ir::integer(kMaxBound + 1)));
}

const Symbol& find_symbol(const Scopes& scopes, const syntax::Name& name) {
  if (const Symbol* symbol = scopes.find(name.text, name.origin)) return *symbol;
  if (name.origin.unnamed)
    ir::kernel_error(name.span,
                     "an unnamed Index or 'let' is used outside the loop or block that declares it");
  ir::kernel_error(name.span, fmt::format("unknown name '{}'{}", name.text, scopes.suggestion(name.text)));
}

ir::Expr separate_reductions(const ir::Expr& expr) {
  std::map<ir::Var, ir::Var> renamed;
  const ir::ExprMap separate = [&](const ir::Expr& node) {
    if (const auto found = renamed.find(ir::as_var(node)); found != renamed.end()) {
      return ir::make_expr(ir::VarRef{found->second}, node->type, node->span);
    }
    const auto* reduce = node.as<ir::Reduce>();
    if (reduce == nullptr) return ir::map_children(node, separate);
    const ir::Var fresh = ir::make_var(*reduce->var);
    const ir::Var shadowed = std::exchange(renamed[reduce->var], fresh);
    const ir::Expr inside = ir::map_children(node, separate);
    renamed[reduce->var] = shadowed;
    ir::Reduce result = *inside.as<ir::Reduce>();
    result.var = fresh;
    return ir::make_expr(std::move(result), node->type, node->span);
  };
  return separate(expr);
}

Value ExpressionChecker::check(const syntax::Expr& expr) {
  const Span& span = expr->span;
  context_.budget.spend_one(span);
  if (++depth_ > kMaxInlinedDepth) {
    ir::kernel_error(span,
                     fmt::format("with the functions that it calls, this expression passes the limit of {} "
                                 "operations deep",
                                 kMaxInlinedDepth));
  }
  Value value = ir::match(
      expr, [&](const syntax::Integer& node) { return integer_literal(node.value, span); },
      [&](const syntax::Real& node) { return real_literal(node.value, span); },
      [&](const syntax::Identifier& node) { return identifier({node.name, span, node.origin}); },
      [&](const syntax::Slice&) -> Value {
        ir::kernel_error(span, "':' stands only in a domain, as in 'for j in A[i, :]'");
      },
      [&](const syntax::Access& node) { return access(node, span); },
      [&](const syntax::Call& node) { return call(node, span); },
      [&](const syntax::Unary& node) {
        const Value operand = check(node.operand);
        return follow_quotients(typing_.unary(node.op, operand, span), {operand}, context_.warnings);
      },
      [&](const syntax::Binary& node) {
        const Value left = check(node.left);
        return operate(node.op, left, check(node.right), span);
      },
      [&](const syntax::Reduction& node) { return reduction(node, span); });
  --depth_;
  context_.budget.admit(value.expr, span);
  return value;
}

Value ExpressionChecker::operate(BinaryOp op, const Value& left, const Value& right, const Span& span) {
  Value result =
      op == BinaryOp::Pow ? typing_.power(left, right, span) : typing_.binary(op, left, right, span);
  if (ir::is_float(result.type()) || op == BinaryOp::Mul || ir::family_of(op) == ir::Family::Extremum)
    return follow_quotients(result, {left, right}, context_.warnings);
  if (op == BinaryOp::Div) result.quotient = quotient_of(left, right, span);
  return result;
}

bool ExpressionChecker::is_product(const syntax::Expr& expr) const {
  if (const auto* unary = expr.as<syntax::Unary>())
    return unary->op == ir::UnaryOp::Negate && is_product(unary->operand);
  if (const auto* binary = expr.as<syntax::Binary>())
    return binary->op == BinaryOp::Mul || binary->op == BinaryOp::Div;
  if (const auto* call = expr.as<syntax::Call>())
    return cast_named(call->name) && is_product(call->arguments[0]);
  return expr.as<syntax::Access>() != nullptr;
}

Value ExpressionChecker::check_summed(const syntax::Expr& expr, ir::StoreOp op) {
  Value value = check(expr);
  // In the C++ DSL, an Index inside a reduction may have been matched to the reduction's variable by its name
  // alone. If the same object turns up later outside it, that match was wrong, so check again.
  if (std::ranges::any_of(bound_by_name_, [&](uint64_t object) { return outer_meanings_.contains(object); }))
    value = check(expr);
  const std::vector<Unbound> summed = take_variables();
  if (summed.empty()) return value;
  const std::vector<Binder> binders = bind_reduction(summed, ir::ReduceOp::Sum, value.expr, {});
  const bool sums = op == ir::StoreOp::Assign || op == ir::StoreOp::Add;
  if (!sums || !is_product(expr)) {
    const std::string_view why = sums                     ? "only a product is summed"
                                 : op == ir::StoreOp::Mul ? "'*=' sums nothing"
                                                          : "'max=' and 'min=' sum nothing";
    ir::kernel_error(
        summed[0].span,
        fmt::format("'{0}' is not on the left, and {1}; write a reduction, such as {2}(... for {0})",
                    summed[0].var->name, why,
                    ir::kReduceOps[sums ? ir::ReduceOp::Sum : ir::kStoreOps[op].reduction].word));
  }
  for (auto binder = binders.rbegin(); binder != binders.rend(); ++binder) {
    const Value sum = typing_.reduce({ir::ReduceOp::Sum, binder->var, binder->domain}, value, {}, expr->span);
    value = follow_quotients(sum, {value}, context_.warnings);
    context_.budget.admit(value.expr, expr->span);
  }
  return value;
}

std::vector<Unbound> ExpressionChecker::take_variables() {
  const auto first = static_cast<ptrdiff_t>(std::exchange(taken_, variables_.size()));
  return {variables_.begin() + first, variables_.end()};
}

void ExpressionChecker::refuse_variables() {
  for (const Unbound& variable : take_variables())
    find_symbol(context_.scopes, {variable.var->name, variable.span, variable.origin});
}

Value ExpressionChecker::identifier(const syntax::Name& name) {
  const Symbol* symbol = context_.scopes.find(name.text, name.origin);
  const uint64_t object = name.origin.object;
  if (object == 0 || (symbol != nullptr && symbol->origin.is(name.origin))) return named(name, symbol);
  if (const auto known = outer_meanings_.find(object); known != outer_meanings_.end())
    return at_use(known->second, name.span);
  Value value = named(name, symbol);
  if (reduction_variables_.contains(ir::as_var(value.expr))) {
    bound_by_name_.insert(object);
  } else {
    outer_meanings_[object] = value;
  }
  return value;
}

Value ExpressionChecker::named(const syntax::Name& use, const Symbol* symbol) {
  const std::string& name = use.text;
  const Span& span = use.span;
  if (symbol == nullptr)
    return name == "inf" ? real_literal(std::numeric_limits<double>::infinity(), span) : undeclared(use);
  if (const auto* value = std::get_if<Value>(&symbol->meaning)) return at_use(*value, span);
  const auto* tensor = std::get_if<Tensor>(&symbol->meaning);
  if (tensor == nullptr)
    ir::kernel_error(span, fmt::format("'{}' is a 'let' function; give its indices in [ ]", name));
  if (!tensor->buffer->shape.empty()) require_indices(name, tensor->buffer->shape.size(), 0, span);
  if (tensor->buffer->space == ir::Space::Global) {
    ir::kernel_error(span, fmt::format("'{}' is a tensor of rank 0; write {}[]", name, name));
  }
  return typed(ir::load(tensor->buffer), span);
}

Value ExpressionChecker::undeclared(const syntax::Name& name) {
  const Span& span = name.span;
  for (const Unbound& variable : variables_) {
    if (variable.var->name == name.text && !variable.origin.unnamed && !name.origin.unnamed)
      return typed(ir::ref(variable.var), span);
  }
  syntax::require_valid(name);
  if (variables_.size() == kMaxUndeclaredVariables) {
    ir::kernel_error(span,
                     fmt::format("a statement has at most {} undeclared variables", kMaxUndeclaredVariables));
  }
  const auto suggestion = [this, text = name.text] { return context_.scopes.suggestion(text); };
  variables_.push_back({ir::make_var(name.text), span, suggestion, name.origin});
  context_.note_counter(variables_.back().var);
  return typed(ir::ref(variables_.back().var), span);
}

Value ExpressionChecker::access(const syntax::Access& access, const Span& span) {
  // A copy, because a reduction among the indices may declare the same name.
  const auto meaning = find_symbol(context_.scopes, {access.name, span, access.origin}).meaning;
  if (const auto* function = std::get_if<Function>(&meaning)) return inline_function(*function, access, span);
  const auto* tensor = std::get_if<Tensor>(&meaning);
  if (tensor == nullptr)
    ir::kernel_error(span, fmt::format("'{}' is a scalar and takes no [ ]", access.name));
  return typed(element(tensor->buffer, access.indices, span), span);
}

ir::Expr ExpressionChecker::element(const ir::Buffer& tensor, const std::vector<syntax::Expr>& indices,
                                    const Span& span) {
  if (const auto* sparse = std::get_if<ir::Sparse>(&tensor->storage);
      sparse != nullptr && !sparse->has_values) {
    ir::kernel_error(
        span, fmt::format("'{0}' is a pattern and has no values; walk it with 'for j in {0}[i, :]', or "
                          "declare it with an element type, as in csr<f32>",
                          tensor->name));
  }
  require_indices(tensor->name, tensor->shape.size(), indices.size(), span);
  std::vector<ir::Expr> checked;
  checked.reserve(indices.size());
  for (const syntax::Expr& expr : indices) {
    checked.push_back(index(expr, tensor, checked.size(), checked.empty() ? ir::Expr() : checked[0]));
  }
  return ir::load(tensor, std::move(checked), span);
}

ir::Expr ExpressionChecker::index(const syntax::Expr& expr, const ir::Buffer& tensor, size_t axis,
                                  const ir::Expr& group) {
  const auto* call = expr.as<syntax::Call>();
  if (call == nullptr || !confines_index(call->name)) return as_index(check(expr), "an index");
  require_arguments(*call, 1, expr->span);
  const ir::Expr position = as_index(check(call->arguments[0]), "an index");
  return confine(call->name, position, passes::extent_of(tensor, axis, group), tensor->name, expr->span);
}

Value ExpressionChecker::inline_function(const Function& function, const syntax::Access& access,
                                         const Span& span) {
  require_indices(access.name, function.parameters.size(), access.indices.size(), span);
  std::map<ir::Var, ir::Expr> arguments;
  for (size_t at = 0; at < access.indices.size(); ++at) {
    arguments[function.parameters[at]] = as_index(check(access.indices[at]), "an index");
  }
  context_.budget.spend(function.body, span);
  const ir::Expr body = ir::fresh_copy(function.snapshot->read(function.body, context_.writes));
  return {.expr = ir::substitute(body, arguments), .quotient = function.quotient};
}

Value ExpressionChecker::reduction(const syntax::Reduction& reduction, const Span& span) {
  ir::Reduce node = {reduction.op};
  Value value;
  {
    const Scopes::Inner scope(context_.scopes);
    node.var = context_.scopes.declare_variable(reduction.variable);
    reduction_variables_.insert(node.var);
    context_.note_counter(node.var);
    value = check(reduction.value);
    if (reduction.filter) node.filter = as_condition(check(reduction.filter), "a filter");
  }
  if (reduction.domain.begin) {
    const CheckedDomain checked = domain(reduction.domain);
    node.domain = checked.whole;
    if (checked.holds) {
      const ir::Expr is_member = checked.holds(ir::ref(node.var));
      node.filter = node.filter ? ir::both(is_member, node.filter) : is_member;
    }
  } else {
    const Unbound variable = {node.var, reduction.variable.span};
    node.domain = bind_reduction({variable}, node.op, value.expr, node.filter)[0].domain;
  }
  const Value empty = reduction.empty ? check(reduction.empty) : Value();
  Value result = typing_.reduce(std::move(node), value, empty, span);
  return ir::gives_place(reduction.op) ? result : follow_quotients(result, {value}, context_.warnings);
}

CheckedDomain ExpressionChecker::domain(const syntax::Domain& domain) {
  if (domain.end) {
    const ir::Expr begin = as_index(check(domain.begin), "a bound of a range");
    return {ir::range(begin, as_index(check(domain.end), "a bound of a range"))};
  }
  if (domain.begin.as<syntax::Binary>() == nullptr) return {walk(domain.begin)};
  int count = 0;
  return lines(domain.begin, count);
}

CheckedDomain ExpressionChecker::lines(const syntax::Expr& expr, int& count) {
  const auto* joined = expr.as<syntax::Binary>();
  if (joined == nullptr || (joined->op != BinaryOp::BitAnd && joined->op != BinaryOp::BitOr)) {
    if (++count > kMaxLines)
      ir::kernel_error(expr->span, fmt::format("a domain joins at most {} rows or columns", kMaxLines));
    const ir::Walk line = walk(expr);
    return {ir::range(ir::integer(0), line.pattern->shape[line.axis]),
            [line, span = expr->span](const ir::Expr& coordinate) {
              return passes::coiteration::is_stored(passes::coiteration::place_in(line, coordinate, span));
            }};
  }
  const CheckedDomain left = lines(joined->left, count);
  const CheckedDomain right = lines(joined->right, count);
  if (!ir::same_expr(std::get<ir::Range>(left.whole).end, std::get<ir::Range>(right.whole).end))
    ir::kernel_error(expr->span, "these lines run over axes of different extents; declare them alike");
  const BinaryOp op = joined->op == BinaryOp::BitAnd ? BinaryOp::And : BinaryOp::Or;
  return {left.whole, [=](const ir::Expr& coordinate) {
            return ir::binary(op, left.holds(coordinate), right.holds(coordinate));
          }};
}

ir::Walk ExpressionChecker::walk(const syntax::Expr& expr) {
  const auto is_slice = [](const syntax::Expr& index) { return index.as<syntax::Slice>() != nullptr; };
  const auto* access = expr.as<syntax::Access>();
  if (access == nullptr || access->indices.size() != 2 ||
      std::ranges::count_if(access->indices, is_slice) != 1) {
    ir::kernel_error(
        expr->span,
        "a domain is a range such as 0..N, a row A[i, :], a column A[:, j], or such lines joined by & or |");
  }
  const auto* tensor =
      std::get_if<Tensor>(&find_symbol(context_.scopes, {access->name, expr->span, access->origin}).meaning);
  const ir::Buffer pattern = tensor != nullptr ? pattern_of(tensor->buffer) : ir::Buffer();
  if (!pattern) {
    ir::kernel_error(
        expr->span,
        fmt::format("'{}' is not sparse, so it has no stored entries to walk; use a range such as 0..N",
                    access->name));
  }
  if (ir::has_coordinate_list(pattern)) {
    ir::kernel_error(expr->span, fmt::format("'{}' has {} axes, so it has no rows or columns; a sum over its "
                                             "indices runs over its entries",
                                             access->name, pattern->shape.size()));
  }
  const int axis = is_slice(access->indices[0]) ? 0 : 1;
  return {pattern, axis, index(access->indices[ir::axis_across(axis)], pattern, ir::axis_across(axis), {})};
}

}  // namespace sparloom::lang
