#include "passes/strategy/cost_warnings.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/trip_counts.h"

namespace sparloom::passes {
namespace {

using namespace ir;

double bytes_of(const Buffer& array) {
  double bytes = size_in_bytes(array->type);
  for (const Expr& extent : array->shape)
    bytes *= is_static(extent) ? static_cast<double>(estimate(extent)) : 1;
  return bytes;
}

// The arrays that a step makes, but for tables that have no more than a number or two for each entry of a
// matrix.
std::vector<Buffer> arrays_made_by(const Step& step) {
  if (const auto* workspace = std::get_if<Workspace>(&step)) return {workspace->buffer};
  const auto* groups = std::get_if<GroupTargets>(std::get_if<Inspection>(&step));
  return groups != nullptr ? std::vector{groups->offsets, groups->iterations} : std::vector<Buffer>();
}

}  // namespace

CostWarnings::CostWarnings(Module& module, const Options& options) : module_(module), options_(options) {
  std::vector<Var> open;
  std::map<Var, Expr> middles;
  for (const Step& step : module.run) {
    if (const auto* repeat = std::get_if<Repeat>(&step)) {
      const Expr begin = substitute(repeat->begin, middles);
      const Expr end = substitute(repeat->end, middles);
      middles[repeat->var] = (begin + end) / 2;
      // A count that the caller passes may well be small, and then no warning would be true.
      const double trips = !repeat->flag && is_static(end - begin)
                               ? static_cast<double>(std::max<int64_t>(estimate(end - begin), 0))
                               : 1;
      host_loops_[open.emplace_back(repeat->var)] = {repeat->var, trips};
    }
    if (std::holds_alternative<EndRepeat>(step)) open.pop_back();
    const auto* nest = std::get_if<Nest>(&step);
    if (nest == nullptr || open.empty()) continue;
    std::set<Buffer> writes = effects_of(nest->body).writes;
    std::erase_if(writes, [](const Buffer& buffer) { return buffer->space != Space::Global; });
    for (const Var& var : open) host_loops_[var].writes.insert(writes.begin(), writes.end());
  }
}

void CostWarnings::follow(const Step& step) {
  if (const auto* repeat = std::get_if<Repeat>(&step)) open_.push_back(host_loops_.at(repeat->var));
  if (!std::holds_alternative<EndRepeat>(step)) return;
  open_.pop_back();
  if (!open_.empty()) return;
  if (!loop_.is_told && loop_.pace.leaves_machine_idle(options_)) module_.warnings.push_back(loop_.warning);
  loop_ = {};
}

void CostWarnings::judge(const Draft& blank, const Draft& scheduled, bool by_user,
                         std::vector<Note>& remarks) {
  if (blank.nest.origin == Nest::Origin::Fallback) return;
  const TripCounts trips(blank.nest.body);
  const SerialWork work = serial_work_in(blank, scheduled, trips);
  // One core is a fair thing for a schedule to ask for. A few GPU threads are not.
  const bool is_asked_for = !scheduled.on_gpu() && (by_user || scheduled.hand_bound);
  if (work.warning && !is_asked_for) {
    module_.warnings.push_back(*work.warning);
  } else if (work.remark && blank.nest.origin != Nest::Origin::Rewrite) {
    remarks.push_back(*work.remark);
  }
  if (!open_.empty()) {
    loop_.is_told = loop_.is_told || work.warning || is_asked_for;
    add_to_loop(work.pace, blank.nest.span);
  }
  // A tile computes a score once for all its columns.
  if (scheduled.tile_blocks) return;
  if (const auto repeated = repeated_work_in(blank, scheduled, trips, open_))
    module_.warnings.push_back(*repeated);
}

void CostWarnings::add_to_loop(const Pace& pace, const Span& span) {
  constexpr double kCores = 64;  // of a large CPU
  const double machine = options_.backend == Backend::Cuda
                             ? options_.gpu.multiprocessors * options_.gpu.resident_threads
                             : kCores;
  double starts = 1;
  for (const HostLoop& loop : open_) starts *= loop.trips;
  const double chain = starts * std::max(pace.chain, pace.steps / machine);
  loop_.pace.steps += starts * pace.steps;
  loop_.pace.chain += chain;
  if (chain <= loop_.longest_chain) return;
  loop_.longest_chain = chain;
  const Var longest = std::ranges::max(open_, {}, &HostLoop::trips).var;
  loop_.warning =
      dependence_warning(span, fmt::format("the loop over '{}' around this", longest->name), options_);
}

void warn_of_huge_workspaces(Module& module) {
  constexpr double kFarLarger = 8;
  constexpr double kManyBytes = 1 << 28;
  double given = 0;
  for (const ArrayBinding& array : module.arrays) given += bytes_of(array.buffer);
  double made = 0;
  Buffer largest;
  for (const Step& step : module.setup) {
    // A plan binds no pattern's arrays, but copies them.
    if (const auto* entries = std::get_if<GroupEntries>(std::get_if<Inspection>(&step)))
      given += bytes_of(entries->indices);
    for (const Buffer& array : arrays_made_by(step)) {
      made += bytes_of(array);
      if (!largest || bytes_of(array) > bytes_of(largest)) largest = array;
    }
  }
  if (made < std::max(kFarLarger * given, kManyBytes)) return;
  Span span = largest->span;
  for (const Launch& launch : steps_of<Launch>(module.run)) {
    if (!span.source && effects_of(launch.body).touches(largest)) span = launch.span;
  }
  module.warnings.push_back(
      {span,
       fmt::format("this takes workspaces far larger than all the kernel's tensors; the largest is '{}'",
                   largest->name)});
}

}  // namespace sparloom::passes
