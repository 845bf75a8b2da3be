#include "frontend/io/foreign.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/io/text.h"

namespace sparloom::io {
namespace {

using Words = std::vector<std::string>;
using Lines = std::vector<Words>;

// In lower case, and without comments. The last line may be cut short.
Lines lines_of(std::string_view start) {
  Lines lines;
  Input input = Input::of_bytes("", start);
  while (std::optional<std::string_view> line = input.next_line()) {
    if (line->starts_with('%') || line->starts_with('#')) continue;
    Words& words = lines.emplace_back();
    for (std::string_view word; !(word = take_word(*line)).empty();) words.push_back(lower_case(word));
  }
  return lines;
}

// "label index:value index:value ..."
bool is_libsvm(const Words& words) {
  if (words.size() < 2 || words[0].find_first_not_of("+-.,e0123456789") != std::string::npos) return false;
  const size_t colon = words[1].find(':');
  if (colon == std::string::npos || words[0].find('-', 1) != std::string::npos) return false;
  return (parse_digits(words[1].substr(0, colon)) || words[1].starts_with("qid:")) &&
         parse_number(words[1].substr(colon + 1));
}

// A type such as "rua" starts one line, and Fortran's formats the next.
bool is_rutherford_boeing(const Words& line, const Words& next) {
  const auto is_among = [](char letter, std::string_view letters) {
    return letters.find(letter) != letters.npos;
  };
  return !line.empty() && line[0].size() == 3 && is_among(line[0][0], "rcipq") &&
         is_among(line[0][1], "suhzr") && is_among(line[0][2], "ae") && !next.empty() &&
         next[0].starts_with('(');
}

// "vertices edges [format [constraints]]", then a line of neighbours for each vertex.
bool is_metis(Lines lines, bool is_whole) {
  if (!is_whole && !lines.empty()) lines.pop_back();
  std::erase_if(lines, [](const Words& words) { return words.empty(); });
  if (lines.size() < 2 || lines[0].size() < 2 || lines[0].size() > 4) return false;
  const auto number = [](const std::string& word) {
    return static_cast<double>(parse_digits(word).value_or(-1));
  };
  const Words& header = lines[0];
  const double vertices = number(header[0]);
  // Its digits say whether there are vertices' sizes, vertices' weights and edges' weights.
  const std::string format = "000" + (header.size() > 2 ? header[2] : "");
  if (format.find_first_not_of("01") != std::string::npos || static_cast<double>(lines.size() - 1) > vertices)
    return false;
  const auto has = [&](size_t digit) { return format[format.size() - 1 - digit] == '1' ? 1.0 : 0.0; };
  const double expected = 2 * number(header[1]) * (1 + has(0)) +
                          vertices * (has(2) + has(1) * (header.size() > 3 ? number(header[3]) : 1));
  const bool has_only_ids = has(0) + has(1) + has(2) == 0;
  double found = 0;
  bool is_regular = true;
  for (const Words& words : std::span(lines).subspan(1)) {
    for (const std::string& word : words) {
      if (has_only_ids ? number(word) < 1 || number(word) > vertices : number(word) < 0) return false;
    }
    found += static_cast<double>(words.size());
    is_regular = is_regular && words.size() == lines[1].size();
  }
  if (is_whole) return found == expected;
  return !is_regular || static_cast<double>(lines[1].size()) * vertices == expected;
}

[[noreturn]] void refuse(const std::string& name, std::string_view format, std::string_view advice) {
  file_error(name, fmt::format("this looks like {} format, which is not read\nnote: {}", format, advice));
}

[[noreturn]] void refuse_graph(const std::string& name, std::string_view format, std::string_view reader) {
  refuse(name, format,
         fmt::format("in Python, convert it with scipy.sparse.save_npz('a.npz', "
                     "networkx.to_scipy_sparse_array(networkx.{}))",
                     reader));
}

}  // namespace

void refuse_metis(const std::string& name, std::string_view start, bool is_whole) {
  if (!is_metis(lines_of(start), is_whole)) return;
  refuse(name, "the METIS",
         "convert one with no weights to an edge list with: "
         "grep -v '^%' FILE | awk 'NR > 1 { for (i = 1; i <= NF; i++) print NR - 2, $i - 1 }'\n"
         "note: NetworKit's readGraph and writeGraph convert one with weights");
}

void refuse_foreign_format(const std::string& name, std::string_view start, bool is_whole) {
  const Lines lines = lines_of(start);
  if (std::ranges::any_of(lines, is_libsvm)) {
    refuse(name, "the LIBSVM (SVMlight)",
           "in Python, convert it with scipy.sparse.save_npz('a.npz', "
           "sklearn.datasets.load_svmlight_file(FILE)[0])");
  }
  if (std::ranges::adjacent_find(lines, is_rutherford_boeing) != lines.end()) {
    refuse(name, "the Rutherford-Boeing or Harwell-Boeing",
           "in Python, convert a real unsymmetric one with scipy.io.mmwrite('a.mtx', "
           "scipy.io.hb_read(FILE))\n"
           "note: the SuiteSparse collection also has each of its matrices as Matrix Market");
  }
  refuse_metis(name, start, is_whole);
  for (const Words& words : lines) {
    if (words.empty()) continue;
    if (words[0] == "*vertices") refuse_graph(name, "Pajek's", "read_pajek(FILE)");
    if (words[0].starts_with("<graphml")) refuse_graph(name, "the GraphML", "read_graphml(FILE)");
    if (words == Words{"graph"} || words == Words{"graph", "["})
      refuse_graph(name, "the GML", "read_gml(FILE, 'id')");
    if (words[0] == "p" && words.size() == 4 && parse_digits(words[2])) {
      refuse(name, "the DIMACS",
             "convert it to an edge list with: awk '/^[ae] / { print $2 - 1, $3 - 1, $4 }' FILE");
    }
  }
}

}  // namespace sparloom::io
