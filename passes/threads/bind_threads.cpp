// Turns a nest with bound loops into the code of one thread.
//
// A bound loop becomes its body, under a guard if its axis is longer than it. Output outside an axis's loops
// is left to that axis's first thread or block. An axis that may not fit the grid, or whose extent only the
// device knows, gets a Free loop in which each block strides over the work of several. Those are the only
// Free loops left, which tells `place_barriers` that their iterations stand for different blocks.
#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/variation.h"
#include "passes/threads/bound_loops.h"
#include "passes/threads/merge_lanes.h"
#include "passes/threads/threads.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Blocks for an extent that only the device knows: enough to fill it, or a few if another axis may do that.
constexpr int64_t kBlindBlocks = 1024;
constexpr int64_t kBlindBlocksBesideOthers = 32;

bool counts_from_zero(const For& loop) {
  const auto& domain = std::get<Range>(loop.domain);
  return as_integer(domain.begin) == 0 && as_integer(domain.step) == 1;
}

// A block has one copy of a shared buffer, wherever it is declared.
std::pair<Stmt, Stmt> take_shared_allocations(const Stmt& root) {
  std::vector<Stmt> allocations;
  const Stmt rest = rewrite_stmts(root, [&](const Stmt& stmt) {
    const auto* allocation = stmt.as<Allocate>();
    if (!allocation || allocation->buffer->space != Space::Shared) return stmt;
    if (allocation->zeroed) throw InternalError("a shared buffer cannot start as zeros");
    allocations.push_back(stmt);
    return sequence({});
  });
  return {sequence(allocations), rest};
}

void check_shared_memory(const Launch& launch, const GpuMachine& gpu) {
  const int64_t bytes = shared_bytes(launch, kSharedAlignment);
  if (bytes <= gpu.shared_bytes) return;
  Buffer largest;
  const auto size = [](const Buffer& buffer) { return element_count(buffer) * size_in_bytes(buffer->type); };
  for (const Buffer& buffer : allocated_in(launch.body)) {
    if (buffer->space == Space::Shared && (!largest || size(buffer) > size(largest))) largest = buffer;
  }
  kernel_error(
      largest->span.line > 0 ? largest->span : launch.span,
      fmt::format("a block needs {} bytes of shared memory, {} of them for '{}', but the device's limit "
                  "is {}",
                  bytes, size(largest), largest->name, gpu.shared_bytes));
}

class Binder {
 public:
  Binder(Launch& launch, const Options& options)
      : launch_(launch), options_(options), loops_(find_bound_loops(launch.body)) {
    launch.block = loops_.block;
    for (size_t axis = 0; axis < 3; ++axis) {
      shape_grid(axis);
      add_axis(axis + 3, integer(launch.block[axis]));
      launch.thread_vars[axis] = vars_[axis + 3];
    }
  }

  Stmt run() {
    auto [allocations, body] = take_shared_allocations(bind(launch_.body, {}));
    for (size_t axis = 0; axis < 3; ++axis) {
      if (launch_.block_vars[axis] == vars_[axis]) continue;
      const Range strides = range(ref(launch_.block_vars[axis]), extents_[axis], kLargestGrid[axis]);
      body = loop(vars_[axis], strides, LoopKind::Free, body, loops_.by_axis[axis].front().stmt->span);
    }
    return sequence({allocations, body});
  }

 private:
  // The axis's variable is its first loop's own, where that counts the same way.
  void add_axis(size_t axis, const Expr& extent) {
    extents_[axis] = extent;
    if (as_integer(extent) == 1) return;
    const BoundLoop& first = loops_.by_axis[axis].front();
    const Var& var = first.loop().var;
    const bool reusable = first.extent && counts_from_zero(first.loop());
    vars_[axis] = reusable ? var : make_var(var->name + "_index");
    present_.set(axis);
  }

  int64_t blind_blocks(size_t axis) const {
    for (size_t other = 0; other < 3; ++other) {
      if (other != axis && !loops_.by_axis[other].empty()) return kBlindBlocksBesideOthers;
    }
    // Blocks that fill a multiprocessor between them are costly to start, and may as well all stay.
    if (launch_.resident_blocks > 0) return int64_t{launch_.resident_blocks} * options_.gpu.multiprocessors;
    return kBlindBlocks;
  }

  void shape_grid(size_t axis) {
    Expr extent = loops_.by_axis[axis].empty() ? integer(1) : Expr();
    int64_t most = 1;
    for (const BoundLoop& bound : loops_.by_axis[axis]) {
      const int64_t high =
          bound.extent ? bound.extents.high : std::clamp<int64_t>(bound.extents.high, 1, blind_blocks(axis));
      Expr blocks = bound.extent ? bound.extent : integer(high);
      // What stands outside the loop runs even if the loop is empty.
      if (!bound.holds_all_output && bound.extents.low < 1) blocks = maximum(blocks, integer(1));
      extent = !extent || same_expr(extent, blocks) ? blocks : maximum(extent, blocks);
      most = std::max(most, high);
    }
    add_axis(axis, extent);
    const bool fits = options_.backend == Backend::Cpu || most <= kLargestGrid[axis] || !vars_[axis];
    launch_.grid[axis] = fits ? extent : minimum(extent, integer(kLargestGrid[axis]));
    launch_.block_vars[axis] = fits ? vars_[axis] : make_var("first_" + vars_[axis]->name);
  }

  Expr index_on(size_t axis) const { return vars_[axis] ? ref(vars_[axis]) : integer(0); }

  // The axes on which only the first thread or block may run `stmt`; nothing if its parts differ in that.
  // No later statement reads the locals in `dead`.
  std::optional<Axes> axes_to_guard(const Stmt& stmt, Axes bound, std::set<Buffer> dead) const {
    const Axes idle = present_ & ~bound;
    if (idle.none()) return Axes();
    const Effects effects = effects_of(stmt);
    if (purity_of(stmt).collective || has_bound_loops(stmt)) return std::nullopt;
    if (!stmt.as<Block>() && contains_stmt<Arrive>(stmt)) return idle;
    dead.merge(allocated_in(stmt));
    std::optional<Axes> common;
    for (const Buffer& buffer : effects.writes) {
      if (buffer->space == Space::Local && dead.contains(buffer)) continue;
      const Axes axes = buffer->space == Space::Global   ? idle
                        : buffer->space == Space::Shared ? idle & ~kBlockAxes
                                                         : Axes();
      if (common && *common != axes) return std::nullopt;
      common = axes;
    }
    return common.value_or(Axes());
  }

  Stmt guard(const Stmt& stmt, Axes axes, const Span& span) const {
    Expr first = boolean(true);
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis]) first = both(first, equal(index_on(axis), integer(0)));
    }
    return branch(first, stmt, {}, span);
  }

  Stmt bind(const Stmt& stmt, Axes bound) {
    if (stmt.as<Block>()) return bind_block(stmt, bound);
    if (const auto* loop = stmt.as<For>(); loop && is_bound_loop(loop->kind)) return bind_loop(stmt, bound);
    if (const auto* fetch = stmt.as<FetchAdd>(); fetch != nullptr && fetch->target->space == Space::Local)
      return fetch_once(stmt, bound);
    const Axes axes = axes_to_guard(stmt, bound, {}).value_or(Axes());
    return guard(bind_children(stmt, bound | axes), axes, stmt->span);
  }

  // Outside an axis's loops its first thread fetches, and passes the value to the others.
  Stmt fetch_once(const Stmt& stmt, Axes bound) const {
    FetchAdd fetch = *stmt.as<FetchAdd>();
    const Axes idle = present_ & ~bound;
    if ((idle & kBlockAxes).any() && fetch.counter->space == Space::Global) {
      kernel_error(stmt->span,
                   "blocks cannot share the value of a 'fetch_add'; move it inside every block loop, "
                   "or before the 'shared' and 'local' declarations of this launch");
    }
    if ((idle & ~kBlockAxes).none()) return stmt;
    std::vector<Expr> shape = {integer(slot_.count)};
    std::vector<Expr> cell = {slot_.index};
    for (size_t axis = 3; axis < bound.size(); ++axis) {
      if (!present_[axis] || !bound[axis]) continue;
      shape.push_back(extents_[axis]);
      cell.push_back(index_on(axis));
    }
    const Buffer passed = make_buffer({.name = fetch.counter->name + "_fetched",
                                       .type = fetch.target->type,
                                       .space = Space::Shared,
                                       .shape = shape,
                                       .span = stmt->span});
    const Stmt take = store(fetch.target, fetch.target_indices, load(passed, cell, stmt->span), stmt->span);
    fetch.target = passed;
    fetch.target_indices = cell;
    return sequence(
        {allocate(passed), guard(make_stmt(fetch, stmt->span), idle & ~kBlockAxes, stmt->span), take});
  }

  // Gives the iterations of a short jammed loop cells of their own through which warps merge.
  bool add_to_merge_slot(const For* loop) {
    constexpr int64_t kMostSlots = 8;
    const int64_t count = loop != nullptr && is_jammed(loop->kind) ? constant_extent(*loop).value_or(0) : 0;
    if (count < 1 || count * slot_.count > kMostSlots) return false;
    const auto& bounds = std::get<Range>(loop->domain);
    slot_ = {slot_.index * count + (ref(loop->var) - bounds.begin) / bounds.step, slot_.count * count};
    return true;
  }

  Stmt bind_children(const Stmt& stmt, Axes bound) {
    const MergeSlot outer_slot = slot_;
    const bool has_slots = add_to_merge_slot(stmt.as<For>());
    Stmt result = map_children(
        stmt, [](const Expr& expr) { return expr; }, [&](const Stmt& child) { return bind(child, bound); });
    slot_ = outer_slot;
    const auto* loop = result.as<For>();
    if (!loop) return result;
    const bool unordered = loop->kind == LoopKind::Free || loop->kind == LoopKind::Parallel;
    // Iterations that each declare a shared buffer take turns with the block's one copy.
    const Stmt& declaring = has_slots ? stmt.as<For>()->body : loop->body;
    const bool take_turns = is_jammed(loop->kind) && !is_empty(take_shared_allocations(declaring).first);
    if (!unordered && !take_turns) return result;
    return ir::loop(loop->var, loop->domain, take_turns ? LoopKind::Unroll : LoopKind::Serial, loop->body,
                    stmt->span);
  }

  // Neighbours share a guard. At the block's end it takes in definitions too, so idle threads load nothing.
  Stmt bind_block(const Stmt& block, Axes bound) {
    const std::vector<Stmt> parts = statements_of(block);
    const std::set<Buffer> own = allocated_in(block);
    std::vector<Stmt> result;
    for (auto first = parts.begin(); first != parts.end();) {
      auto last = parts.end();
      Axes axes = axes_to_guard(sequence({first, last}), bound, own).value_or(Axes());
      if (axes.none()) {
        axes = axes_to_guard(*first, bound, {}).value_or(Axes());
        last = std::find_if(first + 1, last, [&](const Stmt& part) {
          return axes.none() || axes_to_guard(part, bound, {}) != axes;
        });
      }
      std::vector<Stmt> run;
      for (auto part = first; part != last; ++part) run.push_back(bind(*part, bound | axes));
      result.push_back(guard(sequence(run), axes, (*first)->span));
      first = last;
    }
    return sequence(result);
  }

  Stmt bind_loop(const Stmt& stmt, Axes bound) {
    const For& loop = *stmt.as<For>();
    const size_t axis = axis_of(loop.kind);
    const BoundLoop& found = *std::ranges::find_if(
        loops_.by_axis[axis], [&](const BoundLoop& candidate) { return candidate.stmt.same_as(stmt); });
    const Stmt body = bind(loop.body, bound.set(axis));
    if (!found.extent) return stride_over(loop, body, stmt->span);

    const Expr index = index_on(axis);
    const Expr inside = same_expr(found.extent, extents_[axis]) ? boolean(true) : less(index, found.extent);
    std::vector<Stmt> parts = {branch(inside, at_iteration(loop, index, body), {}, stmt->span)};
    if (is_thread_loop(loop.kind) && found.extents.high > 1) {
      std::vector<Stmt> collections;
      for (const Accumulator& accumulator : loop.accumulators) {
        const LaneMerge merge =
            loop.kind == LoopKind::ThreadX
                ? merge_lanes(accumulator, launch_, slot_, stmt->span)
                : merge_lanes_along_y(accumulator, launch_, slot_, all_columns_reach(loop), stmt->span);
        parts.push_back(merge.publish);
        collections.push_back(merge.collect);
      }
      parts.push_back(sequence(collections));
    }
    return sequence(parts);
  }

  // Whether the threads along x all come to the loop, or none does.
  bool all_columns_reach(const For& loop) const {
    const Variation variation(launch_.body);
    std::vector<Stmt> path = path_to(launch_.body, loop.var);
    path.pop_back();
    Var column;
    bool together = true;
    for (const Stmt& stmt : path) {
      for_each_child(
          stmt, [&](const Expr& expr) { together = together && !(column && variation.varies(expr, column)); },
          [](const Stmt&) {});
      const auto* outer = stmt.as<For>();
      if (outer == nullptr || outer->kind != LoopKind::ThreadX) continue;
      column = outer->var;
      together = together && constant_extent(*outer) == launch_.block[0];
    }
    return together;
  }

  Stmt stride_over(const For& loop, const Stmt& body, const Span& span) const {
    const size_t axis = axis_of(loop.kind);
    const Var index = counts_from_zero(loop) ? loop.var : make_var(loop.var->name + "_index");
    const Range strides{index_on(axis), signed_trip_count(std::get<Range>(loop.domain)), extents_[axis]};
    return ir::loop(index, strides, LoopKind::Free, at_iteration(loop, ref(index), body), span);
  }

  static Stmt at_iteration(const For& loop, const Expr& index, const Stmt& body) {
    if (as_var(index) == loop.var) return body;
    if (counts_from_zero(loop)) return substitute(body, {{loop.var, index}});
    const auto& domain = std::get<Range>(loop.domain);
    return sequence({let(loop.var, domain.begin + index * domain.step), body});
  }

  Launch& launch_;
  const Options& options_;
  BoundLoops loops_;
  std::array<Var, 6> vars_;
  std::array<Expr, 6> extents_;
  Axes present_;
  MergeSlot slot_;
};

}  // namespace

Launch bind_threads(Launch launch, const Options& options) {
  launch.body = Binder(launch, options).run();
  if (options.backend == Backend::Cuda) check_shared_memory(launch, options.gpu);
  return launch;
}

}  // namespace sparloom::passes
