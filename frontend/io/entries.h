// What the reader of any sparse file gives: its entries, in the file's order.
#pragma once

#include "frontend/io/values.h"

namespace sparloom::io {

enum class Symmetry : uint8_t { general, symmetric, skew };

// The ids of a file that states no shape, to be checked once the shape is known.
struct Ids {
  struct Largest {
    int64_t index = -1;  // from 0
    int64_t line = 0;
  };

  std::vector<Largest> largest;  // on each axis
  int64_t base = 0;
  bool uses_base = false;  // some id is the first possible one
};

struct Listing {
  std::string name;
  std::vector<Column> axes;  // each entry's index on each
  Values values;
  Extents shape;
  std::optional<Ids> ids;  // if it is set, `shape` is only a default
  // Unless it is general, each entry off the diagonal is followed by its mirror image.
  Symmetry symmetry = Symmetry::general;
  bool is_list = true;  // false for the nonzeros of a dense array, whose order means nothing to its author
  Extents block = {};   // if the file lists its entries block by block
  int64_t line_of_second_triangle = 0;  // where a symmetric file's repeats are a mistake
};

// Builds a Listing while its file is being read, so that errors have the line.
class Entries {
 public:
  // `own_type` is for when the options name none.
  Entries(const Input& input, const ReadOptions& options, Type own_type, size_t axes = 2);

  void set_symmetry(Symmetry symmetry) { listing_.symmetry = symmetry; }
  // A header's claim. It allocates nothing.
  void expect(int64_t count);
  void add(std::span<const int64_t> place, Number value);
  void add(int64_t row, int64_t column, Number value) { add(std::array{row, column}, value); }

  // Every entry lies within the shape.
  Listing finish(const Extents& shape) &&;
  Listing finish_nonzeros(const Extents& shape) &&;

 private:
  const Input& input_;
  Listing listing_;
};

}  // namespace sparloom::io
