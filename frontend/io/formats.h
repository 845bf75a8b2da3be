// Each file format's reader and writer. Writers take matrices from `checked_matrix`.
#pragma once

#include "frontend/io/entries.h"
#include "frontend/io/output.h"

namespace sparloom::io {

// These two tell the format from the contents, and from the name where the contents leave it open.
ReadMatrix read_any_matrix(Input input, const ReadOptions& options);
Array read_any_array(Input input, const ReadOptions& options);

ReadMatrix read_market_matrix(Input& input, const ReadOptions& options);
Array read_market_array(Input& input, const ReadOptions& options);
void write_market_matrix(Output& output, const SparseMatrix& matrix);
void write_market_array(Output& output, const DenseView& array);

ReadMatrix read_npy_matrix(Input& input, const ReadOptions& options);
Array read_npy_array(Input& input, const ReadOptions& options);

ReadMatrix read_npz_matrix(Input& input, const ReadOptions& options);
Array read_npz_array(Input& input, const ReadOptions& options);
void write_npz_matrix(Output& output, const SparseMatrix& matrix);

ReadMatrix read_smtx(Input& input, const ReadOptions& options);
ReadMatrix read_edge_list(Input& input, const ReadOptions& options);

}  // namespace sparloom::io
