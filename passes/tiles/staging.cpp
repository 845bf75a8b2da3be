#include "passes/tiles/staging.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/tiles.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/places.h"
#include "passes/analysis/simplify.h"

namespace sparloom::passes::tiles {
namespace {

using namespace ir;

constexpr int64_t kMostHeldIndices = 16;  // for one load, in a thread's registers

bool is_aligned(const Load& read, const Var& along, int64_t elements, const Ranges& ranges) {
  const auto form = affine_in(offset_in(read.buffer, read.indices), along);
  return form && form->factor == 1 &&
         read.buffer->alignment % (elements * size_in_bytes(read.buffer->type)) == 0 &&
         ranges.divisor(form->base) % elements == 0;
}

// Whether the condition is the same for a whole chunk.
bool is_chunk_wide(const Expr& condition, const Var& along, int64_t elements, const Ranges& ranges) {
  if (!uses(condition, along)) return true;
  const auto* test = condition.as<Binary>();
  if (test == nullptr || (test->op != BinaryOp::Less && test->op != BinaryOp::LessEqual) ||
      !is_integer(test->left->type))
    return false;
  const Expr room =
      cast(Type::I64, test->right) - cast(Type::I64, test->left) + (test->op == BinaryOp::LessEqual ? 1 : 0);
  const auto form = affine_in(room, along);
  if (!form || std::abs(form->factor) != 1) return false;
  return ranges.divisor(linear_form(form->factor < 0 ? form->base : form->base - 1).to_expr()) % elements ==
         0;
}

bool suits_chunks(const Operand& operand, const Var& along, int64_t elements, const Ranges& ranges) {
  const auto* read = operand.value.as<Load>();
  const auto is_wide = [&](const Guard& guard) {
    return is_chunk_wide(guard.condition, along, elements, ranges);
  };
  return std::ranges::all_of(operand.guards, is_wide) &&
         (read == nullptr || is_aligned(*read, along, elements, ranges));
}

// Threads lie along the operand's contiguous axis, the fast one, and each takes a chunk of it at a time.
class Stager {
 public:
  explicit Stager(const StagingRequest& request)
      : request_(request), operand_(request.operand), size_(size_in_bytes(operand_.value->type)) {
    const bool is_along_own = runs_along(operand_.value, request.own.var, request.depth.var);
    const bool may_transpose = is_half(operand_.value->type) || request.team->tiling().unit == Unit::Fma;
    staging_.tile = make_shared_tile(request, is_along_own && may_transpose);
    fast_.axis = is_along_own ? request.own : request.depth;
    slow_.axis = is_along_own ? request.depth : request.own;
    chunk_ = is_along_own && !may_transpose ? 1 : kSwizzleBytes / size_;
    while (chunk_ > 1 && !suits_chunks(operand_, fast_.axis.var, chunk_, *request.ranges)) chunk_ /= 2;
    const int64_t line =
        std::min<int64_t>(line_length(operand_.value->type, fast_.axis.extent) / chunk_, kWarpWidth);
    fast_.spread(line, chunk_, request.team->copier() % line);
    slow_.spread(request.team->tiling().copiers() / line, 1, request.team->copier() / line);
    if (operand_.value.as<Load>() != nullptr && chunk_ * size_ >= kFewestAsyncBytes) {
      write_copies();
    } else {
      write_stores();
    }
  }

  Staging finish() && { return std::move(staging_); }

 private:
  enum class Time : uint8_t { Once, StepBefore, EachStep };

  // A thread takes its places along an axis in rounds.
  struct Spread {
    TileAxis axis;
    Var round = make_var("n");
    int64_t rounds = 1;
    Expr place;
    bool overshoots = false;

    void spread(int64_t threads, int64_t chunk, const Expr& thread) {
      const int64_t stride = threads * chunk;
      rounds = (axis.extent + stride - 1) / stride;
      overshoots = axis.extent % stride != 0;
      place = ref(round) * stride + thread * chunk;
    }
    Stmt at_round(const Stmt& body) const {
      const Expr is_inside = overshoots ? less(place, integer(axis.extent)) : boolean(true);
      return branch(is_inside, ir::substitute(body, {{axis.var, place}}));
    }
    Stmt each_round(const Stmt& body) const {
      return loop(round, range(integer(0), integer(rounds)), LoopKind::Unroll, at_round(body));
    }
  };

  std::vector<Expr> target() const {
    return staging_.tile.cell(request_.stage, ref(request_.own.var), ref(request_.depth.var));
  }

  // ---- Asynchronous copies

  void write_copies() {
    std::erase_if(operand_.guards, [](const Guard& guard) { return as_integer(guard.condition) == 1; });
    for (Guard& guard : operand_.guards) {
      if (guard.is_tail && request_.steps != nullptr) guard.condition = against_room(guard.condition);
    }
    Load source = *operand_.value.as<Load>();
    for (; held_guards_ < operand_.guards.size(); ++held_guards_)
      operand_.guards[held_guards_].condition = with_held_indices(operand_.guards[held_guards_].condition);
    for (Expr& index : source.indices) index = with_held_indices(index);
    const Var is_there = make_var("is_there", Type::Bool);
    const Stmt copy = make_stmt(
        Copy{staging_.tile.buffer, target(), source.buffer, source.indices, static_cast<int>(chunk_),
             Sharing::Disjoint, operand_.guards.empty() ? Expr() : ref(is_there)},
        operand_.value->span);
    staging_.copies = fresh_copy(
        fast_.each_round(slow_.each_round(sequence({let(is_there, all_hold(operand_.guards)), copy}))));
  }

  // A tail guard as one comparison of small numbers: the place in the tile, and how many places there are.
  Expr against_room(const Expr& condition) {
    for (const TileAxis& axis : {request_.own, request_.depth}) {
      const auto bound = upper_bound_on(axis.var, condition);
      if (!bound || bound->position.factor != 1 ||
          uses_any(bound->limit - bound->position.base, {request_.own.var, request_.depth.var}))
        continue;
      const Expr room =
          maximum(minimum(bound->limit - bound->position.base, integer(axis.extent)), integer(0));
      if (changes_by_step(room)) return less(ref(axis.var), room);
      const Var named = make_var(axis.var == request_.own.var ? operand_.name + "_room" : "room");
      staging_.start = sequence({staging_.start, let(named, room)});
      return less(ref(axis.var), ref(named));
    }
    return condition;
  }

  bool changes_by_step(const Expr& expr) const {
    return uses_any(expr, request_.steps->vars()) || reads_by_step(expr);
  }

  // A copy cannot start until its indices are loaded and checked. So those that no step changes are found
  // once, and the others are loaded a step early and checked together.
  Expr with_held_indices(const Expr& expr) {
    if (request_.steps == nullptr || !(reads_global(expr) || may_fault(expr))) return expr;
    for (const auto& [known, held] : held_) {
      if (same_expr(known, expr)) return held;
    }
    const bool is_check = expr.as<Check>() != nullptr;
    const bool is_index = is_check || expr.as<Load>() != nullptr;
    Expr held = is_index && !changes_by_step(expr) ? hold(expr, Time::Once) : Expr();
    if (held) return held_.emplace_back(expr, held).second;
    bool is_skipped = false;
    Expr result = map_children(expr, [&](const Expr& child) {
      return std::exchange(is_skipped, is_lazy(expr)) ? child : with_held_indices(child);
    });
    if (!is_index) return result;
    const bool is_found_early = !is_check && !may_fault(result) &&
                                std::ranges::none_of(result.as<Load>()->indices, [&](const Expr& index) {
                                  return reads_global(index) || reads_by_step(index);
                                });
    if (is_found_early) held = hold(result, Time::StepBefore);
    if (!held) held = hold(result, Time::EachStep);
    return held ? held_.emplace_back(expr, held).second : result;
  }

  bool reads_by_step(const Expr& expr) const { return loads_any(expr, held_by_step_); }

  // The guards so far, if they can be tested that early and along the value's own axes. A tail can be left
  // out.
  Expr guards_of(Time time, const std::set<Var>& unknown) const {
    Expr when = time == Time::Once ? less(integer(0), request_.steps->count()) : boolean(true);
    for (const Guard& guard : std::span(operand_.guards).first(held_guards_)) {
      const bool is_early = time == Time::Once ? changes_by_step(guard.condition)
                                               : time == Time::StepBefore && reads_by_step(guard.condition);
      const bool is_known = !is_early && !uses_any(guard.condition, unknown);
      if (!is_known && !guard.is_tail) return {};
      if (is_known) when = both(when, guard.condition);
    }
    return when;
  }

  // Gives the local that holds the value, or null.
  Expr hold(const Expr& value, Time time) {
    std::vector<const Spread*> spreads;
    std::set<Var> unknown;
    BufferNode local = {.type = value->type, .space = Space::Local};
    std::vector<Expr> cell;
    int64_t count = 1;
    for (const Spread* spread : {&fast_, &slow_}) {
      if (!uses(value, spread->axis.var) && !uses(value, spread->round)) {
        unknown.insert({spread->axis.var, spread->round});
        continue;
      }
      spreads.push_back(spread);
      local.shape.push_back(integer(spread->rounds));
      cell.push_back(ref(spread->round));
      count *= spread->rounds;
    }
    const Expr when = guards_of(time, unknown);
    if (!when || count > kMostHeldIndices || !is_integer(value->type)) return {};
    const Interval values = request_.ranges->interval(value);
    local.values = {std::min<int64_t>(values.low, 0), std::max<int64_t>(values.high, 0)};
    if (range_of(Type::I32).contains(values)) local.type = Type::I32;
    local.name =
        value.as<Load>() != nullptr ? value.as<Load>()->buffer->name + "_held" : operand_.name + "_index";
    const Buffer held = make_buffer(std::move(local));
    Stmt fill = branch(when, store(held, cell, cast(held->type, value), value->span));
    for (const Spread* spread : spreads) fill = spread->each_round(fill);
    Stmt& phase = time == Time::Once         ? staging_.start
                  : time == Time::StepBefore ? staging_.look_ahead
                                             : staging_.checks;
    Stmt& scope = time == Time::EachStep ? staging_.locals : staging_.start;
    scope = sequence({scope, allocate(held, /*zeroed=*/true)});
    phase = sequence({phase, fresh_copy(fill)});
    if (time != Time::Once) held_by_step_.insert(held);
    return cast(value->type, load(held, cell));
  }

  // ---- Through registers, a batch of rounds at a time

  void write_stores() {
    constexpr int64_t kChunksInABatch = 4;
    constexpr int64_t kElementsInABatch = 8;
    const int64_t rounds = fast_.rounds * slow_.rounds;
    const int64_t batch = std::gcd(rounds, chunk_ > 1 ? kChunksInABatch : kElementsInABatch);
    const Buffer values = make_buffer(operand_.name + "_values", operand_.value->type, Space::Local,
                                      {integer(batch), integer(chunk_)});
    const auto each_round = [&](const Expr& first, LoopKind kind,
                                const std::function<Stmt(const Expr&)>& body) {
      return fresh_copy(unrolled(
          "n", batch,
          [&](const Expr& turn) {
            const Expr round = first * batch + turn;
            return ir::substitute(fast_.at_round(slow_.at_round(body(turn))),
                                  {{fast_.round, round % fast_.rounds}, {slow_.round, round / fast_.rounds}});
          },
          kind));
    };
    const auto compute = [&](const Expr& turn) {
      const Stmt items = unrolled(
          "item", chunk_,
          [&](const Expr& item) {
            return store(values, {turn, item},
                         ir::substitute(operand_.value, {{fast_.axis.var, ref(fast_.axis.var) + item}}));
          },
          LoopKind::Vector);
      return branch(all_hold(operand_.guards), items);
    };
    const auto put = [&](const Expr& turn) {
      return make_stmt(Copy{staging_.tile.buffer,
                            target(),
                            values,
                            {turn, integer(0)},
                            static_cast<int>(chunk_),
                            Sharing::Disjoint},
                       operand_.value->span);
    };
    staging_.stores = unrolled(
        "batch", rounds / batch,
        [&](const Expr& first) {
          return sequence({allocate(values, /*zeroed=*/true),
                           each_round(first, LoopKind::Interleave, compute),
                           each_round(first, LoopKind::Unroll, put)});
        },
        LoopKind::Rolled);
  }

  const StagingRequest& request_;
  Operand operand_;
  int size_;
  Spread fast_, slow_;
  int64_t chunk_ = 1;  // in elements
  Staging staging_;
  size_t held_guards_ = 0;  // those that come before the expression at hand
  std::vector<std::pair<Expr, Expr>> held_;
  std::set<Buffer> held_by_step_;
};

}  // namespace

SharedTile make_shared_tile(const StagingRequest& request, bool transposed) {
  const Type type = request.operand.value->type;
  const int64_t run = transposed ? request.group_extent : request.depth.extent;
  const int64_t panels = (transposed ? request.own : request.depth).extent / line_length(type, run);
  const int64_t lines = (transposed ? request.depth : request.own).extent;
  return {make_swizzled(request.operand.name + "_tile", type,
                        {integer(request.stages), integer(panels), integer(lines)}, run),
          transposed};
}

int narrowest_access(const Work& work, const Ranges& ranges) {
  const int size = size_in_bytes(work.type);
  int bytes = kSwizzleBytes;
  const auto narrow = [&](const std::vector<Operand>& operands, const Var& own) {
    const Var& depth = work.folds.back().var;
    for (const Operand& operand : operands) {
      const Var& along = runs_along(operand.value, own, depth) ? own : depth;
      while (bytes > size && !suits_chunks(operand, along, bytes / size, ranges)) bytes /= 2;
    }
  };
  if (work.scores.empty()) narrow(work.lefts, work.body.row);
  narrow(work.rights, work.body.column);
  return bytes;
}

Staging stage(const StagingRequest& request) { return Stager(request).finish(); }

}  // namespace sparloom::passes::tiles
