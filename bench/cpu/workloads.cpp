#include "bench/cpu/workloads.h"

#include <fmt/format.h>
#include <sparloom/sparloom.h>
#include <sparloom/tools.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "bench/common/data.h"
#include "bench/common/table.h"
#include "bench/cpu/contest.h"
#include "bench/cpu/loop_shapes.h"
#include "bench/cpu/new_patterns.h"

namespace bench {
namespace {

using Kind = Column::Kind;

sl::Program example(const std::string& name) { return sl::load("examples/" + name + ".loom"); }

std::vector<Column> library_columns(const Setting& setting, const std::vector<Column>& more = {}) {
  std::vector<Column> columns = {{"Plan"}, {"Sparloom"}};
  for (const Library& library : setting.libraries) columns.push_back({library.name});
  columns.push_back({"Gain on the faster", Kind::Gain});
  columns.insert(columns.end(), more.begin(), more.end());
  return columns;
}

// The calls of `ours` and of each library, in the order of `library_columns`.
std::vector<Call> contenders(const Setting& setting, const Planned& ours,
                             const std::function<Call(const Library&)>& peer) {
  std::vector<Call> calls = {ours.call};
  for (const Library& library : setting.libraries) calls.push_back(peer(library));
  return calls;
}

std::vector<Cell> library_cells(const Setting& setting, const Planned& ours, std::span<const double> times) {
  const std::span<const double> peers = times.subspan(1, setting.libraries.size());
  std::vector<Cell> cells = {ours.milliseconds, times[0]};
  cells.insert(cells.end(), peers.begin(), peers.end());
  cells.emplace_back(std::ranges::min(peers) / times[0]);
  return cells;
}

Planned planned_spmm(const Setting& setting, const Matrix& a, const sl::DenseView& b,
                     const Tensor<float>& c) {
  return planned(setting, example("spmm"), {{"A", csr_view(a, a.values)}, {"B", b}, {"C", c.view()}}, {"A"});
}

int spmm(const Setting& setting) {
  Table table(title(setting, "SpMM f32"), library_columns(setting));
  for (const Matrix& a : setting.matrices) {
    for (const int64_t width : setting.widths) {
      table.add_row(fmt::format("{}, width {}", a.name, width), [&] {
        const Tensor<float> b({a.columns, width}, 1), c({a.rows, width}, 2);
        const Planned ours = planned_spmm(setting, a, b.view(), c);
        const auto peer = [&](const Library& library) { return library.spmm(a, b.data(), c.data(), width); };
        return library_cells(setting, ours, checked_race(setting, contenders(setting, ours, peer), c));
      });
    }
  }
  return table.finish();
}

std::vector<float> densified(const Matrix& a) {
  std::vector<float> dense(a.rows * a.columns);
  for (int64_t row = 0; row < a.rows; ++row) {
    for (int64_t p = a.offsets[row]; p < a.offsets[row + 1]; ++p)
      dense[row * a.columns + a.indices[p]] = a.values[p];
  }
  return dense;
}

int pruned(const Setting& setting) {
  Table table(title(setting, "The pruned layer"),
              library_columns(setting, {{"Sparloom, B transposed"}, {"Dense sgemm, the faster"}}));
  const Tensor<float> b({kLayerColumns, kLayerWidth}, 1), c({kLayerRows, kLayerWidth}, 2);
  const Tensor<float> stored({kLayerWidth, kLayerColumns}, 3);
  for (int64_t k = 0; k < kLayerColumns * kLayerWidth; ++k) {
    stored.data()[k % kLayerWidth * kLayerColumns + k / kLayerWidth] = b.data()[k];
  }
  const sl::DenseView transposed = sl::view(stored.data(), {kLayerColumns, kLayerWidth}, {1, kLayerColumns});
  for (const double sparsity : setting.sparsities) {
    table.add_row(fmt::format("sparsity {}", sparsity), [&] {
      const Matrix a = pruned_layer(kLayerRows, kLayerColumns, sparsity);
      const std::vector<float> dense = densified(a);
      const Planned ours = planned_spmm(setting, a, b.view(), c);
      std::vector<Call> calls = contenders(setting, ours, [&](const Library& library) {
        return library.spmm(a, b.data(), c.data(), kLayerWidth);
      });
      const size_t extras = calls.size();
      calls.push_back(planned_spmm(setting, a, transposed, c).call);
      for (const Library& library : setting.libraries) {
        calls.push_back(
            library.gemm({kLayerRows, kLayerColumns, kLayerWidth}, dense.data(), b.data(), c.data()));
      }
      const std::vector<double> times = checked_race(setting, calls, c);
      std::vector<Cell> cells = library_cells(setting, ours, times);
      cells.insert(cells.end(), {times[extras], std::ranges::min(std::span(times).subspan(extras + 1))});
      return cells;
    });
  }
  return table.finish();
}

int spmv(const Setting& setting, bool transposed) {
  Table table(title(setting, transposed ? "Transposed SpMV f64" : "SpMV f64"), library_columns(setting));
  for (const Matrix& a : setting.matrices) {
    table.add_row(a.name, [&] {
      const std::vector<double> values(a.values.begin(), a.values.end());
      const Tensor<double> x({transposed ? a.rows : a.columns}, 1), y({transposed ? a.columns : a.rows}, 2);
      const Planned ours = planned(setting, example(transposed ? "spmv_transposed" : "spmv"),
                                   {{"A", csr_view(a, values)}, {"x", x.view()}, {"y", y.view()}}, {"A"});
      const auto peer = [&](const Library& library) {
        return library.spmv(a, values.data(), transposed, x.data(), y.data());
      };
      return library_cells(setting, ours, checked_race(setting, contenders(setting, ours, peer), y));
    });
  }
  return table.finish();
}

int gather(const Setting& setting) {
  constexpr int64_t kSide = 2000;
  const Tensor<float> source({kSide, kSide}, 1), out({kSide, kSide}, 2);
  const Tensor<int64_t> index({kSide, kSide}, 3, kSide);
  const std::vector<sl::Argument> arguments = {
      {"src", source.view()}, {"index", index.view()}, {"out", out.view()}};
  const sl::Program loops = sl::parse(R"(kernel gather(src: f32[R, N], index: i64[M, N]) -> (out: f32[M, N]) {
    for i in 0..M {
      for j in 0..N {
        out[i, j] = src[index[i, j], j]
      }
    }
  })");
  Table table(
      title(setting, "Gather"),
      {{"Sparloom"}, {"A plain loop"}, {"Gain", Kind::Gain}, {"Written as two loops"}, {"Cost", Kind::Cost}});
  table.add_row("2000 x 2000", [&]() -> std::vector<Cell> {
    const std::vector<double> times =
        checked_race(setting,
                     {planned(setting, example("gather"), arguments).call,
                      plain_gather(setting.threads, kSide, source.data(), index.data(), out.data()),
                      planned(setting, loops, arguments).call},
                     out);
    return {times[0], times[1], times[1] / times[0], times[2], times[2] / times[0]};
  });
  return table.finish();
}

int grouped_gemm(const Setting& setting) {
  const std::vector<GemmShape> shapes = small_gemms();
  std::vector<int64_t> m, k, n;
  for (const GemmShape& shape : shapes) {
    m.push_back(shape.m);
    k.push_back(shape.k);
    n.push_back(shape.n);
  }
  const auto cells = [](const auto& rows, const auto& columns) {
    return std::inner_product(rows.begin(), rows.end(), columns.begin(), int64_t{0});
  };
  const Tensor<float> a({cells(m, k)}, 1), b({cells(k, n)}, 2), c({cells(m, n)}, 3);
  const auto loop_of_calls = [&](const Library& library) -> Call {
    std::vector<Call> calls;
    std::array<float*, 3> next = {a.data(), b.data(), c.data()};
    for (const GemmShape& shape : shapes) {
      calls.push_back(library.gemm(shape, next[0], next[1], next[2]));
      next = {next[0] + shape.m * shape.k, next[1] + shape.k * shape.n, next[2] + shape.m * shape.n};
    }
    return [calls] { std::ranges::for_each(calls, &Call::operator()); };
  };
  Table table(title(setting, "Small GEMMs, against a loop of sgemm calls"), library_columns(setting));
  table.add_row(fmt::format("{} products", shapes.size()), [&] {
    const auto extents = [](const std::vector<int64_t>& sizes) {
      return sl::view(sizes.data(), {std::ssize(sizes)});
    };
    const Planned ours = planned(setting, example("grouped_gemm"),
                                 {{"m", extents(m)},
                                  {"k", extents(k)},
                                  {"n", extents(n)},
                                  {"A", a.view()},
                                  {"B", b.view()},
                                  {"C", c.view()}},
                                 {"m", "k", "n"});
    return library_cells(setting, ours, checked_race(setting, contenders(setting, ours, loop_of_calls), c));
  });
  return table.finish();
}

// What gcn and ge_spmm must give, from a library's SpMM with other values.
Call reweighted(const Setting& setting, Matrix a, const float* column_weights, const Tensor<float>& b,
                const Tensor<float>& c, int64_t width) {
  for (int64_t p = 0; p < a.entries(); ++p) a.values[p] = column_weights ? column_weights[a.indices[p]] : 1;
  return [=, &setting, &b, &c] { setting.libraries[0].spmm(a, b.data(), c.data(), width)(); };
}

std::vector<Cell> gcn_cells(const Setting& setting, const Matrix& a, int64_t width) {
  const Tensor<float> h({a.rows, width}, 1), y({a.rows, width}, 2), scale({a.rows}, 3), bias({width}, 4);
  const Call fused = planned(setting, example("gcn"),
                             {{"A", csr_view(a, a.values)},
                              {"scale", scale.view()},
                              {"H", h.view()},
                              {"bias", bias.view()},
                              {"Y", y.view()}},
                             {"A"})
                         .call;
  const Call reference = [&, sums = reweighted(setting, a, scale.data(), h, y, width)] {
    sums();
    for (int64_t k = 0; k < a.rows * width; ++k) {
      y.data()[k] = std::max(0.0F, bias.data()[k % width] + scale.data()[k / width] * y.data()[k]);
    }
  };
  require_agreement({reference, fused}, y);
  const std::vector<double> times =
      race({fused, planned_spmm(setting, a, h.view(), y).call}, setting.rounds, kTurnSeconds);
  return {times[0], times[1], times[0] / times[1]};
}

std::vector<Cell> ge_spmm_cells(const Setting& setting, const Matrix& a, int64_t width) {
  const Tensor<float> b({a.columns, width}, 1), c({a.rows, width}, 2);
  const sl::SparseView sparse = csr_view(a, a.values);
  const Call loops =
      planned(
          setting, example("ge_spmm"),
          {{"indptr", sparse.offsets}, {"indices", sparse.indices}, {"feat", b.view()}, {"out", c.view()}})
          .call;
  require_agreement({reweighted(setting, a, nullptr, b, c, width), loops}, c);
  const std::vector<double> times =
      race({loops, planned_spmm(setting, a, b.view(), c).call}, setting.rounds, kTurnSeconds);
  return {times[0], times[1], times[0] / times[1]};
}

std::vector<Cell> renamed_cells(const Setting& setting, const Matrix& a, int64_t width) {
  const Tensor<float> b({a.columns, width}, 1), c({a.rows, width}, 2);
  const sl::Program program = sl::parse(R"(kernel other(d: f32[P, Q], w: csr<f32>[O, P]) -> (r: f32[O, Q]) {
    r[a, c] = d[b, c] * w[a, b]
  })");
  const Call renamed =
      planned(setting, program, {{"w", csr_view(a, a.values)}, {"d", b.view()}, {"r", c.view()}}, {"w"}).call;
  const std::vector<double> times =
      checked_race(setting, {renamed, planned_spmm(setting, a, b.view(), c).call}, c);
  return {times[0], times[1], times[0] / times[1]};
}

int beside_spmm(const Setting& setting, const std::string& name, bool needs_square,
                std::vector<Cell> (*cells)(const Setting&, const Matrix&, int64_t)) {
  Table table(title(setting, name + " beside Sparloom's SpMM, width 128"),
              {{name}, {"SpMM"}, {"Cost", Kind::Cost}});
  for (const Matrix& a : setting.matrices) {
    if (!needs_square || a.rows == a.columns) table.add_row(a.name, [&] { return cells(setting, a, 128); });
  }
  return table.finish();
}

// The milliseconds of planning and of a run, and the plan's megabytes.
std::array<double, 3> costs_of(const Setting& setting, const std::string& kernel, const Matrix& a) {
  constexpr int64_t kWidth = 32;
  const bool is_spmm = kernel == "spmm";
  const std::vector<double> values(a.values.begin(), a.values.end());
  const Tensor<float> b({a.rows, kWidth}, 1), c({a.rows, kWidth}, 2);
  const Tensor<double> x({a.rows}, 1), y({a.rows}, 2);
  Planned ours;
  double planning = INFINITY;
  for (int round = 0; round < setting.rounds; ++round) {
    ours = {};
    ours = is_spmm ? planned_spmm(setting, a, b.view(), c)
                   : planned(setting, example(kernel),
                             {{"A", csr_view(a, values)}, {"x", x.view()}, {"y", y.view()}}, {"A"});
    planning = std::min(planning, ours.inspection_milliseconds);
  }
  return {planning, race({ours.call}, setting.rounds, kTurnSeconds)[0], ours.bytes / 1e6};
}

int growth(const Setting& setting) {
  Table table(title(setting, "Ten times the entries"),
              {{"Entries"}, {"Planning"}, {"Run"}, {"Plan's megabytes"}});
  for (const std::vector<std::string>& pair :
       std::vector<std::vector<std::string>>{{"powerlaw:170e3:2.3e6", "powerlaw:170e3:23e6"},
                                             {"powerlaw:170e3:2.3e6", "powerlaw:1.7e6:23e6"},
                                             {"stencil:50", "stencil:108"}}) {
    const std::vector<Matrix> both = load_matrices(pair);
    for (const std::string kernel : {"spmm", "spmv", "spmv_transposed"}) {
      table.add_row(fmt::format("{}, {} to {}", kernel, both[0].name, both[1].name), [&] {
        const std::array small = costs_of(setting, kernel, both[0]);
        const std::array large = costs_of(setting, kernel, both[1]);
        std::vector<Cell> cells = {fmt::format(
            "{:.1f}x", static_cast<double>(both[1].entries()) / static_cast<double>(both[0].entries()))};
        for (size_t at = 0; at < small.size(); ++at)
          cells.emplace_back(
              fmt::format("{} to {} ({:.1f}x)", figure(small[at]), figure(large[at]), large[at] / small[at]));
        return cells;
      });
    }
  }
  return table.finish();
}

int overheads(const Setting& setting) {
  const Matrix a = {"", 3, 3, {0, 2, 2, 3}, {0, 2, 1}, {1, 2, 3}};
  const Tensor<float> b({3, 3}, 1), c({3, 3}, 2), wide_b({3, 128}, 1), wide_c({3, 128}, 2);
  Table table(title(setting, "Overheads of SpMM on a 3 x 3 matrix"), {{"Time"}});
  table.add_row("Parse, compile and first direct call, width 128", [&]() -> std::vector<Cell> {
    const Call compile = [&] {
      sl::compile(example("spmm"), sl::Target::cpu(), {.threads = setting.threads})
          .run({{"A", csr_view(a, a.values)}, {"B", wide_b.view()}, {"C", wide_c.view()}});
    };
    return {race({compile}, setting.rounds, kTurnSeconds)[0]};
  });
  table.add_row("A thousand planned calls, width 3", [&]() -> std::vector<Cell> {
    const Call call = planned_spmm(setting, a, b.view(), c).call;
    require_agreement({setting.libraries[0].spmm(a, b.data(), c.data(), 3), call}, c);
    return {1000 * race({call}, setting.rounds, kTurnSeconds)[0]};
  });
  return table.finish();
}

}  // namespace

const std::vector<std::pair<std::string, Workload>>& workloads() {
  static const std::vector<std::pair<std::string, Workload>> all = {
      {"spmm", spmm},
      {"pruned", pruned},
      {"spmv", [](const Setting& setting) { return spmv(setting, false); }},
      {"spmv_transposed", [](const Setting& setting) { return spmv(setting, true); }},
      {"gather", gather},
      {"grouped_gemm", grouped_gemm},
      {"gcn", [](const Setting& setting) { return beside_spmm(setting, "gcn", true, gcn_cells); }},
      {"ge_spmm",
       [](const Setting& setting) { return beside_spmm(setting, "ge_spmm", false, ge_spmm_cells); }},
      {"renamed",
       [](const Setting& setting) { return beside_spmm(setting, "renamed", false, renamed_cells); }},
      {"loop_shapes", loop_shapes},
      {"product", product},
      {"sum", sum_with_transpose},
      {"triangles", triangles},
      {"product_growth", product_growth},
      {"overheads", overheads},
      {"growth", growth},
  };
  return all;
}

}  // namespace bench
