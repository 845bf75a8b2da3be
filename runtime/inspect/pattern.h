#pragma once

#include <functional>
#include <optional>

#include "ir/facts.h"
#include "ir/nodes.h"
#include "runtime/inspect/integers.h"

namespace sparloom::inspect {

// Where a sparse matrix's entries are, as the host sees it. Axes are numbered as in Walk::axis: a line along
// axis 1 is a row.
class Pattern {
 public:
  struct Description {
    std::string name;
    ir::Span span;
    ir::SparseFormat format = ir::SparseFormat::Csr;
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t length = 0;  // of the array of indices, which may hold junk outside the lines
  };

  using Fetch = std::function<Integers(int64_t begin, int64_t end)>;

  // A walk along the format's own axis needs only the offsets, so the indices are fetched when first asked
  // for. In COO, `offsets` holds each entry's row.
  Pattern(Description description, Integers offsets, Fetch fetch_indices)
      : description_(std::move(description)),
        offsets_(std::move(offsets)),
        fetch_indices_(std::move(fetch_indices)) {}

  // These throw a Data error that names the array, the position and the value. All below need both to pass.
  void validate_offsets() const;
  void validate_indices();

  const Description& description() const { return description_; }
  const Integers& offsets() const { return offsets_; }
  const Integers& indices();
  // Fetches no more than these.
  Integers indices_between(int64_t begin, int64_t end) const;

  // The positions that hold entries.
  int64_t begin() const { return is_compressed() ? offsets_[0] : 0; }
  int64_t end() const { return is_compressed() ? offsets_[offsets_.size() - 1] : description_.length; }

  bool is_compressed() const { return is_native(index_axis()); }
  // The axis whose coordinates `indices` holds.
  int index_axis() const { return ir::kFormats[description_.format].levels[1].axis; }
  // Whether the matrix is stored as lines along this axis.
  bool is_native(int axis) const { return ir::kFormats[description_.format].has_lines_along(axis); }
  int64_t extent(int axis) const { return axis == 0 ? description_.rows : description_.columns; }

  // Where each line along the axis starts, once entries are grouped that way.
  const Integers& line_offsets(int axis);
  ir::LineStatistics statistics(int axis);

  // Calls `visitor(position, row, column)` for each entry, in stored order.
  template <class Visitor>
  void for_each_entry(const Visitor& visitor) {
    const Integers& minor = indices();
    if (!is_compressed()) {
      for (int64_t at = 0; at < description_.length; ++at) visitor(at, offsets_[at], minor[at]);
      return;
    }
    const bool by_rows = index_axis() == 1;
    for (int64_t line = 0; line + 1 < offsets_.size(); ++line) {
      for (int64_t at = offsets_[line], stop = offsets_[line + 1]; at < stop; ++at) {
        visitor(at, by_rows ? line : minor[at], by_rows ? minor[at] : line);
      }
    }
  }

 private:
  void validate_coordinates(const Integers& coordinates, int axis, std::string_view array) const;

  Description description_;
  Integers offsets_;
  Fetch fetch_indices_;
  std::optional<Integers> indices_;
  std::array<std::optional<Integers>, 2> grouped_offsets_;
};

}  // namespace sparloom::inspect
