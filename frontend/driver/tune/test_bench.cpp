#include "frontend/driver/tune/test_bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "frontend/driver/call/layout.h"
#include "frontend/driver/call/transfer.h"
#include "frontend/driver/compile/stopwatch.h"

namespace sparloom::driver {
namespace {

constexpr size_t kMadeUpElements = 65521;  // a prime, so that rows differ
constexpr size_t kSamples = 16;
constexpr size_t kSampleBytes = 32 << 10;

double float_at(const std::vector<char>& bytes, size_t at, Type type) {
  const auto read = [&](auto value) {
    std::memcpy(&value, bytes.data() + at * sizeof(value), sizeof(value));
    return value;
  };
  if (type == Type::f64) return read(0.0);
  return type == Type::f32 ? read(0.0F) : ir::half_value(ir_type(type), read(uint16_t{0}));
}

// Relative to the largest result.
double tolerance_of(Type type) { return type == Type::f64 ? 1e-9 : type == Type::f32 ? 1e-3 : 2e-2; }

bool agree(const std::vector<char>& got, const std::vector<char>& expected, Type type) {
  if (got == expected) return true;
  if (!ir::is_float(ir_type(type))) return false;
  const size_t count = expected.size() / size_in_bytes(type);
  double largest = 0;
  for (size_t at = 0; at < count; ++at) {
    const double value = float_at(expected, at, type);
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  for (size_t at = 0; at < count; ++at) {
    const double left = float_at(got, at, type);
    const double right = float_at(expected, at, type);
    const bool same = left == right || (std::isnan(left) && std::isnan(right));
    if (!same && !(std::abs(left - right) <= tolerance_of(type) * largest)) return false;
  }
  return true;
}

}  // namespace

TestBench::TestBench(Compiler& compiler, Planner& planner, Binding binding, Stream stream)
    : compiler_(compiler),
      planner_(planner),
      backend_(compiler.backend()),
      binding_(std::move(binding)),
      stream_(stream),
      faults_(backend_.make_fault_channel()) {
  const Signature& signature = compiler.signature();
  for (int at = 0; at < signature.count(); ++at) {
    Bound& bound = binding_.parameters[at];
    const Parameter::Role role = signature.parameters[at].role;
    if (!bound.given) bound.scalar = {1, 1};
    bound.shaped = true;
    if (!signature.has_values(at)) continue;
    if (!bound.given && role != Parameter::Role::output)
      bound.values = scratch_.emplace_back(made_up(bound.values));
    if (role == Parameter::Role::inout) initial_[at] = bound.values;
    if (role == Parameter::Role::input) continue;
    // Room for the same misalignment as the argument has.
    const size_t shift = reinterpret_cast<uintptr_t>(stretch_of(bound.values).start) % ir::kAccessBytes;
    const std::shared_ptr<void> memory =
        backend_.allocate(stretch_of(bound.values).bytes + shift, stream_, false);
    bound.values.data = static_cast<char*>(memory.get()) + shift -
                        offsets_of(bound.values).low * size_in_bytes(bound.values.type);
    scratch_.emplace_back(bound.values, memory);
  }
}

Array TestBench::made_up(const DenseView& layout) {
  Array array = allocate_like(backend_, layout, stream_);
  const Stretch all = stretch_of(array);
  if (all.bytes == 0) return array;
  const ir::Type type = ir_type(layout.type);
  if (!ir::is_float(type)) {
    backend_.zero(all.start, all.bytes, stream_);
    return array;
  }
  const size_t element_bytes = ir::size_in_bytes(type);
  std::vector<char> block(std::min(all.bytes, kMadeUpElements * element_bytes));
  for (size_t at = 0; at < block.size() / element_bytes; ++at) {
    const uint64_t bits =
        runtime::scalar_bits(type, {0, 0.5 + static_cast<double>(at * at * 7919 % 1021) / 2042});
    std::memcpy(&block[at * element_bytes], &bits, element_bytes);
  }
  backend_.upload(all.start, block.data(), block.size(), stream_);
  for (size_t done = block.size(); done < all.bytes; done *= 2) {
    backend_.copy(all.start + done, all.start, std::min(done, all.bytes - done), stream_);
  }
  return array;
}

// So that a variant gets no credit for what the one before it wrote.
void TestBench::reset_outputs() {
  for (int at = 0; at < compiler_.signature().count(); ++at) {
    const Stretch target = stretch_of(binding_.parameters[at].values);
    if (!compiler_.signature().is_written(at) || target.bytes == 0) continue;
    if (const auto initial = initial_.find(at); initial != initial_.end()) {
      backend_.copy(target.start, stretch_of(initial->second).start, target.bytes, stream_);
    } else {
      backend_.zero(target.start, target.bytes, stream_);
    }
  }
}

std::vector<char> TestBench::sample(const DenseView& view) {
  const Stretch all = stretch_of(view);
  std::vector<char> bytes(std::min(all.bytes, kSamples * kSampleBytes));
  if (bytes.size() == all.bytes) {
    if (all.bytes > 0) backend_.download(bytes.data(), all.start, all.bytes, stream_);
    return bytes;
  }
  const size_t last = all.bytes - kSampleBytes;
  for (size_t at = 0; at < kSamples; ++at) {
    const size_t offset = at + 1 == kSamples ? last : last / (kSamples - 1) / 8 * 8 * at;
    backend_.download(&bytes[at * kSampleBytes], all.start + offset, kSampleBytes, stream_);
  }
  return bytes;
}

void TestBench::finish() {
  backend_.synchronize(stream_);
  faults_->throw_if_faulted(stream_);
}

TestBench::Trial TestBench::start(const Compiled& compiled) {
  Trial trial = {planner_.prepare(compiled.module, binding_)};
  trial.launcher = std::make_unique<Launcher>(
      make_launcher(compiler_, compiled, Launcher::Phase::Run, binding_, trial.resources));
  reset_outputs();
  make_launcher(compiler_, compiled, Launcher::Phase::Setup, binding_, trial.resources)
      .run(*faults_, stream_);
  finish();
  const Stopwatch stopwatch;
  trial.launcher->run(*faults_, stream_);
  finish();
  trial.first_run_seconds = stopwatch.seconds();
  for (int at = 0; at < compiler_.signature().count(); ++at) {
    if (compiler_.signature().is_written(at)) trial.results[at] = sample(binding_.parameters[at].values);
  }
  return trial;
}

double TestBench::measure(Trial& trial) {
  const double seconds = backend_.measure([&](Stream stream) { trial.launcher->run(*faults_, stream); });
  finish();
  return seconds;
}

std::string TestBench::difference(const Results& got, const Results& expected) const {
  for (const auto& [parameter, bytes] : expected) {
    const Parameter& declared = compiler_.signature().parameters[parameter];
    if (!agree(got.at(parameter), bytes, declared.type)) {
      return fmt::format("its '{}' differs from the automatic schedule's", declared.name);
    }
  }
  return {};
}

}  // namespace sparloom::driver
