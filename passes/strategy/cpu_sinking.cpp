#include "passes/strategy/cpu_sinking.h"

#include <algorithm>

#include "ir/build.h"
#include "passes/analysis/loop_tree.h"
#include "passes/strategy/cpu_measures.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Gives the copies of the loop that this leaves.
std::vector<For> sink(ScheduleWriter& writer, const Var& loop) {
  const std::vector<For> before = loops_in(writer.body(), [](const For&) { return true; });
  writer.apply(rewrite::Sink{loop});
  return loops_in(writer.body(),
                  [&](const For& outer) { return std::ranges::count(before, outer.var, &For::var) == 0; });
}

void vectorise_in_steps(ScheduleWriter& writer, const For& outer, int64_t lanes) {
  writer.vectorise(constant_extent(outer) == lanes
                       ? outer.var
                       : writer.split(outer.var, lanes, outer.var, "step", "lane").inner);
}

// The innermost reductions that run once for all the outputs.
void spread_common_reductions(ScheduleWriter& writer, const Shape& shape, const CpuMachine& machine) {
  for (const Axis& axis : shape.inner_reductions) {
    const std::vector<Stmt> path = writer.body() ? path_to(writer.body(), axis.var) : std::vector<Stmt>();
    const auto is_vector = [](const Stmt& stmt) {
      return stmt.as<For>() != nullptr && stmt.as<For>()->kind == LoopKind::Vector;
    };
    if (path.empty() || path.back().as<For>()->accumulators.empty()) continue;
    const std::optional<int64_t> extent = constant_extent(*path.back().as<For>());
    if (axis.extent <= kShortAxis) {
      if (extent) writer.unroll(axis.var);
    } else if (std::ranges::none_of(path, is_vector) && !has_stride(shape, axis.var, Stride::Gathered) &&
               has_stride(shape, axis.var, Stride::Unit)) {
      const int64_t hardware = hardware_lanes(shape, axis.var, machine);
      // Two vectors hide the latency of adding, but a short reduction cannot spare the idle lanes.
      const bool takes_two = axis.extent % (2 * hardware) == 0 || axis.extent > kVectorsInAStep * hardware;
      const int64_t lanes = takes_two ? 2 * hardware : hardware;
      writer.share_among_lanes(axis.var, lanes, axis.var);
      if (extent && takes_few_whole_steps(*extent, lanes)) writer.unroll(axis.var);
    }
  }
}

bool is_in_a_walk(const Stmt& nest, const Var& loop, const std::vector<Var>& walks) {
  return nest && std::ranges::any_of(path_to(nest, loop), [&](const Stmt& stmt) {
           return stmt.as<For>() != nullptr && std::ranges::count(walks, stmt.as<For>()->var) > 0;
         });
}

void take_in_batches(ScheduleWriter& writer, const Var& walk) {
  constexpr int64_t kBatch = 16;  // enough terms to overlap, and to fill the widest vector
  ScheduleWriter batched = writer;
  const Var member = batched.split(walk, kBatch, walk, "batch", "member").inner;
  batched.apply(rewrite::Phases{member});
  if (!batched.body() || path_to(batched.body(), member).empty()) return;
  if (path_to(batched.body(), member).back().as<For>()->kind == LoopKind::Free) batched.vectorise(member);
  if (batched.body()) writer = std::move(batched);
}

}  // namespace

void sink_and_vectorise(ScheduleWriter& writer, const Shape& shape, const CpuMapping& mapping,
                        const CpuMachine& machine) {
  for (const CpuMapping::Tile& outputs : mapping.outputs) {
    for (const For& copy : sink(writer, outputs.loop)) vectorise_in_steps(writer, copy, outputs.lanes);
  }
  spread_common_reductions(writer, shape, machine);
  if (mapping.heads.loop) {
    for (const For& copy : sink(writer, mapping.heads.loop)) {
      if (loops_in(copy.body, [](const For& inner) { return inner.kind != LoopKind::Unroll; }).empty())
        writer.vectorise(copy.var);
      else if (mapping.unrolls_heads && is_in_a_walk(writer.body(), copy.var, mapping.batched))
        writer.unroll(copy.var);
    }
  }
  for (const Var& walk : mapping.batched) take_in_batches(writer, walk);
}

}  // namespace sparloom::passes
