// From a file's entries to the shape and the format that were asked for.
#pragma once

#include "frontend/io/entries.h"

namespace sparloom::io {

struct Changes {
  bool rearranged = false;  // the stored entries are not the file's, in its order
  int64_t repeats = 0;      // entries at the place of an earlier one, whether kept or added up
};

struct ReadMatrix : Changes {
  SparseMatrix matrix;
};

struct ReadTensor : Changes {
  CooTensor tensor;
};

ReadMatrix assemble_matrix(Listing listing, const ReadOptions& options);
ReadTensor assemble_tensor(Listing listing, const ReadOptions& options);

// Where each of a listing's entries is stored.
struct Placement : Changes {
  std::vector<int64_t> places;
  int64_t count = 0;  // of stored values
};

// In the order of `options.format`. In BSR, each element of a block has a place.
Placement place_entries(const Listing& listing, const ReadOptions& options);
// Takes a row of `values` for each entry that the file lists.
Array in_stored_order(const Listing& listing, const Placement& placement, const std::string& name,
                      const Array& values);

// These take a listing whose shape is settled, and use its entries up.
ReadMatrix compress(Listing& listing, const ReadOptions& options);
ReadMatrix compress_blocks(Listing& listing, const ReadOptions& options);

}  // namespace sparloom::io
