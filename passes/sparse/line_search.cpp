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

Stmt search_line(const Level& level, const Expr& position, const Buffer& found) {
  BufferNode cell = *found;
  cell.name += "_past";
  const Buffer past = make_buffer(std::move(cell));
  const Var middle = make_var("middle");
  const Stmt halve = sequence({let(middle, (load(found) + load(past)) / 2),
                               branch(less_equal(wide_load(level->offsets, {ref(middle)}), position),
                                      store(found, {}, ref(middle)), store(past, {}, ref(middle)))});
  return sequence({store(found, {}, integer(0)), allocate(past), store(past, {}, level->lines),
                   make_stmt(While{less(load(found) + 1, load(past)), halve})});
}

}  // namespace sparloom::passes
