// Tables with an entry a line: edge lists as SNAP, KONECT and spreadsheets have them, and FROSTT's .tns.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "frontend/io/formats.h"
#include "frontend/io/layout.h"
#include "frontend/io/text.h"
#include "frontend/io/walk.h"

namespace sparloom::io {
namespace {

constexpr std::string_view kNamesNote =
    "\nnote: if the ids are names, number them first, as pandas.factorize or "
    "networkx.convert_node_labels_to_integers does";

// What a file says of itself, or what its format fixes.
struct Header {
  int64_t base = 0;
  bool is_symmetric = false;
  bool is_square = true;
  bool has_weights = true;
  bool counts_edges = false;  // a weight is how many edges its line stands for, and may be left out
  Extents shape = {};
  bool is_shape_exact = false;  // KONECT may count only the ids that are used
  std::optional<int64_t> entries = {};
};

// "% sym unweighted", and perhaps "% edges sources targets".
std::optional<Header> konect_header(const std::vector<std::string>& comments) {
  constexpr std::array<std::string_view, 3> kShapes = {"sym", "asym", "bip"};
  constexpr std::array<std::string_view, 10> kWeights = {
      "",         "unweighted",    "positive", "posweighted",     "signed", "multisigned",
      "weighted", "multiweighted", "dynamic",  "multiposweighted"};
  if (comments.empty() || !comments[0].starts_with('%')) return std::nullopt;
  const std::string first = lower_case(comments[0]);
  std::string_view words = std::string_view(first).substr(1);
  const std::string_view shape = take_word(words);
  const std::string_view weights = take_word(words);
  if (std::ranges::count(kShapes, shape) == 0 || std::ranges::count(kWeights, weights) == 0)
    return std::nullopt;
  Header header = {.base = 1,
                   .is_symmetric = shape == "sym",
                   .is_square = shape != "bip",
                   .has_weights = weights != "unweighted",
                   .counts_edges = weights == "positive"};
  words = comments.size() > 1 ? std::string_view(comments[1]).substr(1) : "";
  const std::optional<int64_t> edges = parse_digits(take_word(words));
  const std::optional<int64_t> sources = parse_digits(take_word(words));
  const std::optional<int64_t> targets = parse_digits(take_word(words));
  if (edges && sources && targets) header.shape = {*sources, *targets};
  if (!header.counts_edges) header.entries = edges;
  return header;
}

// The extended form of .tns starts with a line "axes entries" and a line of extents.
std::optional<Header> take_tns_header(Table& table) {
  const std::vector<Row>& rows = table.sample();
  if (rows.size() < 2 || rows[0].size() != 2 || rows[1].empty() || rows[1].size() > kMaxRank ||
      parse_digits(rows[0][0]) != std::ssize(rows[1]) ||
      (rows.size() > 2 ? rows[2].size() != rows[1].size() + 1 : rows[0][1] != "0")) {
    return std::nullopt;
  }
  Header header = {.base = 1, .is_square = false, .is_shape_exact = true};
  Fields fields;
  table.next(fields);
  header.entries = read_integer(table.input(), fields[1], "the number of entries", 0, kLargestSize);
  table.next(fields);
  for (const std::string_view field : fields)
    header.shape.push_back(read_integer(table.input(), field, "an extent", 0, kLargestSize));
  return header;
}

int64_t read_id(const Input& input, std::string_view field, std::string_view what, int64_t base) {
  const std::optional<int64_t> id = parse_digits(field);
  if (id && *id >= base && *id < kLargestSize) return *id;
  const std::optional<Number> number = parse_number(field);
  if (!field.empty() && (!number || number->as_real() >= kLargestSize))
    input.fail(fmt::format("{} is {}, which is not a whole number below 2^59{}", what, in_quotes(field),
                           kNamesNote));
  if (base > 0 && number && number->is_zero())
    input.fail(fmt::format("{} is 0, but ids start from {}; if they start from 0, use the option base=0",
                           what, base));
  return read_integer(input, field, what, base, kLargestSize - 1);
}

Number read_weight(const Input& input, std::string_view field) {
  if (field != "{}" && !field.starts_with("{'")) return read_cell(input, field, "the weight");
  // NetworkX's dictionary of attributes, in which the weight is 1 unless it is given.
  constexpr std::string_view kKey = "'weight':";
  const size_t at = field.find(kKey);
  if (at == std::string_view::npos) return Number::integer(1);
  field.remove_prefix(at + kKey.size());
  return read_cell(input, trimmed(field.substr(0, field.find_first_of(",}"))), "the weight");
}

// Some lists start with "vertices edges" or "rows columns entries", which reads as an edge.
bool starts_with_sizes(const Table& table, const Ids& ids, int64_t count) {
  const Row& first = table.sample()[0];
  if (!table.headings().empty() || count < 4 || first.size() > 3 || parse_digits(first.back()) != count - 1)
    return false;
  return parse_digits(first[0]) == ids.largest[0].index + ids.base;
}

Extents default_shape(const Header& header, const Ids& ids, bool is_square) {
  if (header.is_shape_exact) return header.shape;
  std::vector<int64_t> extents(ids.largest.size());
  for (size_t axis = 0; axis < extents.size(); ++axis)
    extents[axis] = std::max(ids.largest[axis].index + 1, header.shape.empty() ? 0 : header.shape[axis]);
  if (is_square) std::ranges::fill(extents, std::ranges::max(extents));
  return Extents(extents);
}

Listing read_rows(Table& table, const Header& header, const Layout& layout, const ReadOptions& options) {
  const Input& input = table.input();
  const size_t axes = layout.ids.size();
  Entries entries(input, options, Type::f64, axes);
  if (header.is_symmetric) entries.set_symmetry(Symmetry::symmetric);
  Ids ids = {.largest = std::vector<Ids::Largest>(axes), .base = options.base.value_or(header.base)};
  if (ids.base < 0) input.fail_at(0, "the option base cannot be negative");
  std::vector<int64_t> place(axes);
  int64_t count = 0;
  for (Fields fields; table.next(fields); ++count) {
    if (fields.size() < layout.fewest || fields.size() > layout.most)
      table.refuse_width(std::clamp(table.width(), layout.fewest, layout.most), fields.size());
    for (size_t axis = 0; axis < axes; ++axis) {
      const std::string_view what = axes != 2 ? "an id" : axis == 0 ? "the source" : "the target";
      place[axis] = read_id(input, fields[layout.ids[axis]], what, ids.base) - ids.base;
      if (place[axis] > ids.largest[axis].index) ids.largest[axis] = {place[axis], input.line()};
      if (place[axis] == 0) ids.uses_base = true;
    }
    const bool is_weighted = !options.pattern && layout.weight && *layout.weight < fields.size();
    entries.add(place, is_weighted ? read_weight(input, fields[*layout.weight]) : Number::integer(1));
  }
  if (header.entries && header.entries != count) {
    file_warning(options, input.name(),
                 fmt::format("the header gives {} entries, but the file lists {}", *header.entries, count));
  }
  if (header.base == 0 && starts_with_sizes(table, ids, count)) {
    file_warning(
        options, input.name(),
        "the first row is read as an edge, but it looks like the graph's sizes; if it is, start it with #");
  }
  const bool is_square = header.is_square || options.symmetric;
  Listing listing = std::move(entries).finish(default_shape(header, ids, is_square));
  listing.ids = std::move(ids);
  return listing;
}

void write_tns_entry(Output& output, std::span<const int64_t> place, Number value, Type type) {
  std::string line;
  for (const int64_t index : place) line += fmt::format("{} ", index + 1);
  output.write(line + value.text(type) + "\n");
}

}  // namespace

Listing read_edge_list(Input& input, const ReadOptions& options) {
  Table table(input);
  if (table.sample().empty())
    table.fail_at_top(fmt::format("the file holds no edges{}", table.headings().empty() ? "" : kNamesNote));
  const std::optional<Header> konect = konect_header(table.comments());
  if (!options.columns.empty())
    return read_rows(table, konect.value_or(Header()), chosen_layout(table, options, 2), options);
  if (!konect || !table.headings().empty())
    return read_rows(table, konect.value_or(Header()), edge_layout(table, options), options);
  // Any of KONECT's lines may leave out the time.
  const bool needs_weight = konect->has_weights && !konect->counts_edges && table.width() > 2;
  const Layout layout = {.ids = {0, 1},
                         .weight = konect->has_weights ? std::optional<size_t>(2) : std::nullopt,
                         .fewest = needs_weight ? 3U : 2U,
                         .most = 4};
  return read_rows(table, *konect, layout, options);
}

Listing read_tns(Input& input, const ReadOptions& options, std::optional<size_t> axes) {
  Table table(input);
  if (table.sample().empty()) table.fail_at_top("the file holds no entries");
  const Header plain = {.base = 1, .is_square = false};
  if (!options.columns.empty()) return read_rows(table, plain, chosen_layout(table, options, axes), options);
  const std::optional<Header> extended = take_tns_header(table);
  const size_t width = extended ? extended->shape.size() + 1 : table.width();
  if (width < 2 || width > kMaxRank + 1) {
    table.fail_at_top(
        fmt::format("an entry is 1 to {} ids and a value, but the number of fields is {}", kMaxRank, width));
  }
  // A value is never taken for an id: the ids of a file with no values must be chosen.
  if (!extended && axes == width) {
    table.fail_at_top(
        fmt::format("an entry is {} ids and a value, but the number of fields is {}; if the file has no "
                    "values, list the ids' places from 0 in the option columns",
                    *axes, width));
  }
  Layout layout = {std::vector<size_t>(width - 1), width - 1, width, width};
  std::iota(layout.ids.begin(), layout.ids.end(), 0);
  return read_rows(table, extended.value_or(plain), layout, options);
}

void write_tns_matrix(Output& output, const SparseMatrix& matrix) {
  for_each_entry(matrix, [&](int64_t row, int64_t column, Number value) {
    write_tns_entry(output, std::array{row, column}, value, matrix.values.type());
  });
}

void write_tns_tensor(Output& output, const CooTensor& tensor) {
  for_each_entry(tensor, [&](std::span<const int64_t> place, Number value) {
    write_tns_entry(output, place, value, tensor.values.type());
  });
}

}  // namespace sparloom::io
