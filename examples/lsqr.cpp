// Solves the least-squares problem min |A x - b| by LSQR (Paige and Saunders, 1982), for b = (1, 2, 3, 1,
// ...). Every scalar stays on the device, so on a GPU one step is captured in a CUDA graph and replayed.
//
// usage: lsqr [MATRIX]
#include <dlfcn.h>
#include <sparloom/io.h>
#include <sparloom/sparloom.h>

#include <cmath>
#include <cstdio>
#include <map>

namespace sl = sparloom;

namespace {

constexpr double kTolerance = 1e-10;
constexpr int kStepsBetweenLooks = 10;
constexpr int kMostSteps = 20000;

// `gradient` estimates |A'(b - A x)|, which is zero at the solution.
constexpr const char* kStart = R"(
kernel lsqr_start(A: csr<f64>[M, K], b: f64[M])
    -> (u: f64[M], v: f64[K], w: f64[K], alpha: f64[], rho_bar: f64[], phi_bar: f64[], gradient: f64[]) {
  phi_bar[] = sqrt(sum(b[i] * b[i] for i))
  u[i] = b[i] / phi_bar[]
  v[j] = A[i, j] * u[i]
  alpha[] = sqrt(sum(v[j] * v[j] for j))
  v[j] = v[j] / max(alpha[], 1e-300)
  w[j] = v[j]
  rho_bar[] = alpha[]
  gradient[] = phi_bar[] * alpha[]
})";

constexpr const char* kStep = R"(
kernel lsqr_step(A: csr<f64>[M, K], inout u: f64[M], inout v: f64[K], inout w: f64[K], inout x: f64[K],
                 inout alpha: f64[], inout rho_bar: f64[], inout phi_bar: f64[])
    -> (beta: f64[], rho: f64[], gradient: f64[]) {
  u[i] = sum(A[i, j] * v[j] for j) - alpha[] * u[i]
  beta[] = sqrt(sum(u[i] * u[i] for i))
  u[i] = u[i] / max(beta[], 1e-300)
  v[j] = sum(A[i, j] * u[i] for i) - beta[] * v[j]
  alpha[] = sqrt(sum(v[j] * v[j] for j))
  v[j] = v[j] / max(alpha[], 1e-300)

  # A plane rotation keeps the bidiagonal problem solved.
  rho[] = max(sqrt(rho_bar[] * rho_bar[] + beta[] * beta[]), 1e-300)
  x[j] += rho_bar[] / rho[] * phi_bar[] / rho[] * w[j]
  w[j] = v[j] - beta[] / rho[] * alpha[] / rho[] * w[j]
  rho_bar[] = -rho_bar[] / rho[] * alpha[]
  phi_bar[] = beta[] / rho[] * phi_bar[]
  gradient[] = abs(phi_bar[] * rho_bar[])
})";

// Calls the CUDA driver by name, so that this program builds with no toolkit. One that has it includes
// <cuda.h>.
template <class... Arguments>
void cuda(const char* function, Arguments... arguments) {
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_NOW);
  void* address = kDriver != nullptr ? dlsym(kDriver, function) : nullptr;
  if (address == nullptr || reinterpret_cast<int (*)(Arguments...)>(address)(arguments...) != 0) {
    throw std::runtime_error(std::string("error: ") + function + " failed");
  }
}

// Records what `work` puts on a stream. The graph lasts as long as the program.
std::function<void()> captured(const std::function<void(sl::Stream)>& work) {
  int device = 0;
  void* context = nullptr;
  cuda("cuDeviceGet", &device, 0);
  cuda("cuDevicePrimaryCtxRetain", &context, device);
  cuda("cuCtxSetCurrent", context);
  sl::Stream stream = nullptr;
  cuda("cuStreamCreate", &stream, 0U);

  void* graph = nullptr;
  void* replayable = nullptr;
  cuda("cuStreamBeginCapture_v2", stream, 0);
  work(stream);
  cuda("cuStreamEndCapture", stream, &graph);
  cuda("cuGraphInstantiateWithFlags", &replayable, graph, 0ULL);
  return [replayable] { cuda("cuGraphLaunch", replayable, sl::Stream()); };
}

// A noisy second difference on top of a multiple of the identity: a smoothing problem.
sl::SparseMatrix generated_matrix() {
  constexpr int64_t kColumns = 2000;
  sl::SparseMatrix a = {sl::Format::csr,
                        2 * kColumns,
                        kColumns,
                        sl::Array(sl::i32, {2 * kColumns + 1}),
                        sl::Array(sl::i32, {4 * kColumns}),
                        sl::Array(sl::f64, {4 * kColumns})};
  int entries = 0;
  for (int row = 0; row < a.rows; ++row) {
    for (int step = 0; step < (row < kColumns ? 3 : 1); ++step, ++entries) {
      a.indices.elements<int32_t>()[entries] = static_cast<int32_t>((row + step) % kColumns);
      a.values.elements<double>()[entries] =
          row >= kColumns ? 0.5 : (step == 1 ? -2 : 1) + 0.1 * std::sin(entries);
    }
    a.offsets.elements<int32_t>()[row + 1] = entries;
  }
  return a;
}

// |A'(b - A x)|, by plain loops.
double true_gradient(const sl::SparseMatrix& a, std::span<const double> b, std::span<const double> x) {
  const sl::Array offset_array = sl::convert(a.offsets, sl::i64);
  const sl::Array column_array = sl::convert(a.indices, sl::i64);
  const auto offsets = offset_array.elements<const int64_t>();
  const auto columns = column_array.elements<const int64_t>();
  const auto values = a.values.elements<const double>();
  std::vector<double> gradient(a.columns);
  for (int64_t row = 0; row < a.rows; ++row) {
    double residual = b[row];
    for (int64_t at = offsets[row]; at < offsets[row + 1]; ++at) residual -= values[at] * x[columns[at]];
    for (int64_t at = offsets[row]; at < offsets[row + 1]; ++at)
      gradient[columns[at]] += values[at] * residual;
  }
  double squares = 0;
  for (const double value : gradient) squares += value * value;
  return std::sqrt(squares);
}

// The solver's vectors and scalars, by the names that the kernels give them.
using State = std::map<std::string, sl::Array>;

std::vector<sl::Argument> arguments_for(const sl::Kernel& kernel, const State& state) {
  std::vector<sl::Argument> arguments;
  for (const sl::Parameter& parameter : kernel.parameters()) {
    if (state.contains(parameter.name))
      arguments.emplace_back(parameter.name, state.at(parameter.name).view());
  }
  return arguments;
}

bool solve(const sl::SparseMatrix& host_a) {
  const sl::Target target = sl::Target::best();
  const sl::Device device = target.device();
  const sl::Array b(sl::f64, {host_a.rows});
  for (int64_t row = 0; row < host_a.rows; ++row)
    b.elements<double>()[row] = static_cast<double>(1 + row % 3);

  const sl::SparseMatrix a = host_a.to(device);
  State state = {{"b", b.to(device)}, {"u", sl::Array(sl::f64, {a.rows}, device)}};
  for (const char* name : {"v", "w", "x"}) state[name] = sl::Array(sl::f64, {a.columns}, device);
  for (const char* name : {"alpha", "beta", "rho", "rho_bar", "phi_bar", "gradient"}) {
    state[name] = sl::Array(sl::f64, {}, device);
  }
  const auto gradient = [&] { return state["gradient"].to(sl::Device::host()).elements<double>()[0]; };

  const sl::Kernel start = sl::compile(sl::parse(kStart), target);
  std::vector<sl::Argument> start_arguments = arguments_for(start, state);
  start_arguments.emplace_back("A", a.view());
  start.run(start_arguments);
  start.check();
  const double first_gradient = gradient();

  const sl::Kernel step = sl::compile(sl::parse(kStep), target);
  const std::vector<sl::Argument> arguments = arguments_for(step, state);
  sl::Plan plan = step.plan({{"A", a.view()}}, {.constant = {"A"}});
  std::function<void()> advance = [&] { plan.run(arguments); };
  if (!device.is_host()) advance = captured([&](sl::Stream stream) { plan.run(arguments, stream); });

  int steps = 0;
  for (; steps < kMostSteps && gradient() > kTolerance * first_gradient; steps += kStepsBetweenLooks) {
    for (int count = 0; count < kStepsBetweenLooks; ++count) advance();
    plan.check();
  }
  const sl::Array x = state["x"].to(sl::Device::host());
  const double last_gradient = true_gradient(host_a, b.elements<double>(), x.elements<double>());
  std::printf("%d steps on the %s took |A'(b - A x)| from %.3g to %.3g\n", steps,
              device.is_host() ? "CPU" : "GPU", first_gradient, last_gradient);
  return last_gradient <= 100 * kTolerance * first_gradient;
}

}  // namespace

int main(int count, char** words) {
  try {
    return solve(count > 1 ? sl::read_matrix(words[1], {.type = sl::f64}) : generated_matrix()) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
