// The inspections that evaluate the program's own expressions.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/build.h"
#include "ir/traverse.h"
#include "runtime/inspect/tables.h"

namespace sparloom::inspect {
namespace {

std::vector<int64_t> evaluate_extents(const std::vector<ir::Expr>& extents,
                                      const ir::Environment& environment) {
  std::vector<int64_t> values;
  values.reserve(extents.size());
  for (const ir::Expr& extent : extents)
    values.push_back(std::max<int64_t>(ir::evaluate(extent, environment), 0));
  return values;
}

int64_t product_of(const std::vector<int64_t>& extents) {
  if (std::ranges::count(extents, 0) > 0) return 0;
  int64_t product = 1;
  for (const int64_t extent : extents) {
    if (__builtin_mul_overflow(product, extent, &product) || product == INT64_MAX) {
      throw ir::UserError(ir::ErrorKind::OutOfMemory, {}, "out of memory: a scatter is too large to group");
    }
  }
  return product;
}

// The target's elements, if it is `index[e, a]` for all the variables in order, perhaps checked against its
// whole axis.
std::optional<Integers> plain_targets(const ir::GroupTargets& request, const ir::Environment& environment,
                                      const FlatElements& flat_elements, int64_t target_count) {
  if (request.vars.empty() || request.targets.size() != 1) return {};
  ir::Expr target = request.targets[0];
  if (const auto* check = target.as<ir::Check>()) {
    const auto moves_end = [&](const ir::Var& var) { return ir::uses(check->end, var); };
    if (ir::as_integer(check->begin) != 0 || std::ranges::any_of(request.vars, moves_end) ||
        ir::evaluate(check->end, environment) < target_count) {
      return {};
    }
    target = check->value;
  }
  if (const auto* cast = target.as<ir::Cast>(); cast != nullptr && target->type == ir::Type::I64) {
    target = cast->operand;
  }
  const auto* load = target.as<ir::Load>();
  if (load == nullptr || !std::ranges::equal(load->indices, request.vars, {}, ir::as_var) ||
      evaluate_extents(load->buffer->shape, environment) != evaluate_extents(request.extents, environment))
    return {};
  return flat_elements(load->buffer);
}

// The number of one iteration's target.
int64_t evaluate_target(const ir::GroupTargets& request, const std::vector<int64_t>& target_extents,
                        const ir::Environment& environment) {
  int64_t number = 0;
  for (size_t axis = 0; axis < request.targets.size(); ++axis) {
    const int64_t index = ir::evaluate(request.targets[axis], environment);
    if (index < 0 || index >= target_extents[axis]) {
      throw ir::UserError(
          ir::ErrorKind::Data, request.targets[axis]->span,
          fmt::format("index out of range: a scatter's target is {}, but its axis has extent {}", index,
                      target_extents[axis]));
    }
    number = number * target_extents[axis] + index;
  }
  return number;
}

Integers evaluate_targets(const ir::GroupTargets& request, ir::Environment& environment,
                          const std::vector<int64_t>& extents, const std::vector<int64_t>& target_extents) {
  std::vector<int64_t*> counters;
  counters.reserve(request.vars.size());
  for (const ir::Var& var : request.vars) counters.push_back(&(environment.values[var] = 0));
  Integers targets(ir::Type::I64, product_of(extents));
  for (int64_t iteration = 0; iteration < targets.size(); ++iteration) {
    targets.set(iteration, evaluate_target(request, target_extents, environment));
    for (size_t axis = counters.size(); axis-- > 0 && ++*counters[axis] == extents[axis];)
      *counters[axis] = 0;
  }
  return targets;
}

bool all_below(const Integers& values, int64_t limit) {
  return values.visit([&](auto elements) {
    return std::ranges::all_of(elements, [&](int64_t value) { return value >= 0 && value < limit; });
  });
}

// Appends the points of the nest from `depth` inwards.
void enumerate(const ir::ListPoints& request, size_t depth, ir::Environment& environment,
               std::vector<int64_t>& coordinates, std::vector<int64_t>& costs) {
  if (depth == request.vars.size()) {
    for (const ir::Var& var : request.vars) coordinates.push_back(environment.values[var]);
    costs.push_back(request.cost ? ir::evaluate(request.cost, environment) : 0);
    return;
  }
  const int64_t extent = ir::evaluate(request.extents[depth], environment);
  for (int64_t& value = environment.values[request.vars[depth]] = 0; value < extent; ++value) {
    enumerate(request, depth + 1, environment, coordinates, costs);
  }
}

bool overflows(const ir::Binary& node, const ir::Environment& environment) {
  if (node.op != ir::BinaryOp::Add && node.op != ir::BinaryOp::Sub && node.op != ir::BinaryOp::Mul)
    return false;
  const int64_t left = ir::evaluate(node.left, environment);
  const int64_t right = ir::evaluate(node.right, environment);
  int64_t result = 0;
  const bool wide = node.op == ir::BinaryOp::Add   ? __builtin_add_overflow(left, right, &result)
                    : node.op == ir::BinaryOp::Sub ? __builtin_sub_overflow(left, right, &result)
                                                   : __builtin_mul_overflow(left, right, &result);
  return wide || result != ir::wrap_to(node.left->type, result);
}

}  // namespace

std::optional<int64_t> evaluate_exactly(const ir::Expr& expr, const ir::Environment& environment) {
  if (const auto* choice = expr.as<ir::Select>()) {
    const bool taken = ir::evaluate(choice->condition, environment) != 0;
    return evaluate_exactly(taken ? choice->if_true : choice->if_false, environment);
  }
  if (const auto* node = expr.as<ir::Binary>(); node != nullptr && !ir::is_predicate(node->op)) {
    if (!evaluate_exactly(node->left, environment) || !evaluate_exactly(node->right, environment) ||
        overflows(*node, environment)) {
      return {};
    }
  }
  return ir::evaluate(expr, environment);
}

GroupedTargets group_targets(const ir::GroupTargets& request, ir::Environment environment,
                             const FlatElements& flat_elements) {
  const std::vector<int64_t> extents = evaluate_extents(request.extents, environment);
  const std::vector<int64_t> target_extents = evaluate_extents(request.target_extents, environment);
  const int64_t iterations = product_of(extents);
  const int64_t count = product_of(target_extents);

  std::optional<Integers> targets = plain_targets(request, environment, flat_elements, count);
  // Evaluating is slower, and it reports a bad target in the program's own words.
  if (!targets || targets->size() != iterations || !all_below(*targets, count)) {
    targets = evaluate_targets(request, environment, extents, target_extents);
  }

  // Counted two places ahead, so that placing the iterations leaves each target's start in its own place.
  Integers starts(request.offsets ? request.offsets->type : ir::Type::I64, count + 2);
  starts.fill(0, count + 2, 0);
  for (int64_t at = 0; at < iterations; ++at) starts.set((*targets)[at] + 2, starts[(*targets)[at] + 2] + 1);
  for (int64_t at = 2; at < count + 2; ++at) starts.set(at, starts[at] + starts[at - 1]);
  Integers order(request.iterations ? request.iterations->type : ir::Type::I64, iterations);
  for (int64_t at = 0; at < iterations; ++at) {
    const int64_t cursor = (*targets)[at] + 1;
    order.set(starts[cursor], at);
    starts.set(cursor, starts[cursor] + 1);
  }
  return {Integers(starts.type(), count + 1, starts.data(), starts.owner()), order};
}

Blocks sum_extents(const ir::SumExtents& request, ir::Environment environment, std::string_view name,
                   const ir::Span& span) {
  const auto fail = [&](const std::string& message) {
    throw ir::UserError(ir::ErrorKind::Data, span, message);
  };
  const int64_t groups = std::max<int64_t>(ir::evaluate(request.groups, environment), 0);
  Blocks result = {Integers(ir::Type::I64, groups + 1), std::vector<int64_t>(request.extents.size())};
  int64_t total = 0;
  for (int64_t& group = environment.values[request.group] = 0; group < groups; ++group) {
    result.offsets.set(group, total);
    int64_t size = 1;
    bool overflow = false;
    for (size_t axis = 0; axis < request.extents.size(); ++axis) {
      const std::optional<int64_t> exact = evaluate_exactly(request.extents[axis], environment);
      const int64_t extent = exact.value_or(0);
      if (extent < 0)
        fail(fmt::format("block {} of '{}' has extent {} on axis {}", group, name, extent, axis + 1));
      result.largest_extents[axis] = std::max(result.largest_extents[axis], extent);
      overflow = overflow || !exact || __builtin_mul_overflow(size, extent, &size);
    }
    if (overflow || __builtin_add_overflow(total, size, &total)) {
      fail(fmt::format("the size of '{}' overflows at block {}", name, group));
    }
  }
  result.offsets.set(groups, total);
  if (request.offsets) result.offsets = result.offsets.converted_to(request.offsets->type);
  return result;
}

Points list_points(const ir::ListPoints& request, ir::Environment environment) {
  std::vector<int64_t> coordinates;
  std::vector<int64_t> costs;
  enumerate(request, 0, environment, coordinates, costs);
  Points result = {.count = std::ssize(costs)};
  if (!request.points) return result;

  std::vector<int64_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int64_t point) { return std::pair(costs[point], -point); });
  const int64_t rank = std::ssize(request.vars);
  result.points = Integers(request.points->type, result.count * rank);
  for (int64_t at = 0; at < result.points.size(); ++at) {
    result.points.set(at, coordinates[order[at / rank] * rank + at % rank]);
  }
  return result;
}

}  // namespace sparloom::inspect
