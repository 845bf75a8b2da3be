#include "passes/analysis/loops.h"

#include <ranges>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/simplify.h"

namespace sparloom::passes {
namespace {

using namespace ir;

void define_reductions(const Expr& root, Ranges& ranges) {
  visit_exprs(root, [&](const Expr& expr) {
    if (const auto* node = expr.as<Reduce>()) ranges.define(node->var, node->domain);
  });
}

}  // namespace

Stmt StoreNest::around(const Stmt& body) const {
  Stmt nest = body;
  for (const For& outer : std::views::reverse(loops))
    nest = loop(outer.var, outer.domain, outer.kind, nest, store->span);
  return nest;
}

std::optional<StoreNest> as_store_nest(const Stmt& root) {
  StoreNest nest = {.store = root};
  while (const auto* outer = nest.store.as<For>()) {
    if (outer->kind != LoopKind::Free) return std::nullopt;
    nest.loops.push_back(*outer);
    nest.store = nest.loops.back().body;
  }
  return nest.store.as<Store>() != nullptr ? std::optional(nest) : std::nullopt;
}

bool adds_in_fours(const Store& node) {
  return node.sharing == Sharing::Atomic && node.op == StoreOp::Add && node.buffer->space == Space::Global &&
         node.buffer->type == Type::F32 && node.value->type == Type::F32;
}

bool has_bound_loops(const Stmt& root) {
  bool found = false;
  visit_stmts(root, [&](const Stmt& stmt) {
    found = found || (stmt.as<For>() != nullptr && is_bound_loop(stmt.as<For>()->kind));
  });
  return found;
}

std::vector<Expr> exprs_of(const Domain& domain) {
  if (const auto* bounds = std::get_if<Range>(&domain)) return {bounds->begin, bounds->end, bounds->step};
  return {std::get<Walk>(domain).fixed};
}

bool same_domain(const Domain& left, const Domain& right) {
  const auto* a = std::get_if<Walk>(&left);
  const auto* b = std::get_if<Walk>(&right);
  if (a != nullptr && b != nullptr && (a->pattern != b->pattern || a->axis != b->axis)) return false;
  return same_exprs(exprs_of(left), exprs_of(right));
}

bool covers(const Domain& domain, const Expr& extent) {
  const auto* bounds = std::get_if<Range>(&domain);
  return bounds != nullptr && as_integer(bounds->begin) == 0 && as_integer(bounds->step) == 1 &&
         same_expr(bounds->end, extent);
}

Expr trip_count(const Range& bounds) {
  const Expr span = maximum(bounds.end, bounds.begin) - bounds.begin;
  return simplify(as_integer(bounds.step) == 1 ? span : (span + (bounds.step - 1)) / bounds.step);
}

Expr signed_trip_count(const Range& range) {
  Expr length = range.end - range.begin;
  if (as_integer(range.step) == 1) return length;
  return binary(BinaryOp::Div, length + (range.step - 1), range.step, /*may_wrap=*/true);
}

Expr length_of(const Domain& domain) {
  if (const auto* bounds = std::get_if<Range>(&domain)) return trip_count(*bounds);
  return make_expr(Reduce{ReduceOp::Sum, make_var("entry"), domain, {}, integer(1)}, Type::I64);
}

void visit_domains(const Stmt& root, const std::function<void(const Domain&)>& visit) {
  visit_exprs(root, [&](const Expr& expr) {
    if (const auto* node = expr.as<Reduce>()) visit(node->domain);
  });
  visit_stmts(root, [&](const Stmt& stmt) {
    if (const auto* outer = stmt.as<For>()) visit(outer->domain);
  });
}

std::set<Buffer> allocated_in(const Stmt& root) {
  std::set<Buffer> buffers;
  visit_stmts(root, [&](const Stmt& stmt) {
    if (const auto* memory = stmt.as<Allocate>()) buffers.insert(memory->buffer);
  });
  return buffers;
}

Ranges ranges_within(const Stmt& root, Ranges ranges) {
  visit_stmts(root, [&](const Stmt& stmt) {
    for_each_child(stmt, [&](const Expr& expr) { define_reductions(expr, ranges); }, [](const Stmt&) {});
    if (const auto* binding = stmt.as<Let>()) ranges.define(binding->var, binding->value);
    if (const auto* inner = stmt.as<For>()) ranges.define(inner->var, inner->domain);
  });
  return ranges;
}

}  // namespace sparloom::passes
