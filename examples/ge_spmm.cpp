// GE-SpMM (Huang et al., SC 2020) as explicit loops in the C++ DSL; ge_spmm.loom is the same kernel as text.
// Each warp stages 32 column indices of its own row in shared memory. Nothing here says `sync`: the compiler
// places the two warp barriers that this needs.
#include <sparloom/sparloom.h>

#include <cstdio>
#include <vector>

namespace sl = sparloom;

namespace {

constexpr int kLanes = 32;
constexpr int kRows = 8;        // for each block
constexpr int kCoarsening = 2;  // features for each thread

sl::Program ge_spmm() {
  const sl::Size M("M"), Z("Z"), K("K"), N("N");
  const sl::Index row_tile("row_tile"), feat_tile("feat_tile"), slot("slot"), lane("lane");
  const sl::Index chunk("chunk"), kk("kk"), cf("cf");
  sl::Program p("ge_spmm");
  const auto indptr = p.input("indptr", sl::i32, {M + 1});
  const auto indices = p.input("indices", sl::i32, {Z});
  const auto feat = p.input("feat", sl::f32, {K, N});
  const auto out = p.output("out", sl::f32, {M, N});

  const auto for_own_features = [&](const auto& body) {
    p.loop(sl::over(cf, 0, kCoarsening), sl::Loop::unroll, [&] {
      const auto f = p.let("f", (feat_tile * kCoarsening + cf) * kLanes + lane);
      p.when(f < N, [&] { body(f); });
    });
  };

  const auto sum_row = [&](const sl::Expr& row, const sl::Tensor& staged) {
    const auto begin = p.let("begin", indptr(row));
    const auto end = p.let("end", indptr(row + 1));
    const auto acc = p.local("acc", sl::f32, {kCoarsening});
    p.loop(sl::over(chunk, 0, sl::ceil_div(end - begin, kLanes)), [&] {
      const auto base = p.let("base", begin + chunk * kLanes);
      p.when(base + lane < end, [&] { staged(slot * kLanes + lane) = indices(base + lane); });
      p.loop(sl::over(kk, 0, kLanes), [&] {
        p.when(base + kk < end, [&] {
          for_own_features([&](const sl::Expr& f) { acc(cf) += feat(staged(slot * kLanes + kk), f); });
        });
      });
    });
    for_own_features([&](const sl::Expr& f) { out(row, f) = acc(cf); });
  };

  p.loop(sl::over(row_tile, 0, sl::ceil_div(M, kRows)), sl::Loop::block_x, [&] {
    p.loop(sl::over(feat_tile, 0, sl::ceil_div(N, kLanes * kCoarsening)), sl::Loop::block_y, [&] {
      const auto staged = p.shared("staged", sl::i32, {kRows * kLanes});
      p.loop(sl::over(slot, 0, kRows), sl::Loop::thread_y, [&] {
        p.loop(sl::over(lane, 0, kLanes), sl::Loop::thread_x, [&] {
          const auto row = p.let("row", row_tile * kRows + slot);
          p.when(row < M, [&] { sum_row(row, staged); });
        });
      });
    });
  });
  return p;
}

template <class T>
sl::Array on_device(const std::vector<T>& values, const sl::Extents& shape, sl::Device device) {
  return sl::Array::copy_of(sl::view(values.data(), shape), device);
}

// Row r has r % 70 neighbours. The features are small integers, so the sums are exact in any order.
bool matches_plain_loops(const sl::Kernel& kernel) {
  constexpr int64_t kVertices = 1000;
  constexpr int64_t kFeatures = 96;
  std::vector<int32_t> indptr = {0};
  std::vector<int32_t> indices;
  std::vector<float> feat(kVertices * kFeatures);
  std::vector<float> expected(feat.size());
  for (size_t at = 0; at < feat.size(); ++at) feat[at] = static_cast<float>(at % 17);
  for (int64_t row = 0; row < kVertices; ++row) {
    for (int64_t neighbour = 0; neighbour < row % 70; ++neighbour) {
      const int64_t column = (row * 31 + neighbour * 7) % kVertices;
      indices.push_back(static_cast<int32_t>(column));
      for (int64_t f = 0; f < kFeatures; ++f) expected[row * kFeatures + f] += feat[column * kFeatures + f];
    }
    indptr.push_back(static_cast<int32_t>(indices.size()));
  }

  const sl::Device device = kernel.target().device();
  const sl::Array offsets = on_device(indptr, {kVertices + 1}, device);
  const sl::Array columns = on_device(indices, {indptr.back()}, device);
  const sl::Array features = on_device(feat, {kVertices, kFeatures}, device);
  const sl::Array out(sl::f32, {kVertices, kFeatures}, device);
  kernel.run({{"indptr", offsets}, {"indices", columns}, {"feat", features}, {"out", out}});
  kernel.check();
  const sl::Array result = out.to(sl::Device::host());
  const auto elements = result.elements<float>();
  return expected == std::vector(elements.begin(), elements.end());
}

}  // namespace

int main() {
  try {
    const sl::Program program = ge_spmm();
    std::puts(sl::compile(program, sl::Target::cuda()).source().c_str());
    const sl::Kernel kernel = sl::compile(program);
    const bool correct = matches_plain_loops(kernel);
    std::printf("On the %s, the result is %s.\n", kernel.target().device().is_host() ? "CPU" : "GPU",
                correct ? "correct" : "WRONG");
    return correct ? 0 : 1;
  } catch (const sl::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
