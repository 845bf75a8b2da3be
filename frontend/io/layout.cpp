#include "frontend/io/layout.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/io/text.h"

namespace sparloom::io {
namespace {

using Names = std::initializer_list<std::string_view>;

const Names kSources = {"source", "src", "from", "row"};
const Names kTargets = {"target", "tgt", "dst", "dest", "destination", "to", "col", "column"};
const Names kWeights = {"weight", "weights", "value", "val", "data"};
const Names kTimes = {"time", "timestamp", "date"};
// These may be ids too, as in a table of users by year.
const Names kOtherTimes = {"timestamps",    "ts",        "datetime", "unixtime", "unixts",
                           "unixtimestamp", "createdat", "when",     "year"};

constexpr std::string_view kHowToChoose =
    "choose them with the option columns=SOURCE,TARGET,WEIGHT, by name or by place from 0, and with no "
    "WEIGHT for ones";

bool is_named(const std::string& heading, Names names) {
  std::string name = lower_case(heading);
  std::erase_if(name, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  for (const std::string_view suffix : {"id", "node"}) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
  return std::ranges::count(names, name) > 0;
}

std::optional<size_t> column_named(const Row& headings, Names names) {
  const auto found =
      std::ranges::find_if(headings, [&](const std::string& name) { return is_named(name, names); });
  return found != headings.end() ? std::optional<size_t>(found - headings.begin()) : std::nullopt;
}

// As in 2024-05-17.
bool is_date(std::string_view field) {
  return field.size() >= 10 && field[4] == '-' && field[7] == '-' && parse_digits(field.substr(0, 4));
}

// In seconds or milliseconds since 1970, from 1990 to 2040.
bool is_unix_time(double value) {
  constexpr double kFirst = 631152000;
  constexpr double kLast = 2208988800;
  return (value >= kFirst && value < kLast) || (value >= 1000 * kFirst && value < 1000 * kLast);
}

bool holds_times(const Table& table, size_t column) {
  constexpr int64_t kRound = 1000000;
  bool are_all_round = true;
  for (const Row& row : table.sample()) {
    if (column >= row.size()) return false;
    const std::optional<Number> number = parse_number(row[column]);
    if (number ? !is_unix_time(number->as_real()) : !is_date(row[column])) return false;
    are_all_round = are_all_round && number && number->as_integer().value_or(1) % kRound == 0;
  }
  // One large number proves nothing, and round ones are capacities.
  return table.sample().size() > 1 && !are_all_round;
}

bool holds_words(const Table& table, size_t column) {
  return std::ranges::none_of(table.sample(), [&](const Row& row) {
    return column < row.size() && (std::ranges::any_of(row[column], is_digit) || parse_number(row[column]));
  });
}

// Removes the columns that are times by their names or their contents, and gives the first.
std::optional<size_t> remove_times(const Table& table, std::vector<size_t>& columns) {
  const Row names = table.names();
  // A comment may have as many words as there are columns by chance.
  const bool trusts_names = !table.headings().empty() || column_named(names, kSources) == 0;
  const auto is_time = [&](size_t column) {
    return (trusts_names && (is_named(names[column], kTimes) || is_named(names[column], kOtherTimes))) ||
           holds_times(table, column);
  };
  const auto first = std::ranges::find_if(columns, is_time);
  const std::optional<size_t> time = first != columns.end() ? std::optional(*first) : std::nullopt;
  std::erase_if(columns, is_time);
  return time;
}

[[noreturn]] void refuse_columns(const Table& table) {
  if (!table.headings().empty()) {
    table.fail_at_top(
        fmt::format("cannot tell the columns from this heading; name them source, target and weight, "
                    "or start a title with #\nnote: or {}",
                    kHowToChoose));
  }
  const std::string fault = fmt::format(
      "an edge is a source, a target and perhaps a weight, but the number of fields is {}", table.width());
  if (table.width() < 2) table.fail_at_top(fault);
  table.fail_at_top(
      fmt::format("{}; {}\nnote: a dense matrix is read as sparse from .npy, which numpy.save writes", fault,
                  kHowToChoose));
}

// For rows as wide as the table's first.
Layout layout_of(const Table& table, std::vector<size_t> ids, std::optional<size_t> weight) {
  const size_t needed = std::max(std::ranges::max(ids), weight.value_or(0)) + 1;
  // Between blanks, a missing field would move the next one into its place.
  const bool may_be_short = table.marks_empty_fields() || !table.headings().empty();
  return {std::move(ids), weight, may_be_short ? needed : table.width(), table.width()};
}

}  // namespace

Layout chosen_layout(const Table& table, const ReadOptions& options, std::optional<size_t> axes) {
  std::vector<size_t> columns = table.find_columns(options.columns);
  const size_t ids = axes.value_or(std::clamp<size_t>(columns.size() - 1, 1, kMaxRank));
  if (columns.size() != ids && columns.size() != ids + 1) {
    table.fail_at_top(
        fmt::format("the option columns must name {} ids and perhaps a weight, but it has {} items", ids,
                    columns.size()));
  }
  const std::optional<size_t> weight = columns.size() > ids ? std::optional(columns.back()) : std::nullopt;
  columns.resize(ids);
  return layout_of(table, std::move(columns), weight);
}

// Named columns may stand in any order. The others are source, target and weight, after any row number.
Layout edge_layout(const Table& table, const ReadOptions& options) {
  const Row& headings = table.headings();
  const std::optional<size_t> source = column_named(headings, kSources);
  const std::optional<size_t> target = column_named(headings, kTargets);
  std::optional<size_t> weight = column_named(headings, kWeights);
  const bool has_row_number = headings.size() > 2 && (headings[0].empty() || (source && target));
  std::vector<size_t> others;
  for (size_t column = has_row_number ? 1 : 0; column < table.width(); ++column) {
    if (column != source && column != target && column != weight) others.push_back(column);
  }
  const bool needs_weight = !options.pattern && !weight;
  std::vector<size_t> ids;
  for (const std::optional<size_t> named : {source, target}) {
    if (!named && others.empty()) refuse_columns(table);
    ids.push_back(named ? *named : others.front());
    if (!named) others.erase(others.begin());
    if (needs_weight && !headings.empty() && is_named(headings[ids.back()], kTimes)) refuse_columns(table);
  }
  const std::optional<size_t> time = remove_times(table, others);
  const auto is_text = [&](size_t column) { return holds_words(table, column); };
  if (source && target && !std::ranges::all_of(others, is_text)) std::erase_if(others, is_text);
  const bool ignores_others = source && target && !needs_weight;
  if (!ignores_others && others.size() > (weight ? 0 : 1)) refuse_columns(table);
  if (needs_weight && !others.empty()) weight = others.front();
  if (needs_weight && !weight && time) {
    file_warning(options, table.input().name(),
                 fmt::format("column {2} holds times, so every weight is 1; to confirm that, use the option "
                             "columns={0},{1}, and to take it as the weight, the option columns={0},{1},{2}",
                             ids[0], ids[1], *time));
  }
  return layout_of(table, std::move(ids), weight);
}

}  // namespace sparloom::io
