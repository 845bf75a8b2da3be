// A file's bytes, and what reading them must give.
#pragma once

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <sstream>

#include "frontend/io/formats.h"
#include "frontend/io/walk.h"
#include "ir/diagnostics.h"

namespace sparloom::io {

inline const std::string kReal = "%%MatrixMarket matrix coordinate real general\n";
inline const std::string kSmall = "3x3 (0,0)=1 (0,2)=2 (2,1)=3";

inline std::string describe(const SparseMatrix& matrix) {
  std::ostringstream text;
  text << matrix.rows << "x" << matrix.columns;
  for_each_entry(checked_matrix(matrix), [&](int64_t row, int64_t column, Number value) {
    text << " (" << row << "," << column << ")=" << value.text(matrix.values.type());
  });
  return text.str();
}

inline std::string describe(const CooTensor& tensor) {
  std::string text = fmt::format("{}", fmt::join(tensor.shape, "x"));
  for_each_entry(checked_tensor(tensor), [&](std::span<const int64_t> place, Number value) {
    text += fmt::format(" ({})={}", fmt::join(place, ","), value.text(tensor.values.type()));
  });
  return text;
}

inline std::string describe(const DenseView& array) {
  std::string text = name_of(array.type);
  for (const int64_t extent : array.shape) text += "[" + std::to_string(extent) + "]";
  for_each_element(array, [&](Number value) { text += " " + value.text(array.type); });
  return text;
}

// A byte at a time, so that every place is the end of a buffer.
inline Input trickle(const std::string& name, std::string_view bytes) {
  return {name, [bytes](char* target, size_t) mutable {
            const size_t count = bytes.copy(target, 1);
            bytes.remove_prefix(count);
            return count;
          }};
}

struct Case {
  std::string name;
  std::string bytes;
  std::string expected;  // the result, or the start of the error
  ReadOptions options = {};
  std::string warning = {};  // a part of the one that it must give
};

template <class Read>
void expect_all(const std::vector<Case>& cases, const Read& read) {
  for (const Case& test : cases) {
    SCOPED_TRACE(test.bytes);
    std::string warnings;
    ReadOptions options = test.options;
    options.on_warning = [&](const std::string& report) { warnings += report; };
    try {
      EXPECT_EQ(describe(read(trickle(test.name, test.bytes), options)), test.expected);
      EXPECT_EQ(warnings.empty(), test.warning.empty()) << warnings;
      EXPECT_THAT(warnings, testing::HasSubstr(test.warning));
    } catch (const ir::UserError& error) {
      EXPECT_THAT(test.expected, testing::HasSubstr("error: ")) << error.what();
      EXPECT_THAT(error.what(), testing::StartsWith(test.expected));
    }
  }
}

inline void expect_matrices(const std::vector<Case>& cases) {
  expect_all(cases, [](Input input, const ReadOptions& options) {
    return read_any_matrix(std::move(input), options).matrix;
  });
}

inline void expect_arrays(const std::vector<Case>& cases) { expect_all(cases, read_any_array); }

}  // namespace sparloom::io
