#include "passes/coiteration/tiles.h"

#include <algorithm>
#include <bit>

#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/ranks.h"
#include "passes/coiteration/nests.h"
#include "passes/graph/steps.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

// Beyond this, one warp would keep the launch waiting.
constexpr int64_t kMostTurnsOfAWarp = 128;
constexpr const char* kTileLabel = "tiles";
enum Kind : uint8_t { kOfBlocks, kOfWarps };

Walk own_line(const SweptLine& swept) { return {swept.matrix, stored_axis(swept.matrix), ref(swept.line)}; }

Expr takes_blocks(const SweptLine& swept) {
  Expr turns = integer(0);
  for (const Sweep& sweep : swept.sweeps) turns = turns + sweep.turns();
  return less(integer(kMostTurnsOfAWarp), turns);
}

TileTables make_tables(const Buffer& matrix, Workbench& bench) {
  const auto kind = [&](const std::string& hint) {
    const std::string name = bench.new_name(matrix->name + hint);
    const Expr room = ref(make_size(bench.new_name(name + "_room")));
    return TileTables::Kind{
        make_buffer({.name = name, .type = Type::I64, .shape = {room, integer(2)}, .span = matrix->span}),
        make_var(bench.new_name(name + "_count"))};
  };
  return {{kind("_block_tiles"), kind("_warp_tiles")},
          make_buffer({.name = bench.new_name(matrix->name + "_tiles"),
                       .type = Type::I64,
                       .shape = {integer(2)},
                       .span = matrix->span})};
}

Stmt list_tiles(const SweptLine& swept, const TileTables& tables) {
  constexpr int64_t kThreads = 128;
  const Span& span = swept.matrix->span;
  std::vector<Stmt> steps;
  const Expr slices = add_let(steps, "slices", ceil_div(length_of(own_line(swept)), kTileEntries));
  const auto list_from = [&](int64_t first, Kind kind) {
    std::vector<Stmt> parts;
    const Buffer slot = add_local(parts, "slot", integer(0));
    parts.push_back(make_stmt(FetchAdd{slot, {}, tables.counts, {integer(kind)}, slices - first}, span));
    const Var slice = make_var("slice");
    const auto set = [&](int64_t column, const Var& value) {
      return own_store(tables.kinds[kind].table, {load(slot) + ref(slice) - first, integer(column)},
                       ref(value));
    };
    parts.push_back(loop(slice, range(integer(first), slices), LoopKind::Rolled,
                         sequence({set(0, swept.line), set(1, slice)}), span));
    return branch(less(integer(first), slices), sequence(parts));
  };
  steps.push_back(branch(takes_blocks(swept), list_from(0, kOfBlocks), list_from(1, kOfWarps)));
  const Var block = make_var("block");
  const Var thread = make_var("thread");
  const Stmt body = sequence({let(swept.line, ref(block) * kThreads + ref(thread)),
                              branch(less(ref(swept.line), swept.lines()), sequence(steps))});
  return fresh_copy(loop(block, range(integer(0), ceil_div(swept.lines(), kThreads)), LoopKind::BlockX,
                         loop(thread, range(integer(0), integer(kThreads)), LoopKind::ThreadX, body, span),
                         span));
}

// Sets `count` to the number of a sorted line's coordinates below `bound`, which is from `least` to `most`.
Stmt count_below(const Walk& line, const Expr& bound, const Buffer& count, const Expr& least,
                 const Expr& most, const Span& span) {
  std::vector<Stmt> steps;
  const Buffer high = add_local(steps, "high", most);
  steps.push_back(store(count, {}, least));
  std::vector<Stmt> halving;
  const Expr middle =
      add_let(halving, "middle", binary(BinaryOp::ShiftRight, load(count) + load(high), integer(1)));
  const Buffer is_below = add_local(halving, "is_below", boolean(false));
  const Var met = make_var("met");
  halving.push_back(at_rank(met, line, middle, store(is_below, {}, less(ref(met), bound)), span));
  halving.push_back(branch(load(is_below), store(count, {}, middle + 1), store(high, {}, middle)));
  steps.push_back(make_stmt(While{less(load(count), load(high)), sequence(halving)}, span));
  return sequence(steps);
}

// A thread for each turn of an average line, if that is more than usual and shared memory allows it.
int64_t block_threads(const SweptLine& swept, int64_t bytes_for_a_thread, Workbench& bench) {
  int64_t turns = 0;
  for (const Sweep& sweep : swept.sweeps) {
    if (const Walk* own = sweep.outer_walk()) turns += bench.mean_line_length(own->pattern);
  }
  const int64_t most = std::min({turns, int64_t{kBlockWidth}, bench.shared_bytes() / bytes_for_a_thread});
  return std::max(Warps::kUsualThreads, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most))));
}

class Tiler {
 public:
  Tiler(const SweptLine& swept, ReduceOp op, Type type, Type key_type, int64_t lanes, int64_t threads)
      : swept_(swept),
        span_(swept.matrix->span),
        update_(store_for(op).value_or(StoreOp::Add)),
        identity_(identity_of(op, type)),
        entries_(kTileEntriesForALane * lanes),
        warps_(lanes, threads, span_),
        keys_(warps_.add_array("coordinates", key_type, entries_)),
        sums_(warps_.add_array("sums", type, entries_)) {}

  // The blocks' tiles come first, since they take longest.
  Stmt values(const TileTables& tables) {
    const Var block = make_var(VarNode{.name = "block", .label = kTileLabel});
    const Expr by_blocks = ref(tables.kinds[kOfBlocks].count);
    const Expr by_warps = swept_.lines() + ref(tables.kinds[kOfWarps].count);
    std::vector<Stmt> steps;
    const Expr is_shared = add_let(steps, "is_shared", less(ref(block), by_blocks));
    const Expr item = add_let(steps, "item", (ref(block) - by_blocks) * warps_.count() + warps_.warp());
    const Expr is_first = add_let(steps, "is_first", both(negation(is_shared), less(item, swept_.lines())));
    const Expr exists = add_let(steps, "exists", either(is_shared, less(item, by_warps)));
    const auto listed = [&](int64_t column) {
      return select(
          is_shared, load(tables.kinds[kOfBlocks].table, {ref(block), integer(column)}),
          select(exists, load(tables.kinds[kOfWarps].table, {item - swept_.lines(), integer(column)}),
                 integer(0)));
    };
    steps.push_back(swept_.let_line(select(is_first, item, listed(0))));
    begin_ = add_let(steps, "begin", select(is_first, integer(0), listed(1)) * entries_);
    line_length_ = add_let(steps, "line_length",
                           select(both(exists, negation(both(is_first, takes_blocks(swept_)))),
                                  length_of(own_line(swept_)), integer(0)));
    add_length(steps);
    part_ = add_let(steps, "part", select(is_shared, warps_.warp(), integer(0)));
    parts_ = add_let(steps, "parts", select(is_shared, integer(warps_.count()), integer(1)));
    steps.push_back(branch(less(integer(0), length_), add_up()));
    steps.push_back(write_out());
    return fresh_copy(
        warps_.in_blocks(block, by_blocks + ceil_div(by_warps, warps_.count()), sequence(steps)));
  }

  // Short lines have too few tiles to be worth a table, so each line's are taken in turn.
  Stmt values_of_short_lines() {
    const Var block = make_var(VarNode{.name = "block", .label = kTileLabel});
    const Var begin = make_var("begin");
    const Expr item = ref(block) * warps_.count() + warps_.warp();
    std::vector<Stmt> steps = {swept_.let_line(item)};
    line_length_ = add_let(steps, "line_length", length_of(own_line(swept_)));
    begin_ = ref(begin);
    part_ = integer(0);
    parts_ = integer(1);
    std::vector<Stmt> tile;
    add_length(tile);
    tile.push_back(add_up());
    tile.push_back(write_out());
    steps.push_back(
        loop(begin, range(integer(0), line_length_, entries_), LoopKind::Rolled, sequence(tile), span_));
    return fresh_copy(warps_.in_blocks(block, ceil_div(swept_.lines(), warps_.count()),
                                       branch(less(item, swept_.lines()), sequence(steps))));
  }

 private:
  void add_length(std::vector<Stmt>& steps) {
    length_ =
        add_let(steps, "length", maximum(minimum(line_length_ - begin_, integer(entries_)), integer(0)));
  }

  std::vector<Expr> cell(const Expr& slot) const { return {warps_.warp(), slot}; }
  Expr key_at(const Expr& slot) const { return wide_load(keys_, cell(slot)); }

  Stmt add_up() {
    const Var slot = make_var("slot");
    const Var key = make_var("coordinate");
    const Stmt start =
        sequence({at_rank(key, own_line(swept_), begin_ + ref(slot),
                          store(keys_, cell(ref(slot)), cast(keys_->type, ref(key)), span_), span_),
                  store(sums_, cell(ref(slot)), identity_, span_)});
    std::vector<Stmt> steps = {
        loop(slot, range(warps_.lane(), length_, warps_.lanes()), LoopKind::Rolled, start, span_)};
    lowest_ = add_let(steps, "lowest", key_at(integer(0)));
    highest_ = add_let(steps, "highest", key_at(maximum(length_ - 1, integer(0))));
    for (const Sweep& sweep : swept_.sweeps) {
      const Range turns = {part_, add_let(steps, "turns", sweep.turns()), parts_};
      steps.push_back(warps_.sweep(
          sweep, turns,
          [&](const Buffer& first, const Buffer& count) { return narrow(sweep.walk, first, count); },
          [&](const Warps::Batch& batch) { return add_batch(sweep, batch); }));
    }
    return sequence(steps);
  }

  Stmt narrow(const Walk& line, const Buffer& first, const Buffer& count) const {
    return sequence(
        {branch(less(integer(0), begin_), count_below(line, lowest_, first, integer(0), load(count), span_)),
         branch(less(begin_ + length_, line_length_),
                count_below(line, highest_ + 1, count, load(first), load(count), span_)),
         store(count, {}, load(count) - load(first))});
  }

  // Sets `slot` to that of the last coordinate which is at most `key`, or to 0.
  Stmt seek(const Expr& key, const Buffer& slot) const {
    std::vector<Stmt> steps = {store(slot, {}, integer(0))};
    const Buffer left = add_local(steps, "left", length_, {0, entries_});
    std::vector<Stmt> halving;
    const Expr half = add_let(halving, "half", binary(BinaryOp::ShiftRight, load(left), integer(1)));
    const Expr middle = add_let(halving, "middle", minimum(load(slot) + half, integer(entries_ - 1)));
    halving.push_back(store(
        slot, {}, select(less_equal(load(keys_, cell(middle)), cast(keys_->type, key)), middle, load(slot))));
    halving.push_back(store(left, {}, load(left) - half));
    steps.push_back(make_stmt(While{less(integer(1), load(left)), sequence(halving)}, span_));
    const Expr has_no_gaps = equal(highest_ - lowest_, length_ - 1);
    return branch(has_no_gaps, store(slot, {}, maximum(minimum(key - lowest_, length_ - 1), integer(0))),
                  sequence(steps));
  }

  Stmt add_batch(const Sweep& sweep, const Warps::Batch& batch) const {
    std::vector<Stmt> steps;
    const Buffer due = add_local(steps, "due", integer(0), {0, warps_.lanes() - 1});
    steps.push_back(batch.for_each_step([&](const Warps::Batch::Step& step) {
      std::vector<Stmt> parts;
      const Buffer term = add_local(parts, "term", identity_);
      const Buffer key = add_local(parts, "key", integer(-1));
      const Buffer slot = add_local(parts, "slot", integer(0), {0, entries_ - 1});
      parts.push_back(step.at_point(swept_.body_of(sweep, [&](const Store& node) {
        return sequence({store(term, {}, combine(update_, load(term), node.value), span_),
                         store(key, {}, sweep.coordinate)});
      })));
      parts.push_back(seek(load(key), slot));
      const Expr turn =
          add_let(parts, "own_turn", select(equal(key_at(load(slot)), load(key)), step.turn, integer(-1)));
      // One turn's coordinates differ, so its lanes can update their sums at once.
      const Stmt update = branch(
          equal(turn, load(due)),
          store(sums_, cell(load(slot)), combine(update_, load(sums_, cell(load(slot))), load(term)), span_));
      const Stmt advance = store(due, {}, minimum(load(due) + 1, integer(warps_.lanes() - 1)));
      const Expr end = add_let(parts, "step_end", step.end);
      parts.push_back(update);
      parts.push_back(
          make_stmt(While{less(batch.end_of(load(due)), end), sequence({advance, update})}, span_));
      return sequence(parts);
    }));
    return sequence(steps);
  }

  Stmt write_out() const {
    const Var slot = make_var("slot");
    const Var other = make_var("other");
    const Var key = make_var("coordinate");
    std::vector<Stmt> steps;
    const Buffer total = add_local(steps, "total", load(sums_, {warps_.warp() - part_, ref(slot)}));
    if (as_integer(parts_) != 1)
      steps.push_back(
          loop(other, range(integer(1), parts_), LoopKind::Rolled,
               store(total, {}, combine(update_, load(total), load(sums_, {ref(other), ref(slot)}))), span_));
    const Walk line = own_line(swept_);
    steps.push_back(at_rank(
        key, line, begin_ + ref(slot),
        own_store(swept_.matrix, place_in(line, ref(key)).indices, cast(swept_.matrix->type, load(total))),
        span_));
    // A block has a thread for each entry of its tile.
    const Expr end =
        select(less(integer(1), parts_), minimum(length_, (part_ + 1) * warps_.lanes()), length_);
    return loop(slot, range(part_ * warps_.lanes() + warps_.lane(), end, warps_.lanes()), LoopKind::Rolled,
                sequence(steps), span_);
  }

  const SweptLine& swept_;
  Span span_;
  StoreOp update_;
  Expr identity_;
  int64_t entries_;  // of a whole tile
  Warps warps_;
  Buffer keys_, sums_;
  Expr line_length_, begin_, length_;  // the tile's ranks in its line
  Expr lowest_, highest_;              // of its coordinates
  Expr part_, parts_;                  // the warp among those that share it
};

}  // namespace

Stmt accumulated_by_tiles(const SweptLine& swept, ReduceOp op, Type type, Workbench& bench) {
  const auto rises = [&](const Sweep& sweep) {
    return as_var(sweep.coordinate) == sweep.var && bench.is_sorted(sweep.walk.pattern);
  };
  if (!std::ranges::all_of(swept.sweeps, rises)) return {};
  // Once an argument is known to be sorted it is also valid, so the steps need not check it again and again.
  for (const Sweep& sweep : swept.sweeps) {
    if (const Walk* own = sweep.outer_walk()) bench.is_sorted(own->pattern);
  }
  const int64_t lanes = lanes_for(swept, bench);
  const Type key_type = bench.coordinate_type(swept.matrix->shape[stored_axis(swept.matrix)]);
  const int64_t bytes_for_a_thread =
      kTileEntriesForALane * (size_in_bytes(type) + size_in_bytes(key_type)) + 2 * size_in_bytes(Type::I64);
  Tiler tiler(swept, op, type, key_type, lanes, block_threads(swept, bytes_for_a_thread, bench));
  if (lanes < kWarpWidth) return tiler.values_of_short_lines();
  const TileTables tables = make_tables(swept.matrix, bench);
  bench.add_tiles(swept.matrix, tables, list_tiles(swept, tables));
  return tiler.values(tables);
}

bool is_tiled(const Stmt& stmt) {
  return stmt.as<For>() != nullptr && stmt.as<For>()->var->label == kTileLabel;
}

}  // namespace sparloom::passes::coiteration
