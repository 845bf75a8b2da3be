// Runs hand-written launches on the GPU, against the simulator. With no GPU they are still simulated and
// compiled.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "frontend/backend/backend.h"
#include "ir/evaluate.h"
#include "ir/text/parse.h"
#include "ir/verify.h"
#include "runtime/cuda/compiler.h"

namespace sparloom::backend {
namespace {

constexpr int kEdges = 24;

// Every launch here takes these four buffers.
struct Arrays {
  std::vector<double> reals = {0,      -0.0,    1,     -1,         0.5,      -2.5,      127.9, -128.9,
                               255.5,  300,     2049,  2051,       65520,    0x1p31,    -3e10, 1e19,
                               -1e300, 0x1p-25, 1e-40, 257.000001, INFINITY, -INFINITY, NAN,   1 + 0x1p-23};
  std::vector<int64_t> integers = {0,         1,         -1,      2,           -2,        3,
                                   -7,        7,         31,      63,          100,       -100,
                                   127,       -128,      255,     256,         INT32_MAX, INT32_MIN,
                                   INT64_MAX, INT64_MIN, 1 << 24, 0x100000001, 16777217,  -65537};
  std::vector<double> real_out;
  std::vector<int64_t> integer_out;
};

struct Case {
  std::string declarations;  // the grid and the block
  std::string body;
  size_t outputs = 0;

  ir::Launch launch() const {
    ir::Launch parsed = ir::parse_launch(
        fmt::format("launch test buffer reals: f64[{0}] buffer integers: i64[{0}] buffer real_out: f64[{1}]\n"
                    "buffer integer_out: i64[{1}] {2}\n"
                    "prefetch reals[0] prefetch integers[0] prefetch real_out[0] prefetch integer_out[0] {3}",
                    kEdges, outputs, declarations, body));
    ir::verify_finished(parsed, ir::Backend::Cuda);
    return parsed;
  }
};

// Any further buffer is a zeroed workspace of 64 elements.
Arrays run_on(Backend& backend, const Case& test) {
  const ir::Launch launch = test.launch();
  Arrays arrays = {.real_out = std::vector<double>(test.outputs),
                   .integer_out = std::vector<int64_t>(test.outputs)};
  std::vector<int64_t> zeros(64);
  std::vector<std::pair<void*, size_t>> host = {{arrays.reals.data(), kEdges},
                                                {arrays.integers.data(), kEdges},
                                                {arrays.real_out.data(), test.outputs},
                                                {arrays.integer_out.data(), test.outputs}};
  host.resize(launch.buffers.size(), {zeros.data(), zeros.size()});
  std::vector<std::shared_ptr<void>> memory;
  std::vector<uint64_t> arguments;
  std::vector<ir::Interval> bounds;
  for (const auto& [data, count] : host) {
    memory.push_back(backend.allocate(8 * count, nullptr, false));
    backend.upload(memory.back().get(), data, 8 * count, nullptr);
    arguments.push_back(reinterpret_cast<uintptr_t>(memory.back().get()));
    bounds.push_back({0, static_cast<int64_t>(count) - 1});
  }
  const auto faults = backend.make_fault_channel();
  const auto executable = backend.load(launch);
  executable->run({{ir::evaluate(launch.grid[0], {}), 1, 1}, arguments, bounds, faults.get()});
  for (const int output : {2, 3})
    backend.download(host[output].first, memory[output].get(), 8 * test.outputs, nullptr);
  faults->throw_if_faulted(nullptr);
  return arrays;
}

void expect_agreement(const Case& test, const std::function<std::string(size_t)>& describe = {}) {
  const Arrays want = run_on(*make_sim_backend({}), test);
  const auto gpu = make_cuda_backend(0, {});
  if (const std::string obstacle = cuda_obstacle(); !obstacle.empty()) {
    if (runtime::cuda::compiler_obstacle().empty()) gpu->source(std::vector{test.launch()}, "ptx");
    GTEST_SKIP() << obstacle;
  }
  const Arrays got = run_on(*gpu, test);
  int mismatches = 0;
  for (size_t i = 0; i < test.outputs && mismatches < 20; ++i) {
    const bool both_nan = std::isnan(got.real_out[i]) && std::isnan(want.real_out[i]);
    if ((both_nan || got.real_out[i] == want.real_out[i]) && got.integer_out[i] == want.integer_out[i])
      continue;
    ++mismatches;
    ADD_FAILURE() << fmt::format("{}: got {} and {}, not {} and {}",
                                 describe ? describe(i) : std::to_string(i), got.real_out[i],
                                 got.integer_out[i], want.real_out[i], want.integer_out[i]);
  }
}

const std::vector<std::string> kTypes = {"bool", "i8",  "u8",  "i16",  "u16", "i32",
                                         "u32",  "i64", "f16", "bf16", "f32", "f64"};

bool is_real(const std::string& type) { return ir::is_float(*ir::type_named(type)); }

std::string output(const std::string& type, const std::string& index, const std::string& value) {
  return is_real(type) ? fmt::format("real_out[{}] = f64({})\n", index, value)
                       : fmt::format("integer_out[{}] = i64({})\n", index, value);
}

std::vector<std::string> operations_on(const std::string& type) {
  const ir::Type element = *ir::type_named(type);
  if (ir::is_half(element)) return {};
  std::vector<std::string> list = {"min(x, y)", "max(x, y)", "x < y", "x <= y", "x == y", "x != y"};
  if (element == ir::Type::Bool) return list;
  list.insert(list.end(), {"-x", "abs(x)", "x +% y", "x -% y", "x *% y"});
  if (is_real(type)) {
    list.insert(list.end(), {"x / y", "sqrt(x)", "floor(x)", "ceil(x)", "round(x)", "1.0 / (x * -0.0)",
                             "x * 1.0000001", "x * 1e-40"});
    return list;
  }
  const std::string count = fmt::format("(y & {})", 8 * ir::size_in_bytes(element) - 1);
  list.insert(list.end(), {"select(y != 0, x /% y, x)", "select(y != 0, x %% y, x)", "x <<% " + count,
                           "x >>% " + count, "x ^ y | 1", "pow(x, y)", "x *% x >>% 1"});
  return list;
}

TEST(CudaLaunches, OperatorsAndCastsAgreeOnEveryPairOfEdgeValues) {
  Case test = {fmt::format("block.x b < {0} thread.x t < {0}", kEdges)};
  std::vector<std::string> labels;
  for (const std::string& type : kTypes) {
    test.body +=
        fmt::format("let x = {0}({1}[b]) let y = {0}({1}[t])\n", type, is_real(type) ? "reals" : "integers");
    const auto add = [&](const std::string& result, const std::string& value) {
      test.body +=
          output(result, fmt::format("({} * {} + b) * {} + t", labels.size(), kEdges, kEdges), value);
      labels.push_back(type + ": " + value);
    };
    for (const std::string& value : operations_on(type)) add(type, value);
    for (const std::string& target : kTypes) add(target, target + "(x)");
  }
  test.outputs = labels.size() * kEdges * kEdges;
  expect_agreement(test, [&](size_t i) {
    return fmt::format("{} on edges {} and {}", labels[i / kEdges / kEdges], i / kEdges % kEdges, i % kEdges);
  });
}

TEST(CudaLaunches, AtomicsOfEveryTypeLeaveTheirNeighboursAlone) {
  Case test = {"thread.x t < 96"};
  for (const std::string& type : kTypes) {
    const std::string wide(ir::name_of(ir::compute_type(*ir::type_named(type))));
    test.body += fmt::format(
        "shared cells: {0}[16] if t < 16 {{ cells[t] = {0}(0) }} sync block\n"
        "cells[t % 3] += {1}(t % 5) @atomic\n"
        "cells[4 + t % 3] max= {1}(t - 48) @atomic\n"
        "cells[8 + t % 3] min= {1}(t - 48) @atomic\n"
        "cells[13] max= {1}(reals[t % {2}]) @atomic sync block\n"
        "if t < 16 {{ {3} }}\n",
        type, wide, kEdges, output(type, fmt::format("{} + t", test.outputs), "cells[t]"));
    test.outputs += 16;
  }
  expect_agreement(test, [](size_t i) { return fmt::format("{} cell {}", kTypes[i / 16], i % 16); });
}

TEST(CudaLaunches, GroupsNarrowerThanAWarpDivergeFreely) {
  expect_agreement({"thread.x lane < 8 thread.y group < 5", R"(
    let t = group * 8 + lane
    shared cells: i64[40]
    for round in 0..group + 1 {
      cells[t] = integer_out[t] + shuffle(t * 5000000000, 4, 8) + i64(vote(t == 17, 8)) + i64(shuffle(i8(-t), 1, 2))
      sync 8
      integer_out[t] = cells[t ^ 3]
      real_out[t] = f64(shuffle(f16(t), 2, 4))
      sync 8
    }
    real_out[t] += f64(vote(t == 39, 1024)) + f64(vote(t == 33, 32)))",
                    40});
}

TEST(CudaLaunches, TheLastToArriveSeesEveryBlocksWork) {
  expect_agreement({"buffer count: i32[64] buffer parts: f32[64] @coherent block.x b < 64", R"(
    parts[b] = f32(b)
    arrive count[0] of 64 {
      for i in 0..64 step 4 {
        local four: f32[4]
        copy 4 four[0] = parts[i]
        real_out[0] += f64(four[0] + four[1] + four[2] + four[3])
      }
    })",
                    1});
}

TEST(CudaLaunches, SharedMemoryPast48KbWorks) {
  expect_agreement({"thread.x t < 64", R"(
    shared first: u8[3] shared large: i64[7680]
    if t < 3 { first[t] = u8(t + 1) }
    large[t * 120] = t sync block
    integer_out[t] = large[(63 - t) * 120] * i64(first[t % 3]))",
                    64});
}

}  // namespace
}  // namespace sparloom::backend
