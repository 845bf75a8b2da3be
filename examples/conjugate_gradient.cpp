// Solves a Poisson problem by conjugate gradients. The whole solve is one kernel, which works on Eigen's
// matrices where they are, in whichever precision they have.
#include <sparloom/eigen.h>
#include <sparloom/sparloom.h>

#include <cstdio>

namespace sl = sparloom;

namespace {

constexpr const char* kSolver = R"(
kernel conjugate_gradient<T>(A: csr<T>[N, N], b: T[N], tolerance: T, most_steps: i64) -> (x: T[N], steps: i64[]) {
  temp r: T[N]  # the residual
  temp p: T[N]  # the direction
  temp q: T[N]
  r[i] = b[i]
  p[i] = b[i]
  local rho: T = sum(r[i] ** 2 for i)
  let goal = tolerance ** 2 * rho

  while rho > goal and steps[] < most_steps {
    q[i] = A[i, j] * p[j]
    let alpha = rho / sum(p[i] * q[i] for i)
    x[i] += alpha * p[i]
    r[i] -= alpha * q[i]
    let next_rho = sum(r[i] ** 2 for i)
    p[i] = r[i] + next_rho / rho * p[i]
    rho = next_rho
    steps[] += 1
  }
})";

template <class T>
using Matrix = Eigen::SparseMatrix<T, Eigen::RowMajor>;

// The five-point Laplacian on a square grid.
Matrix<double> laplacian(int side) {
  std::vector<Eigen::Triplet<double>> entries;
  const int points = side * side;
  for (int at = 0; at < points; ++at) {
    entries.emplace_back(at, at, 4);
    for (const int next : {(at + 1) % side != 0 ? at + 1 : points, at + side}) {
      if (next >= points) continue;
      entries.emplace_back(at, next, -1);
      entries.emplace_back(next, at, -1);
    }
  }
  Matrix<double> matrix(points, points);
  matrix.setFromTriplets(entries.begin(), entries.end());
  return matrix;
}

template <class T>
bool solve(const sl::Kernel& solver, const Matrix<T>& a, double tolerance) {
  const Eigen::VectorX<T> b = Eigen::VectorX<T>::LinSpaced(a.rows(), 0, 1000).array().sin();
  Eigen::VectorX<T> x(a.rows());
  int64_t steps = 0;
  solver.run({{"A", sl::view(a)},
              {"b", sl::view(b)},
              {"tolerance", tolerance},
              {"most_steps", a.rows()},
              {"x", sl::view(x)},
              {"steps", sl::view(&steps, {})}});
  const double residual = (b - a * x).norm() / b.norm();
  std::printf("%s: %ld steps leave |b - A x| / |b| = %.2g\n", sl::name_of(sl::type_of<T>()), steps, residual);
  return residual <= 10 * tolerance;
}

}  // namespace

int main() {
  try {
    const sl::Kernel solver = sl::compile(sl::parse(kSolver), sl::Target::cpu());
    const Matrix<double> a = laplacian(300);
    const bool in_f64 = solve(solver, a, 1e-10);
    const bool in_f32 = solve<float>(solver, a.cast<float>(), 1e-3);
    return in_f64 && in_f32 ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
