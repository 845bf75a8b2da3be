// Each file format's reader and writer. Writers take what `checked_matrix` and `checked_tensor` give.
#pragma once

#include "frontend/io/assemble.h"
#include "frontend/io/output.h"

namespace sparloom::io {

// These tell the format from the contents, and from the name where the contents leave it open.
// With no `axes`, the file decides how many there are.
Listing read_any_entries(Input input, const ReadOptions& options, std::optional<size_t> axes);
ReadMatrix read_any_matrix(Input input, const ReadOptions& options);
CooTensor read_any_tensor(Input input, const ReadOptions& options);
Array read_any_array(Input input, const ReadOptions& options);

Listing read_market_entries(Input& input, const ReadOptions& options);
Array read_market_array(Input& input, const ReadOptions& options);
void write_market_matrix(Output& output, const SparseMatrix& matrix);
void write_market_array(Output& output, const DenseView& array);

Listing read_npy_entries(Input& input, const ReadOptions& options);
Array read_npy_array(Input& input, const ReadOptions& options);

Listing read_npz_entries(Input& input, const ReadOptions& options);
Array read_npz_array(Input& input, const ReadOptions& options);
void write_npz_matrix(Output& output, const SparseMatrix& matrix);
void write_npz_tensor(Output& output, const CooTensor& tensor);

Listing read_smtx(Input& input, const ReadOptions& options);
Listing read_edge_list(Input& input, const ReadOptions& options);
Listing read_tns(Input& input, const ReadOptions& options, std::optional<size_t> axes);
void write_tns_matrix(Output& output, const SparseMatrix& matrix);
void write_tns_tensor(Output& output, const CooTensor& tensor);
Array read_dense_text(Input& input, const ReadOptions& options);

}  // namespace sparloom::io
