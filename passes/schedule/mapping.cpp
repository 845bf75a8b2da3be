// The rewrites that say what runs a loop: blocks, threads, lanes, or copies of its body.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/variation.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

constexpr int64_t kMostCopies = 256;

void set_kind(Draft& draft, const Stmt& stmt, LoopKind kind) {
  For changed = *stmt.as<For>();
  changed.kind = kind;
  draft.replace(stmt, make_stmt(std::move(changed), stmt->span));
}

void require_independence(const Draft& draft, const For& target) {
  if (!target.accumulators.empty())
    refuse(fmt::format("'{}' is a reduction; spread it with lanes or pieces", draft.name_of(target.var)));
  if (target.kind != LoopKind::Free)
    refuse(fmt::format("the iterations of '{}' may depend on each other", draft.name_of(target.var)));
}

void require_constant_extent(const Draft& draft, const For& target, int64_t most) {
  const auto extent = constant_extent(target);
  if (!extent)
    refuse(fmt::format("the extent of '{}' is not constant; split it first", draft.name_of(target.var)));
  if (*extent > most)
    refuse(fmt::format("'{}' has {} iterations, and the most is {}; split it first",
                       draft.name_of(target.var), *extent, most));
}

bool writes_outer_memory(const For& target, Space space) {
  std::set<Buffer> own = allocated_in(target.body);
  for (const Buffer& cell : state_cells(target)) own.insert(cell);
  return std::ranges::any_of(effects_of(target.body).writes, [&](const Buffer& buffer) {
    return buffer->space == space && !own.contains(buffer);
  });
}

bool contains_kind(const Stmt& root, LoopKind kind) {
  bool found = false;
  visit_stmts(root, [&](const Stmt& stmt) {
    found = found || (stmt.as<For>() != nullptr && stmt.as<For>()->kind == kind);
  });
  return found;
}

void check_loop(const Draft& draft, const Stmt& stmt) {
  const For& target = *stmt.as<For>();
  const std::string& name = target.var->name;
  if (target.kind == LoopKind::Vector && contains_kind(target.body, LoopKind::Vector) && !draft.on_gpu()) {
    refuse(fmt::format("the vector loop '{}' would hold another", name));
  }
  if (target.kind == LoopKind::Parallel && draft.task_run) refuse("the nest already has its tasks");
  if (target.kind == LoopKind::Vector && !draft.on_gpu() && holds_shared_memory(target.body)) {
    refuse(fmt::format("the lanes of '{}' would each need shared memory of their own", name));
  }
  if (draft.on_gpu() && !draft.hand_bound) {
    const bool is_in_block = is_thread_loop(target.kind) || is_jammed(target.kind);
    if (is_in_block ? holds_shared_memory(target.body)
                    : is_block_loop(target.kind) &&
                          holds_shared_memory(replace_stmt(draft.nest.body, stmt, sequence({})))) {
      refuse("do this before stage");
    }
  }
  if ((target.kind == LoopKind::Parallel || is_bound_loop(target.kind)) &&
      contains_kind(target.body, target.kind)) {
    refuse(fmt::format("'{}' and a loop inside it would run on the same threads or blocks; fuse them instead",
                       name));
  }
  if (target.kind == LoopKind::Vector && !draft.on_gpu()) {
    visit_stmts(target.body, [&](const Stmt& inner) {
      // A piece leaves its state in a slot of its own.
      const auto* node = inner.as<Store>();
      if (node != nullptr && node->buffer->coherent &&
          Variation(draft.nest.body).varies(node->indices[0], target.var))
        refuse("pieces cannot be vector lanes");
    });
  }
  const bool across_blocks = is_block_loop(target.kind) || target.kind == LoopKind::Parallel;
  if (across_blocks && !draft.hand_bound && !is_on_spine(draft.nest.body, stmt)) {
    refuse(fmt::format("nothing would order the iterations of '{}' with the statements and loops around it",
                       name));
  }
}

// On a CPU each lane of a vector loop folds its share, and the shares are merged in halves.
Stmt fold_in_vector_lanes(const Stmt& stmt, int64_t count, const Var& lane, const Var& stride) {
  const For& whole = *stmt.as<For>();
  std::vector<Stmt> steps;
  std::map<Buffer, Buffer> shares;
  for (const Buffer& cell : state_cells(whole)) {
    shares[cell] = make_buffer(cell->name + "_lanes", cell->type, Space::Local, {integer(count)});
    steps.push_back(allocate(shares[cell]));
  }
  const auto in_lane = [&](const Stmt& body, const Expr& index) {
    const Stmt loads = rewrite_exprs(body, [&](const Expr& expr) {
      const auto* node = expr.as<Load>();
      return node != nullptr && shares.contains(node->buffer) ? load(shares[node->buffer], {index}) : expr;
    });
    return rewrite_stmts(loads, [&](const Stmt& inner) {
      auto node = inner->node;
      if (auto* nested = std::get_if<For>(&node)) {
        std::erase_if(nested->accumulators,
                      [&](const Accumulator& accumulator) { return shares.contains(accumulator.state[0]); });
      } else if (auto* target = std::get_if<Store>(&node);
                 target != nullptr && shares.contains(target->buffer)) {
        *target = {shares[target->buffer], {index}, target->value, target->op};
      }
      return make_stmt(std::move(node), inner->span);
    });
  };
  const auto for_lanes = [&](int64_t lanes,
                             const std::function<Stmt(const Accumulator&, const Expr&)>& body) {
    const Var each = make_var(lane->name);
    std::vector<Stmt> parts;
    parts.reserve(whole.accumulators.size());
    for (const Accumulator& accumulator : whole.accumulators)
      parts.push_back(in_lane(body(accumulator, ref(each)), ref(each)));
    steps.push_back(loop(each, range(integer(0), integer(lanes)), LoopKind::Vector, sequence(parts)));
  };
  const auto share_at = [&](const Accumulator& accumulator, const Expr& index) {
    std::vector<Expr> values;
    values.reserve(accumulator.state.size());
    for (const Buffer& cell : accumulator.state) values.push_back(load(shares[cell], {index}));
    return values;
  };
  for_lanes(count, [](const Accumulator& accumulator, const Expr&) { return reset(accumulator); });
  For named = whole;
  steps.push_back(name_bounds(std::get<Range>(named.domain)));
  steps.push_back(in_lane(
      split(make_stmt(std::move(named), stmt->span), count, stride, lane, LoopKind::Vector), ref(lane)));
  for (int64_t half = count / 2; half > 0; half /= 2) {
    for_lanes(half, [&](const Accumulator& accumulator, const Expr& each) {
      return merge_into(accumulator, share_at(accumulator, each + half));
    });
  }
  for (const Accumulator& accumulator : whole.accumulators)
    steps.push_back(merge_into(accumulator, share_at(accumulator, integer(0))));
  return sequence(steps);
}

// On a GPU each thread along the axis folds every count-th element; binding the threads adds the merge.
Stmt fold_in_threads(const Stmt& stmt, int64_t count, const Var& lane, const Var& stride, LoopKind axis) {
  For share = *stmt.as<For>();
  auto& bounds = std::get<Range>(share.domain);
  const Stmt named = name_bounds(bounds);
  const Expr offset = ref(lane) * bounds.step;
  const bool even = constant_extent(share).value_or(1) % count == 0;
  share.body = sequence({let(share.var, even ? ref(stride) + offset : ref(stride)), share.body});
  share.var = stride;
  bounds = {even ? bounds.begin : bounds.begin + offset, bounds.end, bounds.step * count};
  const std::vector<Accumulator> accumulators = share.accumulators;
  const Stmt body = make_stmt(std::move(share), stmt->span);
  return sequence(
      {named, make_stmt(For{lane, range(integer(0), integer(count)), axis, body, accumulators}, stmt->span)});
}

void spread_over_lanes(const rewrite::Lanes& how, LoopKind axis, Draft& draft) {
  const Stmt target = draft.plain_loop(how.reduction);
  const For& whole = *target.as<For>();
  if (whole.accumulators.empty())
    refuse(fmt::format("'{}' is not a reduction", draft.name_of(how.reduction)));
  if (draft.hand_bound) refuse("the kernel's own bound loops already use the lanes");
  const int64_t count = how.count;
  if (!draft.on_gpu() && count > kMostVectorLanes)
    refuse(fmt::format("the count must be from 2 to {}", kMostVectorLanes));
  if (!std::has_single_bit(static_cast<uint64_t>(count))) refuse("the count must be a power of two");
  if (has_bound_loops(whole.body)) refuse("it holds bound loops");
  // The threads' shares are merged once, so they must start from nothing.
  if (draft.on_gpu() && resumes_reduction(draft.nest.body, whole))
    refuse("spread the outermost part of the reduction");
  if (writes_outer_memory(whole, Space::Shared) || holds_shared_memory(whole.body))
    refuse("do this before stage");
  // The loop keeps its variable, which now strides, and its elements get another.
  For elements = whole;
  elements.var = make_var(whole.var->name);
  elements.body = substitute(whole.body, {{whole.var, ref(elements.var)}});
  const Stmt each = make_stmt(std::move(elements), target->span);
  draft.replace(target, draft.on_gpu() ? fold_in_threads(each, count, how.lane, how.reduction, axis)
                                       : fold_in_vector_lanes(each, count, how.lane, how.reduction));
}

// The global buffers that one thread may write while another thread of the same outer iteration uses them.
std::set<Buffer> exchanged_buffers(const Stmt& root) {
  std::set<Buffer> exchanged;
  bool any_off_spine = false;
  visit_stmts(root, [&](const Stmt& stmt) {
    const auto* inner = stmt.as<For>();
    if (inner == nullptr || !is_thread_loop(inner->kind) || is_on_spine(root, stmt)) return;
    any_off_spine = true;
    const Effects elsewhere = effects_of(replace_stmt(root, stmt, sequence({})));
    const bool is_independent = std::ranges::all_of(path_to(root, inner->var), [](const Stmt& outer) {
      return outer.as<While>() == nullptr && (outer.as<For>() == nullptr || is_unordered(*outer.as<For>()));
    });
    for (const Access& access : accesses_of(stmt)) {
      if (!is_independent || elsewhere.touches(access.buffer)) exchanged.insert(access.buffer);
    }
  });
  visit_stmts(any_off_spine ? root : Stmt(), [&](const Stmt& stmt) {
    // Only thread 0 evaluates what a global store needs, but all evaluate the rest.
    if (stmt.as<Store>() != nullptr && stmt.as<Store>()->buffer->space == Space::Global) return;
    for_each_child(
        stmt, [&](const Expr& expr) { exchanged.merge(effects_of(expr).reads); }, [](const Stmt&) {});
  });
  std::erase_if(exchanged,
                [](const Buffer& buffer) { return buffer->space != Space::Global || buffer->coherent; });
  return exchanged;
}

}  // namespace

void carry_out(const rewrite::Bind& how, Draft& draft) {
  if (!draft.on_gpu()) refuse("a CPU has no blocks or threads to bind; use parallel and vector");
  const Stmt target = draft.plain_loop(how.loop);
  const LoopKind kind = how.axis;
  require_independence(draft, *target.as<For>());
  if (writes_outer_memory(*target.as<For>(), Space::Local))
    refuse("it writes a local, and each thread has its own");
  if (is_thread_loop(kind)) require_constant_extent(draft, *target.as<For>(), kBlockWidth);
  if (is_thread_loop(kind) && holds_shared_memory(draft.nest.body)) refuse("do this before stage");
  if (draft.hand_bound) refuse("the kernel's own bound loops decide the shape of its launch");
  set_kind(draft, target, kind);
}

void carry_out(const rewrite::Parallel& how, Draft& draft) {
  if (draft.on_gpu()) refuse("on a GPU, bind the loop to blocks or threads");
  const Stmt target = draft.plain_loop(how.loop);
  require_independence(draft, *target.as<For>());
  if (draft.hand_bound) refuse("the kernel's own blocks are what runs in parallel");
  if (!std::ranges::all_of(exprs_of(target.as<For>()->domain),
                           [&](const Expr& bound) { return is_static(bound); })) {
    refuse(fmt::format("the extent of '{}' must follow from the sizes alone", draft.name_of(how.loop)));
  }
  set_kind(draft, target, LoopKind::Parallel);
}

void carry_out(const rewrite::Unroll& how, Draft& draft) {
  const Stmt target = draft.plain_loop(how.loop);
  require_constant_extent(draft, *target.as<For>(), kMostCopies);
  set_kind(draft, target, target.as<For>()->kind == LoopKind::Free ? LoopKind::Interleave : LoopKind::Unroll);
}

void carry_out(const rewrite::Vector& how, Draft& draft) {
  const Stmt target = draft.plain_loop(how.loop);
  // One GPU thread may load a reduction's elements together and still fold them in order.
  if (!draft.on_gpu() || target.as<For>()->accumulators.empty())
    require_independence(draft, *target.as<For>());
  if (writes_outer_memory(*target.as<For>(), Space::Shared) && !draft.hand_bound)
    refuse("its iterations take turns with a staged tile");
  if (draft.hand_bound && !draft.on_gpu()) refuse("the kernel's own threads are the vector lanes");
  require_constant_extent(draft, *target.as<For>(), kMostVectorLanes);
  set_kind(draft, target, LoopKind::Vector);
}

void carry_out(const rewrite::Lanes& how, Draft& draft) { spread_over_lanes(how, LoopKind::ThreadX, draft); }

void carry_out(const rewrite::LanesY& how, Draft& draft) {
  if (!draft.on_gpu()) refuse("it is for a GPU");
  spread_over_lanes({how.reduction, how.count, how.lane}, LoopKind::ThreadY, draft);
}

void check_mapping(const Draft& draft) {
  visit_stmts(draft.nest.body, [&](const Stmt& stmt) {
    if (stmt.as<For>() != nullptr) check_loop(draft, stmt);
    if (stmt.as<Arrive>() == nullptr) return;
    // One thread merges the pieces, and no barrier can stand there.
    for (const Buffer& buffer : exchanged_buffers(draft.nest.body)) {
      if (effects_of(stmt).writes.contains(buffer))
        refuse(
            fmt::format("threads would share '{}' after a reduction that is cut into pieces", buffer->name));
    }
  });
}

Stmt finished_body(const Draft& draft) {
  const Nest& nest = draft.nest;
  const std::set<Buffer> exchanged = exchanged_buffers(nest.body);
  return rewrite_stmts(nest.body, [&](const Stmt& stmt) {
    const auto* node = stmt.as<Store>();
    if (node == nullptr || !is_plain(node->sharing) || !exchanged.contains(node->buffer)) return stmt;
    return make_stmt(Store{node->buffer, node->indices, node->value, node->op, Sharing::Unknown}, stmt->span);
  });
}

}  // namespace sparloom::passes
