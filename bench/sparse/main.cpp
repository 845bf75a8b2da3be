// Races sparse products, sums and block SpMV against cuSPARSE, in f64. Each result is first compared with
// cuSPARSE's, and a new matrix with that of a second call, bit for bit.
#include <fmt/format.h>
#include <sparloom/sparloom.h>

#include <CLI/CLI.hpp>
#include <cmath>

#include "bench/common/data.h"
#include "bench/common/matrices.h"
#include "bench/common/table.h"
#include "bench/sparse/peers.h"

namespace bench {
namespace {

constexpr const char* kProduct = R"(
kernel product(A: csr<f64>[M, K], B: csr<f64>[K, N]) -> (C: csr<f64>[M, N]) { C[i, k] = A[i, j] * B[j, k] })";
constexpr const char* kSum = R"(
kernel add(A: csr<f64>[M, N], B: csr<f64>[M, N]) -> (C: csr<f64>[M, N]) { C[i, j] = A[i, j] + B[i, j] })";
constexpr const char* kBlockSpmv = R"(
kernel spmv(A: bsr<f64, {0}, {0}>[M, K], x: f64[K]) -> (y: f64[M]) {{ y[i] = A[i, j] * x[j] }})";
// The results are too large to compare on the host.
constexpr const char* kCountDifferent = R"(
kernel count_different<T>(got: T[N], want: T[N], tolerance: f64) -> (count: i64[]) {
  count[] = sum(not abs(f64(got[p]) - f64(want[p])) <= tolerance * abs(f64(want[p])) for p)
})";
constexpr double kRounding = 1e-11;

const std::vector<Column> kColumns = {{"Direct"},
                                      {"Planned"},
                                      {"cuSPARSE"},
                                      {"Direct over cuSPARSE", Column::Kind::Gain},
                                      {"Planned over cuSPARSE", Column::Kind::Gain}};

// One matrix's operands last as long as this.
class Race {
 public:
  explicit Race(double milliseconds)
      : machine_(sl::Target::cuda(), milliseconds), peers_(machine_), counter_(compiled(kCountDifferent)) {}

  std::vector<Cell> product(const Matrix& matrix) {
    const sl::SparseView a = upload(matrix);
    const sl::SparseView b = matrix.rows == matrix.columns ? a : upload(transposed(matrix));
    std::vector<Cell> cells = new_pattern(kProduct, a, b, peers_.product(a, b));
    double reuse = NAN;
    if (const Peers::Call reused = peers_.reused_product(a, b)) {
      require_close(reused().values, planned_.values, kRounding);
      reuse = machine_.microseconds(reused, Launching::Eager);
    }
    cells.insert(cells.end(), {reuse, reuse / std::get<double>(cells[1])});
    return cells;
  }

  std::vector<Cell> sum(const Matrix& matrix) {
    const sl::SparseView a = upload(matrix);
    const sl::SparseView b = upload(transposed(matrix));
    return new_pattern(kSum, a, b, peers_.sum(a, b));
  }

  // Each entry of the matrix becomes a block.
  std::vector<Cell> block_spmv(const Matrix& matrix, int64_t side) {
    const sl::SparseView a = {sl::Format::bsr,
                              matrix.rows * side,
                              matrix.columns * side,
                              machine_.upload(matrix.offsets),
                              machine_.upload(matrix.indices),
                              random({matrix.entries(), side, side})};
    const sl::DenseView x = random({a.columns});
    const sl::DenseView y = machine_.tensor(sl::f64, {a.rows});
    const sl::DenseView want = machine_.tensor(sl::f64, {a.rows});
    const sl::Kernel kernel = compiled(fmt::format(kBlockSpmv, side));
    sl::Plan plan = kernel.plan({{"A", a}, {"x", x}}, {.stream = machine_.stream()});
    const Calls calls = {[&] { kernel.run({{"A", a}, {"x", x}, {"y", y}}, machine_.stream()); },
                         [&] { plan.run({{"A", a.values}, {"x", x}, {"y", y}}, machine_.stream()); },
                         peers_.block_spmv(a, x, want)};
    calls.back()();
    for (const auto& ours : {calls[0], calls[1]}) {
      machine_.fill(y, 0xff);
      ours();
      require_close(y, want, kRounding);
    }
    return timed(calls, Launching::Graph);
  }

 private:
  using Calls = std::array<std::function<void()>, 3>;  // direct, planned, and cuSPARSE

  sl::Kernel compiled(const std::string& text) const {
    return sl::compile(sl::parse(text), machine_.target());
  }

  // Positive, so that no sum cancels.
  sl::DenseView random(const sl::Extents& shape) {
    return machine_.upload(random_values<double>(element_count(shape), ++seed_).data(), sl::f64, shape);
  }

  sl::SparseView upload(const Matrix& matrix) {
    return {sl::Format::csr,
            matrix.rows,
            matrix.columns,
            machine_.upload(matrix.offsets),
            machine_.upload(matrix.indices),
            random({matrix.entries()})};
  }

  void require_close(const sl::DenseView& got, const sl::DenseView& want, double tolerance) {
    const sl::DenseView count = machine_.tensor(sl::i64, {});
    counter_.run({{"got", got}, {"want", want}, {"tolerance", tolerance}, {"count", count}},
                 machine_.stream());
    if (const int64_t wrong = *static_cast<const int64_t*>(machine_.download(count)); wrong > 0)
      throw std::runtime_error(fmt::format("{} elements differ by over {}", wrong, tolerance));
  }

  void require_same(const sl::SparseMatrix& got, const sl::SparseMatrix& want, double tolerance) {
    require_close(got.offsets, want.offsets, 0);
    require_close(got.indices, want.indices, 0);
    require_close(got.values, want.values, tolerance);
  }

  std::vector<Cell> new_pattern(const char* text, const sl::SparseView& a, const sl::SparseView& b,
                                const Peers::Call& peer) {
    const sl::Kernel kernel = compiled(text);
    const auto direct = [&] {
      sl::SparseMatrix c;
      kernel.run({{"A", a}, {"B", b}, {"C", &c}}, machine_.stream());
      return c;
    };
    sl::Plan plan = kernel.plan({{"A", a}, {"B", b}}, {.stream = machine_.stream()});
    const auto planned = [&] {
      plan.run({{"A", a.values}, {"B", b.values}, {"C", &planned_}}, machine_.stream());
    };
    planned();
    require_same(planned_, peer(), kRounding);
    require_same(direct(), planned_, kRounding);
    require_same(direct(), direct(), 0);
    return timed({direct, planned, peer}, Launching::Eager);
  }

  std::vector<Cell> timed(const Calls& calls, Launching launching) const {
    const double direct = machine_.microseconds(calls[0], launching);
    const double planned = machine_.microseconds(calls[1], launching);
    const double peer = machine_.microseconds(calls[2], launching);
    return {direct, planned, peer, peer / direct, peer / planned};
  }

  Machine machine_;
  Peers peers_;
  sl::Kernel counter_;
  sl::SparseMatrix planned_;
  uint64_t seed_ = 0;
};

struct Workload {
  std::string title;
  std::function<std::vector<Cell>(Race&, const Matrix&)> cells;
  std::vector<Column> more_columns = {};
  bool needs_square = false;
};

Workload blocks_of(int64_t side) {
  return {fmt::format("SpMV with blocks of {0} x {0}", side),
          [side](Race& race, const Matrix& matrix) { return race.block_spmv(matrix, side); }};
}

int run(int count, char** words) {
  const std::map<std::string, Workload> workloads = {
      {"product",
       {"A A, or A A^T",
        &Race::product,
        {{"SpGEMMreuse"}, {"Planned over SpGEMMreuse", Column::Kind::Gain}}}},
      {"sum", {"A + A^T, both by row", &Race::sum, {}, true}},
      {"bsr3", blocks_of(3)},
      {"bsr5", blocks_of(5)}};
  std::vector<std::string> names;
  std::vector<std::string> only = {"product", "sum", "bsr3", "bsr5"};
  double milliseconds = 20;
  CLI::App app("Races sparse products, sums and block SpMV against cuSPARSE.");
  app.add_option("matrices", names, kMatrixHelp)->required();
  app.add_option("--only", only, "These workloads")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(workloads));
  app.add_option("--milliseconds", milliseconds, "About how long each timing goes on");
  CLI11_PARSE(app, count, words);

  const std::string machine = Machine(sl::Target::cuda(), milliseconds).description();
  const std::vector<Matrix> matrices = load_matrices(names);
  int failures = 0;
  for (const std::string& name : only) {
    const Workload& workload = workloads.at(name);
    std::vector<Column> columns = kColumns;
    columns.insert(columns.end(), workload.more_columns.begin(), workload.more_columns.end());
    Table table(fmt::format("{}; microseconds on {}", workload.title, machine), columns);
    for (const Matrix& matrix : matrices) {
      if (workload.needs_square && matrix.rows != matrix.columns) continue;
      table.add_row(matrix.name, [&] {
        Race race(milliseconds);
        return workload.cells(race, matrix);
      });
    }
    failures += table.finish();
  }
  return failures > 0 ? 1 : 0;
}

}  // namespace
}  // namespace bench

int main(int count, char** words) {
  try {
    return bench::run(count, words);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
