#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/graph/graph.h"
#include "passes/graph/steps.h"
#include "passes/graph/wide_updates.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The steps that one thread takes in about the time of a launch.
constexpr double kGpuStepsInALaunch = 256;
constexpr double kCpuStepsInALaunch = 32768;
// The host takes about as long to get a flag from a GPU as these launches do.
constexpr double kLaunchesInAWait = 4;

double parallel_steps(const Expr& expr) {
  double steps = 1;
  for_each_child(expr, [&](const Expr& child) { steps = std::max(steps, parallel_steps(child)); });
  return expr.as<Reduce>() != nullptr ? steps * estimated_trips(expr.as<Reduce>()->domain) : steps;
}

// A loop up to a count in memory, such as a queue's, may be as long as what it indexes.
double trips_up_to_count(const For& outer) {
  double shortest = INFINITY;
  for (const Access& access : accesses_of(outer.body)) {
    for (size_t axis = 0; axis < access.indices.size(); ++axis) {
      const Expr& index = access.indices[axis];
      const Expr& extent = access.buffer->shape[axis];
      if (as_var(without_check(index)) == outer.var && is_static(extent))
        shortest = std::min(shortest, estimated_count(extent));
    }
  }
  return std::isinf(shortest) ? kTypicalLength : shortest;
}

// Loops around one update that reads nothing of its target. As a nest of their own, they will be a scatter.
bool is_scatter(const Stmt& root) {
  Stmt inside = root;
  while (const auto* outer = inside.as<For>()) inside = outer->body;
  const auto* update = inside.as<Store>();
  return update != nullptr && update->op != StoreOp::Assign && update->buffer->space == Space::Global &&
         std::ranges::count_if(accesses_of(root),
                               [&](const Access& access) { return access.buffer == update->buffer; }) == 1;
}

// Marks the loops of the scatters among a body's own statements as free, for counting alone.
Stmt with_scatters_freed(const Stmt& stmt) {
  if (is_scatter(stmt)) {
    return rewrite_stmts(stmt, [](const Stmt& part) {
      const auto* outer = part.as<For>();
      return outer != nullptr ? loop(outer->var, outer->domain, LoopKind::Free, outer->body) : part;
    });
  }
  if (stmt.as<For>() != nullptr && stmt.as<For>()->kind != LoopKind::Serial) return stmt;
  return map_children(stmt, [](const Expr& expr) { return expr; }, with_scatters_freed);
}

// In its largest statement, counting each in-order loop once.
double parallel_steps(const Stmt& stmt, bool is_outermost) {
  double steps = 1;
  const auto* outer = stmt.as<For>();
  for_each_child(
      stmt, [&](const Expr& child) { steps = std::max(steps, parallel_steps(child)); },
      [&](const Stmt& child) {
        steps = std::max(steps, parallel_steps(child, is_outermost && outer == nullptr));
      });
  if (outer == nullptr || outer->kind != LoopKind::Free) return steps;
  const auto* bounds = std::get_if<Range>(&outer->domain);
  const bool is_known = bounds == nullptr || bounds->level || is_static(*bounds);
  if (is_known) return steps * estimated_trips(outer->domain);
  return steps * (is_outermost ? trips_up_to_count(*outer) : kTypicalLength);
}

Stmt without_condition(const Stmt& nest) {
  const auto* choice = nest.as<If>();
  return choice != nullptr && !choice->else_body ? choice->then_body : nest;
}

// A loop that fetches becomes parallel only as a nest of its own.
double parallel_steps_of_nests(const Stmt& body, const Options& options, bool counts_queues) {
  if (!contains_stmt<FetchAdd>(body)) return parallel_steps(with_scatters_freed(body), counts_queues);
  Module trial;
  add_nests_of_repeat(body, boolean(true), trial);
  double steps = 1;
  for (const Nest& nest : steps_of<Nest>(trial.run)) {
    const Stmt freed = free_fetch_loops(nest.body, options);
    steps = std::max(steps, parallel_steps(freed, counts_queues));
    const Stmt whole = without_condition(freed);
    const auto* outer = whole.as<For>();
    if (whole.as<While>() != nullptr || (outer != nullptr && outer->kind == LoopKind::Serial)) {
      const Stmt inside = outer != nullptr ? outer->body : whole.as<While>()->body;
      steps = std::max(steps, parallel_steps_of_nests(inside, options, counts_queues));
    }
  }
  return steps;
}

bool pays_for_launches(const Stmt& body, double launches, const Options& options, bool counts_queues) {
  launches += static_cast<double>(statements_of(body).size());
  return parallel_steps_of_nests(body, options, counts_queues) >=
         launches * (options.backend == Backend::Cuda ? kGpuStepsInALaunch : kCpuStepsInALaunch);
}

bool is_worth_repeating(const Stmt& stmt, const Options& options) {
  if (has_bound_loops(stmt)) return false;
  if (const auto* outer = stmt.as<While>())
    return pays_for_launches(outer->body, options.backend == Backend::Cuda ? kLaunchesInAWait : 0, options,
                             true);
  const auto* outer = stmt.as<For>();
  const auto is_known_to_host = [](const Expr& bound) {
    return is_integer_arithmetic(bound) && purity_of(bound).is_arithmetic();
  };
  return outer != nullptr && outer->kind == LoopKind::Serial &&
         std::holds_alternative<Range>(outer->domain) &&
         std::ranges::all_of(exprs_of(outer->domain), is_known_to_host) &&
         free_fetch_loops(stmt, options).as<For>()->kind != LoopKind::Free &&
         pays_for_launches(outer->body, 0, options, contains_stmt<FetchAdd>(stmt));
}

void add_repeated(Nest nest, Module& module, const Options& options);

void add_repeat(const Repeat& repeat, const Stmt& body, const Expr& condition, Module& module,
                const Options& options) {
  std::vector<Step> before = std::exchange(module.run, {});
  add_nests_of_repeat(body, condition, module);
  std::vector<Step> inside = std::exchange(module.run, std::move(before));
  module.run.emplace_back(repeat);
  for (Step& step : inside) add_repeated(std::get<Nest>(std::move(step)), module, options);
}

// The condition is stored for the host to read, before the first turn and at the end of each.
void add_while(const Stmt& stmt, const Expr& is_reached, Module& module, const Options& options) {
  const While& outer = *stmt.as<While>();
  const Buffer flag =
      add_workspace(module.setup, {.name = "goes_on", .type = Type::Bool, .span = stmt->span});
  const auto add_test = [&](const Expr& condition) {
    module.run.emplace_back(
        helper_nest(flag->name, store(flag, {}, condition, stmt->span), source_line(stmt->span), stmt->span));
  };
  add_test(both(is_reached, outer.condition));
  const Interval turns = {0, range_of(Type::I64).high};
  add_repeat({make_var({"turn", Type::I64, turns}), integer(0), integer(turns.high), integer(1), flag},
             outer.body, boolean(true), module, options);
  add_test(outer.condition);
}

void add_repeated(Nest nest, Module& module, const Options& options) {
  if (nest.origin != Nest::Origin::User || !is_worth_repeating(without_condition(nest.body), options)) {
    module.run.emplace_back(std::move(nest));
    return;
  }
  // Updates are rounded when the whole loop ends, and not with each launch.
  const std::vector<Nest> roundings = use_wide_copies(nest, module);
  const Stmt whole = without_condition(nest.body);
  const Expr is_reached = whole.same_as(nest.body) ? boolean(true) : nest.body.as<If>()->condition;
  if (const auto* outer = whole.as<For>()) {
    const auto& bounds = std::get<Range>(outer->domain);
    Ranges ranges;
    ranges.define(outer->var, outer->domain);
    const Var turn = make_var({outer->var->name, Type::I64, ranges.interval(ref(outer->var))});
    add_repeat({turn, bounds.begin, bounds.end, bounds.step},
               substitute(outer->body, {{outer->var, cast(outer->var->type, ref(turn))}}), is_reached, module,
               options);
  } else {
    add_while(whole, is_reached, module, options);
  }
  module.run.emplace_back(EndRepeat());
  module.run.insert(module.run.end(), roundings.begin(), roundings.end());
}

}  // namespace

void repeat_launches(Module& module, const Options& options) {
  replace_nests(module, [&](Nest nest) { add_repeated(std::move(nest), module, options); });
}

}  // namespace sparloom::passes
