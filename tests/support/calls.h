// Runs kernels through the public interface, on every target and in every way of calling them.
#pragma once

#include <gtest/gtest.h>

#include <map>

#include "sparloom/kernel.h"
#include "tests/support/tensors.h"

namespace sparloom::test {

using Inputs = std::map<std::string, std::variant<Dense, Matrix, int64_t, double>>;
using Outputs = std::map<std::string, Numbers>;

enum class Mode : uint8_t {
  Direct,
  Planned,
  Constant,  // planned, with every input constant
};
constexpr std::array<Mode, 3> kModes = {Mode::Direct, Mode::Planned, Mode::Constant};
const char* name_of(Mode mode);

// The arguments of one call, in fenced memory. Outputs that `inputs` does not give start as NaN.
class Call {
 public:
  Call(Kernel kernel, const Inputs& inputs);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  std::vector<Argument> arguments(const std::vector<std::string>& without = {}) const;
  std::vector<std::string> input_names() const;
  const DenseView& view(const std::string& name) const { return tensors_.at(name).view(); }
  Numbers read(const std::string& name) const { return tensors_.at(name).read(); }

  // Runs and checks. The simulator stands in for a missing GPU by also compiling the variant's CUDA.
  void run(Mode mode) const;
  // Also checks every fence, and that no input changed.
  void expect(const Outputs& expected, double tolerance = 0) const;

 private:
  const DenseView& place(const std::string& name, const Dense& tensor);
  void compile_cuda(Mode mode) const;

  Kernel kernel_;
  Inputs inputs_;
  std::map<std::string, Placed> tensors_;
  std::map<std::string, Numbers> unchanging_;
  std::vector<Argument> arguments_;
};

// What a direct call gives there.
Outputs outputs_on_cpu(const std::string& text, const Inputs& inputs);

// `tolerance` is relative to the largest finite number expected. NaN equals NaN.
void expect_close(const Numbers& got, const Numbers& expected, double tolerance = 0);
// Fails unless `work` throws an Error of this kind whose first line and notes have all the words.
void expect_error(Error::Kind kind, const std::vector<std::string>& words, const std::function<void()>& work);

std::string example(const std::string& name);
// Why the target cannot be used here; else nothing.
std::string obstacle_to(Target target);
// Tests that take gigabytes or minutes run only if SPARLOOM_HUGE_TESTS is set.
bool runs_huge_tests();

class OnEveryTarget : public testing::TestWithParam<Target::Kind> {
 protected:
  void SetUp() override;

  static Target target() { return {GetParam()}; }
  static Kernel kernel(const std::string& text, const CompileOptions& options = {});
  // These two try every mode.
  static void expect_outputs(const Kernel& kernel, const Inputs& inputs, const Outputs& expected,
                             double tolerance = 0);
  static void expect_refusal(const Kernel& kernel, const Inputs& inputs, Error::Kind kind,
                             const std::vector<std::string>& words);
};

std::string target_name(const testing::TestParamInfo<Target::Kind>& info);

}  // namespace sparloom::test

#define SPARLOOM_ON_EVERY_TARGET(Suite)                                                              \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                                  \
                           testing::Values(sparloom::Target::Kind::cpu, sparloom::Target::Kind::sim, \
                                           sparloom::Target::Kind::cuda),                            \
                           sparloom::test::target_name)
