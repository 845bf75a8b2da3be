#include "bench/cpu/loop_shapes.h"

#include <fmt/format.h>

#include <set>

#include "bench/common/table.h"
#include "bench/cpu/contest.h"
#include "bench/cpu/plain_loops.h"

namespace bench {
namespace {

using Kind = Column::Kind;

// Long enough that a call of tens of milliseconds is timed with its own tensors in the last cache.
constexpr double kLongTurnSeconds = 0.1;

constexpr const char* kNeighbourMax = R"(
kernel neighbour_max(A: csr[V, V], X: f32[V, F]) -> (Y: f32[V, F]) {
  Y[i, f] = max(X[j, f] for j in A[i, :], empty = 0)
})";

constexpr const char* kGraphTransformer = R"(
kernel graph_transformer(A: csr[V, V], Q: f32[V, H, D], K: f32[V, H, D], X: f32[V, H, D]) -> (Y: f32[V, H, D]) {
  let score[i, j, h] = sum(Q[i, h, c] * K[j, h, c] for c)
  let peak[i, h] = max(score[i, j, h] for j in A[i, :])
  let total[i, h] = sum(exp(score[i, j, h] - peak[i, h]) for j in A[i, :])
  Y[i, h, d] = sum(exp(score[i, j, h] - peak[i, h]) / total[i, h] * X[j, h, d] for j in A[i, :])
})";

constexpr const char* kGatv2 = R"(
kernel gatv2(A: csr[V, V], L: f32[V, H, D], R: f32[V, H, D], w: f32[H, D]) -> (Y: f32[V, H, D]) {
  let z[i, j, h, c] = L[i, h, c] + R[j, h, c]
  let score[i, j, h] = sum(max(z[i, j, h, c], 0.2 * z[i, j, h, c]) * w[h, c] for c in 0..D)
  let peak[i, h] = max(score[i, j, h] for j in A[i, :])
  let total[i, h] = sum(exp(score[i, j, h] - peak[i, h]) for j in A[i, :])
  Y[i, h, d] = sum(exp(score[i, j, h] - peak[i, h]) / total[i, h] * R[j, h, d] for j in A[i, :])
})";

constexpr const char* kPairForces = R"(
kernel pair_forces(A: csr[V, V], x: f32[V, 3]) -> (force: f32[V, 3]) {
  let s[i, j] = 1 / (sum((x[i, c] - x[j, c]) * (x[i, c] - x[j, c]) for c) + 1)
  let cube[i, j] = s[i, j] * s[i, j] * s[i, j]
  force[i, d] = sum((x[i, d] - x[j, d]) * s[i, j] * cube[i, j] * (2 * cube[i, j] - 1) for j in A[i, :])
})";

constexpr const char* kElementOperator = R"(
kernel element_operator(cells: i32[E, 8], K: f64[8, 8], w: f64[E], u: f64[N]) -> (y: f64[N]) {
  y[cells[e, a]] += w[e] * K[a, b] * u[cells[e, b]]
})";

// From -1 to 1, so that a leaky rectifier takes both its arms.
Tensor<float> signed_tensor(const sl::Extents& shape, uint64_t seed) {
  Tensor<float> tensor(shape, seed);
  fill_random(tensor.elements(), seed, -1, 1);
  return tensor;
}

Call on_graph(const Setting& setting, const char* kernel, const Matrix& a,
              std::vector<sl::Argument> arguments) {
  arguments.emplace_back("A", csr_view(a, a.values));
  return planned(setting, sl::parse(kernel), arguments, {"A"}).call;
}

int attention(const Setting& setting) {
  const Matrix a = power_law(42'500, 575'000);
  const int64_t vertices = a.rows;
  const Tensor<float> features = signed_tensor({vertices, plain::kFeatures}, 1);
  const Tensor<float> highest({vertices, plain::kFeatures}, 2);
  const Call neighbour_max =
      on_graph(setting, kNeighbourMax, a, {{"X", features.view()}, {"Y", highest.view()}});
  require_agreement({[&] { plain::neighbour_max(a, features.data(), highest.data()); }, neighbour_max},
                    highest);

  Table table(title(setting, fmt::format("Attention on {}, {} features", a.name, plain::kFeatures)),
              {{"Sparloom"},
               {"C++ loop on one thread"},
               {"neighbour_max"},
               {"Over the loop", Kind::Cost},
               {"Over neighbour_max", Kind::Cost}});
  const auto cells = [&](const Call& ours, const Call& loop, const Tensor<float>& y) -> std::vector<Cell> {
    require_agreement({loop, ours}, y);
    const std::vector<double> times = race({ours, loop, neighbour_max}, setting.rounds, kLongTurnSeconds);
    return {times[0], times[1], times[2], times[0] / times[1], times[0] / times[2]};
  };
  table.add_row("graph_transformer", [&] {
    const sl::Extents shape = {vertices, plain::kTransformerHeads,
                               plain::kFeatures / plain::kTransformerHeads};
    const Tensor<float> q = signed_tensor(shape, 3), k = signed_tensor(shape, 4), x = signed_tensor(shape, 5),
                        y(shape, 6);
    return cells(
        on_graph(setting, kGraphTransformer, a,
                 {{"Q", q.view()}, {"K", k.view()}, {"X", x.view()}, {"Y", y.view()}}),
        [&] { plain::graph_transformer(a, q.data(), k.data(), x.data(), y.data()); }, y);
  });
  table.add_row("gatv2", [&] {
    const sl::Extents shape = {vertices, plain::kGatHeads, plain::kFeatures / plain::kGatHeads};
    const Tensor<float> left = signed_tensor(shape, 3), right = signed_tensor(shape, 4);
    const Tensor<float> w = signed_tensor({shape[1], shape[2]}, 5), y(shape, 6);
    return cells(
        on_graph(setting, kGatv2, a,
                 {{"L", left.view()}, {"R", right.view()}, {"w", w.view()}, {"Y", y.view()}}),
        [&] { plain::gatv2(a, left.data(), right.data(), w.data(), y.data()); }, y);
  });
  return table.finish();
}

// Each particle has as many neighbours, among those that follow it closely.
Matrix neighbour_list(int64_t particles, size_t neighbours) {
  constexpr uint64_t kReach = 2000;
  Matrix a = {.rows = particles, .columns = particles, .offsets = {0}};
  uint64_t draws = 0;
  for (int64_t particle = 0; particle < particles; ++particle) {
    std::set<int32_t> near;
    while (near.size() < neighbours)
      near.insert(static_cast<int32_t>((particle + 1 + random_bits(7, draws++) % kReach) % particles));
    a.indices.insert(a.indices.end(), near.begin(), near.end());
    a.offsets.push_back(static_cast<int32_t>(a.entries()));
  }
  a.values.resize(a.indices.size(), 1);
  return a;
}

// The corners of each cube in a grid of `side` cubed nodes.
std::vector<int32_t> hexahedra(int32_t side) {
  std::vector<int32_t> cells;
  for (int32_t node = 0; node < side * side * side; ++node) {
    if (std::max({node % side, node / side % side, node / side / side}) == side - 1) continue;
    for (int32_t corner = 0; corner < plain::kElementNodes; ++corner)
      cells.push_back(node + (corner / 4 * side + corner / 2 % 2) * side + corner % 2);
  }
  return cells;
}

int simulation(const Setting& setting) {
  Table table(title(setting, "Simulation"),
              {{"Sparloom"}, {"C++ loop on one thread"}, {"Over the loop", Kind::Cost}});
  const auto cells_of = [](const std::vector<double>& times) -> std::vector<Cell> {
    return {times[1], times[0], times[1] / times[0]};
  };
  table.add_row("pair_forces, 125,000 particles with 48 neighbours", [&] {
    const Matrix a = neighbour_list(125'000, 48);
    const Tensor<float> x = signed_tensor({a.rows, 3}, 1), force({a.rows, 3}, 2);
    const Call ours = on_graph(setting, kPairForces, a, {{"x", x.view()}, {"force", force.view()}});
    return cells_of(
        checked_race(setting, {[&] { plain::pair_forces(a, x.data(), force.data()); }, ours}, force));
  });
  for (const int32_t side : {24, 96}) {
    table.add_row(fmt::format("element_operator, {}³ nodes", side), [&] {
      const std::vector<int32_t> cells = hexahedra(side);
      const int64_t elements = std::ssize(cells) / plain::kElementNodes;
      const int64_t nodes = int64_t{side} * side * side;
      const Tensor<double> k({plain::kElementNodes, plain::kElementNodes}, 1), w({elements}, 2),
          u({nodes}, 3), y({nodes}, 4);
      const Call loop = [&] {
        plain::element_operator(elements, nodes, cells.data(), k.data(), w.data(), u.data(), y.data());
      };
      const Planned ours = planned(setting, sl::parse(kElementOperator),
                                   {{"cells", sl::view(cells.data(), {elements, plain::kElementNodes})},
                                    {"K", k.view()},
                                    {"w", w.view()},
                                    {"u", u.view()},
                                    {"y", y.view()}},
                                   {"cells"});
      return cells_of(checked_race(setting, {loop, ours.call}, y));
    });
  }
  return table.finish();
}

}  // namespace

int loop_shapes(const Setting& setting) {
  const int failures = attention(setting);
  return failures + simulation(setting);
}

}  // namespace bench
