// Reading and writing tensors as files: Matrix Market, .npy, .npz, .smtx and edge lists, each also gzipped.
// The path "-" is standard input or output. Results are on the host.
#pragma once

#include <functional>
#include <optional>

#include "sparloom/array.h"

namespace sparloom {

struct ReadOptions {
  // Of the values. Without one, text gives f64 (an integer Matrix Market file, i64) and NumPy's files their
  // own.
  std::optional<Type> type = {};
  Format format = Format::csr;
  bool pattern = false;  // leaves a matrix's values empty
  // Called now and then with the bytes read so far and the file's size, which is 0 if unknown.
  std::function<void(int64_t done, int64_t total)> progress = {};
  // If set, it is told the type of the values in one of NumPy's files. Text leaves it alone.
  std::optional<Type>* stored_type = nullptr;
};

// Sorts the entries and adds up repeats; `rearranged` tells whether the file's order was lost. Index arrays
// are i32 where they fit. A file with no values gives ones, and a dense file its nonzeros.
SPARLOOM_API SparseMatrix read_matrix(const std::string& path, const ReadOptions& options = {},
                                      bool* rearranged = nullptr);

// From .npy, Matrix Market, or an .npz that holds one array. A column-major file keeps its strides.
SPARLOOM_API Array read_array(const std::string& path, const ReadOptions& options = {});

// The extension picks the format: .npy or .mtx for an array, .mtx or .npz for a matrix, then an optional .gz.
// bf16 is written as f32. A write that fails leaves an existing file whole.
SPARLOOM_API void write_array(const std::string& path, const DenseView& array);
SPARLOOM_API void write_matrix(const std::string& path, const SparseView& matrix);

// A row-major copy on the host. A float is rounded to another float type; any other change of a value, and
// overflow, is an error.
SPARLOOM_API Array convert(const DenseView& source, Type type);

}  // namespace sparloom
