// The values of expressions that read sparse tensors anywhere.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/coiteration/joins.h"
#include "passes/coiteration/simple_reductions.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

bool is_harmless_factor(const Expr& expr) {
  const auto* real = expr.as<FloatConst>();
  return real != nullptr ? std::isnormal(real->value) : as_integer(expr).value_or(0) != 0;
}

// Whether the value would be wrong if its absent operands were merely 0.
bool needs_presence(const Expr& expr) {
  if (const auto* node = expr.as<Reduce>())
    return expr->type == Type::Bool ? bool(as_stored_test(expr)) : node->op != ReduceOp::Sum;
  const auto* node = expr.as<Binary>();
  if (node == nullptr) return expr.as<Load>() != nullptr;
  if (node->op == BinaryOp::Div) return !is_harmless_factor(node->right);
  return node->op == BinaryOp::Mul && !is_harmless_factor(node->left) && !is_harmless_factor(node->right);
}

// The reduction in which one value of this type is itself, and none is 0.
std::pair<ReduceOp, Type> gathering_of(Type type) {
  if (type == Type::Bool) return {ReduceOp::Max, Type::U8};
  return {ReduceOp::Sum, is_float(type) ? compute_type(type) : Type::I64};
}

Expr back_to(Type type, const Expr& gathered) {
  return type == Type::Bool ? binary(BinaryOp::NotEqual, gathered, integer(0, gathered->type))
                            : cast(type, gathered);
}

// Where the terms of a reduction over a whole range are present, if that is only at stored coordinates.
Expr presence_among_zeros(const Reduce& node, const Known& known) {
  if (node.filter || !std::holds_alternative<Range>(node.domain)) return {};
  const Expr presence = presence_of(node.value, known);
  return confines(presence, node.var) ? presence : Expr();
}

// A simple reduction that takes the present terms, and one 0 for all the others.
Expr with_one_zero(const Expr& simple, const Known& known, const ExprMap& lower) {
  const Reduce& node = *simple.as<Reduce>();
  const Expr presence = node.op != ReduceOp::Sum ? presence_among_zeros(node, known) : Expr();
  if (!presence) return lower(simple);
  const auto of_present = [&](ReduceOp op, const Expr& term) {
    return fresh_copy(
        lower(make_expr(Reduce{op, node.var, node.domain, presence, term}, term->type, simple->span)));
  };
  const Expr has_zeros =
      less(of_present(ReduceOp::Sum, integer(1)), trip_count(std::get<Range>(node.domain)));
  return combine(store_for(node.op).value(), of_present(node.op, node.value),
                 select(has_zeros, number(0, simple->type), identity_of(node.op, simple->type)));
}

}  // namespace

Expr Joiner::reduced(const Term& term, ReduceOp op, const Scope& scope) {
  const Type type = term.value->type;
  const bool is_extreme = op == ReduceOp::Max || op == ReduceOp::Min;
  const Goal goal = {op == ReduceOp::Sum ? Goal::Kind::Sum
                     : is_extreme        ? Goal::Kind::Any
                                         : Goal::Kind::Each,
                     term.value};
  const Stmt stores = loops(term.points, goal, scope, [&](const Scope& inside) {
    return make_stmt(Store{.value = value(term.value, inside)});
  });
  return reduction_of_stores(stores, op, type);
}

Expr Joiner::value(const Expr& expr, const Scope& scope) {
  if (expr->type == Type::Bool && scope.known.holds(expr)) return boolean(true);
  if (needs_presence(expr)) {
    Query where;
    where.require(presence_of(expr, scope.known), scope.known);
    if (!where.atoms.empty() || !where.conditions.empty()) {
      const auto [op, type] = gathering_of(expr->type);
      return back_to(expr->type, reduced({where, cast(type, expr)}, op, scope));
    }
  }
  if (expr.as<Reduce>() != nullptr) return reduction(expr, scope);
  const auto* read = expr.as<Load>();
  if (read == nullptr) return map_children(expr, [&](const Expr& child) { return value(child, scope); });
  const Expr held = element(read->buffer, read->indices, scope, expr->span);
  return held ? held : sum_of_repeats(expr, scope);
}

Expr Joiner::sum_of_repeats(const Expr& read, const Scope& scope) {
  const auto [op, type] = gathering_of(read->type);
  const Query repeats = {.atoms = {{place_read_by(read).value(), /*is_entry=*/true}}};
  return back_to(read->type, reduced({repeats, cast(type, read)}, op, scope));
}

Expr Joiner::reduction(const Expr& expr, const Scope& scope) {
  if (const Reduce* test = as_anywhere_test(expr)) {
    Term witnesses = {.value = integer(1, Type::U8)};
    witnesses.points.bind(test->var, test->domain, expr->span);
    witnesses.points.require(test->value, scope.known);
    return back_to(Type::Bool, reduced(witnesses, ReduceOp::Max, scope));
  }
  Reduce node = *expr.as<Reduce>();
  if (node.empty) node.empty = value(node.empty, scope);
  if (co_iterates(expr, scope.known.stored)) {
    if (!store_for(node.op) && node.op != ReduceOp::Mean && presence_among_zeros(node, scope.known)) {
      sources_.warn(expr->span,
                    fmt::format("this takes a step for every '{0}', since an absent entry counts as 0; "
                                "for the stored entries alone, give '{0}' a sparse line as its domain",
                                node.var->name));
    }
    const auto lower = [&](const Expr& simple) {
      return reduced(term_of(*simple.as<Reduce>(), scope.known), simple.as<Reduce>()->op, scope);
    };
    return from_simple_reductions(make_expr(node, expr->type, expr->span), [&](const Expr& simple) {
      return with_one_zero(simple, scope.known, lower);
    });
  }
  const Domain written = std::exchange(node.domain, domain(node.domain, scope));
  const Scope inside = scope.inside_loop(node.var, written, node.domain);
  if (node.filter) node.filter = value(node.filter, inside);
  node.value = value(node.value, inside);
  return make_expr(std::move(node), expr->type, expr->span);
}

Domain Joiner::domain(Domain written, const Scope& scope) {
  std::visit(Overloaded{[&](Range& bounds) {
                          bounds.begin = value(bounds.begin, scope);
                          bounds.end = value(bounds.end, scope);
                        },
                        [&](Walk& walk) { walk.fixed = value(walk.fixed, scope); }},
             written);
  return written;
}

Expr Joiner::element(const Buffer& tensor, const std::vector<Expr>& indices, const Scope& scope,
                     const Span& span) {
  Buffer holder = tensor;
  std::vector<Expr> at;
  size_t axis = 0;
  if (const std::optional<Place> place = place_of(tensor, indices)) {
    const Scope::Entry* entry = scope.entry_at(*place);
    if (entry == nullptr) return {};
    if (entry->walked != place->pattern) holder = sources_.values_in(entry->walked, tensor);
    if (place->is_list()) holder = sources_.array_of(tensor);
    if (!holder) return {};
    at = entry->indices;
    axis = place->indices.size();
  }
  for (; axis < indices.size(); ++axis) at.push_back(value(indices[axis], scope));
  return load(holder, std::move(at), span);
}

Expr Joiner::checked(const Place& place, size_t axis, const Scope& scope) {
  const Expr& index = place.indices[axis];
  const Expr& extent = place.pattern->shape[axis];
  const auto known = scope.extents.find(as_var(index));
  if (known != scope.extents.end() && same_expr(known->second, extent)) return index;
  const std::string message =
      fmt::format("index {{value}} is out of range for axis {} of '{}', whose extent is {{end}}", axis,
                  place.pattern->name);
  return make_expr(Check{index, integer(0), extent, {}, message}, Type::I64, place.span);
}

}  // namespace sparloom::passes::coiteration
