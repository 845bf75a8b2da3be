#include "passes/schedule/cuts.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "passes/analysis/loops.h"
#include "passes/graph/steps.h"
#include "passes/sparse/line_search.h"

namespace sparloom::passes {
namespace {

using namespace ir;

class Lets {
 public:
  Expr add(std::string name, const Expr& value) {
    const Var var = make_var(std::move(name), value->type);
    statements_.push_back(let(var, value));
    return ref(var);
  }
  Stmt take() { return sequence(std::exchange(statements_, {})); }

 private:
  std::vector<Stmt> statements_;
};

// Offsets that do not rise may lead a search to the wrong line, and then nobody would take that piece. This
// follows the one path on which a search comes to the line, and tests that each of its positions takes it.
Stmt test_search_finds(const Level& level, const Expr& line, int64_t limit, const Buffer& verdict) {
  Lets lets;
  const Expr begin = lets.add("first", wide_load(level->offsets, {line}));
  const Expr end = lets.add("past", wide_load(level->offsets, {line + 1}));
  const Expr is_within =
      both(both(less_equal(integer(0), begin), less(begin, end)), less_equal(end, level->entries));
  const Stmt bounds = lets.take();
  const Buffer found = make_line_cell(level);
  const Stmt search = bisect_lines(level, found, [&](const Expr& middle, const Expr& offset) {
    const Expr goes_up = less_equal(middle, line);
    const Expr agrees = select(goes_up, less_equal(offset, begin), less_equal(end, offset));
    return Turn{goes_up, store(verdict, {}, both(load(verdict), agrees))};
  });
  return sequence({bounds, store(verdict, {}, both(is_within, less(integer(limit), end - begin))),
                   branch(load(verdict), sequence({allocate(found), search}))});
}

// One of a user's own segments may well hold much of the whole.
double likely_long_line(const Level& level) {
  constexpr double kShareOfALongSegment = 1.0 / 64;
  const double entries = estimated_count(level->entries);
  return std::max(entries / estimated_count(level->lines),
                  level->is_users_own() ? entries * kShareOfALongSegment : 0);
}

}  // namespace

Cut cut_evenly(const Range& bounds, int64_t limit, const Var& piece) {
  const Expr count = maximum(ceil_div(trip_count(bounds), limit), integer(1));
  Lets lets;
  const Expr begin = lets.add("piece_begin", bounds.begin + ref(piece) * (bounds.step * limit));
  const Expr end = lets.add("piece_end", minimum(begin + bounds.step * limit, bounds.end));
  return {.count = count,
          .at_reduction = lets.take(),
          .begin = begin,
          .end = end,
          .is_partial = less(integer(1), count),
          .slot = ref(piece),
          .slots = count,
          .counter = integer(0),
          .counters = integer(1),
          .siblings = count,
          .sibling_slot = [](const Expr& sibling) { return sibling; }};
}

Cut cut_in_parts(const Range& bounds, int64_t count, const Var& piece) {
  constexpr int64_t kShortest = 16;
  Lets lets;
  const Expr trips = lets.add("trips", trip_count(bounds));
  const Expr length =
      lets.add("part_length", maximum(ceil_div(trips, count * kShortest), integer(1)) * kShortest);
  const Expr used = lets.add("part_count", maximum((trips + length - 1) / length, integer(1)));
  const Expr begin = lets.add("part_begin", bounds.begin + ref(piece) * length * bounds.step);
  const Expr end = lets.add("part_end", minimum(begin + length * bounds.step, bounds.end));
  return {.count = integer(count),
          .at_reduction = lets.take(),
          .active = less(ref(piece), used),
          .begin = begin,
          .end = end,
          .is_partial = less(integer(1), used),
          .slot = ref(piece),
          .slots = integer(count),
          .counter = integer(0),
          .counters = integer(1),
          .siblings = used,
          .sibling_slot = [](const Expr& sibling) { return sibling; }};
}

CutLines list_pieces(CutLines request, const Level& level, Draft& draft) {
  const Ranges ranges;
  const int64_t most_extra = ranges.interval(level->entries).high / request.limit;
  const int64_t extra = estimate(level->entries) / request.limit / 2;
  request.piece_count =
      make_count("piece_count",
                 {{0, ranges.interval(level->lines + most_extra).high}, 1, estimate(level->lines) + extra},
                 draft.options->backend);
  request.slot_count = make_count("slot_count", {{0, 2 * most_extra + 1}, 1, extra}, draft.options->backend);
  const Expr slots = wide(request.slot_count);
  request.pieces =
      make_table("pieces", {wide(request.piece_count), integer(4)}, maximum(level->entries, level->lines),
                 request.lane_terms > 0 ? -CutLines::kWholeWarp - 1 : -1);
  request.slots = make_table("siblings", {slots, integer(2)}, slots);
  draft.setup.emplace_back(request);
  return request;
}

Cut with_listed_siblings(Cut cut, const CutLines& list, const Range& walk) {
  Lets lets;
  cut.slots = wide(list.slot_count);
  cut.is_partial = less_equal(integer(0), cut.slot);
  const Expr first = lets.add("first_slot", wide_load(list.slots, {cut.slot, integer(0)}));
  // A line that is cut has at least two slots, so halving leaves each a counter of its own.
  const bool by_line = 2 * estimate(walk.level->lines) < estimate(cut.slots);
  cut.counter = by_line ? walk.line : first / 2;
  cut.counters = by_line ? walk.level->lines : cut.slots / 2;
  cut.siblings = lets.add("sibling_count", wide_load(list.slots, {cut.slot, integer(1)}));
  cut.at_merge = lets.take();
  cut.sibling_slot = [first](const Expr& sibling) { return first + sibling; };
  return cut;
}

Cut cut_by_plan(const Range& walk, int64_t limit, int64_t window, const Var& piece, Draft& draft) {
  const Level& level = walk.level;
  const CutLines list = list_pieces({level->offsets, limit, window}, level, draft);
  const auto field = [&](int64_t column) { return wide_load(list.pieces, {ref(piece), integer(column)}); };
  Cut cut = {.count = wide(list.piece_count)};
  Lets lets;
  cut.begin = lets.add("piece_begin", field(1));
  cut.end = lets.add("piece_end", field(2));
  cut.slot = lets.add("slot", field(3));
  cut.at_piece = sequence({let(as_var(walk.line), field(0)), lets.take()});
  if (as_integer(walk.begin) == 0) {
    const Expr origin = lets.add("line_begin", wide_load(level->offsets, {walk.line}));
    cut.begin = cut.begin - origin;
    cut.end = cut.end - origin;
    cut.at_reduction = lets.take();
  }
  return with_listed_siblings(std::move(cut), list, walk);
}

Cut cut_by_search(const Range& bounds, int64_t limit, const Var& piece) {
  const Level& level = bounds.level;
  // A ragged axis counts from 0, and chunks are of positions.
  const Expr origin = as_integer(bounds.begin) == 0 ? wide_load(level->offsets, {bounds.line}) : integer(0);
  const Range walk = {origin + bounds.begin, origin + bounds.end, bounds.step, level, bounds.line};
  const Expr chunks = ceil_div(level->entries, limit);

  const Expr continues = less(ref(piece), chunks);
  const Expr position = ref(piece) * limit;
  const Buffer line = make_line_cell(level);
  Cut cut = {.count = zero_without_lines(level, chunks + level->lines),
             .slots = chunks * 2,
             .counters = zero_without_lines(level, chunks)};
  cut.likely_siblings = likely_long_line(level) / static_cast<double>(limit);
  cut.at_piece =
      sequence({allocate(line),
                branch(continues, search_line(level, position, line), store(line, {}, ref(piece) - chunks)),
                let(as_var(walk.line), load(line))});
  Lets lets;
  if (level->trust == Trust::Arbitrary) {
    const Buffer is_cut = make_buffer("is_cut", Type::Bool, Space::Local);
    cut.at_piece =
        sequence({cut.at_piece, allocate(is_cut), test_search_finds(level, walk.line, limit, is_cut)});
    cut.is_partial = lets.add("is_long", load(is_cut));
  } else {
    cut.is_partial = lets.add("is_long", less(integer(limit), walk.end - walk.begin));
  }
  cut.begin = lets.add("piece_begin", select(continues, minimum(position, walk.end), walk.begin));
  cut.end = lets.add("piece_end",
                     select(cut.is_partial, minimum((cut.begin / limit + 1) * limit, walk.end), walk.end));
  cut.at_reduction = lets.take();
  cut.active = either(negation(continues),
                      both(cut.is_partial, both(less(walk.begin, cut.begin), less(cut.begin, walk.end))));
  cut.slot = cut.begin / limit * 2 + select(continues, integer(0), integer(1));
  cut.speaks_for_line = both(cut.is_partial, equal(ref(piece), walk.begin / limit + 1));
  cut.begin = cut.begin - origin;
  cut.end = cut.end - origin;
  cut.counter = lets.add("first_chunk", walk.begin / limit);
  cut.siblings = lets.add("sibling_count", ceil_div(walk.end, limit) - cut.counter);
  cut.at_merge = lets.take();
  cut.sibling_slot = [first = cut.counter](const Expr& sibling) {
    return (first + sibling) * 2 + select(equal(sibling, integer(0)), integer(1), integer(0));
  };
  return cut;
}

}  // namespace sparloom::passes
