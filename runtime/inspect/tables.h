// The work of each kind of ir::Inspection. Each takes time linear in its tables, and gives an empty array for
// a table that is not wanted.
#pragma once

#include "ir/evaluate.h"
#include "ir/inspection.h"
#include "runtime/inspect/pattern.h"

namespace sparloom::inspect {

struct GroupedEntries {
  Integers offsets, indices, positions;
};
// Along the native axis `indices` is left empty if `pattern.indices()` would do as it is.
GroupedEntries group_entries(const ir::GroupEntries& request, Pattern& pattern, ir::Type index_type);

// The elements of an integer tensor on the host, if they are I32 or I64 in row-major order with no gaps.
using FlatElements = std::function<std::optional<Integers>(const ir::Buffer&)>;

struct GroupedTargets {
  Integers offsets, iterations;
};
GroupedTargets group_targets(const ir::GroupTargets& request, ir::Environment environment,
                             const FlatElements& flat_elements);

// The blocks of a ragged tensor.
struct Blocks {
  Integers offsets;
  std::vector<int64_t> largest_extents;
};
// Throws a Data error about the tensor `name` if an extent is negative or the total overflows.
Blocks sum_extents(const ir::SumExtents& request, ir::Environment environment, std::string_view name,
                   const ir::Span& span);

struct Pieces {
  Integers pieces, slots;
  int64_t piece_count = 0;
  int64_t slot_count = 0;
};
Pieces cut_lines(const ir::CutLines& request, const Integers& offsets);

// A position that is in no line gets -1.
Integers expand_lines(const ir::ExpandLines& request, const Integers& offsets, int64_t length);

struct Points {
  Integers points;
  int64_t count = 0;
};
Points list_points(const ir::ListPoints& request, ir::Environment environment);

// As ir::evaluate, but gives nothing if a sum, difference or product overflows.
std::optional<int64_t> evaluate_exactly(const ir::Expr& expr, const ir::Environment& environment);

}  // namespace sparloom::inspect
