#include "frontend/io/table.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/io/text.h"

namespace sparloom::io {
namespace {

// As separators, these two stand for a run: of spaces and tabs, and of the colons that MovieLens uses.
constexpr char kBlanks = ' ';
constexpr char kColons = ':';

constexpr size_t kSampleRows = 64;
constexpr size_t kSampleBytes = size_t{1} << 20;

constexpr std::array<std::string_view, 7> kSpreadsheetErrors = {"#DIV/0!", "#N/A",  "#NAME?", "#NULL!",
                                                                "#NUM!",   "#REF!", "#VALUE!"};

std::string_view unquoted(std::string_view field) {
  const bool is_quoted = field.size() >= 2 && field.front() == '"' && field.back() == '"';
  return is_quoted ? trimmed(field.substr(1, field.size() - 2)) : field;
}

size_t end_of_field(std::string_view line, char separator) {
  bool is_quoted = false;
  for (size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '"') is_quoted = !is_quoted;
    if (!is_quoted && (line[at] == separator || (separator == kBlanks && is_blank(line[at])))) return at;
  }
  return line.size();
}

void split(std::string_view line, char separator, Fields& fields) {
  fields.clear();
  while (!line.empty()) {
    // NetworkX ends a line with a dictionary of the edge's attributes.
    const bool is_dictionary = separator == kBlanks && line.starts_with("{'") && line.ends_with('}');
    const size_t end = is_dictionary ? line.size() : end_of_field(line, separator);
    if (end > 0 || (separator != kBlanks && separator != kColons))
      fields.push_back(unquoted(trimmed(line.substr(0, end))));
    line.remove_prefix(std::min(end + 1, line.size()));
  }
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
}

Row split(std::string_view line, char separator) {
  Fields fields;
  split(line, separator, fields);
  return {fields.begin(), fields.end()};
}

char separator_of(std::string_view line) {
  line = trimmed(line.substr(0, line.find(" {'")));
  if (const size_t at = line.find("::"); at != std::string_view::npos && parse_digits(line.substr(0, at)))
    return kColons;
  for (const char separator : {';', '|', '\t', ','}) {
    if (end_of_field(line, separator) < line.size()) return separator;
  }
  return kBlanks;
}

bool is_comment(std::string_view line) {
  // A spreadsheet's error in the first cell must not hide its row.
  if (line.starts_with('#'))
    return std::ranges::none_of(kSpreadsheetErrors,
                                [&](std::string_view error) { return line.starts_with(error); });
  return line.starts_with('%') || line.starts_with("sep=");
}

bool is_number(std::string_view field) { return parse_number(field).has_value(); }
bool starts_with_number(std::string_view field) { return is_number(take_word(field)); }

// A word for a truth or for a missing value, or a number with a currency or in brackets.
bool is_value(std::string_view field) {
  constexpr std::array<std::string_view, 8> kWords = {"true", "false", "na", "n/a", "null", "none", "?", "-"};
  return std::ranges::count(kWords, lower_case(field)) > 0 ||
         std::ranges::count(kSpreadsheetErrors, field) > 0 ||
         (!field.empty() && field.find_first_not_of("0123456789.,+-$%() ") == std::string_view::npos);
}

// In a table of one column, a badly written first number must not be taken for a heading and dropped.
bool may_be_number(std::string_view field) {
  constexpr std::string_view kWideDigits = "\xef\xbc";  // the start of U+FF10 to U+FF19
  const auto is_letter = [](char letter) { return letter >= 'A' && letter <= 'z'; };
  return is_digit(field[0]) || field.starts_with(kWideDigits) ||
         (std::ranges::any_of(field, is_digit) && std::ranges::none_of(field, is_letter));
}

bool is_heading(const Row& row) {
  return std::ranges::none_of(row, starts_with_number) && !std::ranges::all_of(row, is_value) &&
         (row.size() > 1 || !may_be_number(row[0]));
}

// Pandas writes ",0,1" over its row numbers and two columns with no names.
bool is_numbered_heading(std::span<const std::string> lines) {
  if (lines.size() < 2) return false;
  const char separator = separator_of(lines[0]);
  const Row row = split(lines[0], separator);
  return row.size() > 1 && row[0].empty() && counts_from_zero(row, 1) &&
         !trimmed(lines[1].substr(0, end_of_field(lines[1], separator))).empty();
}

// A title starts with no number, and is narrower than the row below it.
bool are_titles(std::span<const std::string> lines, char separator, size_t width) {
  return std::ranges::all_of(lines, [&](const std::string& line) {
    const Row row = split(line, separator);
    return !row.empty() && row.size() < width && !starts_with_number(row[0]) && !is_value(row[0]) &&
           std::ranges::count_if(row, is_number) < 2;
  });
}

std::optional<size_t> find_heading(std::span<const std::string> lines) {
  if (is_numbered_heading(lines)) return 0;
  std::optional<size_t> found;
  for (size_t at = 0; at < lines.size(); ++at) {
    if (found && std::ranges::count_if(split(lines[at], separator_of(lines[*found])), is_number) >= 2) break;
    const char separator = separator_of(lines[at]);
    const Row row = split(lines[at], separator);
    if (is_heading(row) && are_titles(lines.first(at), separator, row.size())) found = at;
    if (!row.empty() && starts_with_number(row[0])) break;
  }
  return found;
}

// The first row of a CSV file that has titles but no heading.
std::optional<size_t> find_row_under_titles(std::span<const std::string> lines) {
  for (size_t at = 0; at < lines.size(); ++at) {
    const char separator = separator_of(lines[at]);
    if (!std::ranges::all_of(split(lines[at], separator), is_number)) continue;
    const bool is_csv = separator != kBlanks && separator != '\t';
    return is_csv && are_titles(lines.first(at), separator, 2) ? std::optional(at) : std::nullopt;
  }
  return std::nullopt;
}

// Of a table with no heading. Numbers are often lined up with a mix of tabs and spaces.
char separator_of_values(std::string_view line) {
  const char separator = separator_of(line);
  const Row words = split(line, kBlanks);
  return separator == '\t' && (words.size() <= 3 || std::ranges::all_of(words, is_number)) ? kBlanks
                                                                                           : separator;
}

}  // namespace

Table::Table(Input& input, size_t longest_line)
    : input_(input), longest_line_(longest_line), separator_(kBlanks) {
  std::vector<std::string> lines;
  std::vector<int64_t> numbers;
  input.look_ahead([&] {
    for (size_t bytes = 0; lines.size() < kSampleRows && (bytes < kSampleBytes || lines.size() < 3);) {
      const std::optional<std::string_view> line = next_row(lines.empty() ? &comments_ : nullptr);
      if (!line) break;
      bytes += lines.emplace_back(*line).size();
      numbers.push_back(input.line());
    }
  });
  if (lines.empty()) return;
  const std::optional<size_t> bare_row = find_row_under_titles(lines);
  const std::optional<size_t> heading = bare_row ? std::nullopt : find_heading(lines);
  const size_t first = heading ? *heading + 1 : bare_row.value_or(0);
  top_line_ = numbers[heading.value_or(first)];
  separator_ = heading ? separator_of(lines[*heading]) : separator_of_values(lines[first]);
  if (heading) headings_ = split(lines[*heading], separator_);
  Fields fields;
  for (size_t at = first; at < lines.size(); ++at) {
    split_row(lines[at], fields);
    sample_.emplace_back(fields.begin(), fields.end());
  }
  for (size_t at = 0; at < first; ++at) next_row();
}

std::optional<std::string_view> Table::next_row(std::vector<std::string>* comments) {
  while (const std::optional<std::string_view> line = input_.next_line(longest_line_)) {
    const std::string_view text = trimmed(*line);
    if (text.starts_with('%') && lower_case(text).find("%matrixmarket") != std::string::npos) {
      input_.fail("the Matrix Market banner must be the first line of the file");
    }
    if (is_comment(text)) {
      if (comments != nullptr) comments->emplace_back(text);
    } else if (text.find_first_not_of(",;|\" \t") != std::string_view::npos) {
      return line;
    } else if (text == "\"\"" && width() == 1) {
      input_.fail("the value is missing");
    }
  }
  return std::nullopt;
}

void Table::split_row(std::string_view line, Fields& fields) const {
  split(line, separator_, fields);
  // A short heading with tabs often stands over numbers that are lined up with any blanks.
  if (separator_ != '\t' || headings_.empty() || headings_.size() > 3) return;
  if (fields.size() == headings_.size() && std::ranges::none_of(fields, &std::string_view::empty)) return;
  split(line, kBlanks, fields);
  if (fields.size() != headings_.size()) split(line, separator_, fields);
}

bool Table::next(Fields& fields) {
  const std::optional<std::string_view> line = next_row();
  if (line) split_row(*line, fields);
  return line.has_value();
}

size_t Table::width() const {
  return !headings_.empty() || sample_.empty() ? headings_.size() : sample_[0].size();
}

bool Table::marks_empty_fields() const { return separator_ != kBlanks && separator_ != kColons; }

Row Table::names() const {
  if (!headings_.empty() || comments_.empty()) return headings_;
  const std::string_view text = trimmed(std::string_view(comments_.back()).substr(1));
  const Row words = split(text, separator_of(text));
  return words.size() == width() && is_heading(words) ? words : Row();
}

std::vector<size_t> Table::find_columns(const std::vector<std::string>& wanted) const {
  const Row known = names();
  std::vector<size_t> places;
  for (const std::string& word : wanted) {
    // A heading that is a number is not a name: "0" is always the first column.
    std::optional<size_t> place = parse_digits(trimmed(word));
    if (place && *place >= width())
      fail_at_top(fmt::format("there is no column {}: the table has {}, counted from 0", *place, width()));
    auto found = std::ranges::find(known, trimmed(word));
    if (found == known.end()) found = std::ranges::find(known, lower_case(trimmed(word)), lower_case);
    if (!place && found == known.end()) {
      Row quoted;
      for (const std::string& name : known) quoted.push_back(in_quotes(name));
      fail_at_top(fmt::format("there is no column {}; {}{}", in_quotes(word),
                              known.empty() ? "with no heading, give places from 0" : "the heading has ",
                              fmt::join(quoted, ", ")));
    }
    places.push_back(place.value_or(found - known.begin()));
  }
  return places;
}

void Table::refuse_width(size_t expected, size_t found) const {
  input_.fail(fmt::format("the first line has {} fields, but this one has {}", expected, found));
}

Number read_cell(const Input& input, std::string_view field, std::string_view what) {
  if (const std::optional<Number> number = parse_number(field)) return *number;
  const std::string word = lower_case(field);
  if (word == "true" || word == "false") return Number::integer(word == "true" ? 1 : 0);
  return read_number(input, field, what);
}

bool counts_from_zero(const Row& row, size_t first) {
  for (size_t at = first; at < row.size(); ++at) {
    if (row[at] != std::to_string(at - first)) return false;
  }
  return true;
}

}  // namespace sparloom::io
