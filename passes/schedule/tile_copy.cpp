#include "passes/schedule/tile_copy.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <ranges>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"
#include "passes/schedule/draft.h"

namespace sparloom::passes {
namespace {

using namespace ir;
using Dimension = Tile::Dimension;

// Conditions under which every index of a load, and of the loads in them, is in range. Inner ones come first.
std::vector<Expr> range_tests(const Expr& source) {
  std::vector<Expr> tests;
  rewrite_exprs(source, [&](const Expr& expr) {
    const auto* node = expr.as<Load>();
    for (size_t axis = 0; node != nullptr && axis < node->indices.size(); ++axis) {
      tests.push_back(less_equal(integer(0), node->indices[axis]));
      tests.push_back(less(node->indices[axis], node->buffer->shape[axis]));
    }
    return expr;
  });
  return tests;
}

Stmt fetch_into(const Tile& tile, const Buffer& target, const std::vector<Expr>& indices) {
  const std::vector<Expr> tests = range_tests(tile.source);
  Stmt fetch = store(target, indices, tile.source);
  for (const Expr& test : std::views::reverse(tests)) fetch = branch(test, fetch);
  return fetch;
}

Stmt put_in_tile(const Tile& tile, const Expr& value) {
  std::vector<Expr> coordinates;
  coordinates.reserve(tile.dimensions.size());
  for (const Dimension& dimension : tile.dimensions)
    coordinates.push_back(dimension.counter ? ref(dimension.counter) : dimension.reader);
  const Sharing sharing = tile.buffer->space == Space::Shared ? Sharing::Disjoint : Sharing::Unknown;
  return make_stmt(Store{tile.buffer, tile.cell(coordinates), value, StoreOp::Assign, sharing},
                   tile.source->span);
}

Buffer make_registers(const Tile& tile, std::vector<Expr> shape) {
  return make_buffer(tile.source.as<Load>()->buffer->name + "_staged", tile.buffer->type, Space::Local,
                     std::move(shape));
}

For counted_loop(const std::string& name, int64_t count, LoopKind kind) {
  return {make_var(name), range(integer(0), integer(count)), kind};
}

int64_t threads_along(int64_t size, int64_t available) {
  auto count = static_cast<int64_t>(
      std::min(std::bit_floor(static_cast<uint64_t>(available)), std::bit_ceil(static_cast<uint64_t>(size))));
  const auto idle = [&] { return (count - size % count) % count; };
  while (count > kWarpWidth && idle() > size / 8) count /= 2;
  return count;
}

}  // namespace

std::vector<Expr> Tile::cell(const std::vector<Expr>& coordinates) const {
  std::vector<Expr> indices = {integer(0), integer(0)};
  for (size_t at = 0; at < dimensions.size(); ++at) {
    Expr& index = indices[at < row_dimensions ? 0 : 1];
    index = index * dimensions[at].size + coordinates[at];
  }
  return indices;
}

int64_t Tile::step_in_source(const Dimension& dimension) const {
  constexpr int64_t kLargeStride = int64_t{1} << 32;
  const Load& node = *source.as<Load>();
  const std::vector<Expr> strides = strides_of(node.buffer);
  for (size_t axis = 0; dimension.counter && axis < strides.size(); ++axis) {
    const auto form = affine_in(node.indices[axis], dimension.counter);
    if (form && form->factor > 0 && form->factor < kLongestAxis)
      return form->factor * (as_integer(strides[axis]) == 1 ? 1 : kLargeStride);
  }
  return std::numeric_limits<int64_t>::max();
}

Stmt Tile::name_fixed_loads(const Var& around) {
  std::vector<Stmt> lets;
  const auto name = [&](const Expr& expr) {
    const auto counts = [&](const Dimension& each) { return each.counter && uses(expr, each.counter); };
    if (expr.as<Load>() == nullptr || uses(expr, around) || std::ranges::any_of(dimensions, counts))
      return expr;
    Expr in_range = boolean(true);
    for (const Expr& test : range_tests(expr)) in_range = both(in_range, test);
    const Var var = make_var(expr.as<Load>()->buffer->name + "_here", expr->type);
    lets.push_back(let(var, select(in_range, expr, number(0, expr->type))));
    return ref(var);
  };
  source = map_children(source, [&](const Expr& index) { return rewrite_exprs(index, name); });
  return sequence(lets);
}

bool Tile::holds_same_as(const Tile& other) const {
  if (dimensions.size() != other.dimensions.size() || row_dimensions != other.row_dimensions) return false;
  std::map<Var, Expr> renamed;
  for (size_t at = 0; at < dimensions.size(); ++at) {
    const Dimension& mine = dimensions[at];
    const Dimension& theirs = other.dimensions[at];
    if (mine.size != theirs.size || !mine.counter != !theirs.counter) return false;
    if (mine.counter) renamed[mine.counter] = ref(theirs.counter);
    if (!mine.counter && !same_expr(mine.reader, theirs.reader)) return false;
  }
  return same_exprs(buffer->shape, other.buffer->shape) &&
         same_expr(substitute(source, renamed), other.source);
}

Stmt copy_in_loops(const Tile& tile, bool vectorise) {
  const Buffer item = make_registers(tile, {});
  Stmt copy =
      sequence({allocate(item, /*zeroed=*/true), fetch_into(tile, item, {}), put_in_tile(tile, load(item))});
  for (const Dimension& dimension : std::views::reverse(tile.dimensions)) {
    const bool is_vector = vectorise && &dimension == &tile.dimensions.back() && dimension.is_lane &&
                           dimension.size <= kMostVectorLanes;
    copy = loop(dimension.counter, range(integer(0), integer(dimension.size)),
                is_vector ? LoopKind::Vector : LoopKind::Serial, copy);
  }
  return copy;
}

SharedCopy::SharedCopy(const Tile& tile, const Copiers& copiers)
    : tile_(tile), thread_(make_var("thread")), thread_number_(integer(0)) {
  constexpr int64_t kRegisters = 32;
  std::vector<Dimension> counted;
  std::ranges::copy_if(tile.dimensions, std::back_inserter(counted),
                       [](const Dimension& each) { return static_cast<bool>(each.counter); });
  const bool is_wide =
      !counted.empty() && counted.back().is_lane && counted.back().counter == tile.dimensions.back().counter;
  const int64_t width =
      is_wide ? std::gcd<int64_t>(counted.back().size, kAccessBytes / size_in_bytes(tile.buffer->type)) : 1;
  items_ = counted_loop("item", width, LoopKind::Vector);
  if (is_wide) {
    const Var group = make_var("group");
    by_item_[counted.back().counter] = ref(group) * width + ref(items_.var);
    counted.back() = {group, counted.back().size / width};
  }
  std::ranges::stable_partition(counted,
                                [&](const Dimension& each) { return tile.step_in_source(each) != 1; });

  int64_t threads = 1;
  for (const auto& [kind, copier] : copiers) {
    thread_number_ = thread_number_ + copier.first * threads;
    threads *= copier.second;
  }
  int64_t held = 1;
  Expr slot = integer(0);
  for (const Dimension& dimension : std::views::reverse(counted)) {
    const int64_t along = threads_along(dimension.size, threads / busy_threads_);
    const int64_t turns = (dimension.size + along - 1) / along;
    const int64_t room = kRegisters / width / held;
    const int64_t rounds = (turns + room - 1) / room;
    const int64_t together = (turns + rounds - 1) / rounds;
    Expr turn = integer(0);
    if (rounds > 1)
      turn = ref(rounds_.emplace_back(counted_loop("round", rounds, LoopKind::Serial)).var) * together;
    if (together > 1) {
      const Expr next = ref(batches_.emplace_back(counted_loop("next", together, LoopKind::Unroll)).var);
      turn = turn + next;
      slot = next * held + slot;
    }
    counters_.emplace_back(let(dimension.counter, turn * along + ref(thread_) / busy_threads_ % along),
                           less(ref(dimension.counter), integer(dimension.size)));
    busy_threads_ *= along;
    held *= together;
  }
  registers_ = make_registers(tile, {integer(held), integer(width)});
  register_ = {slot, ref(items_.var)};
}

Stmt SharedCopy::for_each_element(Stmt body) const {
  body = loop(items_.var, items_.domain, items_.kind, substitute(body, by_item_));
  for (const auto& [definition, bound] : counters_) body = sequence({definition, branch(bound, body)});
  for (const For& batch : batches_) body = loop(batch.var, batch.domain, batch.kind, body);
  return fresh_copy(
      sequence({let(thread_, thread_number_), branch(less(ref(thread_), integer(busy_threads_)), body)}));
}

Stmt SharedCopy::declaration() const { return allocate(registers_, /*zeroed=*/true); }
Stmt SharedCopy::fetch() const { return for_each_element(fetch_into(tile_, registers_, register_)); }
Stmt SharedCopy::put() const { return for_each_element(put_in_tile(tile_, load(registers_, register_))); }

Stmt SharedCopy::whole() const {
  Stmt copy = sequence({declaration(), fetch(), put()});
  for (const For& round : rounds_) copy = loop(round.var, round.domain, round.kind, copy);
  return copy;
}

}  // namespace sparloom::passes
