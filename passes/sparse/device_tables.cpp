#include "passes/sparse/device_tables.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "passes/analysis/ranges.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A block has a thread for each item of a tile, and for each value of a digit.
constexpr int64_t kDigitBits = 8;
constexpr int64_t kTile = 1 << kDigitBits;
constexpr int64_t kWarpsInATile = kTile / kWarpWidth;

using Term = std::function<Expr(const Expr&)>;
using Body = std::function<Stmt(const Expr&)>;

Stmt unrolled(const std::string& name, int64_t count, const Body& body) {
  return counted(name, integer(0), integer(count), LoopKind::Unroll, body);
}

Stmt in_each_thread(const Body& body) {
  return counted("thread", integer(0), integer(kTile), LoopKind::ThreadX, body);
}

Stmt with_named(const std::string& name, const Expr& value, const Body& body) {
  const Var var = make_var(name, value->type);
  return sequence({let(var, value), body(ref(var))});
}

Buffer make_tally(const std::string& name, int64_t largest) {
  const Interval values = {0, largest};
  const Type type = range_of(Type::I32).contains(values) ? Type::I32 : Type::I64;
  return make_buffer({.name = name, .type = type, .space = Space::Local, .values = values});
}

Stmt add_to(const Buffer& tally, const Expr& term) {
  return store(tally, {}, load(tally) + cast(tally->type, term));
}

// Whether each block may add up that many terms by itself, at the size expected and at the largest.
bool are_few(const Expr& terms) {
  constexpr int64_t kFew = 8 * kTile;
  constexpr int64_t kBearable = (1 << 16) + 1;
  return estimate(terms) <= kFew && Ranges().interval(terms).high <= kBearable;
}

// Gives `total` its sum over the warp. If `earlier` is not null, adds to it that of the lanes before this
// one.
Stmt add_across_warp(const Buffer& total, const Buffer& earlier, const Expr& thread) {
  std::vector<Stmt> steps;
  for (int distance = 1; distance < kWarpWidth; distance *= 2) {
    const Expr is_upper = less(integer(0), binary(BinaryOp::BitAnd, thread, integer(distance)));
    steps.push_back(
        with_named("other", make_expr(Shuffle{load(total), distance}, total->type), [&](const Expr& other) {
          return sequence(
              {earlier ? branch(is_upper, add_to(earlier, other)) : Stmt(), add_to(total, other)});
        }));
  }
  return sequence(steps);
}

// Writes each warp's `total` to its cell of a shared array.
Stmt publish(const Buffer& total, const Buffer& of_warps, const Expr& thread) {
  return branch(equal(thread % kWarpWidth, integer(0)), store(of_warps, {thread / kWarpWidth}, load(total)));
}

Buffer make_warp_totals(const std::string& name, const Buffer& tally) {
  return make_buffer({.name = name,
                      .type = tally->type,
                      .space = Space::Shared,
                      .shape = {integer(kWarpsInATile)},
                      .values = tally->values});
}

// The digits of the largest key, which is `groups`.
Expr digits_of(const Expr& groups) {
  Expr digits = integer(0);
  const int64_t highest = Ranges().interval(groups).high;
  for (int64_t bits = 0; bits < 63 && (highest >> bits) > 0; bits += kDigitBits)
    digits = digits + select(less_equal(integer(int64_t{1} << bits), groups), integer(1), integer(0));
  return digits;
}

// Stores the first place in a rising row of keys that holds at least `key`.
Stmt store_first_place(const Buffer& keys, const Expr& row, const Expr& key, const Buffer& offsets) {
  const auto place = [&](const std::string& name) {
    return make_buffer({.name = name, .type = Type::I64, .space = Space::Local, .values = offsets->values});
  };
  const Buffer first = place("first");
  const Buffer past = place("past");
  const Stmt halve = with_named("middle", (load(first) + load(past)) / 2, [&](const Expr& middle) {
    return branch(less(wide_load(keys, {row, middle}), key), store(first, {}, middle + 1),
                  store(past, {}, middle));
  });
  return sequence({allocate(first, true), allocate(past), store(past, {}, keys->shape[1]),
                   make_stmt(While{less(load(first), load(past)), halve}),
                   own_store(offsets, {key}, load(first))});
}

}  // namespace

bool repays_grouping(double items, double words, const GpuMachine& machine, int scatters) {
  // In atomic updates of a word: what counting and placing an item costs, and what a multiprocessor would get
  // through during the launches of a grouping.
  constexpr double kForAnItem = 16;
  constexpr double kForTheLaunches = 1 << 17;
  // Each further scatter reads the items again, and has launches of its own.
  constexpr double kForAnItemAgain = 4;
  constexpr double kForMoreLaunches = 1 << 16;
  const int further = scatters - 1;
  return items * (words + further * kForAnItemAgain - kForAnItem) >=
         (kForTheLaunches - further * kForMoreLaunches) * machine.multiprocessors;
}

TableBuilder::TableBuilder(std::vector<Step>& setup, std::vector<Step>& steps, std::string name,
                           std::string heading, const Span& span)
    : setup_(setup), steps_(steps), name_(std::move(name)), heading_(std::move(heading)), span_(span) {}

Buffer TableBuilder::add_table(const std::string& suffix, std::vector<Expr> shape, const Expr& largest) {
  BufferNode node = *make_table(name_ + "_" + suffix, std::move(shape), largest);
  node.span = span_;
  return add_workspace(setup_, std::move(node));
}

Buffer TableBuilder::add_compact_table(const std::string& suffix, std::vector<Expr> shape,
                                       const Expr& largest) {
  BufferNode node = *make_table(name_ + "_" + suffix, std::move(shape), largest);
  if (range_of(Type::U8).contains(node.values)) node.type = Type::U8;
  return add_workspace(setup_, std::move(node));
}

void TableBuilder::add_launch(const std::string& suffix, const Var& block, const Expr& blocks,
                              const Stmt& body) {
  steps_.emplace_back(Nest{.name = name_ + "_" + suffix,
                           .span = span_,
                           .heading = {heading_},
                           .origin = Nest::Origin::Rewrite,
                           .body = loop(block, range(integer(0), blocks), LoopKind::BlockX, body, span_)});
}

void TableBuilder::for_each(const std::string& suffix, const Expr& count, const Body& body) {
  const Var block = make_var("block");
  add_launch(suffix, block, ceil_div(count, kTile), in_each_thread([&](const Expr& thread) {
               return with_named("item", ref(block) * kTile + thread,
                                 [&](const Expr& item) { return branch(less(item, count), body(item)); });
             }));
}

Buffer TableBuilder::add_tile_totals(const Expr& tiles, const Term& term_at, int64_t largest) {
  const Buffer totals = add_table("totals", {tiles}, integer(largest));
  const Var tile = make_var("tile");
  const Buffer total = make_tally("total", largest);
  const Buffer of_warps = make_warp_totals("warp_totals", total);
  const Stmt body = in_each_thread([&](const Expr& thread) {
    const Stmt finish =
        sequence({counted("warp", integer(1), integer(kWarpsInATile), LoopKind::Unroll,
                          [&](const Expr& warp) { return add_to(total, load(of_warps, {warp})); }),
                  own_store(totals, {ref(tile)}, load(total))});
    return sequence({allocate(total, true), add_to(total, term_at(ref(tile) * kTile + thread)),
                     add_across_warp(total, {}, thread), publish(total, of_warps, thread),
                     make_stmt(Barrier()), branch(equal(thread, integer(0)), finish)});
  });
  add_launch("totals", tile, tiles, sequence({allocate(of_warps), body}));
  return totals;
}

// A block takes a tile of terms, and starts from the totals of the tiles before it.
void TableBuilder::add_prefix_sums(const Expr& count, const Term& term_at, int64_t largest,
                                   const std::function<Stmt(const Expr&, const Expr&)>& record) {
  const Expr whole_tiles = count / kTile;
  const Var tile = make_var("tile");
  const Buffer carried = make_tally("carried", largest);
  Body add_earlier_tiles = [](const Expr&) { return Stmt(); };
  if (Ranges().interval(whole_tiles).high > 0) {
    const Buffer totals = add_tile_totals(whole_tiles, term_at, largest);
    const Buffer starts =
        are_few(whole_tiles) ? Buffer() : add_table("starts", {whole_tiles + 1}, integer(largest));
    if (starts) add_prefix_sums(totals, starts);
    add_earlier_tiles = [=](const Expr& thread) {
      if (starts) return branch(equal(thread, integer(0)), add_to(carried, load(starts, {ref(tile)})));
      const Var other = make_var("other");
      return loop(other, range(thread, ref(tile), kTile), LoopKind::Serial,
                  add_to(carried, load(totals, {ref(other)})));
    };
  }
  const Buffer total = make_tally("total", largest);
  const Buffer sum = make_tally("sum", largest);
  const Buffer warp_totals = make_warp_totals("warp_totals", total);
  const Buffer warp_carries = make_warp_totals("warp_carries", total);
  const Stmt body = in_each_thread([&](const Expr& thread) {
    const Var item = make_var("item");
    const Stmt add_warps = unrolled("warp", kWarpsInATile, [&](const Expr& warp) {
      return sequence({add_to(sum, load(warp_carries, {warp})),
                       branch(less(warp, thread / kWarpWidth), add_to(sum, load(warp_totals, {warp})))});
    });
    return sequence({let(item, ref(tile) * kTile + thread), allocate(total, true), allocate(carried, true),
                     allocate(sum, true), branch(less(ref(item), count), add_to(total, term_at(ref(item)))),
                     add_earlier_tiles(thread), add_across_warp(total, sum, thread),
                     add_across_warp(carried, {}, thread), publish(total, warp_totals, thread),
                     publish(carried, warp_carries, thread), make_stmt(Barrier()), add_warps,
                     branch(less_equal(ref(item), count), record(ref(item), wide_load(sum, {})))});
  });
  add_launch("sums", tile, whole_tiles + 1, sequence({allocate(warp_totals), allocate(warp_carries), body}));
}

void TableBuilder::add_prefix_sums(const Buffer& terms, const Buffer& sums) {
  add_prefix_sums(
      terms->shape[0], [&](const Expr& at) { return load(terms, {at}); }, sums->values.high,
      [&](const Expr& at, const Expr& sum) { return own_store(sums, {at}, sum); });
}

void TableBuilder::add_grouping(const Grouping& grouping, const Buffer& offsets) {
  grouping.keeps_order ? group_by_digits(grouping, offsets) : group_by_counting(grouping, offsets);
}

void TableBuilder::start_grouping(const Grouping& grouping, const std::string& suffix, const Expr& count,
                                  const Body& body) {
  if (!grouping.checks) return for_each(suffix, count, body);
  for_each(suffix, maximum(count, grouping.checks), [&](const Expr& number) {
    return sequence({branch(less(number, grouping.checks), grouping.check(number)),
                     branch(less(number, count), body(number))});
  });
}

void TableBuilder::group_by_counting(const Grouping& grouping, const Buffer& offsets) {
  const Buffer counts = add_table("counts", {grouping.groups}, grouping.items);
  const Buffer ranks = add_table("ranks", {grouping.items}, grouping.items);
  const auto for_each_member = [&](const std::string& suffix, const auto& body) {
    for_each(suffix, grouping.items, [&](const Expr& item) {
      return with_named("group", grouping.group_of(item), [&](const Expr& group) {
        return branch(less(group, grouping.groups), body(item, group));
      });
    });
  };
  start_grouping(grouping, "clear", grouping.groups,
                 [&](const Expr& group) { return own_store(counts, {group}, integer(0)); });
  for_each_member("count", [&](const Expr& item, const Expr& group) {
    return make_stmt(FetchAdd{ranks, {item}, counts, {group}, integer(1, counts->type)}, span_);
  });
  // So that the user hears that the order of a group's items differs between runs.
  std::get<Nest>(steps_.back()).any_order = true;
  add_prefix_sums(counts, offsets);
  for_each_member("place", [&](const Expr& item, const Expr& group) {
    return with_named("slot", wide_load(offsets, {group}) + wide_load(ranks, {item}),
                      [&](const Expr& slot) { return grouping.place(item, slot); });
  });
}

Chains TableBuilder::add_chains(const Expr& items, const Expr& keys, const Term& key_of) {
  const Buffer counts = add_table("counts", {keys}, items);
  const Buffer starts = add_table("key_starts", {keys}, items);
  const Buffer taken = add_table("taken", {}, items);
  const Buffer ranks = add_table("ranks", {items}, items);
  const Buffer unordered = add_table("unordered", {items}, items - 1);
  const Chains chains = {add_workspace(setup_, *make_table(name_ + "_followers", {items}, items, -1)),
                         add_table("starts", {items}, items), add_table("members", {items}, items - 1)};
  // `keyed` is for an item that has a key, and `always` comes before it.
  const auto for_each_item = [&](const std::string& suffix, const Body& always, const auto& keyed) {
    for_each(suffix, items, [&](const Expr& item) {
      return with_named("key", key_of(item), [&](const Expr& key) {
        return sequence({always ? always(item) : Stmt(),
                         branch(both(less_equal(integer(0), key), less(key, keys)), keyed(item, key))});
      });
    });
  };
  const auto is_shared = [&](const Expr& key) { return less(integer(1), wide_load(counts, {key})); };
  const auto clear = [](const Buffer& table, std::vector<Expr> indices) {
    return make_stmt(
        Store{table, std::move(indices), integer(0, table->type), StoreOp::Assign, Sharing::Contested});
  };
  for_each_item(
      "clear", [&](const Expr& item) { return branch(equal(item, integer(0)), clear(taken, {})); },
      [&](const Expr&, const Expr& key) { return clear(counts, {key}); });
  for_each_item(
      "count", [&](const Expr& item) { return own_store(chains.followers, {item}, integer(0)); },
      [&](const Expr& item, const Expr& key) {
        return make_stmt(FetchAdd{ranks, {item}, counts, {key}, integer(1, counts->type)}, span_);
      });
  for_each_item("reserve", {}, [&](const Expr& item, const Expr& key) {
    return branch(equal(wide_load(ranks, {item}), integer(1)),
                  make_stmt(FetchAdd{starts, {key}, taken, {}, load(counts, {key})}, span_));
  });
  for_each_item("place", {}, [&](const Expr& item, const Expr& key) {
    return branch(is_shared(key),
                  own_store(unordered, {wide_load(starts, {key}) + wide_load(ranks, {item})}, item));
  });
  // Counting the earlier items takes each of them far less time than their chain will take in order.
  for_each_item("order", {}, [&](const Expr& item, const Expr& key) {
    const Buffer earlier = make_tally("earlier", counts->values.high);
    const Expr count = wide_load(counts, {key});
    return branch(
        is_shared(key), with_named("start", wide_load(starts, {key}), [&](const Expr& start) {
          const Stmt tally = counted("other", start, start + count, LoopKind::Serial, [&](const Expr& other) {
            return add_to(earlier, less(wide_load(unordered, {other}), item));
          });
          const Expr place = wide_load(earlier, {});
          return sequence({allocate(earlier, true), tally, own_store(chains.members, {start + place}, item),
                           own_store(chains.starts, {item}, start),
                           own_store(chains.followers, {item},
                                     select(equal(place, integer(0)), count - 1, integer(-1)))});
        }));
  });
  return chains;
}

// Gives each item its rank among those of its tile that have the same digit, and counts each digit in each
// tile.
void TableBuilder::rank_digits(const Expr& items, const Term& digit_of, const Buffer& ranks,
                               const Buffer& counts) {
  const auto shared = [](const std::string& name, std::vector<Expr> shape) {
    return make_buffer({.name = name,
                        .type = Type::I32,
                        .space = Space::Shared,
                        .shape = std::move(shape),
                        .values = {0, kTile}});
  };
  const Buffer digits = shared("digits", {integer(kTile)});
  const Buffer in_warp = shared("in_warp", {integer(kWarpsInATile), integer(kTile)});
  const Var tile = make_var("tile");
  const Expr tiles = ceil_div(items, kTile);
  const auto count_if = [](const Buffer& tally, const Expr& holds, const Expr& amount) {
    return add_to(tally, select(holds, amount, integer(0, amount->type)));
  };
  const auto one = integer(1, Type::I32);
  const Stmt body = in_each_thread([&](const Expr& thread) {
    const Var item = make_var("item");
    const Var digit = make_var("digit");
    const Buffer rank = make_tally("rank", kTile);
    const Buffer equals = make_tally("equals", kTile);
    const Buffer count = make_tally("count", kTile);
    const Expr warp = thread / kWarpWidth;
    const Expr is_item = less(ref(item), items);
    const Stmt compare_with_lanes = unrolled("lane", kWarpWidth, [&](const Expr& lane) {
      const Expr is_equal = equal(wide_load(digits, {warp * kWarpWidth + lane}), ref(digit));
      return with_named("is_equal", is_equal, [&](const Expr& same) {
        return sequence(
            {count_if(equals, same, one), count_if(rank, both(same, less(lane, thread % kWarpWidth)), one)});
      });
    });
    const Stmt add_earlier_warps = unrolled("other", kWarpsInATile, [&](const Expr& other) {
      return sequence({add_to(count, load(in_warp, {other, thread})),
                       count_if(rank, both(is_item, less(other, warp)), load(in_warp, {other, ref(digit)}))});
    });
    return sequence(
        {let(item, ref(tile) * kTile + thread),
         let(digit, select(is_item, digit_of(ref(item)), integer(kTile))),
         store(digits, {thread}, cast(Type::I32, ref(digit))),
         unrolled("other", kWarpsInATile,
                  [&](const Expr& other) { return store(in_warp, {other, thread}, integer(0, Type::I32)); }),
         make_stmt(Barrier()), allocate(rank, true), allocate(equals, true), compare_with_lanes,
         branch(both(is_item, equal(load(rank), integer(0, Type::I32))),
                store(in_warp, {warp, ref(digit)}, load(equals))),
         make_stmt(Barrier()), allocate(count, true), add_earlier_warps,
         own_store(counts, {thread * tiles + ref(tile)}, load(count)),
         branch(is_item, own_store(ranks, {ref(item)}, load(rank)))});
  });
  add_launch("rank", tile, tiles, sequence({allocate(digits), allocate(in_warp), body}));
}

// A radix sort from the lowest digit up. Each turn moves keys and items from one row of their tables to the
// other.
void TableBuilder::group_by_digits(const Grouping& grouping, const Buffer& offsets) {
  const Expr& items = grouping.items;
  const Expr tiles = ceil_div(items, kTile);
  const Buffer keys = add_compact_table("keys", {integer(2), items}, grouping.groups);
  const Buffer order = add_table("order", {integer(2), items}, items - 1);
  const Buffer ranks = add_compact_table("ranks", {items}, integer(kTile - 1));
  const Buffer counts = add_table("counts", {tiles * kTile}, integer(kTile));
  const Buffer starts = add_table("starts", {tiles * kTile + 1}, items);
  start_grouping(grouping, "keys", items, [&](const Expr& item) {
    return sequence({own_store(keys, {integer(0), item}, grouping.group_of(item)),
                     own_store(order, {integer(0), item}, item)});
  });

  const Expr turns = digits_of(grouping.groups);
  const Var turn =
      make_var({"turn", Type::I64, {0, std::max<int64_t>(Ranges().interval(turns).high - 1, 0)}});
  const Expr from = ref(turn) % 2;
  const auto digit_of = [&](const Expr& item) {
    const Expr shifted = binary(BinaryOp::ShiftRight, wide_load(keys, {from, item}), ref(turn) * kDigitBits);
    return binary(BinaryOp::BitAnd, shifted, integer(kTile - 1));
  };
  steps_.emplace_back(Repeat{turn, integer(0), turns, integer(1)});
  rank_digits(items, digit_of, ranks, counts);
  add_prefix_sums(counts, starts);
  for_each("move", items, [&](const Expr& item) {
    const Expr start = wide_load(starts, {digit_of(item) * tiles + item / kTile});
    return with_named("slot", start + wide_load(ranks, {item}), [&](const Expr& slot) {
      return sequence({own_store(keys, {integer(1) - from, slot}, load(keys, {from, item})),
                       own_store(order, {integer(1) - from, slot}, load(order, {from, item}))});
    });
  });
  steps_.emplace_back(EndRepeat());

  const Expr sorted = turns % 2;
  for_each("place", maximum(items, grouping.groups + 1), [&](const Expr& number) {
    const Expr is_member =
        both(less(number, items), less(wide_load(keys, {sorted, number}), grouping.groups));
    const Stmt place = with_named("member", wide_load(order, {sorted, number}),
                                  [&](const Expr& item) { return grouping.place(item, number); });
    return sequence({branch(is_member, place), branch(less_equal(number, grouping.groups),
                                                      store_first_place(keys, sorted, number, offsets))});
  });
}

}  // namespace sparloom::passes
