#include "passes/strategy/cpu_balance.h"

#include <algorithm>

#include "passes/strategy/cpu_measures.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// For reductions that have this many terms between them.
int64_t piece_limit(double terms, double cost) {
  constexpr double kTasksInAPiece = 4;  // so that its merge costs next to nothing
  constexpr int64_t kShortestPiece = 256;
  constexpr double kMostPieces = 1 << 16;  // since each has a state in memory
  constexpr int64_t kLongestPiece = 1 << 30;
  return std::max(power_of_two(kTasksInAPiece * kCostOfCpuTask * terms / cost, kShortestPiece, kLargestGrain),
                  power_of_two(terms / kMostPieces, 1, kLongestPiece));
}

// A line is long if it would hold up the many threads that the rest could keep busy.
bool has_long_line(const Axis& walk, double terms, int64_t limit) {
  // Where no plan has seen the lines, the longest is taken to be this many times the mean.
  constexpr int64_t kUnseenSkew = 8;
  const std::optional<LineStatistics>& lines = walk.walk->statistics;
  const int64_t longest =
      lines ? lines->longest : std::min(kUnseenSkew * walk.extent, static_cast<int64_t>(terms));
  return longest > 2 * limit && static_cast<double>(longest) > terms / kManyThreads;
}

}  // namespace

void balance_reduction(const Shape& shape, int64_t outputs, const CpuMachine& machine, CpuMapping& mapping) {
  const double reductions = shape.points() / static_cast<double>(outputs);
  if (shape.can_part) {
    // Only the data knows the length, so the size of what it reads has to tell.
    const bool may_be_long = std::ranges::any_of(shape.operands, [&](const Operand& operand) {
      return operand.along(*shape.reduction) != Stride::None && outgrows_caches(operand.bytes(), machine);
    });
    if (may_be_long && reductions < kManyThreads)
      mapping.parts = power_of_two(kManyThreads / reductions, 2, static_cast<int64_t>(kManyThreads));
  }
  if (!shape.can_cut) return;
  const Axis& reduction = *shape.reduction;
  const double terms = static_cast<double>(reduction.extent) *
                       (reduction.walk ? static_cast<double>(shape.line_axis()->extent) : 1);
  const int64_t limit = piece_limit(terms, mapping.cost);
  const bool is_long = reduction.walk ? has_long_line(reduction, terms, limit)
                                      : reduction.extent > 2 * limit && reductions < kManyThreads;
  if (is_long) mapping.piece_limit = limit;
}

}  // namespace sparloom::passes
