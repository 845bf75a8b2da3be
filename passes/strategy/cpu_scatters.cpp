#include "passes/strategy/cpu_scatters.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/sparse/scatter.h"
#include "passes/strategy/cpu_mapping.h"
#include "passes/strategy/cpu_measures.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The loops around a scatter's store, by what they do to its target.
struct ScatterLoops {
  std::vector<For> across;   // independent: each picks a cell of the target row
  std::vector<For> items;    // in order, outermost first
  std::optional<For> nodes;  // in order and innermost: a few targets, whose values have work in common
  const Operand* target = nullptr;
};

std::optional<ScatterLoops> loops_of_scatter(const Stmt& nest, const Shape& shape) {
  if (std::ranges::count(shape.operands, true, &Operand::is_store) != 1) return std::nullopt;
  ScatterLoops loops = {.target = &*std::ranges::find(shape.operands, true, &Operand::is_store)};
  for (Stmt last = nest; last.as<For>() != nullptr && !is_empty(last.as<For>()->body);
       last = statements_of(last.as<For>()->body).back()) {
    const For& outer = *last.as<For>();
    const bool is_across = outer.kind == LoopKind::Free && is_static(std::get<Range>(outer.domain));
    if (!outer.accumulators.empty() || (!is_across && outer.kind != LoopKind::Serial)) return std::nullopt;
    (is_across ? loops.across : loops.items).push_back(outer);
  }
  if (loops.items.empty() || stride_along(*loops.target, loops.items.back().var) != Stride::Gathered)
    return std::nullopt;
  const For& inner = loops.items.back();
  if (loops.items.size() > 1 && is_static(std::get<Range>(inner.domain)) &&
      extent_of(inner) <= kMostTargetsOfAnItem) {
    loops.nodes = inner;
    loops.items.pop_back();
  }
  return loops;
}

class ScatterWriter {
 public:
  ScatterWriter(const Draft& draft, const Shape& shape, ScatterLoops loops)
      : shape_(shape), machine_(draft.options->cpu), loops_(std::move(loops)), writer_(draft) {}

  Choices write(bool shares_cells) {
    const bool has_wide_rows = !loops_.across.empty() && extent_of(loops_.across.back()) > kShortAxis &&
                               stride_along(*loops_.target, loops_.across.back().var) == Stride::Unit;
    const bool has_element_values =
        loops_.nodes && extent_of(*loops_.nodes) > 1 && contains_stmt<For>(loops_.nodes->body);
    if (!has_wide_rows && !has_element_values) return {};

    std::vector<Var> order;
    order.reserve(loops_.items.size() + loops_.across.size() + 1);
    for (const For& outer : loops_.items) order.push_back(outer.var);
    if (loops_.nodes && has_wide_rows) order.push_back(loops_.nodes->var);
    for (const For& outer : loops_.across) order.push_back(outer.var);
    if (loops_.nodes && !has_wide_rows) order.push_back(loops_.nodes->var);
    if (!loops_.across.empty()) writer_.reorder(order);
    if (shares_cells) share_cells();
    if (has_wide_rows) {
      vectorise_rows();
    } else {
      vectorise_nodes();
    }
    return writer_.finish(fmt::format("{}", fmt::join(reasons_, "; ")));
  }

 private:
  // Every thread looks at every target, which pays only if an item has far more work than that.
  void share_cells() {
    constexpr double kLeastBytesInARow = 128;
    constexpr int64_t kMostOwners = 16;  // since looking at the targets does not get any quicker
    double row_bytes = loops_.target->element_bytes();
    for (const For& outer : loops_.across) row_bytes *= static_cast<double>(extent_of(outer));
    const bool has_reduction = !shape_.inner_reductions.empty();
    const auto lanes = static_cast<double>(machine_.vector_bytes) / loops_.target->element_bytes();
    if (shape_.work / lanes < kSmallCpuCost || (row_bytes < kLeastBytesInARow && !has_reduction)) return;
    const auto reduces = [](const For& inner) { return !inner.accumulators.empty(); };
    const std::vector<For> own = loops_in(writer_.body(), reduces);
    writer_.apply(rewrite::Owners{loops_.items.back().var, kMostOwners});
    // As scalars, the search of an item's targets would cost as much as its work.
    const std::vector<For> all = loops_in(writer_.body(), reduces);
    if (all.size() > own.size() && loops_.nodes) {
      const auto is_search = [&](const For& inner) {
        return std::ranges::count(own, inner.var, &For::var) == 0;
      };
      const For& search = *std::find_if(all.rbegin(), all.rend(), is_search);
      const int64_t most = machine_.vector_bytes / size_in_bytes(Type::I32);
      writer_.share_among_lanes(search.var, power_of_two(static_cast<double>(extent_of(search)), 1, most),
                                search.var);
    }
    reasons_.push_back(fmt::format("each thread updates its own part of {}", loops_.target->buffer->name));
  }

  void vectorise_rows() {
    const For& row = loops_.across.back();
    const int64_t lanes =
        lanes_without_masks(row, hardware_lanes(shape_, row.var, machine_), machine_.vector_registers / 2);
    writer_.vectorise(writer_.split(row.var, lanes, row.var, "tile", "lane").inner);
    reasons_.push_back(fmt::format("{} values of {} are vector lanes", lanes, writer_.name_of(row.var)));
  }

  void vectorise_nodes() {
    constexpr double kLeastReuse = 16;    // that repays a transposed copy
    constexpr int64_t kMostUnrolled = 8;  // iterations; longer loops hide their own cost
    const For& nodes = *loops_.nodes;
    const std::string name = writer_.name_of(nodes.var);
    const int64_t lanes =
        std::min(extent_of(nodes), kVectorsInAStep * hardware_lanes(shape_, nodes.var, machine_));
    const Var lane = writer_.split(nodes.var, lanes, nodes.var, "tile", "lane").inner;
    std::set<Buffer> packed;
    for (const Operand& operand : shape_.operands) {
      if (stride_along(operand, nodes.var) == Stride::Other &&
          operand.count * shape_.points() >= kLeastReuse * operand.elements() &&
          packed.insert(operand.buffer).second && writer_.try_to_apply(rewrite::Panels{operand.buffer, lane}))
        reasons_.push_back(fmt::format("{} is packed in panels", operand.buffer->name));
    }
    const Var stores = writer_.fresh(name + "_store");
    writer_.apply(rewrite::Defer{lane, stores});
    writer_.vectorise(lane);
    if (lanes <= kMostUnrolled) writer_.unroll(stores);
    for (const Axis& inner : shape_.inner_reductions) {
      if (as_integer(trip_count(inner.bounds)) && inner.extent <= kMostUnrolled) writer_.unroll(inner.var);
    }
    reasons_.push_back(
        fmt::format("{} values of {} are vector lanes, and are then stored in order", lanes, name));
  }

  const Shape& shape_;
  const CpuMachine& machine_;
  ScatterLoops loops_;
  ScheduleWriter writer_;
  std::vector<std::string> reasons_;
};

}  // namespace

Choices write_ordered_scatter(const Draft& draft, const Shape& shape, bool shares_cells) {
  const std::optional<ScatterLoops> loops = loops_of_scatter(draft.nest.body, shape);
  return loops ? ScatterWriter(draft, shape, *loops).write(shares_cells) : Choices();
}

}  // namespace sparloom::passes
