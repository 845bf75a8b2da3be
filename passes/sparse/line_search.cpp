#include "passes/sparse/line_search.h"

#include "ir/build.h"
#include "passes/analysis/ranges.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {

using namespace ir;

Buffer make_line_cell(const Level& level) {
  return make_buffer({.name = "line",
                      .type = Type::I64,
                      .space = Space::Local,
                      .values = {0, Ranges().interval(level->lines).high}});
}

Expr zero_without_lines(const Level& level, const Expr& count) {
  if (as_integer(level->lines) == 0) return integer(0);
  if (Ranges().interval(level->lines).low > 0) return count;
  return count * minimum(maximum(level->lines, integer(0)), integer(1));
}

Stmt bisect_lines(const Level& level, const Buffer& found,
                  const std::function<Turn(const Expr&, const Expr&)>& turn_at) {
  BufferNode cell = *found;
  cell.name += "_past";
  const Buffer past = make_buffer(std::move(cell));
  const Var middle = make_var("middle");
  const Var offset = make_var("offset");
  const Turn turn = turn_at(ref(middle), ref(offset));
  const Stmt halve = sequence(
      {let(middle, (load(found) + load(past)) / 2), let(offset, wide_load(level->offsets, {ref(middle)})),
       turn.also, branch(turn.goes_up, store(found, {}, ref(middle)), store(past, {}, ref(middle)))});
  return sequence({store(found, {}, integer(0)), allocate(past), store(past, {}, level->lines),
                   make_stmt(While{less(load(found) + 1, load(past)), halve})});
}

Stmt search_line(const Level& level, const Expr& position, const Buffer& found) {
  return bisect_lines(level, found,
                      [&](const Expr&, const Expr& offset) { return Turn{less_equal(offset, position)}; });
}

}  // namespace sparloom::passes
