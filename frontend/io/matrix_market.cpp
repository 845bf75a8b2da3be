// NIST's Matrix Market format: a banner, comments, a line of sizes, and an entry or a value a line.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "frontend/io/formats.h"
#include "frontend/io/text.h"
#include "frontend/io/walk.h"

namespace sparloom::io {
namespace {

enum class Field : uint8_t { real, integer, pattern };

struct Header {
  bool is_vector = false;
  bool is_dense = false;
  Field field = Field::real;
  Symmetry symmetry = Symmetry::general;
  int64_t rows = 0;
  int64_t columns = 1;
  int64_t lines = 0;  // of entries or values

  Type own_type() const { return field == Field::integer ? Type::i64 : Type::f64; }
  Extents shape() const { return is_vector ? Extents{rows} : Extents{rows, columns}; }
};

bool is_comment(std::string_view text) { return text.starts_with('%'); }

std::optional<std::string_view> next_data_line(Input& input) {
  while (const std::optional<std::string_view> line = input.next_line()) {
    const std::string_view text = trimmed(*line);
    if (!text.empty() && !is_comment(text)) return text;
  }
  return std::nullopt;
}

void require_end_of_line(const Input& input, std::string_view rest, std::string_view after) {
  if (rest.empty()) return;
  const std::string_view word = take_word(rest);
  if (!word.empty() && !is_comment(word))
    input.fail(fmt::format("unexpected {} after {}", in_quotes(word), after));
}

std::string take_keyword(const Input& input, std::string_view& banner, std::string_view what,
                         std::initializer_list<std::string_view> choices) {
  std::string word = lower_case(take_word(banner));
  if (word == "complex") input.fail("complex values are not supported");
  if (std::ranges::count(choices, word) > 0) return word;
  input.fail(fmt::format("the banner's {} is {}; it must be one of {}", what,
                         word.empty() ? "missing" : in_quotes(word), fmt::join(choices, ", ")));
}

Header read_banner(Input& input) {
  std::optional<std::string_view> line = input.next_line();
  while (line && trimmed(*line).empty()) line = input.next_line();
  std::string_view banner = line.value_or("");
  if (const std::string mark = lower_case(take_word(banner));
      mark != "%%matrixmarket" && mark != "%matrixmarket") {
    input.fail(
        "a Matrix Market file starts with a banner such as '%%MatrixMarket matrix coordinate real general'");
  }
  Header header;
  header.is_vector = take_keyword(input, banner, "object", {"matrix", "vector"}) == "vector";
  header.is_dense = take_keyword(input, banner, "format", {"coordinate", "array"}) == "array";
  const std::string field =
      take_keyword(input, banner, "field", {"real", "double", "integer", "unsigned-integer", "pattern"});
  if (field.ends_with("integer")) header.field = Field::integer;
  if (field == "pattern") header.field = Field::pattern;
  const std::string symmetry =
      take_keyword(input, banner, "symmetry", {"general", "symmetric", "skew-symmetric", "hermitian"});
  if (symmetry != "general")
    header.symmetry = symmetry == "skew-symmetric" ? Symmetry::skew : Symmetry::symmetric;
  require_end_of_line(input, banner, "the banner");
  if (header.field == Field::pattern && (header.is_dense || header.symmetry == Symmetry::skew)) {
    input.fail("a pattern can be neither an array nor skew-symmetric");
  }
  if (header.is_vector && header.symmetry != Symmetry::general) input.fail("a vector cannot be " + symmetry);
  return header;
}

int64_t dense_count(const Input& input, const Header& header) {
  const std::optional<int64_t> count = element_count(header.shape());
  if (!count) input.fail(fmt::format("{} x {} is too large for a dense array", header.rows, header.columns));
  return *count;
}

Header read_header(Input& input) {
  Header header = read_banner(input);
  std::string_view sizes = next_data_line(input).value_or("");
  header.rows = take_integer(input, sizes, "the number of rows", 0, kLargestSize);
  if (!header.is_vector) {
    header.columns = take_integer(input, sizes, "the number of columns", 0, kLargestSize);
  }
  if (header.symmetry != Symmetry::general && header.rows != header.columns) {
    input.fail(fmt::format("a symmetric matrix must be square, not {} x {}", header.rows, header.columns));
  }
  if (!header.is_dense) {
    header.lines = take_integer(input, sizes, "the number of entries", 0, kLargestSize);
  } else if (header.symmetry == Symmetry::general) {
    header.lines = dense_count(input, header);
  } else {
    header.lines =
        (dense_count(input, header) + (header.symmetry == Symmetry::skew ? -1 : 1) * header.rows) / 2;
  }
  require_end_of_line(input, sizes, "the sizes");
  return header;
}

template <class ReadLine>
void read_body(Input& input, const Header& header, const ReadLine& read_line) {
  for (int64_t done = 0; done < header.lines; ++done) {
    const std::optional<std::string_view> line = next_data_line(input);
    if (!line) input.fail(fmt::format("the file ends after {} of its {} entries", done, header.lines));
    read_line(*line);
  }
  if (next_data_line(input))
    input.fail(fmt::format("more entries than the {} that the header gives", header.lines));
}

Number read_value(const Input& input, const Header& header, std::string_view rest) {
  if (header.field == Field::pattern) {
    require_end_of_line(input, rest, "the position; a pattern has no values");
    return Number::integer(1);
  }
  const Number value = read_number(input, take_word(rest), "the value");
  if (header.field == Field::integer && value.as_real() != std::trunc(value.as_real())) {
    input.fail(fmt::format("the value is {}, but the banner says integer", value.text()));
  }
  require_end_of_line(input, rest, "the value");
  return value;
}

Listing read_coordinates(Input& input, const Header& header, Entries entries) {
  entries.expect(header.lines);
  int64_t first_lower_line = 0;
  int64_t first_upper_line = 0;
  read_body(input, header, [&](std::string_view line) {
    const int64_t row = take_integer(input, line, "the row", 1, header.rows);
    const int64_t column = header.is_vector ? 1 : take_integer(input, line, "the column", 1, header.columns);
    const Number value = read_value(input, header, line);
    if (header.symmetry == Symmetry::skew && row == column && !value.is_zero()) {
      input.fail("a skew-symmetric matrix has only zeros on its diagonal");
    }
    if (row > column && first_lower_line == 0) first_lower_line = input.line();
    if (row < column && first_upper_line == 0) first_upper_line = input.line();
    entries.add(row - 1, column - 1, value);
  });
  Listing listing = std::move(entries).finish({header.rows, header.columns});
  if (header.symmetry != Symmetry::general && first_lower_line > 0 && first_upper_line > 0)
    listing.line_of_second_triangle = std::max(first_lower_line, first_upper_line);
  return listing;
}

Listing read_nonzeros(Input& input, const Header& header, Entries entries) {
  const auto first_row = [&](int64_t column) -> int64_t {
    if (header.symmetry == Symmetry::general) return 0;
    return header.symmetry == Symmetry::skew ? column + 1 : column;
  };
  int64_t column = 0;
  int64_t row = first_row(column);
  read_body(input, header, [&](std::string_view line) {
    const Number value = read_value(input, header, line);
    if (!value.is_zero()) entries.add(row, column, value);
    if (++row == header.rows) row = first_row(++column);
  });
  return std::move(entries).finish_nonzeros({header.rows, header.columns});
}

Listing read_entries(Input& input, const Header& header, const ReadOptions& options) {
  Entries entries(input, options, header.own_type());
  if (header.symmetry != Symmetry::general) entries.set_symmetry(header.symmetry);
  return header.is_dense ? read_nonzeros(input, header, std::move(entries))
                         : read_coordinates(input, header, std::move(entries));
}

Array read_columns(Input& input, const Header& header, Type type) {
  Column values(type);
  values.expect(header.lines);
  read_body(input, header, [&](std::string_view line) {
    const Number value = read_value(input, header, line);
    if (!store(type, value, values.append())) input.fail(misfit(type, value));
  });
  return std::move(values).release(header.shape(), column_major_strides(header.shape()));
}

std::string_view field_name(Type type) { return is_float(type) ? "real" : "integer"; }

}  // namespace

Listing read_market_entries(Input& input, const ReadOptions& options) {
  return read_entries(input, read_header(input), options);
}

Array read_market_array(Input& input, const ReadOptions& options) {
  const Header header = read_header(input);
  const Type type = options.type.value_or(header.own_type());
  if (header.is_dense && header.symmetry == Symmetry::general) return read_columns(input, header, type);
  const int64_t count = dense_count(input, header);
  const ReadOptions as_coo = {.type = type, .format = Format::coo};
  const SparseMatrix matrix = assemble_matrix(read_entries(input, header, as_coo), as_coo).matrix;
  Column values(type, count);
  for_each_entry(matrix, [&](int64_t row, int64_t column, Number value) {
    store(type, value, values.at(row * header.columns + column));
  });
  return std::move(values).release(header.shape());
}

void write_market_matrix(Output& output, const SparseMatrix& matrix) {
  const Type type = matrix.values.type();
  const bool is_pattern = matrix.values.size() < matrix.indices.size();
  output.write(fmt::format("%%MatrixMarket matrix coordinate {} general\n{} {} {}\n",
                           is_pattern ? "pattern" : field_name(type), matrix.rows, matrix.columns,
                           std::max(matrix.indices.size(), matrix.values.size())));
  for_each_entry(matrix, [&](int64_t row, int64_t column, Number value) {
    output.write(is_pattern ? fmt::format("{} {}\n", row + 1, column + 1)
                            : fmt::format("{} {} {}\n", row + 1, column + 1, value.text(type)));
  });
}

void write_market_array(Output& output, const DenseView& array) {
  const size_t rank = array.shape.size();
  if (rank > 2) file_error(output.name(), fmt::format("Matrix Market cannot hold {} axes; write .npy", rank));
  const int64_t rows = rank > 0 ? array.shape[0] : 1;
  const int64_t columns = rank > 1 ? array.shape[1] : 1;
  output.write(
      fmt::format("%%MatrixMarket matrix array {} general\n{} {}\n", field_name(array.type), rows, columns));
  DenseView transposed = array;
  if (rank == 2) {
    transposed.shape = {columns, rows};
    transposed.strides =
        array.strides.empty() ? Extents{1, columns} : Extents{array.strides[1], array.strides[0]};
  }
  for_each_element(transposed, [&](Number value) { output.write(value.text(array.type) + "\n"); });
}

}  // namespace sparloom::io
