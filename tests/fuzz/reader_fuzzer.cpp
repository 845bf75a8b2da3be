// Any bytes must give a user error, or a valid matrix with the same entries in every format.
#include <algorithm>
#include <cstdlib>

#include "frontend/io/formats.h"
#include "frontend/io/walk.h"
#include "ir/diagnostics.h"

namespace sparloom::io {
namespace {

using Places = std::vector<std::pair<int64_t, int64_t>>;

Input input_of(std::string_view bytes) { return Input::of_bytes("fuzz." SPARLOOM_FUZZ_FORMAT, bytes); }

std::optional<SparseMatrix> try_matrix(std::string_view bytes, const ReadOptions& options) {
  try {
    return read_any_matrix(input_of(bytes), options).matrix;
  } catch (const ir::UserError&) {
    return std::nullopt;
  }
}

void try_array(std::string_view bytes, const ReadOptions& options) {
  try {
    for_each_element(read_any_array(input_of(bytes), options), [](Number) {});
  } catch (const ir::UserError&) {
    return;
  }
}

// An invalid matrix throws from here, which ends the process.
Places places_of(const SparseMatrix& matrix) {
  Places places;
  for_each_entry(checked_matrix(matrix),
                 [&](int64_t row, int64_t column, Number) { places.emplace_back(row, column); });
  if (matrix.format == Format::csc) std::sort(places.begin(), places.end());
  if (std::adjacent_find(places.begin(), places.end(), std::greater_equal()) != places.end()) std::abort();
  return places;
}

void fuzz(std::string_view bytes) {
  constexpr int64_t kLargestDenseAxis = 1000;
  const Type type = static_cast<Type>(bytes.size() % (static_cast<size_t>(Type::u32) + 1));
  for (ReadOptions options : {ReadOptions{}, ReadOptions{.type = type}, ReadOptions{.pattern = true}}) {
    // Only COO takes memory in proportion to the file, whatever sizes it states.
    options.format = Format::coo;
    const std::optional<SparseMatrix> coo = try_matrix(bytes, options);
    const Places places = coo ? places_of(*coo) : Places();
    if (coo && std::max(coo->rows, coo->columns) > kLargestDenseAxis) continue;
    if (!options.pattern) try_array(bytes, options);
    if (!coo) continue;
    for (const Format format : {Format::csr, Format::csc}) {
      options.format = format;
      const std::optional<SparseMatrix> matrix = try_matrix(bytes, options);
      if (!matrix || places_of(*matrix) != places) std::abort();
    }
  }
}

}  // namespace
}  // namespace sparloom::io

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  sparloom::io::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
