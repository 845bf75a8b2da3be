// Takes every example through every pass, and its CUDA through NVRTC.
#include <elf.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "codegen/cuda/cuda.h"
#include "frontend/backend/gpu_machines.h"
#include "frontend/driver/tools/explain.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "passes/pipeline.h"
#include "runtime/cuda/compiler.h"
#include "sparloom/program.h"
#include "tests/support/nvrtc.h"

namespace sparloom {
namespace {

std::vector<std::string> example_names() {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("examples", ignored)) {
    if (entry.path().extension() == ".loom") names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

class Example : public ::testing::TestWithParam<std::string> {
 protected:
  // The direct variant and the planned one, for typical arguments.
  static std::vector<driver::Report> variants(Target target, const CompileOptions& options = {}) {
    const Kernel kernel = compile(load("examples/" + GetParam() + ".loom"), target, options);
    return {tools::Variant::direct(kernel).state().report,
            tools::Variant::planned(kernel, {}).state().report};
  }
};

std::string text_of(const ir::Module& module) { return ir::print(module, {.spans = true}); }

TEST_P(Example, GoesOnFromTheTextAfterEveryStage) {
  std::vector<Target> targets = {Target::cuda()};
#ifdef SPARLOOM_WITH_LLVM
  targets.push_back(Target::cpu());
#endif
  for (const Target target : targets) {
    for (const driver::Report& report : variants(target)) {
      const auto& [program, facts, finished, setup, run, stand_ins] = *report.compiled;
      const ir::Program read = ir::parse_program(ir::print(program, {.spans = true}));
      ir::Module module = passes::compile(read, facts, report.options, "specialise");
      const std::vector<std::string> stages = passes::stage_names();
      for (size_t done = 1; done + 1 < stages.size(); ++done) {
        const std::string readable = ir::print(module);
        ASSERT_EQ(ir::print(ir::parse_module(readable)), readable) << stages[done];
        module =
            passes::resume(ir::parse_module(text_of(module)), report.options, stages[done], stages[done + 1]);
      }
      EXPECT_EQ(text_of(module), text_of(finished));
    }
  }
}

TEST_P(Example, GivesTheSameSourceFromItsStoredModule) {
  for (const driver::Report& report : variants(Target::cuda())) {
    const ir::Module& module = report.compiled->module;
    EXPECT_EQ(codegen::cuda::generate(ir::parse_module(text_of(module)).launches()).text,
              codegen::cuda::generate(module.launches()).text);
  }
}

template <class T>
T read_at(const std::string& bytes, size_t offset) {
  T value = {};
  std::memcpy(&value, bytes.substr(offset, sizeof value).data(), sizeof value);
  return value;
}

// How many of an sm_90 CUBIN's kernels wait for the stream before their first load from global memory.
size_t kernels_that_wait_first(const std::string& cubin) {
  constexpr int kOpcodeBits = 0xfff, kWait = 0x82e, kLoad = 0x981, kInstructionBytes = 16;
  const auto file = read_at<Elf64_Ehdr>(cubin, 0);
  size_t count = 0;
  for (size_t index = 0; index < file.e_shnum; ++index) {
    const auto section = read_at<Elf64_Shdr>(cubin, file.e_shoff + index * file.e_shentsize);
    if ((section.sh_flags & SHF_EXECINSTR) == 0) continue;
    int opcode = 0;
    for (size_t at = 0; at < section.sh_size && opcode != kWait && opcode != kLoad; at += kInstructionBytes) {
      opcode = read_at<uint16_t>(cubin, section.sh_offset + at) & kOpcodeBits;
    }
    count += opcode == kWait ? 1 : 0;
  }
  return count;
}

TEST_P(Example, CompilesWithNvrtcAndLoadsNothingBeforeItWaits) {
  if (const std::string obstacle = runtime::cuda::compiler_obstacle(); !obstacle.empty())
    GTEST_SKIP() << obstacle;
  std::vector<ir::Launch> launches;
  for (const driver::Report& report : variants(Target::cuda())) {
    for (ir::Launch& launch : report.compiled->module.launches()) launches.push_back(std::move(launch));
  }
  const std::string cubin =
      runtime::cuda::compile_image({codegen::cuda::generate(launches).text, GetParam(), {90}});
  EXPECT_EQ(kernels_that_wait_first(cubin), launches.size());
}

TEST_P(Example, FitsAndCompilesForEveryKnownGpu) {
  std::string untried;
  for (const ir::GpuMachine& gpu : backend::known_gpus()) {
    SCOPED_TRACE(gpu.name);
    std::vector<ir::Launch> launches;
    for (const driver::Report& report : variants(Target::cuda(), {.arch = backend::architecture_name(gpu)})) {
      EXPECT_EQ(report.options.gpu, gpu);
      for (ir::Launch& launch : report.compiled->module.launches()) {
        EXPECT_LE(ir::shared_bytes(launch, 16), gpu.shared_bytes);
        EXPECT_LE(launch.threads(), 1024);
        launches.push_back(std::move(launch));
      }
    }
    if (const std::string obstacle = test::obstacle_to_architecture(gpu.architecture); !obstacle.empty()) {
      untried += obstacle + "\n";
      continue;
    }
    const runtime::cuda::Compilation compilation = {
        codegen::cuda::generate(launches).text, GetParam(), {gpu.architecture}};
    EXPECT_TRUE(
        runtime::cuda::cached_image(compilation, runtime::DiskCache::from_environment()).starts_with(ELFMAG));
  }
  if (!untried.empty()) GTEST_SKIP() << untried;
}

INSTANTIATE_TEST_SUITE_P(All, Example, ::testing::ValuesIn(example_names()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace sparloom
