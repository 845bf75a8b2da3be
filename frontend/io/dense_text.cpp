// A dense vector or matrix as text: a row a line, under an optional heading.
#include <algorithm>
#include <numeric>

#include "frontend/io/formats.h"
#include "frontend/io/table.h"
#include "frontend/io/text.h"

namespace sparloom::io {
namespace {

constexpr size_t kLongestRow = size_t{1} << 28;

// Between blanks, a name of several words cannot be told from several names.
size_t width_of(const Table& table) {
  return table.marks_empty_fields() ? table.width() : table.sample()[0].size();
}

std::vector<size_t> columns_of(const Table& table, const ReadOptions& options) {
  if (!options.columns.empty()) {
    if (width_of(table) != table.width())
      table.fail_at_top("the heading does not have one name for each column");
    return table.find_columns(options.columns);
  }
  const Row& headings = table.headings();
  const bool has_row_numbers =
      headings.size() > 1 && headings.size() == width_of(table) && headings[0].empty();
  std::vector<size_t> columns(width_of(table) - (has_row_numbers ? 1 : 0));
  std::iota(columns.begin(), columns.end(), has_row_numbers ? 1 : 0);
  return columns;
}

// How an error names a field of each column.
Row labels_of(const Table& table, size_t width) {
  Row labels(width, "a value");
  for (size_t column = 0; width > 1 && table.headings().size() == width && column < width; ++column)
    labels[column] +=
        " under " + in_quotes(table.headings()[column]) + " (which the option columns can leave out)";
  return labels;
}

bool may_have_numbered_heading(const Table& table) {
  const std::vector<Row>& rows = table.sample();
  const auto has_point = [](const std::string& field) { return field.find('.') != std::string::npos; };
  return table.headings().empty() && table.marks_empty_fields() && rows.size() > 1 &&
         counts_from_zero(rows[0]) && std::ranges::all_of(rows[1], has_point);
}

}  // namespace

Array read_dense_text(Input& input, const ReadOptions& options) {
  Table table(input, kLongestRow);
  if (table.sample().empty()) table.fail_at_top("the file holds no numbers");
  const size_t width = width_of(table);
  const std::vector<size_t> columns = columns_of(table, options);
  if (columns.empty()) table.fail_at_top("the first row holds no numbers");
  const size_t needed = table.marks_empty_fields() ? std::ranges::max(columns) + 1 : width;
  const Row labels = labels_of(table, width);
  const Type type = options.type.value_or(Type::f64);
  Column values(type);
  int64_t rows = 0;
  for (Fields fields; table.next(fields); ++rows) {
    if (fields.size() < needed || fields.size() > width) table.refuse_width(width, fields.size());
    for (const size_t column : columns) {
      const Number value = read_cell(input, fields[column], labels[column]);
      if (!store(type, value, values.append())) input.fail(misfit(type, value));
    }
  }
  if (may_have_numbered_heading(table)) {
    file_warning(options, input.name(),
                 "the first row counts from 0 like a heading from pandas, but is read as values; if it is a "
                 "heading, start it with #");
  }
  return std::move(values).release(columns.size() == 1 ? Extents{rows} : Extents{rows, std::ssize(columns)});
}

}  // namespace sparloom::io
