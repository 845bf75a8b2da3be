#include "passes/threads/bound_loops.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/evaluate.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/ranges.h"

namespace sparloom::passes {
namespace {

using namespace ir;

constexpr int kMostThreadsAlongZ = 64;

std::string_view axis_name(size_t axis) {
  return kLoopKinds[bound_kind(axis < 3 ? Mapping::Blocks : Mapping::Threads, static_cast<int>(axis % 3))]
      .word;
}

int count_outputs(const Stmt& root) {
  int count = 0;
  visit_stmts(root, [&](const Stmt& stmt) {
    const auto* store = stmt.as<Store>();
    const auto* copy = stmt.as<Copy>();
    count += (store && store->buffer->space == Space::Global) ||
             (copy && copy->target->space == Space::Global) || stmt.as<Arrive>() || stmt.as<FetchAdd>();
  });
  return count;
}

// Collects the bound loops, and checks where each stands.
class Survey {
 public:
  explicit Survey(const Stmt& nest) : outputs_(count_outputs(nest)) { visit(nest); }

  BoundLoops found;

 private:
  void visit(const Stmt& stmt) {
    if (const auto* binding = stmt.as<Let>()) {
      ranges_.define(binding->var, binding->value);
      on_host_[binding->var] = on_host(binding->value);
    }
    const auto* loop = stmt.as<For>();
    if (loop && is_bound_loop(loop->kind)) record(stmt, *loop);
    if (loop) {
      ranges_.define(loop->var, loop->domain);
      on_host_[loop->var] = {};
    }
    enclosing_.push_back(stmt);
    for_each_child(stmt, [](const Expr&) {}, [&](const Stmt& child) { visit(child); });
    enclosing_.pop_back();
  }

  // `expr` in terms of the launch's arguments, or null.
  Expr on_host(const Expr& expr) const {
    if (!purity_of(expr).is_arithmetic() || !is_integer_arithmetic(expr)) return {};
    std::map<Var, Expr> values;
    for (const Var& var : free_vars(expr)) {
      const auto known = on_host_.find(var);
      if (known == on_host_.end()) continue;
      if (!known->second) return {};
      values.insert(*known);
    }
    return substitute(expr, values);
  }

  void record(const Stmt& stmt, const For& loop) {
    for (const Stmt& outer : enclosing_) check_nesting(outer, stmt);
    const Expr count = signed_trip_count(std::get<Range>(loop.domain));
    BoundLoop bound{stmt, on_host(count), ranges_.interval(count), count_outputs(stmt) == outputs_};
    if (bound.extents.low == bound.extents.high) bound.extent = integer(bound.extents.low);
    if (is_thread_loop(loop.kind)) widen_block(bound);
    found.by_axis[axis_of(loop.kind)].push_back(std::move(bound));
  }

  static void check_nesting(const Stmt& outer, const Stmt& inner) {
    const For& loop = *inner.as<For>();
    const std::string_view axis = axis_name(axis_of(loop.kind));
    if (outer.as<Arrive>()) {
      kernel_error(inner->span, fmt::format("the merge of a split row cannot hold a loop bound to {}", axis));
    }
    const auto* around = outer.as<For>();
    if (around && around->kind == loop.kind) {
      kernel_error(inner->span, fmt::format("{} is bound twice in one nest of loops", axis),
                   {{outer->span, fmt::format("'{}' is already bound to it", around->var->name)}});
    }
    const bool ordered = outer.as<While>() || (around && runs_in_order(around->kind));
    if (ordered && is_block_loop(loop.kind)) {
      kernel_error(inner->span,
                   fmt::format("a loop bound to {} cannot stand inside a loop that runs in order, because "
                               "blocks cannot wait for each other",
                               axis),
                   {{outer->span, "move this loop inside the block loop"}});
    }
  }

  void widen_block(const BoundLoop& bound) {
    const For& loop = bound.loop();
    const Span& span = bound.stmt->span;
    const std::string_view name = axis_name(axis_of(loop.kind));
    if (bound.extents.low != bound.extents.high) {
      kernel_error(span, fmt::format("the extent of '{}' must be a constant, because it is bound to {}",
                                     loop.var->name, name));
    }
    const int axis = bound_axis(loop.kind);
    std::array<int64_t, 3> shape = {found.block[0], found.block[1], found.block[2]};
    shape[axis] = std::max(shape[axis], bound.extents.low);
    if (shape[axis] > kBlockWidth || shape[0] * shape[1] * shape[2] > kBlockWidth) {
      kernel_error(span, fmt::format("a block of {} x {} x {} threads is over the limit of {} threads",
                                     shape[0], shape[1], shape[2], kBlockWidth));
    }
    if (shape[2] > kMostThreadsAlongZ) {
      kernel_error(span,
                   fmt::format("{} has {} threads, over its limit of {}; bind '{}' to thread.x or thread.y",
                               name, shape[2], kMostThreadsAlongZ, loop.var->name));
    }
    found.block[axis] = static_cast<int>(shape[axis]);
  }

  int outputs_;
  Ranges ranges_;
  std::map<Var, Expr> on_host_;
  std::vector<Stmt> enclosing_;
};

void check_accumulators(const BoundLoop& bound, const std::array<int, 3>& block) {
  const For& loop = bound.loop();
  if (loop.accumulators.empty() || bound.extents.high <= 1) return;
  const std::string_view axis = axis_name(axis_of(loop.kind));
  const auto is_power_of_two = [](int count) { return std::has_single_bit(static_cast<unsigned>(count)); };
  if (loop.kind != LoopKind::ThreadX && !(loop.kind == LoopKind::ThreadY && is_power_of_two(block[0]))) {
    kernel_error(bound.stmt->span,
                 fmt::format("the reduction over '{}' cannot be bound to {}; it takes thread.x, or thread.y "
                             "beside a power of two along thread.x",
                             loop.var->name, axis));
  }
  const int lanes = block[bound_axis(loop.kind)];
  if (bound.extents.high != lanes || !is_power_of_two(lanes)) {
    kernel_error(bound.stmt->span,
                 fmt::format("the reduction over '{}' has {} threads and the block has {} along {}; "
                             "they must be the same power of two",
                             loop.var->name, bound.extents.high, lanes, axis));
  }
}

// Each thread has its own copy of a local, and each block its own of a shared buffer. Once a bound loop has
// written to the copies they differ, so a read outside that axis's loops would have no one value.
class CopyCheck {
 public:
  CopyCheck(const Stmt& nest, const BoundLoops& loops) : loops_(loops) {
    visit(nest, {});
    for (const Use& read : reads_) {
      for (const Use& write : writes_) {
        if (read.buffer == write.buffer) check(read, write);
      }
    }
  }

 private:
  struct Use {
    Buffer buffer;
    Axes axes;
    Span span;
  };

  void visit(const Stmt& stmt, Axes bound) {
    if (const auto* allocation = stmt.as<Allocate>()) settled_[allocation->buffer] |= bound;
    if (const auto* store = stmt.as<Store>()) note_write(store->buffer, bound, stmt->span);
    if (const auto* copy = stmt.as<Copy>()) {
      note_write(copy->target, bound, stmt->span);
      reads_.push_back({copy->source, bound, stmt->span});
    }
    if (const auto* fetch = stmt.as<FetchAdd>()) note_write(fetch->counter, bound, stmt->span);
    Axes inside = bound;
    if (const auto* loop = stmt.as<For>(); loop && is_bound_loop(loop->kind)) {
      inside.set(axis_of(loop->kind));
      for (const Accumulator& accumulator : loop->accumulators) {
        for (const Buffer& cell : accumulator.state) settled_[cell].set(axis_of(loop->kind));
      }
    }
    const auto note_reads = [&](const Expr& expr) {
      for (const Buffer& buffer : effects_of(expr).reads) reads_.push_back({buffer, bound, stmt->span});
    };
    for_each_child(stmt, note_reads, [&](const Stmt& child) { visit(child, inside); });
  }

  void note_write(const Buffer& buffer, Axes bound, const Span& span) {
    if (buffer->space == Space::Global) return;
    Axes differing = bound & ~settled_[buffer];
    if (buffer->space == Space::Shared) differing &= kBlockAxes;
    if (differing.any()) writes_.push_back({buffer, differing, span});
  }

  // One block runs several iterations of a loop whose extent the host does not know.
  bool is_reused(size_t axis) const {
    return std::ranges::any_of(loops_.by_axis[axis], [](const BoundLoop& bound) { return !bound.extent; });
  }

  void check(const Use& read, const Use& write) const {
    const std::string& name = write.buffer->name;
    for (size_t axis = 0; axis < write.axes.size(); ++axis) {
      if (!write.axes[axis]) continue;
      if (!read.axes[axis]) {
        kernel_error(read.span,
                     fmt::format("'{}' is read outside the {} loop, but each {} has written its own copy",
                                 name, axis_name(axis), kBlockAxes[axis] ? "block" : "thread"),
                     {{write.span, fmt::format("'{}' is written here", name)}});
      }
      if (is_reused(axis)) {
        kernel_error(write.span, fmt::format("declare '{}' inside the {} loop that writes it, because that "
                                             "loop's extent is known only on the device",
                                             name, axis_name(axis)));
      }
    }
  }

  const BoundLoops& loops_;
  std::map<Buffer, Axes> settled_;  // bound where the buffer is declared, or merged after the loop
  std::vector<Use> reads_, writes_;
};

}  // namespace

BoundLoops find_bound_loops(const Stmt& nest) {
  BoundLoops loops = Survey(nest).found;
  for (const auto& axis : loops.by_axis) {
    for (const BoundLoop& bound : axis) check_accumulators(bound, loops.block);
  }
  const CopyCheck check(nest, loops);
  return loops;
}

}  // namespace sparloom::passes
