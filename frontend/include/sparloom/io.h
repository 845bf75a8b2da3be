// Reading and writing tensors as files: Matrix Market, .npy, .npz, .smtx, .tns, edge lists and dense text,
// each also gzipped. The path "-" is standard input or output. Results are on the host.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "sparloom/array.h"

namespace sparloom {

// What becomes of entries that a file lists at the same place.
enum class Repeats : uint8_t { sum, keep };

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
  // The first id of an edge list. Without one it is 0, but 1 in .tns and under KONECT's header.
  std::optional<int64_t> base = {};
  bool symmetric = false;  // each entry off the diagonal also stands for its mirror image
  Repeats repeats = Repeats::sum;
  // Of a text table, as headings or as places from 0. For an edge list: the ids, then perhaps the weight.
  std::vector<std::string> columns = {};
  // Of an edge list or .tns file. With none, or on an axis where it is negative, the largest id decides.
  Extents shape = {};
  // Gets each doubt about a file as a whole report with no final newline. Unset: they go to standard error.
  std::function<void(const std::string& report)> on_warning = {};
  // For Format::bsr: the rows and columns of a block. They must divide the shape.
  Extents block = {};
};

// Sorts the entries; `rearranged` tells whether the file's order was lost or repeats were added up. Index
// arrays are i32 where they fit. A file with no values gives ones, and a dense file its nonzeros.
SPARLOOM_API SparseMatrix read_matrix(const std::string& path, const ReadOptions& options = {},
                                      bool* rearranged = nullptr);

// The same for any number of axes: from .tns, from an .npz with `coords`, or from any file of a matrix. A
// table of text is taken for .tns, unless `options.shape` has two axes.
SPARLOOM_API CooTensor read_tensor(const std::string& path, const ReadOptions& options = {});

// From .npy, Matrix Market, an .npz that holds one array, or a table of text, where one column has rank 1.
// A column-major file keeps its strides.
SPARLOOM_API Array read_array(const std::string& path, const ReadOptions& options = {});

// The extension picks the format: .npy or .mtx for an array, .mtx, .npz or .tns for a matrix, and .tns or
// .npz for a tensor; then an optional .gz. bf16 is written as f32. A write that fails leaves an existing file
// whole.
SPARLOOM_API void write_array(const std::string& path, const DenseView& array);
SPARLOOM_API void write_matrix(const std::string& path, const SparseView& matrix);
SPARLOOM_API void write_tensor(const std::string& path, const CooView& tensor);

// A row-major copy on the host. A float is rounded to another float type; any other change of a value, and
// overflow, is an error.
SPARLOOM_API Array convert(const DenseView& source, Type type);

}  // namespace sparloom
