#include "frontend/driver/plan/shared_tables.h"

#include <algorithm>

#include "frontend/driver/run/planner.h"
#include "ir/build.h"
#include "ir/text/print.h"
#include "passes/analysis/estimates.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {
namespace {

// The set-up, less the workspaces that it does not touch.
std::vector<ir::Step> lasting_steps(const ir::Module& module) {
  std::vector<ir::Step> steps = module.setup;
  std::erase_if(steps, [&](const ir::Step& step) {
    const auto* workspace = std::get_if<ir::Workspace>(&step);
    return workspace != nullptr && !takes(module.setup, workspace->buffer);
  });
  return steps;
}

// What the set-up makes, in order, with null ones in their places.
struct Products {
  explicit Products(const ir::Module& module) {
    for (const ir::Step& step : lasting_steps(module)) {
      if (const auto* workspace = std::get_if<ir::Workspace>(&step)) tables.push_back(workspace->buffer);
      if (const auto* inspection = std::get_if<ir::Inspection>(&step)) {
        std::ranges::copy(inspect::tables_of(*inspection), std::back_inserter(tables));
        std::ranges::copy(inspect::counts_of(*inspection), std::back_inserter(counts));
      }
    }
  }

  std::vector<ir::Buffer> tables;
  std::vector<ir::Var> counts;
};

std::string text_of_setup(const ir::Module& module) {
  const runtime::ForkGuard guard;
  ir::Module setup = {.planned = true, .setup = lasting_steps(module)};
  for (ir::Inspection& inspection : ir::steps_of<ir::Inspection>(setup.setup)) {
    // A ragged tensor's alignment makes no difference to where its blocks start.
    if (auto* blocks = std::get_if<ir::SumExtents>(&inspection)) blocks->values = {};
  }
  return ir::print(setup);
}

bool reads_constant(const ir::Module& module, int parameter) {
  return std::ranges::any_of(module.arrays, [&](const ir::ArrayBinding& array) {
    return array.parameter == parameter && array.buffer->constant && takes(module.run, array.buffer);
  });
}

// A plan keeps only the tables and the constants that the runs of `first` take.
bool can_follow(const Signature& signature, const ir::Module& other, const ir::Module& first) {
  if (text_of_setup(other) != text_of_setup(first)) return false;
  const Products theirs(other);
  const Products ours(first);
  for (size_t at = 0; at < theirs.tables.size(); ++at) {
    if (takes(other.run, theirs.tables[at]) && !takes(first.run, ours.tables[at])) return false;
  }
  for (int at = 0; at < signature.count(); ++at) {
    if (reads_constant(other, at) && !reads_constant(first, at)) return false;
  }
  const std::vector<int> fixed = scalars_fixed_by(signature, first);
  return std::ranges::all_of(scalars_fixed_by(signature, other),
                             [&](int at) { return std::ranges::count(fixed, at) > 0; });
}

}  // namespace

std::vector<ir::Workspace> scratch_of(const ir::Module& module) {
  std::vector<ir::Workspace> scratch;
  for (const ir::Workspace& workspace : ir::steps_of<ir::Workspace>(module.setup)) {
    if (takes(module.run, workspace.buffer) && !takes(module.setup, workspace.buffer))
      scratch.push_back(workspace);
  }
  return scratch;
}

void require_fixed_setup(const ir::Module& module) {
  const auto require_fixed = [](const auto& exprs) {
    if (std::ranges::any_of(exprs,
                            [](const ir::Expr& expr) { return expr && passes::uses_dynamic_size(expr); }))
      throw ir::InternalError("a plan's set-up depends on a dynamic size");
  };
  for (const ir::Buffer& table : Products(module).tables) {
    if (table) require_fixed(table->shape);
  }
  for (const ir::Inspection& inspection : ir::steps_of<ir::Inspection>(module.setup))
    require_fixed(inspect::exprs_of(inspection));
  for (const ir::Launch& launch : ir::steps_of<ir::Launch>(module.setup)) {
    require_fixed(launch.grid);
    for (const ir::Var& scalar : launch.scalars) require_fixed(std::array{ir::ref(scalar)});
  }
}

std::shared_ptr<const Compiled> compile_for_same_tables(Compiler& compiler, const Compiled& first,
                                                        const ir::Facts& facts) {
  // The first variant's own schedule, and then the one that these facts would get.
  const std::array<std::optional<ir::Schedule>, 2> schedules = {schedule_of(first.module.schedules),
                                                                std::nullopt};
  for (const std::optional<ir::Schedule>& schedule : schedules) {
    try {
      std::shared_ptr<const Compiled> other = compiler.compile(facts, schedule);
      if (can_follow(compiler.signature(), other->module, first.module)) return other;
    } catch (const ir::UserError& error) {
      if (error.kind != ir::ErrorKind::Kernel) throw;
    }
  }
  return nullptr;
}

Resources tables_for(const ir::Module& other, const ir::Module& first, const Resources& resources) {
  const Products theirs(other);
  const Products ours(first);
  Resources result = {resources.environment};
  for (size_t at = 0; at < theirs.tables.size(); ++at) {
    if (takes(other.run, theirs.tables[at]))
      result.memory[theirs.tables[at]] = resources.memory.at(ours.tables[at]);
  }
  for (size_t at = 0; at < theirs.counts.size(); ++at) {
    if (theirs.counts[at])
      result.environment.values[theirs.counts[at]] = resources.environment.values.at(ours.counts[at]);
  }
  return result;
}

}  // namespace sparloom::driver
