#include <algorithm>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/graph/graph.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_unordered(LoopKind kind) {
  return kind == LoopKind::Free || kind == LoopKind::Vector || kind == LoopKind::Parallel;
}

// `for v { if c { cell += x } }` as `cell += sum(x for v if c)`, or null.
Stmt as_reduction(const For& outer) {
  Stmt body = with_lets_inlined(outer.body);
  Expr filter;
  if (const auto* choice = body.as<If>(); choice != nullptr && !choice->else_body) {
    filter = choice->condition;
    body = with_lets_inlined(choice->then_body);
  }
  if (body.as<Store>() == nullptr) return {};
  Store node = as_update(*body.as<Store>());
  const auto varies = [&](const Expr& index) {
    return uses(index, outer.var) || may_fault(index) || effects_of(index).reads.contains(node.buffer);
  };
  if (node.op == StoreOp::Assign || node.buffer->type == Type::Bool ||
      std::ranges::any_of(node.indices, varies))
    return {};
  node.value = make_expr(Reduce{reduction_for(node.op), outer.var, outer.domain, filter, node.value},
                         node.value->type, body->span);
  return effects_of(node.value).reads.contains(node.buffer) ? Stmt() : make_stmt(std::move(node), body->span);
}

// Such stores are the compiler's own, whose loops it has made free knowingly.
bool has_only_disjoint_stores(const Stmt& root) {
  bool any = false;
  bool all = true;
  visit_stmts(root, [&](const Stmt& stmt) {
    const auto* node = stmt.as<Store>();
    any = any || node != nullptr;
    all = all && (node == nullptr || node->sharing == Sharing::Disjoint);
  });
  return any && all;
}

class LoopFreer {
 public:
  explicit LoopFreer(const Stmt& root) : ranges_(ranges_within(root)), bound_(has_bound_loops(root)) {}

  // For a loop whose body is done.
  Stmt classify(const Stmt& stmt) const {
    const auto* outer = stmt.as<For>();
    if (outer == nullptr || (outer->kind != LoopKind::Serial && !is_unordered(outer->kind))) return stmt;
    if (outer->kind == LoopKind::Free && has_only_disjoint_stores(stmt)) return stmt;
    if (has_independent_iterations(*outer, ranges_) && !has_bound_loops(outer->body)) {
      constexpr int64_t kWidestThreadVector = 16;
      const bool keeps_vector =
          bound_ && outer->kind == LoopKind::Vector &&
          constant_extent(*outer).value_or(kWidestThreadVector + 1) <= kWidestThreadVector &&
          !contains_stmt<For>(outer->body);
      return loop(outer->var, outer->domain, keeps_vector ? LoopKind::Vector : LoopKind::Free, outer->body,
                  stmt->span);
    }
    if (!bound_) {
      if (Stmt reduction = as_reduction(*outer)) return reduction;
      if (Stmt exchanged = with_inner_loop_outside(*outer, stmt->span)) return exchanged;
    }
    return loop(outer->var, outer->domain, LoopKind::Serial, outer->body, stmt->span);
  }

 private:
  Stmt with_inner_loop_outside(const For& outer, const Span& span) const {
    std::vector<Stmt> statements = statements_of(outer.body);
    if (statements.empty() || statements.back().as<For>() == nullptr) return {};
    const Stmt last = statements.back();
    const For& inner = *last.as<For>();
    statements.back() = inner.body;
    const bool only_lets = std::all_of(statements.begin(), statements.end() - 1, [](const Stmt& stmt) {
      return stmt.as<Let>() != nullptr && !contains_expr<Reduce>(stmt);
    });
    const Stmt header = loop(inner.var, inner.domain, inner.kind, {});
    const std::set<Var> outside = free_vars(loop(outer.var, outer.domain, outer.kind, outer.body));
    if (inner.kind != LoopKind::Free || !only_lets || !purity_of(header).is_arithmetic() ||
        !std::ranges::includes(outside, free_vars(header))) {
      return {};
    }
    const Stmt sunk = loop(outer.var, outer.domain, LoopKind::Serial, sequence(statements), span);
    if (!has_independent_iterations({inner.var, inner.domain, inner.kind, sunk}, ranges_)) return {};
    return loop(inner.var, inner.domain, LoopKind::Free, classify(sunk), last->span);
  }

  Ranges ranges_;
  bool bound_;
};

}  // namespace

Stmt with_lets_inlined(const Stmt& body) {
  constexpr size_t kMostStatements = 6;
  const std::vector<Stmt> statements = statements_of(body);
  if (statements.empty() || statements.size() > kMostStatements) return {};
  std::map<Var, Expr> values;
  for (size_t at = 0; at + 1 < statements.size(); ++at) {
    const auto* binding = statements[at].as<Let>();
    if (binding == nullptr || contains_expr<Reduce>(binding->value)) return {};
    values[binding->var] = substitute(binding->value, values);
  }
  return substitute(statements.back(), values);
}

Store as_update(Store node) {
  const auto* sum = node.value.as<Binary>();
  if (node.op != StoreOp::Assign || sum == nullptr || sum->op != BinaryOp::Add) return node;
  const Expr cell = load(node.buffer, node.indices);
  if (!same_expr(sum->left, cell) && !same_expr(sum->right, cell)) return node;
  node.value = Expr(same_expr(sum->left, cell) ? sum->right : sum->left);
  node.op = StoreOp::Add;
  return node;
}

Stmt free_plain_loops(const Stmt& root) {
  if (as_store_nest(root)) return root;
  const LoopFreer freer(root);
  return rewrite_stmts(root, [&](const Stmt& stmt) { return freer.classify(stmt); });
}

}  // namespace sparloom::passes
