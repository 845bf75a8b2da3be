// Compiles SpMM from the C++ DSL, runs it on the GPU if there is one, and checks the result.
// usage: demo [MATRIX_FILE]
#include <sparloom/io.h>
#include <sparloom/sparloom.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>

namespace sl = sparloom;

namespace {

constexpr int64_t kWidth = 64;
constexpr int kRuns = 20;

sl::Program define_spmm() {
  sl::Size M("M"), K("K"), N("N");
  sl::Index i("i"), j("j"), k("k");
  sl::Program spmm("spmm");
  auto A = spmm.input("A", sl::csr(sl::f32), {M, K});
  auto B = spmm.input("B", sl::f32, {K, N});
  auto C = spmm.output("C", sl::f32, {M, N});
  C(i, k) = A(i, j) * B(j, k);
  return spmm;
}

sl::Array random_values(const sl::Extents& shape, std::mt19937& engine) {
  std::uniform_real_distribution<float> value(-1, 1);
  const sl::Array array(sl::f32, shape);
  std::ranges::generate(array.elements<float>(), [&] { return value(engine); });
  return array;
}

// Most nodes have a few neighbours and some have thousands, as in a real graph.
sl::SparseMatrix random_graph(int32_t nodes, std::mt19937& engine) {
  std::uniform_int_distribution<int32_t> node(0, nodes - 1);
  const sl::Array offsets(sl::i32, {nodes + 1});
  const std::span<int32_t> ends = offsets.elements<int32_t>();
  for (int32_t row = 0; row < nodes; ++row) {
    ends[row + 1] = ends[row] + static_cast<int32_t>(4 * std::pow(nodes / (node(engine) + 1.0), 0.6));
  }
  const sl::Array indices(sl::i32, {ends.back()});
  std::ranges::generate(indices.elements<int32_t>(), [&] { return node(engine); });
  return {sl::Format::csr, nodes, nodes, offsets, indices, random_values({ends.back()}, engine)};
}

// Compares with plain loops in double, relative to the sum of each element's terms' sizes.
double largest_error(const sl::SparseMatrix& a, std::span<const float> b, std::span<const float> c) {
  const sl::Array wide_offsets = sl::convert(a.offsets, sl::i64);
  const sl::Array wide_indices = sl::convert(a.indices, sl::i64);
  const std::span<int64_t> offsets = wide_offsets.elements<int64_t>();
  const std::span<int64_t> indices = wide_indices.elements<int64_t>();
  const std::span<float> values = a.values.elements<float>();
  double largest = 0;
  for (int64_t row = 0; row < a.rows; ++row) {
    for (int64_t k = 0; k < kWidth; ++k) {
      double sum = 0;
      double magnitude = std::numeric_limits<float>::min();
      for (int64_t entry = offsets[row]; entry < offsets[row + 1]; ++entry) {
        const double term = double{values[entry]} * b[indices[entry] * kWidth + k];
        sum += term;
        magnitude += std::abs(term);
      }
      if (!std::isfinite(sum) && !std::isfinite(c[row * kWidth + k])) continue;
      const double error = std::abs(c[row * kWidth + k] - sum) / magnitude;
      if (std::isnan(error)) return error;
      largest = std::max(largest, error);
    }
  }
  return largest;
}

double milliseconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

// Beside this program, which is in the build folder.
std::string save_source(const std::string& source, bool is_cuda) {
  const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe")
                                         .replace_filename(is_cuda ? "demo_spmm.cu" : "demo_spmm.ll");
  if (!(std::ofstream(path) << source << std::flush))
    throw std::runtime_error("cannot write " + path.string());
  return path;
}

bool run_demo(const char* matrix_file) {
  std::mt19937 engine(1);
  const sl::SparseMatrix a = matrix_file != nullptr ? sl::read_matrix(matrix_file, {.type = sl::f32})
                                                    : random_graph(100'000, engine);
  const sl::Array b = random_values({a.columns, kWidth}, engine);

  const sl::Target target = sl::Target::best();
  const bool is_cuda = target.kind == sl::Target::Kind::cuda;
  const sl::SparseMatrix device_a = a.to(target.device());
  const sl::Array device_b = b.to(target.device());
  const sl::Array device_c(sl::f32, {a.rows, kWidth}, target.device());
  std::printf("C[i, k] = A[i, j] * B[j, k] on the %s\n", is_cuda ? "GPU" : "CPU");
  std::printf("A is %ld x %ld with %ld entries, and B has %ld columns\n\n", a.rows, a.columns,
              a.indices.size(), kWidth);

  auto start = std::chrono::steady_clock::now();
  const sl::Kernel kernel = sl::compile(define_spmm(), target);
  sl::Plan plan = kernel.plan({{"A", device_a}, {"B", device_b}}, {.constant = {"A"}});
  std::printf("compile and plan  %.1f ms\n", milliseconds_since(start));

  plan.run({{"B", device_b}, {"C", device_c}});
  plan.check();
  start = std::chrono::steady_clock::now();
  for (int run = 0; run < kRuns; ++run) plan.run({{"B", device_b}, {"C", device_c}});
  plan.check();
  const double each = milliseconds_since(start) / kRuns;
  const auto operations = static_cast<double>(2 * a.indices.size() * kWidth);
  std::printf("run               %.3f ms, %.1f GFLOP/s (mean of %d)\n", each, operations / each / 1e6, kRuns);

  const double error =
      largest_error(a, b.elements<float>(), device_c.to(sl::Device::host()).elements<float>());
  const bool correct = error < 1e-5;
  std::printf("result            %s (largest relative error %.1e)\n", correct ? "correct" : "WRONG", error);
  std::printf("generated source  %s\n", save_source(plan.source(), is_cuda).c_str());
  return correct;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run_demo(argc > 1 ? argv[1] : nullptr) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
