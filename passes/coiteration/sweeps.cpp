#include "passes/coiteration/sweeps.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/ranks.h"
#include "passes/coiteration/layouts.h"
#include "passes/coiteration/nests.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

// What stands inside the branches at the root, whose conditions join `condition`.
Stmt inside_branches(Stmt root, Expr& condition) {
  for (; root.as<If>() != nullptr && !root.as<If>()->else_body; root = Stmt(root.as<If>()->then_body))
    condition = both(condition, root.as<If>()->condition);
  return root;
}

const Walk* stored_line(const For* outer) {
  const auto* walk = outer != nullptr ? std::get_if<Walk>(&outer->domain) : nullptr;
  return walk != nullptr && !has_blocks(walk->pattern) && has_lines_along(walk->pattern, walk->axis)
             ? walk
             : nullptr;
}

// Whether its turns can be counted from the line alone, under no condition.
bool may_be_outer(const For& outer, const SweptLine& swept) {
  if (const auto* bounds = std::get_if<Range>(&outer.domain)) return is_whole_axis(*bounds);
  const Walk* walk = stored_line(&outer);
  return walk != nullptr && as_var(walk->fixed) == swept.line &&
         same_expr(walk->pattern->shape[walk->fixed_axis()], swept.lines());
}

// Null if the stores differ in it.
Expr coordinate_in(const Stmt& root, const Buffer& matrix) {
  std::vector<Expr> found;
  visit_stmts(root, [&](const Stmt& stmt) {
    if (const auto* node = stmt.as<Store>()) found.push_back(node->indices[stored_axis(matrix)]);
  });
  const auto agrees = [&](const Expr& other) { return same_expr(other, found[0]); };
  return !found.empty() && std::ranges::all_of(found, agrees) ? found[0] : Expr();
}

std::optional<Sweep> as_sweep(const Stmt& root, const SweptLine& swept) {
  Sweep sweep = {.condition = boolean(true), .coordinate = coordinate_in(root, swept.matrix)};
  const Stmt first = inside_branches(root, sweep.condition);
  const For* inner = first.as<For>();
  if (inner == nullptr || !sweep.coordinate) return std::nullopt;
  Expr between = sweep.condition;
  const Stmt second = inside_branches(inner->body, between);
  if (second.as<For>() != nullptr && uses(sweep.coordinate, second.as<For>()->var)) {
    if (!may_be_outer(*inner, swept)) return std::nullopt;
    sweep.outer = For{inner->var, inner->domain};
    sweep.condition = between;
    inner = second.as<For>();
  }
  const Walk* walk = stored_line(inner);
  if (walk == nullptr || may_round(sweep.condition) || may_round(walk->fixed)) return std::nullopt;
  if (!std::ranges::includes(free_vars(inner->body), free_vars(sweep.coordinate))) return std::nullopt;
  sweep.var = inner->var;
  sweep.walk = *walk;
  sweep.body = inner->body;
  return sweep;
}

}  // namespace

Expr Sweep::turns() const {
  if (!outer) return integer(1);
  const auto* bounds = std::get_if<Range>(&outer->domain);
  return bounds != nullptr ? bounds->end : length_of(std::get<Walk>(outer->domain));
}

Stmt Sweep::in_turn(const Expr& turn, const Stmt& inside) const {
  if (!outer) return fresh_copy(inside);
  const Walk* own = outer_walk();
  return fresh_copy(own != nullptr ? at_rank(outer->var, *own, turn, inside, inside->span)
                                   : sequence({let(outer->var, turn), inside}));
}

Expr SweptLine::lines() const { return matrix->shape[axis_across(stored_axis(matrix))]; }

Stmt SweptLine::let_line(const Expr& number) const {
  return let(line, make_expr(Check{number, integer(0), lines(), {}, "there is no line {value}"}, Type::I64,
                             matrix->span));
}

Stmt SweptLine::body_of(const Sweep& sweep, const std::function<Stmt(const Store&)>& update) const {
  return rewrite_stmts(sweep.body, [&](const Stmt& stmt) {
    const auto* node = stmt.as<Store>();
    return node != nullptr && node->buffer == matrix ? update(*node) : stmt;
  });
}

std::optional<SweptLine> as_sweeps(const Buffer& matrix, const Var& line, const Stmt& root) {
  SweptLine swept = {matrix, line};
  for (const Stmt& part : statements_of(root)) {
    const std::optional<Sweep> sweep = as_sweep(part, swept);
    if (!sweep) return std::nullopt;
    swept.sweeps.push_back(*sweep);
  }
  return swept.sweeps.empty() ? std::nullopt : std::optional(swept);
}

int64_t lanes_for(const SweptLine& swept, Sources& sources) {
  constexpr int64_t kFewLanes = 8;
  const auto is_short = [&](const Sweep& sweep) {
    const Walk* own = sweep.outer_walk();
    return (!sweep.outer || (own != nullptr && sources.has_many_short_lines(own->pattern))) &&
           sources.has_many_short_lines(sweep.walk.pattern);
  };
  return std::ranges::all_of(swept.sweeps, is_short) ? kFewLanes : kWarpWidth;
}

Expr length_of(const Walk& walk) { return fresh_copy(passes::length_of(walk)); }

Buffer add_local(std::vector<Stmt>& steps, const std::string& name, const Expr& value, Interval bounds) {
  const Buffer cell =
      make_buffer({.name = name, .type = value->type, .space = Space::Local, .values = bounds});
  steps.insert(steps.end(), {allocate(cell), store(cell, {}, value)});
  return cell;
}

Expr add_let(std::vector<Stmt>& steps, const std::string& name, const Expr& value) {
  const Var var = make_var(name, value->type);
  steps.push_back(let(var, value));
  return ref(var);
}

Warps::Warps(int64_t lanes, int64_t threads, const Span& span)
    : lanes_(lanes),
      count_(threads / lanes),
      span_(span),
      warp_(make_var("warp")),
      lane_(make_var("lane")),
      ends_(add_array("ends", Type::I64, lanes_)),
      shifts_(add_array("shifts", Type::I64, lanes_)) {}

Expr Warps::warp() const { return ref(warp_); }

Expr Warps::lane() const { return ref(lane_); }

Buffer Warps::add_array(const std::string& name, Type type, int64_t length) {
  const Buffer array = make_buffer({.name = name,
                                    .type = type,
                                    .space = Space::Shared,
                                    .shape = {integer(count()), integer(length)},
                                    .span = span_});
  arrays_.push_back(allocate(array));
  return array;
}

Stmt Warps::measure(const Sweep& sweep, const Expr& turn, const Expr& is_taken,
                    const Narrowing& narrow) const {
  std::vector<Stmt> steps;
  const Buffer first = add_local(steps, "first", integer(0));
  const Buffer count = add_local(steps, "count", integer(0));
  const Stmt narrowed = sequence({store(count, {}, length_of(sweep.walk), span_), narrow(first, count)});
  steps.push_back(branch(is_taken, sweep.in_turn(turn, branch(sweep.condition, narrowed))));
  const std::vector<Expr> own = {warp(), lane()};
  steps.push_back(store(ends_, own, load(count), span_));
  for (int64_t distance = 1; distance < lanes_; distance *= 2) {
    const Expr before = load(ends_, {warp(), maximum(lane() - distance, integer(0))});
    steps.push_back(store(
        ends_, own, load(ends_, own) + select(less(lane(), integer(distance)), integer(0), before), span_));
  }
  steps.push_back(store(shifts_, own, load(first) + load(count) - load(ends_, own), span_));
  return sequence(steps);
}

Expr Warps::add_turn_of(std::vector<Stmt>& steps, const Expr& point) const {
  Expr turn = integer(0);
  for (int64_t half = lanes_ / 2; half > 0; half /= 2) {
    const Expr is_past = less_equal(load(ends_, {warp(), turn + (half - 1)}), point);
    turn = add_let(steps, "turn", turn + select(is_past, integer(half), integer(0)));
  }
  return turn;
}

Stmt Warps::sweep(const Sweep& sweep, const Range& turns, const Narrowing& narrow,
                  const std::function<Stmt(const Batch&)>& body) const {
  const Var batch = make_var("batch");
  const auto turn_at = [&](const Expr& within) {
    return turns.begin + (ref(batch) * lanes_ + within) * turns.step;
  };
  std::vector<Stmt> steps = {measure(sweep, turn_at(lane()), less(turn_at(lane()), turns.end), narrow)};
  const auto end_of = [&](const Expr& turn) { return load(ends_, {warp(), turn}); };
  const Expr points = add_let(steps, "points", end_of(integer(lanes_ - 1)));
  const auto for_each_step = [&](const std::function<Stmt(const Batch::Step&)>& step_body) {
    const Var first = make_var("first_point");
    std::vector<Stmt> parts;
    const Expr point = add_let(parts, "point", ref(first) + lane());
    const Expr turn = add_turn_of(parts, point);
    const auto at_point = [&](const Stmt& inside) {
      const Expr rank = point + load(shifts_, {warp(), turn});
      return branch(less(point, points),
                    sweep.in_turn(turn_at(turn), at_rank(sweep.var, sweep.walk, rank, inside, span_)));
    };
    parts.push_back(step_body({point, minimum(ref(first) + lanes_, points), turn, at_point}));
    return loop(first, range(integer(0), points, lanes_), LoopKind::Rolled, sequence(parts), span_);
  };
  steps.push_back(body({points, end_of, for_each_step}));
  const Expr stride = turns.step * lanes_;
  return loop(batch, range(integer(0), (maximum(turns.end - turns.begin, integer(0)) + stride - 1) / stride),
              LoopKind::Rolled, sequence(steps), span_);
}

Stmt Warps::in_blocks(const Var& block, const Expr& blocks, const Stmt& body) const {
  const Stmt lanes = loop(lane_, range(integer(0), integer(lanes_)), LoopKind::ThreadX, body, span_);
  const Stmt warps = loop(warp_, range(integer(0), integer(count())), LoopKind::ThreadY, lanes, span_);
  return loop(block, range(integer(0), blocks), LoopKind::BlockX, sequence({sequence(arrays_), warps}),
              span_);
}

}  // namespace sparloom::passes::coiteration
