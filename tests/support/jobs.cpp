#include "tests/support/jobs.h"

#include <cmath>
#include <numeric>

#include "frontend/lang/lang.h"
#include "ir/build.h"
#include "passes/pipeline.h"

namespace sparloom::test {
namespace {

ir::CountFacts count_of(int64_t count, const Job& job) {
  if (job.planned) return {{count, count}, count, count};
  return {.multiple_of = std::gcd<int64_t>(count, 8), .estimate = count};
}

ir::TensorFacts tensor_facts(const ir::Buffer& tensor, const Job& job) {
  const bool is_named = tensor && job.planned && job.constant.contains(tensor->name);
  if (!tensor || !ir::pattern_of(tensor)) return {.constant = is_named};
  const auto extent = [&](int axis) {
    return static_cast<double>(job.sizes.at(ir::as_var(tensor->shape[axis])->name));
  };
  ir::TensorFacts facts = {.constant = is_named || (job.planned && ir::pattern_of(tensor) == tensor),
                           .entries = count_of(std::llround(extent(0) * extent(1) * job.density), job)};
  for (int axis = 0; axis < 2 && job.planned; ++axis) {
    const double mean = extent(axis) * job.density;
    facts.lines[axis] = {
        .longest = std::llround(mean * job.skew), .deviation = mean * (job.skew - 1) / 8, .cover_all = true};
  }
  return facts;
}

std::string text_of(const std::vector<ir::NestSchedule>& schedules) {
  std::string text;
  for (const ir::NestSchedule& schedule : schedules) {
    text += "nest\n";
    for (const ir::Rewrite& rewrite : schedule.rewrites) text += ir::to_text(rewrite) + "\n";
  }
  return text;
}

}  // namespace

ir::Module compiled_for(const std::string& kernel, const Job& job, std::string_view last) {
  const ir::Program program = lang::parse_program(kernel, "test.loom");
  ir::Facts facts = {.planned = job.planned};
  for (const ir::Var& size : program.sizes) facts.sizes.push_back(count_of(job.sizes.at(size->name), job));
  for (const ir::Parameter& parameter : program.parameters)
    facts.tensors.push_back(tensor_facts(parameter.tensor, job));
  return passes::compile(program, facts,
                         {.backend = job.backend,
                          .deterministic = job.deterministic,
                          .verify_passes = true,
                          .gpu = {.architecture = job.architecture}},
                         last);
}

std::string schedule_for(const std::string& kernel, const Job& job) {
  return text_of(compiled_for(kernel, job).schedules);
}

std::string strategy_for(const std::string& kernel, const Job& job) {
  std::vector<ir::NestSchedule> schedules = compiled_for(kernel, job).schedules;
  for (ir::NestSchedule& schedule : schedules) {
    for (ir::Rewrite& rewrite : schedule.rewrites) {
      for (ir::Rewrite::Argument& argument : rewrite.arguments) {
        auto* word = std::get_if<std::string>(&argument);
        if (word != nullptr && word->find('.') == std::string::npos) word->assign(1, '_');
      }
    }
  }
  return text_of(schedules);
}

}  // namespace sparloom::test
