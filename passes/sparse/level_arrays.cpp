#include "passes/sparse/level_arrays.h"

#include <fmt/format.h>

#include "ir/build.h"
#include "passes/analysis/ranges.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

Expr line_offset(const Level& level, const Buffer& pattern, const Expr& at, const Expr& lowest) {
  // With no lines, `at` is a check that fails, or the number after it.
  if (as_integer(level->lines) == 0) return minimum(at, integer(0));
  const bool has_lines = Ranges().interval(level->lines).low > 0;
  Expr offset = wide_load(level->offsets, {has_lines ? at : minimum(at, level->lines)});
  if (level->is_sound()) return offset;
  const std::string message = fmt::format(
      "the offsets of '{}' hold {{value}} at position {{position}}, where they must be from {{begin}} to "
      "{{last}}",
      pattern->name);
  return make_expr(Check{offset, lowest, level->entries + 1, at, message}, Type::I64, pattern->span);
}

}  // namespace

Expr line_begin(const Level& level, const Buffer& pattern, const Expr& line) {
  return line_offset(level, pattern, line, integer(0));
}

Expr line_end(const Level& level, const Buffer& pattern, const Expr& line, const Expr& begin) {
  return line_offset(level, pattern, line + 1, begin);
}

Expr coordinate_at(const Level& level, const Buffer& pattern, const Expr& position) {
  Expr coordinate = wide_load(level->coordinates, {position});
  if (level->is_sound()) return coordinate;
  const std::string message = fmt::format(
      "the {} indices of '{}' hold {{value}} at position {{position}}, out of range for the extent {{end}}",
      level->axis == 0 ? "row" : "column", pattern->name);
  return make_expr(Check{coordinate, integer(0), pattern->shape[level->axis], position, message}, Type::I64,
                   pattern->span);
}

}  // namespace sparloom::passes
