#include "tests/support/calls.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>

#include "frontend/driver/compile/compiler.h"
#include "frontend/driver/tools/explain.h"
#include "sparloom/program.h"
#include "sparloom/tools.h"
#include "tests/support/arguments.h"

namespace sparloom::test {

const char* name_of(Mode mode) {
  return mode == Mode::Direct ? "direct" : mode == Mode::Planned ? "planned" : "planned with constants";
}

Call::Call(Kernel kernel, const Inputs& inputs) : kernel_(std::move(kernel)), inputs_(inputs) {
  for (const auto& [name, input] : inputs_) {
    if (const auto* tensor = std::get_if<Dense>(&input)) arguments_.emplace_back(name, place(name, *tensor));
    if (const auto* integer = std::get_if<int64_t>(&input)) arguments_.emplace_back(name, *integer);
    if (const auto* real = std::get_if<double>(&input)) arguments_.emplace_back(name, *real);
    if (const auto* matrix = std::get_if<Matrix>(&input)) {
      arguments_.emplace_back(
          name, SparseView{matrix->format, matrix->rows, matrix->columns,
                           place(name + ".offsets", vector_of(matrix->offset_type, matrix->offsets)),
                           place(name + ".indices", vector_of(matrix->index_type, matrix->indices)),
                           place(name, vector_of(matrix->type, matrix->values))});
    }
  }
  for (const auto& [name, tensor] : tensors_) unchanging_[name] = tensor.read();
  for (const Parameter& parameter : kernel_.parameters()) {
    if (parameter.role != Parameter::Role::input) unchanging_.erase(parameter.name);
    if (parameter.role != Parameter::Role::output || inputs_.contains(parameter.name)) continue;
    const Dense output = {parameter.type, kernel_.shape_of(parameter.name, arguments_)};
    arguments_.emplace_back(parameter.name, place(parameter.name, output));
  }
}

const DenseView& Call::place(const std::string& name, const Dense& tensor) {
  return tensors_.emplace(name, Placed(tensor, kernel_.target().device())).first->second.view();
}

std::vector<Argument> Call::arguments(const std::vector<std::string>& without) const {
  return all_but(arguments_, without);
}

std::vector<std::string> Call::input_names() const { return names_of_inputs(kernel_); }

void Call::run(Mode mode) const {
  if (mode == Mode::Direct) {
    kernel_.run(arguments_);
    kernel_.check();
  } else {
    const std::vector<std::string> constants =
        mode == Mode::Constant ? input_names() : std::vector<std::string>();
    Plan plan = kernel_.plan(arguments_, {.constant = constants});
    const std::vector<Argument> rest = arguments(constants);
    plan.run(rest);
    plan.check();
  }
  if (kernel_.target().kind == Target::Kind::sim && !backend::cuda_obstacle().empty()) compile_cuda(mode);
}

void Call::compile_cuda(Mode mode) const {
  static std::set<std::string> compiled;
  const PlanOptions options = {.constant =
                                   mode == Mode::Constant ? input_names() : std::vector<std::string>()};
  const tools::Variant variant = mode == Mode::Direct ? tools::Variant::direct(kernel_, arguments_)
                                                      : tools::Variant::planned(kernel_, arguments_, options);
  const ir::Module& module = variant.state().report.compiled->module;
  const std::vector<ir::Launch> launches = module.launches();
  const auto cuda = backend::make_cuda_backend(0, {});
  if (launches.empty() || !compiled.insert(cuda->source(launches, "")).second) return;
  try {
    EXPECT_NE(cuda->source(launches, "ptx").find(".entry"), std::string::npos);
  } catch (const ir::UserError& error) {
    if (error.kind != ir::ErrorKind::Unavailable) throw;
  }
}

void Call::expect(const Outputs& expected, double tolerance) const {
  for (const auto& [name, tensor] : tensors_) {
    SCOPED_TRACE(name);
    const Numbers got = tensor.read();
    if (unchanging_.contains(name)) expect_close(got, unchanging_.at(name));
  }
  for (const auto& [name, values] : expected) {
    SCOPED_TRACE(name);
    expect_close(read(name), values, tolerance);
  }
}

Outputs outputs_on_cpu(const std::string& text, const Inputs& inputs) {
  const Kernel plain = compile(parse(text), Target::cpu());
  const Call call(plain, inputs);
  call.run(Mode::Direct);
  Outputs outputs;
  for (const Parameter& parameter : plain.parameters()) {
    if (parameter.role != Parameter::Role::input) outputs[parameter.name] = call.read(parameter.name);
  }
  return outputs;
}

void expect_close(const Numbers& got, const Numbers& expected, double tolerance) {
  ASSERT_EQ(got.size(), expected.size());
  double largest = 0;
  for (const double value : expected)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (size_t at = 0; at < got.size(); ++at) {
    const bool same = got[at] == expected[at] || (std::isnan(got[at]) && std::isnan(expected[at]));
    if (!same && !(std::abs(got[at] - expected[at]) <= tolerance * largest)) {
      FAIL() << "element " << at << " is " << got[at] << ", not " << expected[at];
    }
  }
}

void expect_error(Error::Kind kind, const std::vector<std::string>& words,
                  const std::function<void()>& work) {
  try {
    work();
    ADD_FAILURE() << "no error; expected one with " << testing::PrintToString(words);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    std::istringstream report(error.what());
    std::string said;
    for (std::string line; std::getline(report, line);) {
      if (!line.starts_with("  ")) said += line + "\n";
    }
    for (const std::string& word : words) {
      EXPECT_NE(said.find(word), std::string::npos) << "no \"" << word << "\" in:\n" << error.what();
    }
  }
}

std::string example(const std::string& name) {
  std::ifstream file("examples/" + name + ".loom");
  if (!file) throw std::runtime_error("tests must run in the project's root folder");
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string obstacle_to(Target target) {
  if (target.kind == Target::Kind::cuda) return backend::cuda_obstacle();
#ifndef SPARLOOM_WITH_LLVM
  if (target.kind == Target::Kind::cpu) return "this build has no LLVM";
#endif
  return {};
}

bool runs_huge_tests() { return std::getenv("SPARLOOM_HUGE_TESTS") != nullptr; }

void OnEveryTarget::SetUp() {
  if (const std::string obstacle = obstacle_to(target()); !obstacle.empty()) GTEST_SKIP() << obstacle;
}

Kernel OnEveryTarget::kernel(const std::string& text, const CompileOptions& options) {
  return compile(parse(text, "test.loom"), target(), options);
}

void OnEveryTarget::expect_outputs(const Kernel& kernel, const Inputs& inputs, const Outputs& expected,
                                   double tolerance) {
  for (const Mode mode : kModes) {
    SCOPED_TRACE(name_of(mode));
    const Call call(kernel, inputs);
    try {
      call.run(mode);
      call.expect(expected, tolerance);
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }
}

void OnEveryTarget::expect_refusal(const Kernel& kernel, const Inputs& inputs, Error::Kind kind,
                                   const std::vector<std::string>& words) {
  for (const Mode mode : kModes) {
    SCOPED_TRACE(name_of(mode));
    const Call call(kernel, inputs);
    expect_error(kind, words, [&] { call.run(mode); });
    call.expect({});
  }
}

std::string target_name(const testing::TestParamInfo<Target::Kind>& info) {
  return info.param == Target::Kind::cpu ? "cpu" : info.param == Target::Kind::sim ? "sim" : "cuda";
}

}  // namespace sparloom::test
