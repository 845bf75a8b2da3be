// A BSR matrix from a file's entries. The rest of each block holds zeros.
#include <fmt/format.h>

#include "frontend/io/assemble.h"

namespace sparloom::io {

ReadMatrix compress_blocks(Listing& listing, const ReadOptions& options) {
  const Placement placement = place_entries(listing, options);
  const int64_t rows = listing.shape[0];
  const int64_t columns = listing.shape[1];
  const int64_t height = options.block[0];
  const int64_t width = options.block[1];
  if (rows % height != 0 || columns % width != 0) {
    file_error(listing.name,
               fmt::format("the shape is {} x {}{}, which is not a multiple of the block, {} x {}", rows,
                           columns, listing.ids ? " (the file states none)" : "", height, width));
  }
  const int64_t blocks = placement.count / (height * width);
  Column offsets(index_type(blocks), rows / height + 1);
  Column indices(index_type(columns / width - 1), blocks);
  for (int64_t at = 0; at < std::ssize(placement.places); ++at) {
    const int64_t block = placement.places[at] / (height * width);
    const int64_t next_row = listing.axes[0].word(at) / height + 1;
    indices.set_word(block, listing.axes[1].word(at) / width);
    offsets.set_word(next_row, std::max(offsets.word(next_row), block + 1));
  }
  // A row with no blocks ends where the one before it does.
  for (int64_t row = 1; row < offsets.size(); ++row)
    offsets.set_word(row, std::max(offsets.word(row), offsets.word(row - 1)));
  listing.values.move_to(placement.places, placement.count);
  return {placement,
          {Format::bsr, rows, columns, std::move(offsets).release(), std::move(indices).release(),
           std::move(listing.values).release({blocks, height, width})}};
}

}  // namespace sparloom::io
