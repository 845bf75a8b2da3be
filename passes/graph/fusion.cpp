#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/graph/evaluation.h"
#include "passes/graph/graph.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Stores at the loops' variables, in their order and perhaps with constants among them, inside loops with
// nothing between them.
struct Elementwise {
  std::vector<For> loops;
  Stmt body;
};

bool is_constant(const Expr& index) { return as_integer(index).has_value(); }

// Whether two accesses of a tensor can touch one cell only in one iteration.
bool differ_in_constants(const std::vector<Expr>& left, const std::vector<Expr>& right) {
  return std::ranges::equal(left, right, [](const Expr& a, const Expr& b) {
    return same_expr(a, b) || (is_constant(a) && is_constant(b));
  });
}

std::optional<Elementwise> as_elementwise(const Nest& nest, bool takes_slices) {
  Elementwise result = {.body = nest.body};
  std::vector<Expr> point;
  while (result.body.as<For>() != nullptr && result.body.as<For>()->kind == LoopKind::Free) {
    result.loops.push_back(*result.body.as<For>());
    result.body = result.loops.back().body;
    point.push_back(ref(result.loops.back().var));
  }
  const bool direct = std::ranges::all_of(statements_of(result.body), [&](const Stmt& stmt) {
    if (stmt.as<Store>() == nullptr) return false;
    std::vector<Expr> indices = stmt.as<Store>()->indices;
    if (takes_slices) std::erase_if(indices, is_constant);
    return same_exprs(indices, point);
  });
  return direct && !is_empty(result.body) ? std::optional(result) : std::nullopt;
}

std::vector<Domain> reduction_domains(const Stmt& body) {
  std::vector<Domain> domains;
  visit_exprs(body, [&](const Expr& expr) {
    if (const auto* node = expr.as<Reduce>()) domains.push_back(node->domain);
  });
  return domains;
}

// Two bodies may share an iteration if each reads what the other writes only at that iteration's element, and
// if their reductions can share a loop, since a nest is balanced along one.
bool can_share_iterations(const Stmt& first, const Stmt& second) {
  const Stmt joined = sequence({first, second});
  std::map<Buffer, std::vector<Expr>> points;
  for (const Stmt& stmt : statements_of(joined)) points[stmt.as<Store>()->buffer] = stmt.as<Store>()->indices;
  const bool in_place = std::ranges::all_of(accesses_of(joined), [&](const Access& access) {
    const auto point = points.find(access.buffer);
    return point == points.end() ||
           differ_in_constants({access.indices.begin(), access.indices.end()}, point->second);
  });
  const std::vector<Domain> earlier = reduction_domains(first);
  const std::vector<Domain> later = reduction_domains(second);
  if (later.empty()) return in_place;
  const std::set<Buffer> produced = effects_of(first).writes;
  return in_place && !earlier.empty() && same_domain(earlier[0], later[0]) &&
         std::ranges::none_of(effects_of(second).reads,
                              [&](const Buffer& read) { return produced.contains(read); });
}

// Whether a reduction of the first reads what the second writes. Together they could not be cut into pieces.
bool overwrites_terms(const Stmt& first, const Stmt& second) {
  const std::set<Buffer> written = effects_of(second).writes;
  bool found = false;
  visit_exprs(first, [&](const Expr& expr) {
    found = found || (expr.as<Reduce>() != nullptr && loads_any(expr, written));
  });
  return found;
}

bool is_static_and_never_empty(const For& loop) {
  return is_never_empty(loop.domain) && is_static(std::get<Range>(loop.domain));
}

// Whether `body` evaluates the reduction, and not only under a condition.
bool computes(const Stmt& body, const Expr& reduction) {
  bool found = false;
  const std::function<void(const Expr&)> search = [&](const Expr& expr) {
    found = found || same_expr(expr, reduction);
    if (!is_lazy(expr)) for_each_child(expr, search);
  };
  for (const Stmt& stmt : statements_of(body)) search(stmt.as<Store>()->value);
  return found;
}

// How many nodes of `expr` lie in parts that `other` has too.
int nodes_in_common(const Expr& expr, const Expr& other) {
  bool is_common = false;
  visit_exprs(other, [&](const Expr& part) { is_common = is_common || same_expr(part, expr); });
  if (is_common) return node_count(expr);
  int count = 0;
  for_each_child(expr, [&](const Expr& child) { count += nodes_in_common(child, other); });
  return count;
}

// Whether the reduction adds little to a walk of `wider`, although each iteration of the further loops
// repeats it. Most of its term must be computed there anyway. A reduction inside that must be one that the
// lanes of the further loops can share.
bool adds_little(const Store& narrow, const Stmt& wider, const std::vector<For>& further) {
  constexpr int64_t kMostSharedByLanes = 128;
  constexpr double kCommonShare = 2.0 / 3;
  const Reduce& own = *narrow.value.as<Reduce>();
  bool is_shared = !own.filter && !may_fault(narrow.value) && std::holds_alternative<Walk>(own.domain);
  visit_exprs(own.value, [&](const Expr& part) {
    if (const auto* inner = part.as<Reduce>(); inner != nullptr && !computes(wider, part))
      is_shared = is_shared && same_domain(inner->domain, further.back().domain) &&
                  estimate(std::get<Range>(inner->domain).end) <= kMostSharedByLanes;
  });
  int common = 0;
  visit_exprs(wider, [&](const Expr& part) {
    const auto* theirs = part.as<Reduce>();
    if (theirs == nullptr) return;
    is_shared = is_shared && !loads_any(part, {narrow.buffer});
    if (!theirs->filter && same_domain(theirs->domain, own.domain))
      common = std::max(common,
                        nodes_in_common(substitute(own.value, {{own.var, ref(theirs->var)}}), theirs->value));
  });
  return is_shared && common >= kCommonShare * node_count(own.value);
}

// A nest with more loops may compute all that the one before stores, as attention does its peak and its
// total, or most of it. Then each iteration of the further loops stores the same value, and a walk is saved.
// Null otherwise.
Stmt with_by_products(const Stmt& stores, Stmt wider, const std::vector<For>& further, bool is_users) {
  const std::set<Buffer> written = effects_of(sequence({stores, wider})).writes;
  std::vector<Stmt> contested;
  for (const Stmt& stmt : statements_of(stores)) {
    Store node = *stmt.as<Store>();
    if (node.op != StoreOp::Assign || node.value.as<Reduce>() == nullptr || loads_any(node.value, written) ||
        !(computes(wider, node.value) || (is_users && adds_little(node, wider, further))) ||
        !same_domain(node.value.as<Reduce>()->domain, reduction_domains(wider)[0]))
      return {};
    const Expr cell = load(node.buffer, node.indices);
    wider = rewrite_exprs(
        wider, [&](const Expr& expr) { return same_expr(expr, cell) ? fresh_copy(node.value) : expr; });
    if (effects_of(wider).touches(node.buffer)) return {};
    node.sharing = Sharing::Contested;
    contested.push_back(make_stmt(std::move(node), stmt->span));
  }
  // They go first, since a statement that reads the nest's own results ends the shared walk.
  return sequence({sequence(contested), wider});
}

Stmt fused_body(const Nest& first, const Nest& second, const Options& options, bool takes_by_products) {
  constexpr size_t kMostStatements = 16;
  const auto a = as_elementwise(first, options.reshapes_nests);
  const auto b = as_elementwise(second, options.reshapes_nests);
  if (!a || !b || a->loops.size() > b->loops.size() || statements_of(a->body).size() >= kMostStatements)
    return {};
  const std::vector<For> further(b->loops.begin() + std::ssize(a->loops), b->loops.end());
  if (!further.empty() && !(takes_by_products && options.reshapes_nests && options.backend == Backend::Cuda &&
                            std::ranges::all_of(further, is_static_and_never_empty)))
    return {};
  std::map<Var, Expr> same_var;
  const std::set<Buffer> written = effects_of(sequence({first.body, second.body})).writes;
  for (size_t depth = 0; depth < a->loops.size(); ++depth) {
    const Stmt header =
        substitute(loop(b->loops[depth].var, b->loops[depth].domain, LoopKind::Free, {}), same_var);
    if (!same_domain(a->loops[depth].domain, header.as<For>()->domain)) return {};
    if (std::ranges::any_of(effects_of(header).reads,
                            [&](const Buffer& read) { return written.contains(read); }))
      return {};
    same_var[b->loops[depth].var] = ref(a->loops[depth].var);
  }
  const Stmt tail = substitute(b->body, same_var);
  if (!further.empty()) {
    // What a pass has set apart, it has found too costly to repeat.
    const Stmt body = with_by_products(a->body, tail, further, first.origin == Nest::Origin::User);
    return body ? StoreNest{a->loops, a->body}.around(StoreNest{further, tail}.around(body)) : Stmt();
  }
  const bool was_set_apart = options.reshapes_nests && first.origin == Nest::Origin::Pass;
  if (!can_share_iterations(a->body, tail) || (was_set_apart && overwrites_terms(a->body, tail))) return {};
  return StoreNest{a->loops, a->body}.around(sequence({a->body, tail}));
}

void fuse_neighbours(Module& module, const Options& options, bool takes_by_products) {
  replace_nests(module, [&](Nest nest) {
    const bool follows_nest = !module.run.empty() && std::holds_alternative<Nest>(module.run.back());
    const Stmt body = follows_nest
                          ? fused_body(std::get<Nest>(module.run.back()), nest, options, takes_by_products)
                          : Stmt();
    if (!body) {
      module.run.emplace_back(std::move(nest));
      return;
    }
    auto& joined = std::get<Nest>(module.run.back());
    joined.body = body;
    if (joined.origin != Nest::Origin::User && nest.origin == Nest::Origin::User) {
      joined.name = nest.name;
      joined.origin = nest.origin;
    }
    joined.any_order = joined.any_order && nest.any_order;
    joined.heading.insert(joined.heading.end(), nest.heading.begin(), nest.heading.end());
  });
}

}  // namespace

void fuse_nests(Module& module, const Options& options) {
  // A nest with by-products joins no other, so those come last.
  for (const bool takes_by_products : {false, true}) fuse_neighbours(module, options, takes_by_products);
}

}  // namespace sparloom::passes
