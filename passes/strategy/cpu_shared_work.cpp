#include "passes/strategy/cpu_shared_work.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/costly.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/variation.h"
#include "passes/strategy/cpu_balance.h"
#include "passes/strategy/cpu_measures.h"

namespace sparloom::passes {
namespace {

using namespace ir;

std::vector<For> reductions_in(const Stmt& root) {
  return loops_in(root, [](const For& inner) { return !inner.accumulators.empty(); });
}

class SharedWork {
 public:
  SharedWork(const Stmt& nest, const Shape& shape, const CpuMachine& machine)
      : nest_(nest), shape_(shape), machine_(machine), variation_(nest) {}

  std::optional<CpuMapping> map() {
    const std::vector<For> outputs =
        loops_in(nest_, [&](const For& outer) { return is_over_outputs(outer); });
    if (outputs.empty()) return std::nullopt;
    if (std::ranges::none_of(outputs, [&](const For& outer) { return repays_sinking(outer); }))
      return std::nullopt;
    const Axis* heads = find_heads(outputs);

    // With the heads as its lanes, a term's function is quick, and only a reduction before it makes a chain
    // long enough to be worth taking apart.
    const bool has_long_steps = heads == nullptr || !shape_.nested.empty() || !shape_.reduction;

    int64_t points = 1;  // of the free axes, in one tile
    for (const For& outer : outputs) {
      mapping_.outputs.push_back(tile_of_outputs(outer, heads != nullptr));
      if (free_axis(outer.var) != nullptr) points = mapping_.outputs.back().size;
    }
    if (heads != nullptr) {
      mapping_.heads = tile_of_heads(*heads);
      points *= mapping_.heads.size;
      mapping_.unrolls_heads =
          has_long_steps && as_integer(trip_count(heads->bounds)) &&
          std::ranges::all_of(outputs, [&](const For& outer) {
            return constant_extent(outer) &&
                   extent_of(outer) <= kVectorsInAStep * hardware_lanes(shape_, outer.var, machine_);
          });
    }
    mapping_.cost = shape_.work / static_cast<double>(mapping_.outputs[0].size);
    balance_reduction(shape_, points, machine_, mapping_);
    choose_prefetches();
    choose_streams();
    for (const For& fold : reductions_in(nest_)) {
      if (has_long_steps && has_costly_operation(fold.body)) mapping_.batched.push_back(fold.var);
    }
    return mapping_;
  }

 private:
  const Axis* free_axis(const Var& var) const {
    const auto found = std::ranges::find(shape_.free, var, &Axis::var);
    return found != shape_.free.end() ? &*found : nullptr;
  }

  // Whether every iteration of the loop has the same reductions to do, and there are some.
  bool has_common_bounds(const Stmt& body, const Var& loop) const {
    const std::vector<For> reductions = reductions_in(body);
    return !reductions.empty() && std::ranges::none_of(reductions, [&](const For& fold) {
      return variation_.varies(bounds_of(fold).begin, loop) || variation_.varies(bounds_of(fold).end, loop);
    });
  }

  // Whether a reduction inside the loop runs along rows that its lanes would gather from.
  bool crosses_rows(const For& outer) const {
    return std::ranges::any_of(reductions_in(outer.body), [&](const For& fold) {
      return std::ranges::any_of(shape_.operands, [&](const Operand& operand) {
        return stride_along(operand, fold.var) == Stride::Unit &&
               stride_along(operand, outer.var) != Stride::None &&
               stride_along(operand, outer.var) != Stride::Unit;
      });
    });
  }

  bool is_over_outputs(const For& outer) const {
    return outer.kind == LoopKind::Free && is_static(bounds_of(outer)) && extent_of(outer) > 1 &&
           has_stride(shape_, outer.var, Stride::Unit) && has_common_bounds(outer.body, outer.var) &&
           !crosses_rows(outer) &&
           loops_in(outer.body, [](const For& inner) { return inner.kind == LoopKind::Free; }).empty();
  }

  // Whether each term holds a reduction, long enough for lanes, that is the same for all the outputs.
  bool shares_a_reduction(const For& outputs) const {
    return std::ranges::any_of(shape_.inner_reductions, [&](const Axis& inner) {
      return inner.extent > kShortAxis && !inner.result_varies_with.contains(outputs.var) &&
             has_stride(shape_, inner.var, Stride::Unit) &&
             !has_stride(shape_, inner.var, Stride::Gathered) && !path_to(outputs.body, inner.var).empty();
    });
  }

  // Whether each term has a function such as `exp` that is the same for all the outputs, and differs along
  // `axis` if one is given.
  bool shares_a_function(const For& outputs, const Var& axis = {}) const {
    bool found = false;
    for (const For& fold : reductions_in(outputs.body)) {
      visit_exprs(fold.body, [&](const Expr& expr) {
        found = found || (is_transcendental(expr) && !variation_.varies(expr, outputs.var) &&
                          variation_.varies(expr, axis ? axis : fold.var));
      });
    }
    return found;
  }

  bool repays_sinking(const For& outputs) const {
    // An ordinary mapping vectorises only the nest's outer loops and its innermost ones.
    if (free_axis(outputs.var) == nullptr || shares_a_reduction(outputs)) return true;
    // It does share a function among its lanes, as a scalar, and is quicker to compile.
    return extent_of(outputs) > kShortAxis && shares_a_function(outputs) &&
           shape_.work / static_cast<double>(extent_of(outputs)) >= kSmallCpuCost;
  }

  // The axis just outside the outputs, if it can vectorise a function that they share.
  const Axis* find_heads(const std::vector<For>& outputs) const {
    const size_t outer_axes = shape_.free.size() - (free_axis(outputs[0].var) != nullptr ? 1 : 0);
    if (outer_axes == 0) return nullptr;
    const Axis& axis = shape_.free[outer_axes - 1];
    const auto serves = [&](const For& outer) { return shares_a_function(outer, axis.var); };
    return axis.is_static && axis.extent > 1 && has_common_bounds(nest_, axis.var) &&
                   std::ranges::any_of(outputs, serves)
               ? &axis
               : nullptr;
  }

  CpuMapping::Tile tile_of_outputs(const For& outer, bool has_heads) const {
    constexpr int64_t kMostVectorsInATile = 64;  // so that several heads' sums fit the first cache
    // Sums that fit the registers stay there.
    const int64_t vectors_in_a_step = has_heads ? kVectorsInAStep : machine_.vector_registers / 2;
    const int64_t hardware = hardware_lanes(shape_, outer.var, machine_);
    const int64_t size = std::min(extent_of(outer), kMostVectorsInATile * hardware);
    return {outer.var, size, std::min(size, lanes_without_masks(outer, hardware, vectors_in_a_step))};
  }

  CpuMapping::Tile tile_of_heads(const Axis& axis) const {
    const int64_t size = std::min(axis.extent, hardware_lanes(shape_, axis.var, machine_));
    return {axis.var, size, size};
  }

  void choose_prefetches() {
    const std::vector<For> reductions = reductions_in(nest_);
    const auto is_unit = [](const auto& entry) { return entry.second == Stride::Unit; };
    bool waits_for_memory = false;
    for (const Operand& operand : shape_.operands) {
      const auto walk = std::ranges::find_if(
          reductions, [&](const For& fold) { return stride_along(operand, fold.var) == Stride::Gathered; });
      if (walk == reductions.end() || std::ranges::none_of(operand.strides, is_unit) ||
          operand.bytes() <= static_cast<double>(machine_.l2_bytes) ||
          std::ranges::count(mapping_.prefetches, operand.buffer, &rewrite::Prefetch::tensor) > 0)
        continue;
      mapping_.prefetches.push_back({operand.buffer, walk->var, prefetch_distance(operand)});
      waits_for_memory = waits_for_memory || outgrows_caches(operand.bytes(), machine_);
    }
    // A smaller tensor needs it only when its loads have to queue behind those of a large one.
    if (!waits_for_memory) mapping_.prefetches.clear();
  }

  void choose_streams() {
    for (const Operand& operand : shape_.operands) {
      if (operand.is_store && outgrows_caches(operand.bytes(), machine_) &&
          std::ranges::count(shape_.operands, operand.buffer, &Operand::buffer) == 1)
        mapping_.streamed.push_back(operand.buffer);
    }
  }

  const Stmt& nest_;
  const Shape& shape_;
  const CpuMachine& machine_;
  Variation variation_;
  CpuMapping mapping_;
};

}  // namespace

std::optional<CpuMapping> map_shared_work(const Stmt& nest, const Shape& shape, const CpuMachine& machine) {
  return shape.reduction || !shape.inner_reductions.empty() ? SharedWork(nest, shape, machine).map()
                                                            : std::nullopt;
}

}  // namespace sparloom::passes
