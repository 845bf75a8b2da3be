// Sets up smoothed-aggregation multigrid for a Poisson problem. Every matrix is made by a kernel: the finest
// is assembled from elements, and each coarser one is a Galerkin product. A V-cycle then shows that it
// converges.
#include <sparloom/sparloom.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace sl = sparloom;

namespace {

constexpr const char* kKernels = R"(
# A point on the boundary has the number -1, and no row or column.
kernel assemble(cells: i32[E, 4], K: f64[4, 4]) -> (A: csr<f64>[N, N]) {
  A[cells[e, a], cells[e, b]] += K[a, b] if cells[e, a] >= 0 and cells[e, b] >= 0
}

kernel strong_links(A: csr<f64>[N, N], threshold: f64) -> (S: csr<f64>[N, N]) {
  temp d: f64[N]
  d[i] = A[i, i]
  S[i, j] = A[i, j] if i != j and abs(A[i, j]) > threshold * sqrt(d[i] * d[j])
}

# Constants on each aggregate, after one step of Jacobi's method.
kernel prolongation(A: csr<f64>[N, N], aggregate: i32[N]) -> (P: csr<f64>[N, M]) {
  temp T: csr<f64>[N, M]
  temp weight: f64[N]
  T[i, aggregate[i]] = 1
  weight[i] = 2.0 / 3 / A[i, i]
  P[i, a] = T[i, a] - weight[i] * sum(A[i, j] * T[j, a] for j)
}

kernel galerkin(A: csr<f64>[N, N], P: csr<f64>[N, M]) -> (C: csr<f64>[M, M]) {
  C[a, b] = P[i, a] * A[i, j] * P[j, b]
}

kernel smooth(A: csr<f64>[N, N], b: f64[N], inout x: f64[N]) {
  x[i] += 2.0 / 3 * (b[i] - sum(A[i, j] * x[j] for j)) / A[i, i]
}

kernel restrict(A: csr<f64>[N, N], P: csr<f64>[N, M], b: f64[N], x: f64[N]) -> (coarse: f64[M], norm: f64[]) {
  temp r: f64[N]
  r[i] = b[i] - sum(A[i, j] * x[j] for j)
  coarse[a] = P[i, a] * r[i]
  norm[] = sqrt(sum(r[i] ** 2 for i))
}

kernel correct(P: csr<f64>[N, M], coarse: f64[M], inout x: f64[N]) {
  x[i] += P[i, a] * coarse[a]
})";

sl::Kernel kernel(const char* name) {
  return sl::compile(sl::parse(kKernels, "<multigrid>", name), sl::Target::cpu());
}

// Bilinear elements on a square, with `side` points inside along each edge.
sl::SparseMatrix laplacian(int side) {
  std::vector<int32_t> cells;
  for (int y = -1; y < side; ++y) {
    for (int x = -1; x < side; ++x) {
      for (const auto& [across, up] : {std::pair(x, y), {x + 1, y}, {x + 1, y + 1}, {x, y + 1}})
        cells.push_back(std::min(across, up) < 0 || std::max(across, up) == side ? -1 : up * side + across);
    }
  }
  const std::vector<double> element = {4, -1, -2, -1, -1, 4, -1, -2, -2, -1, 4, -1, -1, -2, -1, 4};
  sl::SparseMatrix a;
  kernel("assemble")
      .run({{"cells", sl::view(cells, {std::ssize(cells) / 4, 4})},
            {"K", sl::view(element, {4, 4})},
            {"N", side * side},
            {"A", &a}});
  return a;
}

// A point whose neighbours are all free starts an aggregate with them. Each of the rest joins a neighbour's.
std::vector<int32_t> aggregates_of(const sl::SparseMatrix& links) {
  const auto neighbours = [&](int64_t point) {
    const std::span<const int32_t> offsets = links.offsets.elements<int32_t>();
    return links.indices.elements<int32_t>().subspan(offsets[point], offsets[point + 1] - offsets[point]);
  };
  std::vector<int32_t> started(links.rows, -1);
  const auto is_taken = [&](int32_t point) { return started[point] >= 0; };
  int32_t count = 0;
  for (int32_t point = 0; point < links.rows; ++point) {
    if (is_taken(point) || std::ranges::any_of(neighbours(point), is_taken)) continue;
    for (const int32_t other : neighbours(point)) started[other] = count;
    started[point] = count++;
  }
  std::vector<int32_t> aggregates = started;
  for (int32_t point = 0; point < links.rows; ++point) {
    if (!is_taken(point)) aggregates[point] = started[*std::ranges::find_if(neighbours(point), is_taken)];
  }
  return aggregates;
}

class Multigrid {
 public:
  explicit Multigrid(const sl::SparseMatrix& finest) : matrices_{finest} {
    const sl::Kernel strong_links = kernel("strong_links");
    const sl::Kernel prolongation = kernel("prolongation");
    const sl::Kernel galerkin = kernel("galerkin");
    while (matrices_.back().rows > 4) {
      const sl::SparseMatrix a = matrices_.back();
      std::printf("%ld rows, %ld entries\n", a.rows, a.indices.size());
      sl::SparseMatrix links;
      strong_links.run({{"A", a}, {"threshold", 0.01}, {"S", &links}});
      const std::vector<int32_t> aggregates = aggregates_of(links);
      sl::SparseMatrix& p = prolongations_.emplace_back();
      prolongation.run({{"A", a},
                        {"aggregate", sl::view(aggregates)},
                        {"M", std::ranges::max(aggregates) + 1},
                        {"P", &p}});
      galerkin.run({{"A", a}, {"P", p}, {"C", &matrices_.emplace_back()}});
    }
  }

  // Improves x, and gives the norm of its residual after the first smoothing.
  double cycle(const std::vector<double>& b, std::vector<double>& x, size_t level = 0) const {
    const sl::SparseMatrix& a = matrices_[level];
    const auto smooth = [&](int sweeps) {
      for (int sweep = 0; sweep < sweeps; ++sweep)
        smooth_.run({{"A", a}, {"b", sl::view(b)}, {"x", sl::view(x)}});
    };
    if (level == prolongations_.size()) {
      smooth(30);
      return 0;
    }
    const sl::SparseMatrix& p = prolongations_[level];
    std::vector<double> residual(p.columns);
    std::vector<double> correction(p.columns);
    double norm = 0;
    smooth(2);
    restrict_.run({{"A", a},
                   {"P", p},
                   {"b", sl::view(b)},
                   {"x", sl::view(x)},
                   {"coarse", sl::view(residual)},
                   {"norm", sl::view(&norm, {})}});
    cycle(residual, correction, level + 1);
    correct_.run({{"P", p}, {"coarse", sl::view(correction)}, {"x", sl::view(x)}});
    smooth(2);
    return norm;
  }

 private:
  std::vector<sl::SparseMatrix> matrices_, prolongations_;
  sl::Kernel smooth_ = kernel("smooth");
  sl::Kernel restrict_ = kernel("restrict");
  sl::Kernel correct_ = kernel("correct");
};

}  // namespace

int main() {
  try {
    constexpr int kCycles = 20;
    const sl::SparseMatrix a = laplacian(150);
    const Multigrid multigrid(a);
    const std::vector<double> b(a.rows, 1);
    std::vector<double> x(a.rows);
    const double first = multigrid.cycle(b, x);
    double last = first;
    for (int cycle = 0; cycle < kCycles; ++cycle) last = multigrid.cycle(b, x);
    // Smoothing alone would leave over 0.99 of it.
    const double rate = std::pow(last / first, 1.0 / kCycles);
    std::printf("each cycle leaves %.2f of the residual\n", rate);
    return rate < 0.7 ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
