// DLMC's .smtx: "rows, columns, entries", a line of CSR offsets, and a line of columns.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/io/formats.h"
#include "frontend/io/text.h"

namespace sparloom::io {
namespace {

// The next line that is not blank, which may be as long as `count` numbers need. Empty at the end.
std::string_view next_numbers(Input& input, int64_t count) {
  constexpr size_t kWidestNumber = 24;
  const size_t longest = Input::kLongestLine + kWidestNumber * static_cast<size_t>(count);
  while (const std::optional<std::string_view> line = input.next_line(longest)) {
    if (!trimmed(*line).empty()) return *line;
  }
  return {};
}

void require_end(const Input& input, std::string_view rest, int64_t count, std::string_view what) {
  if (!trimmed(rest).empty()) input.fail(fmt::format("expected only {} {}", count, what));
}

Column read_offsets(Input& input, int64_t rows, int64_t count) {
  Column offsets(Type::i32);
  std::string_view line = next_numbers(input, rows + 1);
  int64_t offset = 0;
  for (int64_t row = 0; row <= rows; ++row) {
    offset = take_integer(input, line, "an offset", offset, row == 0 ? 0 : count);
    offsets.append_index(offset);
  }
  require_end(input, line, rows + 1, "offsets");
  if (offset != count)
    input.fail(fmt::format("the last offset is {}, but there are {} entries", offset, count));
  return offsets;
}

}  // namespace

Listing read_smtx(Input& input, const ReadOptions& options) {
  std::string header(next_numbers(input, 3));
  std::ranges::replace(header, ',', ' ');
  std::string_view line = header;
  const int64_t rows = take_integer(input, line, "the number of rows", 0, kLargestSize);
  const int64_t columns = take_integer(input, line, "the number of columns", 0, kLargestSize);
  const int64_t count = take_integer(input, line, "the number of entries", 0, kLargestSize);
  require_end(input, line, 3, "sizes");
  const Column offsets = read_offsets(input, rows, count);

  Entries entries(input, options, Type::f64);
  entries.expect(count);
  line = next_numbers(input, count);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t at = offsets.word(row); at < offsets.word(row + 1); ++at) {
      entries.add(row, take_integer(input, line, "a column", 0, columns - 1), Number::integer(1));
    }
  }
  require_end(input, line, count, "columns");
  require_end(input, next_numbers(input, 0), 3, "lines");
  return std::move(entries).finish({rows, columns});
}

}  // namespace sparloom::io
