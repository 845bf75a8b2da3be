// Runs a band of a matrix's lines over one block of coordinates at a time, so that what those coordinates
// gather stays in the nearest cache. The plan regroups each band's entries by block; between blocks, the
// lines' partial states wait in an array.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <span>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/regrouping.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A segment is the entries of one line in one block. A band's segments are in order of block, then of line.
struct Segments {
  Level level;
  int64_t band_lines = 0;
  int64_t block_size = 0;
  Expr blocks;
  Buffer starts;  // [bands, segments + 1]
};

// A counting sort of one band: count each segment, sum the counts into ends, and fill each from its end.
Stmt sort_band(const Segments& segments, const RegroupedArrays& arrays, const Expr& band) {
  const Level& level = segments.level;
  const Buffer& starts = segments.starts;
  const Expr first_line = band * segments.band_lines;
  const auto for_each_entry_backwards =
      [&](const std::function<Stmt(const Expr&, const std::vector<Expr>&)>& body) {
        return repeat(
            "line", minimum(level->lines - first_line, integer(segments.band_lines)), [&](const Expr& line) {
              const Expr end = wide_load(level->offsets, {first_line + line + 1});
              return repeat(
                  "entry", end - wide_load(level->offsets, {first_line + line}), [&](const Expr& back) {
                    const Var position = make_var("p");
                    const Var segment = make_var("segment");
                    const Expr block = wide_load(level->coordinates, {ref(position)}) / segments.block_size;
                    return sequence({let(position, end - 1 - back),
                                     let(segment, block * segments.band_lines + line),
                                     body(ref(position), {band, ref(segment)})});
                  });
            });
      };
  const Buffer total = make_buffer("total", Type::I64, Space::Local);
  const Stmt clear = repeat("segment", starts->shape[1],
                            [&](const Expr& at) { return own_store(starts, {band, at}, integer(0)); });
  const Stmt count = for_each_entry_backwards([&](const Expr&, const std::vector<Expr>& cell) {
    return own_store(starts, cell, wide_load(starts, cell) + 1);
  });
  const Stmt sum = repeat("segment", starts->shape[1], [&](const Expr& at) {
    return sequence({store(total, {}, load(total) + wide_load(starts, {band, at})),
                     own_store(starts, {band, at}, load(total))});
  });
  const Stmt fill = for_each_entry_backwards([&](const Expr& position, const std::vector<Expr>& cell) {
    const Var place = make_var("place");
    return sequence({let(place, wide_load(starts, cell) - 1), own_store(starts, cell, ref(place)),
                     arrays.copy_entry(position, ref(place))});
  });
  return sequence(
      {clear, count, allocate(total), store(total, {}, wide_load(level->offsets, {first_line})), sum, fill});
}

Segments segments_for(const rewrite::Blocks& how, Draft& draft, const Level& level) {
  Segments segments = {level, how.lines, how.coordinates};
  segments.blocks = maximum(ceil_div(level->extent, segments.block_size), integer(1));
  const Expr bands = ceil_div(level->lines, segments.band_lines);
  segments.starts = add_workspace(
      draft.setup,
      *make_table("segment_starts", {bands, segments.blocks * segments.band_lines + 1}, level->entries));
  return segments;
}

// All the points inside a band, each of which has a state.
struct Points {
  std::vector<Expr> shape, indices;
};

Points points_inside(std::span<const Layer> inner, const Var& line, int64_t band_lines) {
  constexpr int64_t kMostStates = 1 << 20;
  Points points = {{integer(band_lines)}, {ref(line)}};
  int64_t states = band_lines;
  for (const Layer& layer : inner) {
    if (layer.loop() == nullptr) continue;
    const int64_t extent = constant_extent(*layer.loop()).value_or(0);
    if (extent < 1 || extent > kMostStates / states || !is_unordered(*layer.loop()) ||
        !covers(layer.loop()->domain, integer(extent))) {
      refuse(fmt::format(
          "'{}' lies between the lines and their entries, so it must be the inner part of a split",
          layer.loop()->var->name));
    }
    states *= extent;
    points.shape.push_back(integer(extent));
    points.indices.push_back(ref(layer.loop()->var));
  }
  return points;
}

}  // namespace

void carry_out(const rewrite::Blocks& how, Draft& draft) {
  require_cpu(draft);
  const LineReduction reduction = line_reduction_of(draft, how.reduction);
  const Var& whole_line = reduction.lines.loop()->var;
  const Segments segments = segments_for(how, draft, reduction.level);
  const RegroupedArrays arrays(draft, reduction, "_blocked");
  const Var& band = how.band;
  const Var block = make_var("block");
  const Var line = make_var("line");
  const Expr segment = ref(block) * segments.band_lines + ref(line);
  For fold = reduction.fold;

  fold.body = arrays.body_at(ref(fold.var));
  fold.domain = range(wide_load(segments.starts, {ref(band), segment}),
                      wide_load(segments.starts, {ref(band), segment + 1}));

  const Points points = points_inside(reduction.between, line, segments.band_lines);
  const WaitingStates waiting(fold, points.shape);
  Stmt body = sequence(
      {reduction.before, branch(less(integer(0), ref(block)), waiting.resume(points.indices)),
       make_stmt(std::move(fold), reduction.span),
       branch(less(ref(block) + 1, segments.blocks), waiting.suspend(points.indices), reduction.after)});
  for (const Layer& layer : std::views::reverse(reduction.between)) body = layer.around(body);
  const Expr first_line = ref(band) * segments.band_lines;
  body =
      loop(line, range(integer(0), minimum(segments.level->lines - first_line, integer(segments.band_lines))),
           LoopKind::Serial, sequence({let(whole_line, first_line + ref(line)), body}));
  body = sequence({waiting.declare, loop(block, range(integer(0), segments.blocks), LoopKind::Serial, body)});
  const Range bands = range(integer(0), segments.starts->shape[0]);
  draft.replace(reduction.lines.last, loop(band, bands, LoopKind::Free, body, reduction.span));

  const Var sorted = make_var("band");
  draft.add_nest(draft.nest.name + "_segments",
                 loop(sorted, bands, LoopKind::Free, sort_band(segments, arrays, ref(sorted))),
                 fmt::format("the entries in blocks of {} by {}", segments.band_lines, segments.block_size),
                 Draft::When::Setup);
}

}  // namespace sparloom::passes
