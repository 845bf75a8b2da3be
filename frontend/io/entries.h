#pragma once

#include "frontend/io/column.h"
#include "frontend/io/input.h"

namespace sparloom::io {

struct ReadMatrix {
  SparseMatrix matrix;
  bool rearranged = false;
  bool had_repeats = false;
};

// Collects a file's entries in any order, and makes them a matrix of the type and format asked for.
class Entries {
 public:
  // `own_type` is for when the options name none.
  Entries(const Input& input, const ReadOptions& options, Type own_type);

  // A header's claim. It allocates nothing.
  void expect(int64_t count);
  void add(int64_t row, int64_t column, Number value);
  // Every entry lies within these sizes.
  ReadMatrix finish(int64_t rows, int64_t columns) &&;

 private:
  void sort(Column& offsets);
  void group_by_major(const Column& offsets);
  void add_up_repeats(const Column& offsets);
  void add_value(int64_t from, int64_t onto);
  void sort_coordinates(int64_t rows);
  Column count_majors(int64_t extent) const;
  Array final_values();

  const Input& input_;
  Format format_;
  bool has_values_;
  Type type_;
  // The row and column of each entry; in CSC, its column and row.
  Column majors_{Type::i32};
  Column minors_{Type::i32};
  Column values_;
  std::pair<int64_t, int64_t> last_ = {-1, -1};
  bool sorted_ = true;
  bool had_repeats_ = false;
};

}  // namespace sparloom::io
