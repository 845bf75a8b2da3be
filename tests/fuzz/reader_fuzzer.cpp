// Any bytes must give a user error, or a valid tensor with the same entries in every format.
#include <algorithm>
#include <cstdlib>

#include "frontend/io/formats.h"
#include "frontend/io/walk.h"
#include "ir/diagnostics.h"

namespace sparloom::io {
namespace {

using Places = std::vector<std::vector<int64_t>>;

constexpr int64_t kLargestDenseAxis = 1000;

Input input_of(std::string_view bytes) { return Input::of_bytes("fuzz." SPARLOOM_FUZZ_FORMAT, bytes); }

void require(bool holds) {
  if (!holds) std::abort();
}

template <class Read>
auto try_to(const Read& read, std::string_view bytes, const ReadOptions& options) {
  using Result = std::optional<decltype(read(input_of(bytes), options))>;
  try {
    return Result(read(input_of(bytes), options));
  } catch (const ir::UserError&) {
    return Result();
  }
}

void require_order(const Places& places, const ReadOptions& options) {
  require(std::ranges::is_sorted(places));
  require(options.repeats == Repeats::keep || std::ranges::adjacent_find(places) == places.end());
}

// An invalid result throws from these two, which ends the process.
Places places_of(const SparseMatrix& matrix, const ReadOptions& options) {
  Places places;
  for_each_entry(checked_matrix(matrix),
                 [&](int64_t row, int64_t column, Number) { places.push_back({row, column}); });
  if (matrix.format == Format::csc || matrix.format == Format::bsr) std::ranges::sort(places);
  require_order(places, options);
  return places;
}

Places places_of(const CooTensor& tensor, const ReadOptions& options) {
  Places places;
  for_each_entry(checked_tensor(tensor), [&](std::span<const int64_t> place, Number) {
    places.emplace_back(place.begin(), place.end());
  });
  require_order(places, options);
  return places;
}

void compare_formats(std::string_view bytes, ReadOptions options, const SparseMatrix& coo) {
  const Places places = places_of(coo, options);
  for (const Format format : {Format::csr, Format::csc}) {
    options.format = format;
    const std::optional<ReadMatrix> read = try_to(read_any_matrix, bytes, options);
    require(read && places_of(read->matrix, options) == places);
  }
  options.shape = {coo.rows, coo.columns};
  const std::optional<CooTensor> tensor = try_to(read_any_tensor, bytes, options);
  require(tensor && places_of(*tensor, options) == places);
  if (options.pattern || options.repeats == Repeats::keep) return;
  options.format = Format::bsr;
  options.block = {coo.rows % 2 == 0 ? 2 : 1, coo.columns % 3 == 0 ? 3 : 1};
  const std::optional<ReadMatrix> blocks = try_to(read_any_matrix, bytes, options);
  require(blocks && std::ranges::includes(places_of(blocks->matrix, options), places));
}

void fuzz(std::string_view bytes, ReadOptions options) {
  options.on_warning = [](const std::string&) {};
  // Only COO takes memory in proportion to the file, whatever sizes it states.
  options.format = Format::coo;
  if (const std::optional<CooTensor> tensor = try_to(read_any_tensor, bytes, options))
    places_of(*tensor, options);
  const std::optional<ReadMatrix> coo = try_to(read_any_matrix, bytes, options);
  if (coo && std::max(coo->matrix.rows, coo->matrix.columns) > kLargestDenseAxis) {
    places_of(coo->matrix, options);
    return;
  }
  if (coo) compare_formats(bytes, options, coo->matrix);
  if (options.pattern) return;
  if (const std::optional<Array> array = try_to(read_any_array, bytes, options))
    for_each_element(*array, [](Number) {});
}

// The input's length picks the options, so that each input is quick.
ReadOptions options_for(size_t length) {
  constexpr size_t kKinds = 7;
  const Type type = static_cast<Type>(length / kKinds % (static_cast<size_t>(Type::u32) + 1));
  const std::array<ReadOptions, kKinds> kinds = {{{},
                                                  {.type = type},
                                                  {.pattern = true},
                                                  {.symmetric = true, .repeats = Repeats::keep},
                                                  {.type = type, .base = 1},
                                                  {.columns = {"1", "0"}},
                                                  {.columns = {"0", "source", "2"}}}};
  return kinds[length % kKinds];
}

}  // namespace
}  // namespace sparloom::io

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  sparloom::io::fuzz({reinterpret_cast<const char*>(data), size}, sparloom::io::options_for(size));
  return 0;
}
