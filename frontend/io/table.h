// Rows of fields as text, in CSV or between blanks: what edge lists, .tns files and dense text are made of.
#pragma once

#include "frontend/io/input.h"
#include "frontend/io/number.h"

namespace sparloom::io {

using Fields = std::vector<std::string_view>;
using Row = std::vector<std::string>;

class Table {
 public:
  // Reads past any titles and the heading.
  explicit Table(Input& input, size_t longest_line = Input::kLongestLine);

  Input& input() const { return input_; }
  // Those above the first row, with their marks.
  const std::vector<std::string>& comments() const { return comments_; }
  // Empty if there is no heading.
  const Row& headings() const { return headings_; }
  // The headings; else the words of the last comment, if it has one for each column.
  Row names() const;
  // The first rows, which `next` has yet to give.
  const std::vector<Row>& sample() const { return sample_; }
  // Of the heading, or else of the first row.
  size_t width() const;
  // Whether a field can be empty, which it cannot be between blanks.
  bool marks_empty_fields() const;

  // The places of columns that are given by name or by place.
  std::vector<size_t> find_columns(const std::vector<std::string>& wanted) const;

  // The fields last until the next call. Empty ones at the end of a row are dropped.
  bool next(Fields& fields);
  [[noreturn]] void refuse_width(size_t expected, size_t found) const;
  // About the heading or the first row, before `next` has been called.
  [[noreturn]] void fail_at_top(const std::string& message) const { input_.fail_at(top_line_, message); }

 private:
  std::optional<std::string_view> next_row(std::vector<std::string>* comments = nullptr);
  void split_row(std::string_view line, Fields& fields) const;

  Input& input_;
  size_t longest_line_;
  char separator_;
  std::vector<std::string> comments_;
  Row headings_;
  std::vector<Row> sample_;
  int64_t top_line_ = 0;
};

// A number, or true or false in any case.
Number read_cell(const Input& input, std::string_view field, std::string_view what);

// "0", "1", "2" and so on from `first`: the heading that pandas writes for columns with no names.
bool counts_from_zero(const Row& row, size_t first = 0);

}  // namespace sparloom::io
