// Which columns of an edge list or a .tns file hold the ids and the weight.
#pragma once

#include "frontend/io/table.h"

namespace sparloom::io {

struct Layout {
  std::vector<size_t> ids;
  std::optional<size_t> weight;
  // A row's fields.
  size_t fewest = 0;
  size_t most = 0;
};

// As `options.columns` says. With no `axes`, the last of them is the weight.
Layout chosen_layout(const Table& table, const ReadOptions& options, std::optional<size_t> axes);
// As an edge list's heading and first rows show.
Layout edge_layout(const Table& table, const ReadOptions& options);

}  // namespace sparloom::io
