#include "bench/common/matrices.h"

#include <fmt/format.h>
#include <sparloom/io.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <numbers>
#include <numeric>
#include <sstream>

#include "bench/common/data.h"

namespace bench {

const char* const kMatrixHelp =
    "Matrix files, folders of them, powerlaw:VERTICES:ENTRIES, stencil:SIDE, pruned:ROWS:COLUMNS:SPARSITY, "
    "random:ROWS:COLUMNS:MEAN:SPREAD, hubs:ROWS:MEAN:HUBS:LENGTH, 'generated' for the suite's four, or "
    "'families' for other shapes";

namespace {

constexpr int64_t kRowGrain = 512;
constexpr int64_t kMostEntries = std::numeric_limits<int32_t>::max();

void require_fits(double rows, double entries) {
  if (rows < 1 || rows > kMostEntries || entries < 0 || entries > kMostEntries) {
    throw std::runtime_error("a generated matrix needs a row, and its sizes must fit 32 bits");
  }
}

std::string rounded_count(int64_t count) {
  const auto value = static_cast<double>(count);
  if (count >= 1'000'000) return fmt::format("{:.3g}M", value / 1e6);
  return count >= 1000 ? fmt::format("{:.3g}k", value / 1e3) : std::to_string(count);
}

std::vector<float> random_entries(int64_t count) { return random_values<float>(count, 1, 0.5, 1.5); }

// `visit_row(row, add)` calls `add(column)` for each of the row's entries, in order.
template <class VisitRow>
Matrix from_rows(std::string name, int64_t rows, int64_t columns, VisitRow visit_row) {
  Matrix matrix{std::move(name), rows, columns, std::vector<int32_t>(rows + 1)};
  parallel_for(rows, kRowGrain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) visit_row(row, [&](int64_t) { ++matrix.offsets[row + 1]; });
  });
  std::partial_sum(matrix.offsets.begin(), matrix.offsets.end(), matrix.offsets.begin());
  matrix.indices.resize(matrix.offsets.back());
  parallel_for(rows, kRowGrain, [&](int64_t begin, int64_t end) {
    int32_t* next = matrix.indices.data() + matrix.offsets[begin];
    for (int64_t row = begin; row < end; ++row) {
      visit_row(row, [&](int64_t column) { *next++ = static_cast<int32_t>(column); });
    }
  });
  matrix.values = random_entries(matrix.entries());
  return matrix;
}

// Each row draws `length_of(row)` columns evenly. Those that repeat merge.
template <class LengthOf>
Matrix with_random_columns(std::string name, int64_t rows, int64_t columns, LengthOf length_of) {
  return from_rows(std::move(name), rows, columns, [&](int64_t row, auto add) {
    std::vector<int64_t> drawn(std::min<int64_t>(length_of(row), columns));
    for (int64_t k = 0; k < std::ssize(drawn); ++k)
      drawn[k] = static_cast<int64_t>(random_bits(5, row * columns + k) % columns);
    std::ranges::sort(drawn);
    std::for_each(drawn.begin(), std::unique(drawn.begin(), drawn.end()), add);
  });
}

// The logarithm of a row's length is normal, with the deviation `spread`.
Matrix log_normal(int64_t rows, int64_t columns, double mean, double spread) {
  require_fits(static_cast<double>(rows), 2 * static_cast<double>(rows) * mean);
  const std::string name =
      fmt::format("random-{}x{}-{}-{}", rounded_count(rows), rounded_count(columns), mean, spread);
  return with_random_columns(name, rows, std::max<int64_t>(columns, 1), [&](int64_t row) {
    const double normal = std::sqrt(-2 * std::log(1 - random_fraction(6, row))) *
                          std::cos(2 * std::numbers::pi * random_fraction(7, row));
    return std::llround(mean * std::exp(spread * normal - spread * spread / 2));
  });
}

// Short rows, and a few long ones among them.
Matrix with_hubs(int64_t rows, int64_t mean, int64_t hubs, int64_t length) {
  require_fits(static_cast<double>(rows), static_cast<double>(2 * rows * mean + hubs * length));
  const int64_t apart = std::max<int64_t>(rows / std::max<int64_t>(hubs, 1), 1);
  const std::string name =
      fmt::format("hubs-{}-{}-{}x{}", rounded_count(rows), mean, hubs, rounded_count(length));
  return with_random_columns(name, rows, rows, [&](int64_t row) {
    const bool is_hub = hubs > 0 && row % apart == apart / 2;
    return is_hub ? length : static_cast<int64_t>(random_bits(8, row) % (2 * mean + 1));
  });
}

std::vector<int32_t> narrowed(const sparloom::Array& indices) {
  const sparloom::Array narrow = sparloom::convert(indices, sparloom::i32);
  const auto elements = narrow.elements<const int32_t>();
  return {elements.begin(), elements.end()};
}

Matrix read_file(const std::string& path) {
  const sparloom::SparseMatrix file = sparloom::read_matrix(path, {.pattern = true});
  std::filesystem::path name = std::filesystem::path(path).filename();
  if (name.extension() == ".gz") name = name.stem();
  Matrix matrix{name.stem().string(), file.rows, file.columns, narrowed(file.offsets),
                narrowed(file.indices)};
  matrix.values = random_entries(matrix.entries());
  return matrix;
}

// The numbers after `prefix`, or none unless the word is the prefix and `count` numbers between colons.
std::vector<double> parameters_of(std::string word, std::string_view prefix, size_t count) {
  if (!word.starts_with(prefix)) return {};
  std::ranges::replace(word, ':', ' ');
  std::istringstream text(word.substr(prefix.size()));
  std::vector<double> numbers;
  for (double number = 0; text >> number && number >= 0 && number <= kMostEntries;) numbers.push_back(number);
  if (numbers.size() == count && text.fail() && text.eof()) return numbers;
  throw std::runtime_error(fmt::format("'{}' takes {} numbers between colons", prefix, count));
}

Matrix load_matrix(const std::string& word) {
  const auto whole = [](double number) { return static_cast<int64_t>(number); };
  if (const auto p = parameters_of(word, "powerlaw:", 2); !p.empty())
    return power_law(whole(p[0]), whole(p[1]));
  if (const auto p = parameters_of(word, "stencil:", 1); !p.empty()) return stencil(whole(p[0]));
  if (const auto p = parameters_of(word, "pruned:", 3); !p.empty()) {
    return pruned_layer(whole(p[0]), whole(p[1]), p[2]);
  }
  if (const auto p = parameters_of(word, "random:", 4); !p.empty())
    return log_normal(whole(p[0]), whole(p[1]), p[2], p[3]);
  if (const auto p = parameters_of(word, "hubs:", 4); !p.empty())
    return with_hubs(whole(p[0]), whole(p[1]), whole(p[2]), whole(p[3]));
  return read_file(word);
}

std::vector<std::string> expanded(const std::string& word) {
  if (word == "generated")
    return {"powerlaw:170e3:2.3e6", "powerlaw:230e3:40e6", "powerlaw:2e6:40e6", "stencil:100"};
  if (word == "families") {
    return {"hubs:30e3:2:5:10e3",
            "hubs:400e3:3:12:10e3",
            "hubs:1.5e6:2:40:10e3",
            "random:40e3:40e3:10:0.3",
            "random:200e3:200e3:9:0.3",
            "random:600e3:600e3:7:0.3",
            "random:80e3:80e3:60:0.1",
            "random:1.2e6:4e3:2:0.5",
            "random:1500:1500:150:0.1",
            "random:800:30e3:1200:0.1",
            "random:200:120e3:6e3:0.1",
            "random:96:16e3:3e3:0.5",
            "random:7e3:7e3:250:0.1",
            "random:3e3:40e3:250:1.3",
            "random:12e3:12e3:25:1.3",
            "random:250e3:250e3:14:1.3",
            "powerlaw:25e3:260e3",
            "powerlaw:800e3:12e6",
            "stencil:40"};
  }
  if (!std::filesystem::is_directory(word)) return {word};
  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(word)) {
    const std::filesystem::path& path = entry.path();
    const std::filesystem::path format = (path.extension() == ".gz" ? path.stem() : path).extension();
    if (format == ".mtx" || format == ".npz" || format == ".smtx") files.push_back(path.string());
  }
  if (files.empty()) throw std::runtime_error(word + " holds no .mtx, .npz or .smtx file");
  std::ranges::sort(files);
  return files;
}

}  // namespace

Matrix power_law(int64_t vertices, int64_t entries) {
  require_fits(static_cast<double>(vertices), static_cast<double>(entries));
  std::vector<int32_t> shuffled(vertices);
  std::iota(shuffled.begin(), shuffled.end(), 0);
  for (int64_t k = vertices - 1; k > 0; --k) std::swap(shuffled[k], shuffled[random_bits(2, k) % (k + 1)]);

  // Ends 2e and 2e + 1 make edge e. Squaring a uniform number gives the heavy tail.
  std::vector<int32_t> ends(entries / 2 * 2);
  std::vector<int32_t> starts(vertices + 1);
  constexpr int64_t kGrain = 1 << 16;
  parallel_for(std::ssize(ends), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      const double place = random_fraction(3, k);
      ends[k] = shuffled[static_cast<int64_t>(place * place * static_cast<double>(vertices))];
    }
    for (int64_t k = begin; k < end; ++k)
      std::atomic_ref(starts[ends[k]]).fetch_add(1, std::memory_order_relaxed);
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int32_t> neighbours(ends.size());
  parallel_for(std::ssize(ends), kGrain, [&](int64_t begin, int64_t end) {
    // Apart from the atomics, the stores can miss the cache together.
    std::vector<int32_t> places(end - begin);
    for (int64_t k = begin; k < end; ++k) places[k - begin] = --std::atomic_ref(starts[ends[k]]);
    for (int64_t k = begin; k < end; ++k) neighbours[places[k - begin]] = ends[k ^ 1];
  });
  parallel_for(vertices, kRowGrain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      std::sort(neighbours.begin() + starts[row], neighbours.begin() + starts[row + 1]);
    }
  });
  const std::string name = fmt::format("powerlaw-{}-{}", rounded_count(vertices), rounded_count(entries));
  return from_rows(name, vertices, vertices, [&](int64_t row, auto add) {
    for (int32_t k = starts[row]; k < starts[row + 1]; ++k) {
      if (k == starts[row] || neighbours[k] != neighbours[k - 1]) add(neighbours[k]);
    }
  });
}

Matrix stencil(int64_t side) {
  const double points = static_cast<double>(side) * static_cast<double>(side) * static_cast<double>(side);
  require_fits(points, 27 * points);
  std::vector<int64_t> steps(27);
  for (int k = 0; k < 27; ++k) steps[k] = ((k / 9 - 1) * side + k / 3 % 3 - 1) * side + k % 3 - 1;
  std::ranges::sort(steps);
  steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
  const int64_t rows = side * side * side;
  return from_rows(fmt::format("stencil27-{}", side), rows, rows, [&](int64_t row, auto add) {
    for (const int64_t step : steps) {
      if (row + step >= 0 && row + step < rows) add(row + step);
    }
  });
}

Matrix pruned_layer(int64_t rows, int64_t columns, double sparsity) {
  require_fits(static_cast<double>(rows), static_cast<double>(rows * columns));
  return from_rows(fmt::format("pruned-{}", sparsity), rows, columns, [&](int64_t row, auto add) {
    for (int64_t column = 0; column < columns; ++column) {
      if (random_fraction(4, row * columns + column) >= sparsity) add(column);
    }
  });
}

Matrix transposed(const Matrix& matrix) {
  Matrix result = {matrix.name,    matrix.columns, matrix.rows, std::vector<int32_t>(matrix.columns + 1),
                   matrix.indices, matrix.values};
  for (const int32_t column : matrix.indices) ++result.offsets[column + 1];
  std::partial_sum(result.offsets.begin(), result.offsets.end(), result.offsets.begin());
  std::vector<int32_t> next = result.offsets;
  for (int32_t row = 0; row < matrix.rows; ++row) {
    for (int32_t at = matrix.offsets[row]; at < matrix.offsets[row + 1]; ++at) {
      const int32_t place = next[matrix.indices[at]]++;
      result.indices[place] = row;
      result.values[place] = matrix.values[at];
    }
  }
  return result;
}

std::vector<GemmShape> small_gemms() {
  constexpr std::array kM = {100, 128, 20, 284, 89, 10, 82, 92, 10, 20, 30};
  constexpr std::array kK = {48,  256, 33,  92, 17, 520, 48,  256, 33, 92, 17,
                             520, 48,  256, 33, 92, 17,  520, 33,  92, 17, 520};
  constexpr std::array kN = {200, 30, 17, 30};
  std::vector<GemmShape> shapes(2 * kK.size());
  for (size_t g = 0; g < shapes.size(); ++g) {
    shapes[g] = {kM[g % kM.size()], kK[g % kK.size()], kN[g % kK.size() % kN.size()]};
  }
  return shapes;
}

std::vector<Matrix> load_matrices(const std::vector<std::string>& words) {
  std::vector<std::string> names;
  for (const std::string& word : words) std::ranges::copy(expanded(word), std::back_inserter(names));
  std::vector<Matrix> matrices(names.size());
  parallel_for(std::ssize(names), 1, [&](int64_t k, int64_t) { matrices[k] = load_matrix(names[k]); });
  return matrices;
}

}  // namespace bench
