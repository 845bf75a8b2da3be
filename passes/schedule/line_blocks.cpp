// Runs a band of a matrix's lines over one block of coordinates at a time, so that what those coordinates
// gather stays in the nearest cache. The plan regroups each band's entries by block; between blocks, the
// lines' partial states wait in an array.
#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/cpu_rewrites.h"
#include "passes/schedule/loop_tree.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A segment is the entries of one line in one block. A band's segments are in order of block, then of line.
struct Segments {
  Grouping grouping;
  int64_t band_lines = 0;
  int64_t block_size = 0;
  Expr blocks;
  Buffer starts;                    // [bands, segments + 1]
  std::map<Buffer, Buffer> copies;  // of the arrays that are read by position, in the new order
};

Expr wide_load(const Buffer& buffer, std::vector<Expr> indices) {
  return cast(Type::I64, load(buffer, std::move(indices)));
}

Stmt own_store(const Buffer& buffer, std::vector<Expr> indices, const Expr& value) {
  return make_stmt(
      Store{buffer, std::move(indices), cast(buffer->type, value), StoreOp::Assign, Sharing::Disjoint});
}

Stmt repeat(const std::string& name, const Expr& count, const std::function<Stmt(const Expr&)>& body) {
  const Var var = make_var(name);
  return loop(var, range(integer(0), count), LoopKind::Serial, body(ref(var)));
}

// A counting sort of one band: count each segment, sum the counts into ends, and fill each from its end.
Stmt sort_band(const Segments& segments, const Expr& band) {
  const Grouping& grouping = segments.grouping;
  const Buffer& starts = segments.starts;
  const Expr first_line = band * segments.band_lines;
  const auto for_each_entry_backwards =
      [&](const std::function<Stmt(const Expr&, const std::vector<Expr>&)>& body) {
        return repeat("line", minimum(grouping.lines - first_line, integer(segments.band_lines)),
                      [&](const Expr& line) {
                        const Expr end = wide_load(grouping.offsets, {first_line + line + 1});
                        return repeat("entry", end - wide_load(grouping.offsets, {first_line + line}),
                                      [&](const Expr& back) {
                                        const Var position = make_var("p");
                                        const Var segment = make_var("segment");
                                        const Expr block = wide_load(grouping.indices, {ref(position)}) /
                                                           segments.block_size;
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
    std::vector<Stmt> steps = {let(place, wide_load(starts, cell) - 1), own_store(starts, cell, ref(place))};
    for (const auto& [original, copy] : segments.copies)
      steps.push_back(own_store(copy, {ref(place)}, load(original, {position})));
    return sequence(steps);
  });
  return sequence({clear, count, allocate(total), store(total, {}, wide_load(grouping.offsets, {first_line})),
                   sum, fill});
}

bool is_fixed_by_plan(const Buffer& buffer, const Grouping& grouping, const Compilation& compilation) {
  return buffer == grouping.indices || std::ranges::any_of(compilation.tensors, [&](const auto& entry) {
           const Tensor& tensor = entry.second;
           return tensor.constant &&
                  (tensor.values == buffer || std::ranges::count(tensor.regrouped_values, buffer) > 0);
         });
}

// Makes the walk's body read the regrouped copies.
Stmt read_regrouped(const RewriteCall& call, const For& fold, const Var& place, Segments& segments) {
  const Stmt body = rewrite_exprs(fold.body, [&](const Expr& expr) {
    const auto* read = expr.as<Load>();
    if (read == nullptr || read->indices.size() != 1 || as_var(read->indices[0]) != fold.var ||
        !is_fixed_by_plan(read->buffer, segments.grouping, call.compilation)) {
      return expr;
    }
    Buffer& copy = segments.copies[read->buffer];
    if (!copy) {
      BufferNode node = *read->buffer;
      node.name += "_blocked";
      copy = call.compilation.add_workspace(std::move(node));
    }
    return load(copy, {ref(place)}, expr->span);
  });
  if (free_vars(body).contains(fold.var))
    call.refuse("the values at the entries must be the plan's constants, one for each entry");
  return body;
}

Segments segments_for(const RewriteCall& call, const Grouping& grouping) {
  Segments segments = {grouping, call.number(2, 1, 1 << 12), call.number(1, 1, 1 << 30)};
  segments.blocks = maximum(ceil_div(grouping.coordinates, segments.block_size), integer(1));
  const Expr bands = ceil_div(grouping.lines, segments.band_lines);
  segments.starts = call.compilation.add_workspace(*call.compilation.make_table(
      "segment_starts", {bands, segments.blocks * segments.band_lines + 1}, grouping.entries));
  return segments;
}

// The states of all the points inside a band.
struct Waiting {
  std::vector<Expr> shape, indices;
};

Waiting waiting_inside(const RewriteCall& call, std::span<const Layer> inner, const Var& line,
                       int64_t band_lines) {
  constexpr int64_t kMostStates = 1 << 20;
  Waiting waiting = {{integer(band_lines)}, {ref(line)}};
  int64_t states = band_lines;
  for (const Layer& layer : inner) {
    if (layer.loop() == nullptr) continue;
    const int64_t extent = constant_extent(*layer.loop()).value_or(0);
    if (extent < 1 || extent > kMostStates / states || !is_unordered(*layer.loop()) ||
        !covers(layer.loop()->domain, integer(extent))) {
      call.refuse(fmt::format(
          "'{}' lies between the lines and their entries, so it must be the inner part of a split",
          layer.loop()->var->name));
    }
    states *= extent;
    waiting.shape.push_back(integer(extent));
    waiting.indices.push_back(ref(layer.loop()->var));
  }
  return waiting;
}

}  // namespace

void block_lines(const RewriteCall& call) {
  require_cpu(call);
  const Stmt target = call.plain_loop(0);
  For fold = *target.as<For>();
  const auto found = call.compilation.walks.find(fold.var);
  if (fold.accumulators.empty() || found == call.compilation.walks.end() ||
      !found->second.grouping.inspected || !found->second.grouping.coordinates) {
    call.refuse("it must be a reduction over a line of a matrix, under a plan");
  }
  const LineWalk walk = found->second;
  const std::vector<Layer> layers = layers_of(call.nest.body);
  const auto lines = std::ranges::find_if(layers, [&](const Layer& layer) {
    return layer.loop() != nullptr && layer.loop()->var == as_var(walk.line) &&
           layer.loop()->kind == LoopKind::Free && covers(layer.loop()->domain, walk.grouping.lines);
  });
  if (lines == layers.end()) call.refuse("the loop over the lines must cover them all, and not yet be split");
  const std::vector<Stmt> statements = statements_of(layers.back().inside());
  const auto place = std::ranges::find_if(statements, [&](const Stmt& stmt) { return stmt.same_as(target); });
  const Stmt before = sequence({statements.begin(), place});
  if (place == statements.end() || !std::ranges::includes(allocated_in(before), effects_of(before).writes)) {
    call.refuse(
        "it must be a whole reduction directly inside the nest's independent loops, with no store before it");
  }

  Segments segments = segments_for(call, walk.grouping);
  call.forget(lines->loop()->var);
  const Var band = call.new_loop(3);
  const Var block = make_var("block");
  const Var line = make_var("line");
  const Var position = make_var("p");
  call.nest.loops[call.word(0)] = position;
  const Expr segment = ref(block) * segments.band_lines + ref(line);
  fold.body = read_regrouped(call, fold, position, segments);
  fold.var = position;
  fold.domain = range(wide_load(segments.starts, {ref(band), segment}),
                      wide_load(segments.starts, {ref(band), segment + 1}));

  const Waiting waiting = waiting_inside(call, {lines + 1, layers.end()}, line, segments.band_lines);
  std::vector<Stmt> declare, resume, suspend;
  for (const Accumulator& accumulator : fold.accumulators) {
    for (const Buffer& cell : accumulator.state) {
      const Buffer states = make_buffer(cell->name + "_so_far", cell->type, Space::Shared, waiting.shape);
      declare.push_back(allocate(states));
      resume.push_back(store(cell, {}, load(states, waiting.indices)));
      suspend.push_back(own_store(states, waiting.indices, load(cell)));
    }
  }
  Stmt body = sequence({before, branch(less(integer(0), ref(block)), sequence(resume)),
                        make_stmt(std::move(fold), target->span),
                        branch(less(ref(block) + 1, segments.blocks), sequence(suspend),
                               sequence({place + 1, statements.end()}))});
  for (auto layer = layers.end() - 1; layer != lines; --layer) body = layer->around(body);
  const Expr first_line = ref(band) * segments.band_lines;
  body =
      loop(line, range(integer(0), minimum(walk.grouping.lines - first_line, integer(segments.band_lines))),
           LoopKind::Serial, sequence({let(lines->loop()->var, first_line + ref(line)), body}));
  body =
      sequence({sequence(declare), loop(block, range(integer(0), segments.blocks), LoopKind::Serial, body)});
  const Range bands = range(integer(0), segments.starts->shape[0]);
  call.replace(lines->last, loop(band, bands, LoopKind::Free, body, target->span));

  const Var sorted = make_var("band");
  add_cpu_helper(call, "segments", loop(sorted, bands, LoopKind::Free, sort_band(segments, ref(sorted))),
                 fmt::format("the entries in blocks of {} by {}", segments.band_lines, segments.block_size),
                 /*setup=*/true);
}

}  // namespace sparloom::passes
