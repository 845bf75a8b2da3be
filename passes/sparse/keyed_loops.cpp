// An in-order loop such as `for u in 0..U { W[rows[u], d] = f(W[rows[u], d]) }` has iterations that meet only
// where their keys, here `rows[u]`, are equal. Launches list each key's iterations. The first of every key
// then run in parallel, and after them each key's others in order. The cost follows the iterations, not the
// tensor.
#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/graph/definitions.h"
#include "passes/graph/steps.h"
#include "passes/sparse/device_tables.h"
#include "passes/sparse/sparse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Free loops, then in-order loops, each the whole body of the one before. The host knows all their bounds.
struct Box {
  std::vector<For> free, ordered;

  const Stmt& body() const { return ordered.back().body; }

  std::vector<Expr> extents() const {
    std::vector<Expr> counts(ordered.size());
    std::ranges::transform(ordered, counts.begin(),
                           [](const For& outer) { return trip_count(std::get<Range>(outer.domain)); });
    return counts;
  }

  // The variables of the in-order loops at an iteration, by its number.
  std::map<Var, Expr> point(const Expr& number) const {
    const std::vector<Expr> turns = coordinates_of(number, extents());
    std::map<Var, Expr> values;
    for (size_t at = 0; at < ordered.size(); ++at) {
      const auto& bounds = std::get<Range>(ordered[at].domain);
      values[ordered[at].var] = cast(ordered[at].var->type, bounds.begin + turns[at] * bounds.step);
    }
    return values;
  }
};

Box box_of(Stmt stmt) {
  Box box;
  for (const auto& [kind, loops] :
       {std::pair(LoopKind::Free, &box.free), std::pair(LoopKind::Serial, &box.ordered)}) {
    for (; stmt.as<For>() != nullptr && stmt.as<For>()->kind == kind; stmt = loops->back().body) {
      const auto* bounds = std::get_if<Range>(&stmt.as<For>()->domain);
      if (bounds == nullptr || !is_static(*bounds)) break;
      loops->push_back(*stmt.as<For>());
    }
  }
  return box;
}

// Gives indices without their own checks, and with integer lets in place of their names.
class PlainIndices {
 public:
  explicit PlainIndices(const Stmt& body) {
    constexpr int kMostNodes = 64;
    visit_stmts(body, [&](const Stmt& stmt) {
      const auto* binding = stmt.as<Let>();
      if (binding == nullptr || !is_integer(binding->var->type)) return;
      if (const Expr value = substitute(binding->value, lets_); node_count(value) <= kMostNodes)
        lets_[binding->var] = value;
    });
  }

  Expr of(const Expr& index) const { return cast(Type::I64, substitute(without_check(index), lets_)); }

 private:
  std::map<Var, Expr> lets_;
};

struct Key {
  Expr value;
  Expr extent;  // an iteration whose key is not below it, or is negative, touches no cell by that key
};

// Whether another launch may evaluate the index for every iteration, before any has run.
bool is_known_beforehand(const Expr& index, const Box& box) {
  const std::set<Buffer> written = effects_of(box.body()).writes;
  const auto is_known = [&](const Var& var) {
    return std::ranges::count(box.ordered, var, &For::var) > 0 ||
           (free_vars(box.body()).contains(var) && std::ranges::count(box.free, var, &For::var) == 0);
  };
  return !may_fault(index) && !contains_expr<Reduce>(index) &&
         std::ranges::all_of(free_vars(index), is_known) &&
         std::ranges::all_of(effects_of(index).reads, [&](const Buffer& read) {
           return std::holds_alternative<Dense>(read->storage) && !written.contains(read);
         });
}

// Nothing unless iterations with different values of the index are independent.
std::optional<Key> as_key(const Expr& index, const Box& box, const PlainIndices& plain,
                          const Ranges& ranges) {
  const std::set<Buffer> written = effects_of(box.body()).writes;
  // In this stand-in for the loops, only the key differs from one iteration to the next for certain.
  const Var turn = make_var("turn");
  const Expr stand_in = ref(turn);
  Key key = {index, integer(0)};
  const auto replaced = [&](auto access) {
    for (size_t axis = 0; axis < access.indices.size(); ++axis) {
      const Expr& extent = access.buffer->shape[axis];
      if (!written.contains(access.buffer) || !std::holds_alternative<Dense>(access.buffer->storage) ||
          !is_static(extent) || !same_expr(plain.of(access.indices[axis]), index))
        continue;
      access.indices[axis] = stand_in;
      if (!same_expr(key.extent, extent))
        key.extent = as_integer(key.extent) == 0 ? extent : maximum(key.extent, extent);
    }
    return access;
  };
  Stmt body = rewrite_exprs(box.body(), [&](const Expr& expr) {
    return expr.as<Load>() != nullptr ? make_expr(replaced(*expr.as<Load>()), expr->type) : expr;
  });
  body = rewrite_stmts(body, [&](const Stmt& stmt) {
    return stmt.as<Store>() != nullptr ? make_stmt(replaced(*stmt.as<Store>())) : stmt;
  });
  for (const For& outer : box.ordered) body = loop(outer.var, outer.domain, outer.kind, body);
  const For turns = {turn, range(integer(0), key.extent), LoopKind::Serial, body};
  return has_independent_iterations(turns, ranges) ? std::optional(key) : std::nullopt;
}

std::optional<Key> find_key(const Box& box, const Ranges& ranges) {
  const PlainIndices plain(box.body());
  const std::set<Buffer> own = allocated_in(box.body());
  for (const Access& access : accesses_of(box.body())) {
    if (!access.writes || own.contains(access.buffer)) continue;
    for (const Expr& index : access.indices) {
      const Expr value = plain.of(index);
      if (!contains_expr<Load>(value) || !is_known_beforehand(value, box)) continue;
      if (auto key = as_key(value, box, plain, ranges)) return key;
    }
    break;  // a key indexes every store
  }
  return std::nullopt;
}

// Such a sum is rounded once for each nest, so it must stay in one.
bool adds_to_narrow_cells(const Stmt& root) {
  bool found = false;
  visit_stmts(root, [&](const Stmt& stmt) {
    const auto* node = stmt.as<Store>();
    found = found || (node != nullptr && accumulates(node->op) && node->buffer->space == Space::Global &&
                      node->value->type != node->buffer->type);
  });
  return found;
}

Stmt inside_free_loops(const Box& box, const Stmt& body, const Span& span) {
  return StoreNest{box.free, make_stmt(Block(), span)}.around(body);
}

void add_nests_by_key(Nest nest, const Box& box, const Key& key, Module& module) {
  const Expr count = product_of(box.extents());
  TableBuilder builder(module.setup, module.run, nest.name + "_turns",
                       "lists the iterations that share a cell in " + source_line(nest.span), nest.span);
  const Chains chains = builder.add_chains(
      count, key.extent, [&](const Expr& number) { return substitute(key.value, box.point(number)); });
  const auto iteration = [&](const Expr& number) {
    std::vector<Stmt> steps;
    for (const auto& [var, value] : box.point(number)) steps.push_back(let(var, value));
    steps.push_back(box.body());
    return sequence(steps);
  };
  const auto for_each_iteration = [&](const std::function<Stmt(const Expr&)>& body) {
    const Var number = make_var(box.ordered.size() == 1 ? box.ordered[0].var->name : "turn");
    return fresh_copy(loop(number, range(integer(0), count), LoopKind::Free, body(ref(number)), nest.span));
  };
  const auto followers = [&](const Expr& number) { return wide_load(chains.followers, {number}); };

  const Stmt others = for_each_iteration([&](const Expr& first) {
    const Var step = make_var("step");
    const Var later = make_var("later");
    const Expr place = wide_load(chains.starts, {first}) + ref(step) + 1;
    const Stmt chain =
        loop(step, range(integer(0), followers(first)), LoopKind::Serial,
             sequence({let(later, wide_load(chains.members, {place})), iteration(ref(later))}));
    return branch(less(integer(0), followers(first)), inside_free_loops(box, chain, nest.span));
  });
  Nest in_order =
      helper_nest(nest.name + "_in_order", others, "the same for each later use of a cell", nest.span);
  in_order.origin = Nest::Origin::Fallback;
  in_order.any_order = nest.any_order = false;
  nest.body = for_each_iteration([&](const Expr& number) {
    return inside_free_loops(box, branch(less_equal(integer(0), followers(number)), iteration(number)),
                             nest.span);
  });
  module.run.emplace_back(std::move(nest));
  module.run.emplace_back(std::move(in_order));
}

}  // namespace

void free_keyed_loops(Module& module, const Options& options) {
  constexpr double kStepsInTheLaunches = 64;  // each of which waits for memory
  if (options.backend != Backend::Cuda) return;
  replace_nests_under_conditions(module, [&](Nest nest) {
    const bool is_plain =
        nest.origin == Nest::Origin::User && !has_bound_loops(nest.body) && !adds_to_narrow_cells(nest.body);
    const Box box = is_plain ? box_of(nest.body) : Box();
    const bool pays = points_of(box.ordered) >= kStepsInTheLaunches &&
                      points_of(box.free) < options.gpu.multiprocessors * options.gpu.resident_threads;
    if (const auto key = pays ? find_key(box, ranges_within(nest.body)) : std::nullopt)
      return add_nests_by_key(std::move(nest), box, *key, module);
    module.run.emplace_back(std::move(nest));
  });
}

}  // namespace sparloom::passes
