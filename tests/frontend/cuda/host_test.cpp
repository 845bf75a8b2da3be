// The CUDA back end as a guest in a host's process. All of these need a GPU.
#include <gmock/gmock.h>
#include <sparloom/sparloom.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "frontend/backend/backend.h"
#include "runtime/cuda/context.h"

namespace sparloom {
namespace {

namespace cuda = runtime::cuda;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kSpmv =
    "kernel spmv(A: csr<f32>[M, K], x: f32[K]) -> (y: f32[M]) { y[i] = A[i, j] * x[j] }";
constexpr const char* kGather = "kernel gather(x: f32[K], at: i64[N]) -> (y: f32[N]) { y[i] = x[at[i]] }";

template <class T>
Array on_gpu(std::vector<T> values) {
  return Array(view(values.data(), {std::ssize(values)}), nullptr).to(Device::cuda());
}

std::vector<float> floats_of(const Array& array) {
  const Array host = array.to(Device::host());
  return {host.elements<float>().begin(), host.elements<float>().end()};
}

class CudaHost : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string obstacle = backend::cuda_obstacle(); !obstacle.empty()) GTEST_SKIP() << obstacle;
    context = std::make_shared<cuda::Context>(0);
    matrix = {Format::csr,
              3,
              3,
              on_gpu<int32_t>({0, 2, 2, 3}),
              on_gpu<int32_t>({0, 2, 1}),
              on_gpu<float>({1, 2, 3})};
    x = on_gpu<float>({1, 10, 100});
    y = on_gpu<float>({-1, -1, -1});
  }

  Plan spmv_plan() const {
    return compile(parse(kSpmv), Target::cuda())
        .plan({{"A", matrix.view()}, {"x", x.view()}}, {.constant = {"A"}});
  }

  // Captures `work`, and gives what replays it.
  static cuda::Owned capture(Stream stream, const std::function<void()>& work) {
    const cuda::DriverApi& api = cuda::driver();
    constexpr int kStrictest = 0;
    cuda::require(api.begin_capture(stream, kStrictest), "begin a capture");
    work();
    cuda::Handle graph = nullptr;
    cuda::Handle instance = nullptr;
    cuda::require(api.end_capture(stream, &graph), "end a capture");
    cuda::require(api.instantiate_graph(&instance, graph, 0), "instantiate a graph");
    api.destroy_graph(graph);
    return {instance, api.destroy_graph_instance};
  }

  std::shared_ptr<cuda::Context> context;
  SparseMatrix matrix;
  Array x, y;
};

TEST_F(CudaHost, ARunWaitsForLateWorkOnItsStream) {
  const cuda::Current api(*context);
  const cuda::Owned stream = cuda::make_stream();
  Plan plan = spmv_plan();
  const Array late = on_gpu<float>({0, 0, 0});
  constexpr size_t kDelayBytes = size_t{256} << 20;
  const std::shared_ptr<void> delay = context->allocate(kDelayBytes);
  for (int i = 0; i < 20; ++i) context->zero(delay.get(), kDelayBytes, stream.get());
  context->copy(late.data(), x.data(), 3 * sizeof(float), stream.get());
  plan.run({{"x", late.view()}, {"y", y.view()}}, stream.get());
  plan.check(stream.get());
  EXPECT_THAT(floats_of(y), ElementsAre(201, 0, 30));
}

TEST_F(CudaHost, AFirstRunCanBeCapturedAndReplayed) {
  const cuda::Current api(*context);
  const cuda::Owned stream = cuda::make_stream();
  Plan plan = spmv_plan();
  const Kernel direct = compile(parse(kSpmv), Target::cuda());
  const Array z = on_gpu<float>({-1, -1, -1});
  const cuda::Owned graph = capture(stream.get(), [&] {
    plan.run({{"x", x.view()}, {"y", y.view()}}, stream.get());
    direct.run({{"A", matrix.view()}, {"x", y.view()}, {"y", z.view()}}, stream.get());
  });
  const std::array<float, 3> later = {1, 2, 3};
  context->upload(x.data(), later.data(), sizeof later, stream.get());
  for (int replay = 0; replay < 2; ++replay)
    cuda::require(api->launch_graph(graph.get(), stream.get()), "replay");
  plan.check(stream.get());
  EXPECT_THAT(floats_of(y), ElementsAre(7, 0, 6));
  EXPECT_THAT(floats_of(z), ElementsAre(19, 0, 0));
}

TEST_F(CudaHost, OverlappedLaunchesSeeEachOthersResults) {
  constexpr int kCount = 300000;
  constexpr int kSteps = 200;
  const Kernel step = compile(
      parse("kernel step(a: f32[N]) -> (b: f32[N]) { b[i] = max(a[N - 1 - i], a[0]) + 1 }"), Target::cuda());
  const std::array<Array, 2> sides = {on_gpu(std::vector<float>(kCount)), on_gpu(std::vector<float>(kCount))};
  const cuda::Current api(*context);
  const cuda::Owned stream = cuda::make_stream();
  const auto steps = [&] {
    for (int i = 0; i < kSteps; ++i)
      step.run({{"a", sides[i % 2].view()}, {"b", sides[1 - i % 2].view()}}, stream.get());
  };
  steps();
  const cuda::Owned graph = capture(stream.get(), steps);
  cuda::require(api->launch_graph(graph.get(), stream.get()), "replay");
  step.check(stream.get());
  EXPECT_EQ(std::ranges::count(floats_of(sides[0]), 2 * kSteps), kCount);
}

TEST_F(CudaHost, ABadIndexLeavesTheContextWorking) {
  const Kernel gather = compile(parse(kGather), Target::cuda());
  const auto gathered = [&](const std::vector<int64_t>& at) {
    const Array indices = on_gpu(at);
    const Array out = on_gpu(std::vector<float>(at.size()));
    gather.run({{"x", x.view()}, {"at", indices.view()}, {"y", out.view()}});
    gather.check();
    return floats_of(out);
  };
  EXPECT_THAT([&] { gathered({0, 3}); }, ThrowsMessage<Error>(HasSubstr("'x'")));
  EXPECT_THAT([&] { gathered({4294967297}); }, ThrowsMessage<Error>(HasSubstr("4294967297")));
  EXPECT_THAT([&] { gathered(std::vector<int64_t>(1000000, -77)); }, ThrowsMessage<Error>(HasSubstr("-77")));
  EXPECT_THAT(gathered({2, 0}), ElementsAre(100, 1));
}

TEST_F(CudaHost, AReplayedGraphReportsEachBadIndex) {
  const cuda::Current api(*context);
  const cuda::Owned stream = cuda::make_stream();
  const Array at = on_gpu<int64_t>({0, 1, 2});
  Plan plan = compile(parse(kGather), Target::cuda()).plan({{"x", x.view()}, {"at", at.view()}});
  const cuda::Owned graph = capture(
      stream.get(), [&] { plan.run({{"x", x.view()}, {"at", at.view()}, {"y", y.view()}}, stream.get()); });
  const auto replay_with = [&](int64_t first) {
    context->upload(at.data(), &first, sizeof first, stream.get());
    cuda::require(api->launch_graph(graph.get(), stream.get()), "replay");
    plan.check(stream.get());
  };
  EXPECT_THAT([&] { replay_with(555); }, ThrowsMessage<Error>(HasSubstr("555")));
  EXPECT_THAT([&] { replay_with(666); }, ThrowsMessage<Error>(HasSubstr("666")));
  replay_with(2);
  EXPECT_THAT(floats_of(y), ElementsAre(100, 10, 100));
}

TEST_F(CudaHost, AReplayedGraphComparesThePatternEachTime) {
  const cuda::Current api(*context);
  const cuda::Owned stream = cuda::make_stream();
  Plan plan = compile(parse(kSpmv), Target::cuda()).plan({{"A", matrix.view()}, {"x", x.view()}});
  // The plan has not met this type of index before the capture.
  matrix.indices = on_gpu<int64_t>({0, 2, 1});
  const cuda::Owned graph = capture(stream.get(), [&] {
    plan.run({{"A", matrix.view()}, {"x", x.view()}, {"y", y.view()}}, stream.get());
  });
  const auto replay_with = [&](int64_t first) {
    context->upload(matrix.indices.data(), &first, sizeof first, stream.get());
    cuda::require(api->launch_graph(graph.get(), stream.get()), "replay");
    plan.check(stream.get());
  };
  replay_with(0);
  EXPECT_THAT([&] { replay_with(1); }, ThrowsMessage<Error>(HasSubstr("'A' does not have the pattern")));
  replay_with(0);
  EXPECT_THAT(floats_of(y), ElementsAre(201, 0, 30));
}

// Each element becomes the sum of its mirror image and itself, by way of a workspace as long as the tensor.
constexpr const char* kMirror = "kernel mirror(inout v: f32[T]) { v[t] = v[T - 1 - t] + v[t] }";

TEST_F(CudaHost, AGraphOutlivesTheGrowthOfItsPlansWorkspaces) {
  constexpr int kLong = 1 << 20;
  const cuda::Current api(*context);
  const cuda::Owned stream = cuda::make_stream();
  Plan plan = compile(parse(kMirror), Target::cuda()).plan({{"v", x.view()}}, {.dynamic = {"T"}});
  const size_t at_first = plan.memory_bytes();
  const Array two = on_gpu<float>({1, 2});
  const cuda::Owned graph = capture(stream.get(), [&] {
    plan.run({{"v", x.view()}}, stream.get());
    plan.run({{"v", two.view()}}, stream.get());
  });
  const Array many = on_gpu(std::vector<float>(kLong, 1));
  plan.run({{"v", many.view()}}, stream.get());
  plan.check(stream.get());
  EXPECT_EQ(plan.memory_bytes(), at_first + kLong * sizeof(float));
  cuda::require(api->launch_graph(graph.get(), stream.get()), "replay");
  plan.check(stream.get());
  EXPECT_EQ(std::ranges::count(floats_of(many), 2), kLong);
  EXPECT_THAT(floats_of(x), ElementsAre(101, 20, 101));
  EXPECT_THAT(floats_of(two), ElementsAre(3, 3));
}

TEST_F(CudaHost, GrowthDuringACaptureIsRefusedAndLeavesItWhole) {
  constexpr int kLong = 1000;
  const cuda::Current api(*context);
  const cuda::Owned stream = cuda::make_stream();
  Plan plan = compile(parse(kMirror), Target::cuda()).plan({{"v", x.view()}}, {.dynamic = {"T"}});
  const Array many = on_gpu(std::vector<float>(kLong, 1));
  const auto run_long = [&] { plan.run({{"v", many.view()}}, stream.get()); };
  const cuda::Owned short_graph = capture(stream.get(), [&] {
    EXPECT_THAT(run_long, ThrowsMessage<Error>(HasSubstr("being captured")));
    plan.run({{"v", x.view()}}, stream.get());
  });
  run_long();
  const cuda::Owned long_graph = capture(stream.get(), run_long);
  cuda::require(api->launch_graph(long_graph.get(), stream.get()), "replay");
  cuda::require(api->launch_graph(short_graph.get(), stream.get()), "replay");
  plan.check(stream.get());
  EXPECT_EQ(std::ranges::count(floats_of(many), 4), kLong);
  EXPECT_THAT(floats_of(x), ElementsAre(101, 20, 101));
}

TEST_F(CudaHost, QueuedRunsKeepTheWorkspacesThatLaterOnesOutgrow) {
  const cuda::Current api(*context);
  const cuda::Owned stream = cuda::make_stream();
  Plan plan = compile(parse(kMirror), Target::cuda()).plan({{"v", x.view()}}, {.dynamic = {"T"}});
  std::vector<Array> tensors;
  for (const size_t length : {1000, 30001, 900000, 7})
    tensors.push_back(on_gpu(std::vector<float>(length, 1)));
  constexpr size_t kDelayBytes = size_t{256} << 20;
  const std::shared_ptr<void> delay = context->allocate(kDelayBytes);
  for (int i = 0; i < 20; ++i) context->zero(delay.get(), kDelayBytes, stream.get());
  for (const Array& tensor : tensors) plan.run({{"v", tensor.view()}}, stream.get());
  const size_t while_queued = plan.memory_bytes();
  plan.check(stream.get());
  EXPECT_LT(plan.memory_bytes(), while_queued);
  for (const Array& tensor : tensors) EXPECT_THAT(floats_of(tensor), testing::Each(2));
}

TEST_F(CudaHost, AForkedChildGetsAnErrorAndItsParentGoesOn) {
  std::optional<Plan> plan = spmv_plan();
  const pid_t child = fork();
  if (child == 0) {
    try {
      plan->run({{"x", x.view()}, {"y", y.view()}});
    } catch (const Error& error) {
      plan.reset();
      _exit(std::string_view(error.what()).find("fork") != std::string_view::npos ? 0 : 2);
    }
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  plan->run({{"x", x.view()}, {"y", y.view()}});
  plan->check();
  EXPECT_THAT(floats_of(y), ElementsAre(201, 0, 30));
}

TEST_F(CudaHost, AThreadWithNoContextIsLeftWithNone) {
  cuda::Handle current = &current;
  std::thread([&] {
    Plan plan = spmv_plan();
    plan.run({{"x", x.view()}, {"y", y.view()}});
    plan.check();
    cuda::driver().current_context(&current);
  }).join();
  EXPECT_EQ(current, nullptr);
  EXPECT_THAT(floats_of(y), ElementsAre(201, 0, 30));
}

TEST_F(CudaHost, OutOfMemoryIsAnErrorToCatch) {
  const auto gpu = backend::make_cuda_backend(0, {});
  for (const bool in_stream_order : {false, true}) {
    EXPECT_THAT([&] { gpu->allocate(size_t{1} << 46, nullptr, in_stream_order); },
                ThrowsMessage<ir::UserError>(HasSubstr("out of memory")));
    EXPECT_NE(gpu->allocate(1024, nullptr, in_stream_order), nullptr);
  }
}

TEST_F(CudaHost, WorkThatCannotBeCapturedIsStillMeasured) {
  const auto gpu = backend::make_cuda_backend(0, {});
  Plan plan = spmv_plan();
  for (const bool waits : {false, true}) {
    const auto work = [&](Stream stream) {
      plan.run({{"x", x.view()}, {"y", y.view()}}, stream);
      if (waits) plan.check(stream);
    };
    EXPECT_GT(gpu->measure(work), 0);
  }
  EXPECT_THAT(floats_of(y), ElementsAre(201, 0, 30));
}

}  // namespace
}  // namespace sparloom
