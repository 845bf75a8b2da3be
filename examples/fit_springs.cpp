// Finds where the points of a mesh are from the lengths of its edges alone, by gradient descent. Only the
// energy is written here: `sl::gradient` derives the forces.
#include <sparloom/sparloom.h>

#include <cmath>
#include <cstdio>

namespace sl = sparloom;

namespace {

constexpr const char* kKernels = R"(
kernel lengths(ends: i32[E, 2], x: f64[V, 2]) -> (length: f64[E]) {
  length[e] = sqrt(sum((x[ends[e, 0], c] - x[ends[e, 1], c]) ** 2 for c))
}

kernel energy(ends: i32[E, 2], rest: f64[E], x: f64[V, 2]) -> (total: f64[]) {
  let length[e] = sqrt(sum((x[ends[e, 0], c] - x[ends[e, 1], c]) ** 2 for c))
  total[] = sum((length[e] - rest[e]) ** 2 for e)
}

kernel descend(slope: f64[V, 2], inout speed: f64[V, 2], inout x: f64[V, 2]) {
  speed[v, c] = 0.9 * speed[v, c] - 0.05 * slope[v, c]
  x[v, c] += speed[v, c]
})";

constexpr int kSide = 8;
constexpr int kPoints = kSide * kSide;

// A grid with one diagonal in each square, which makes it rigid.
sl::Array mesh_edges() {
  std::vector<int32_t> ends;
  for (int at = 0; at < kPoints; ++at) {
    for (const int step : {1, kSide, kSide + 1}) {
      if (at + step < kPoints && (step == kSide || (at + 1) % kSide != 0))
        ends.insert(ends.end(), {at, at + step});
    }
  }
  return sl::Array::copy_of(sl::view(ends.data(), {std::ssize(ends) / 2, 2}));
}

sl::Array grid_points(double disorder) {
  const sl::Array points(sl::f64, {kPoints, 2});
  int at = 0;
  for (double& coordinate : points.elements<double>()) {
    const int place = at % 2 == 0 ? at / 2 % kSide : at / 2 / kSide;
    coordinate = place + disorder * std::sin(at * at);
    ++at;
  }
  return points;
}

bool fit() {
  const sl::Program energy_program = sl::parse(kKernels, "springs", "energy");
  const sl::Kernel energy = sl::compile(energy_program);
  const sl::Kernel forces = sl::compile(sl::gradient(energy_program, {"x"}));
  const sl::Kernel descend = sl::compile(sl::parse(kKernels, "springs", "descend"));
  const sl::Device device = energy.target().device();

  const sl::Array ends = mesh_edges().to(device);
  const sl::Array rest(sl::f64, {ends.shape()[0]}, device);
  const sl::Array truth = grid_points(0.2).to(device);
  sl::compile(sl::parse(kKernels, "springs", "lengths"))
      .run({{"ends", ends}, {"x", truth}, {"length", rest}});

  const sl::Array x = grid_points(0).to(device);
  const auto energy_now = [&] {
    const sl::Array total(sl::f64, {}, device);
    energy.run({{"ends", ends}, {"rest", rest}, {"x", x}, {"total", total}});
    energy.check();
    return total.to(sl::Device::host()).elements<const double>()[0];
  };
  const double before = energy_now();

  const double unit = 1;
  const sl::Array one = sl::Array::copy_of(sl::view(&unit, {}), device);
  const sl::Array slope(sl::f64, x.shape(), device);
  const sl::Array speed(sl::f64, x.shape(), device);
  constexpr int kSteps = 500;
  for (int step = 0; step < kSteps; ++step) {
    forces.run({{"ends", ends}, {"rest", rest}, {"x", x}, {"d_total", one}, {"d_x", slope}});
    descend.run({{"slope", slope}, {"speed", speed}, {"x", x}});
  }
  const double after = energy_now();
  std::printf("%d steps take the energy from %.3g to %.3g\n", kSteps, before, after);
  return after < 1e-10 * before;
}

}  // namespace

int main() {
  try {
    return fit() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
