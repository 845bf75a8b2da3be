#include "bench/cpu/new_patterns.h"

#include <fmt/format.h>
#include <malloc.h>

#include <fstream>

#include "bench/common/table.h"
#include "bench/cpu/contest.h"
#include "bench/cpu/plain_loops.h"

namespace bench {
namespace {

using Kind = Column::Kind;

constexpr const char* kProduct =
    "kernel product(A: csr<f64>[M, K], B: csr<f64>[K, N]) -> (C: csr<f64>[M, N]) { C[i, k] = A[i, j] * B[j, "
    "k] }";
constexpr const char* kSum =
    "kernel add(A: csr<f64>[M, N], B: csr<f64>[M, N]) -> (C: csr<f64>[M, N]) { C[i, j] = A[i, j] + B[i, j] }";
constexpr const char* kTriangles =
    "kernel triangles(A: csr<f64>[N, N]) -> (n: f64[]) { n[] = A[i, j] * A[j, k] * A[i, k] }";

struct WithValues {
  explicit WithValues(const Matrix& matrix)
      : pattern(matrix), values(matrix.values.begin(), matrix.values.end()) {}

  sl::SparseView view() const { return csr_view(pattern, values); }
  Operand operand() const { return {pattern, values.data()}; }

  const Matrix& pattern;
  std::vector<double> values;
};

std::vector<double> times(const sl::SparseView& matrix, const std::vector<double>& x) {
  const auto* offsets = static_cast<const int32_t*>(matrix.offsets.data);
  std::vector<double> y(matrix.rows);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int32_t at = offsets[row]; at < offsets[row + 1]; ++at)
      y[row] += static_cast<const double*>(matrix.values.data)[at] *
                x[static_cast<const int32_t*>(matrix.indices.data)[at]];
  }
  return y;
}

std::vector<Column> columns_for(const Setting& setting) {
  std::vector<Column> columns = {{"Entries"}, {"Direct"}, {"Planned"}};
  for (const Library& library : setting.libraries) columns.push_back({library.name});
  columns.insert(columns.end(), {{"Direct over best", Kind::Gain}, {"Planned over best", Kind::Gain}});
  return columns;
}

// The result is checked by its number of entries, and by its product with a random vector.
std::vector<Cell> race_of_pair(const Setting& setting, const sl::Kernel& kernel, const WithValues& a,
                               const WithValues& b, bool multiplies) {
  const std::vector<double> x = random_values<double>(b.pattern.columns, 1);
  std::vector<double> wanted = multiplies ? times(a.view(), times(b.view(), x)) : times(a.view(), x);
  if (!multiplies) std::ranges::transform(wanted, times(b.view(), x), wanted.begin(), std::plus());

  sl::SparseMatrix c;
  kernel.run({{"A", a.view()}, {"B", b.view()}, {"C", &c}});
  require_close(times(c, x), wanted, 1e-12);
  const int64_t entries = c.indices.size();
  sl::Plan plan = kernel.plan({{"A", a.view()}, {"B", b.view()}});
  std::vector<Call> calls = {
      [&] {
        sl::SparseMatrix made;
        kernel.run({{"A", a.view()}, {"B", b.view()}, {"C", &made}});
      },
      [&] { plan.run({{"A", sl::view(a.values)}, {"B", sl::view(b.values)}, {"C", &c}}); }};
  calls[1]();
  require_close(times(c, x), wanted, 1e-12);
  for (const Library& library : setting.libraries) {
    const SparseCall peer = (multiplies ? library.product : library.sum)(a.operand(), b.operand());
    if (peer() != entries) throw std::runtime_error(library.name + " has another number of entries");
    calls.emplace_back(peer);
  }
  const std::vector<double> measured = race(calls, setting.rounds, kTurnSeconds);
  const double best = *std::min_element(measured.begin() + 2, measured.end());
  std::vector<Cell> cells = {fmt::format("{}", entries)};
  cells.insert(cells.end(), measured.begin(), measured.end());
  cells.insert(cells.end(), {best / measured[0], best / measured[1]});
  return cells;
}

// Of the process's resident memory, beyond what it had before.
double peak_bytes_of(const Call& call) {
  const auto bytes_in_status = [](std::string_view field) {
    std::ifstream status("/proc/self/status");
    std::string word;
    while (status >> word && word != field) {
    }
    double kibibytes = 0;
    status >> kibibytes;
    return 1024 * kibibytes;
  };
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";  // starts the peak afresh
  const double before = bytes_in_status("VmRSS:");
  call();
  return bytes_in_status("VmHWM:") - before;
}

sl::Kernel kernel_of(const Setting& setting, const char* text) {
  return sl::compile(sl::parse(text), sl::Target::cpu(), {.threads = setting.threads});
}

}  // namespace

int product(const Setting& setting) {
  Table table(title(setting, "A A, or A A^T"), columns_for(setting));
  const sl::Kernel kernel = kernel_of(setting, kProduct);
  for (const Matrix& a : setting.matrices) {
    table.add_row(a.name, [&] {
      return race_of_pair(setting, kernel, WithValues(a), WithValues(a.rows == a.columns ? a : transposed(a)),
                          true);
    });
  }
  return table.finish();
}

int sum_with_transpose(const Setting& setting) {
  Table table(title(setting, "A + A^T, both by row"), columns_for(setting));
  const sl::Kernel kernel = kernel_of(setting, kSum);
  for (const Matrix& a : setting.matrices) {
    if (a.rows == a.columns)
      table.add_row(a.name, [&] {
        return race_of_pair(setting, kernel, WithValues(a), WithValues(transposed(a)), false);
      });
  }
  return table.finish();
}

int triangles(const Setting& setting) {
  Table table(title(setting, "Triangles"),
              {{"Direct"}, {"C++ merge"}, {"Time over the merge's", Kind::Cost}});
  const sl::Kernel kernel = kernel_of(setting, kTriangles);
  for (const Matrix& a : setting.matrices) {
    if (a.rows != a.columns) continue;
    table.add_row(a.name, [&] {
      const WithValues matrix(a);
      const Tensor<double> total({}, 1);
      const std::vector<double> measured =
          checked_race(setting,
                       {[&] { kernel.run({{"A", matrix.view()}, {"n", total.view()}}); },
                        [&] { *total.data() = plain::triangles(a, matrix.values.data()); }},
                       total);
      return std::vector<Cell>{measured[0], measured[1], measured[0] / measured[1]};
    });
  }
  return table.finish();
}

int product_growth(const Setting& setting) {
  Table table(title(setting, "A A of a stencil"),
              {{"Entries"}, {"Direct"}, {"Nanoseconds for an entry"}, {"Most bytes held for an entry"}});
  for (const int64_t side : {16, 34, 74}) {
    table.add_row(fmt::format("side {}", side), [&] {
      const Matrix pattern = stencil(side);
      const WithValues a(pattern);
      const sl::Kernel kernel = kernel_of(setting, kProduct);
      int64_t entries = 0;
      const Call call = [&] {
        sl::SparseMatrix c;
        kernel.run({{"A", a.view()}, {"B", a.view()}, {"C", &c}});
        entries = c.indices.size();
      };
      call();
      const double bytes = peak_bytes_of(call);
      const double milliseconds = race({call}, setting.rounds, kTurnSeconds)[0];
      const auto count = static_cast<double>(entries);
      return std::vector<Cell>{fmt::format("{}", entries), milliseconds, 1e6 * milliseconds / count,
                               bytes / count};
    });
  }
  return table.finish();
}

}  // namespace bench
