#include "passes/strategy/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "passes/strategy/cost_warnings.h"
#include "passes/strategy/strategies.h"
#include "passes/strategy/thread_use.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_users(const Nest* nest) { return nest->origin == Nest::Origin::User; }

// The user's statements get the plain names, whatever the compiler adds for one variant or another.
std::vector<Nest*> name_nests_apart(Module& module) {
  std::vector<Nest*> nests;
  for (std::vector<Step>* steps : {&module.setup, &module.run}) {
    for (Nest& nest : steps_of<Nest>(*steps)) nests.push_back(&nest);
  }
  std::set<std::string> taken;
  for (const bool users : {true, false}) {
    for (Nest* nest : nests) {
      if (is_users(nest) != users) continue;
      const std::string hint = nest->name;
      for (int number = 2; !taken.insert(nest->name).second; ++number)
        nest->name = fmt::format("{}_{}", hint, number);
    }
  }
  return nests;
}

const Nest& named_nest(const Rewrite& heading, const std::vector<Nest*>& nests) {
  const auto* name =
      heading.arguments.size() == 1 ? std::get_if<std::string>(heading.arguments.data()) : nullptr;
  const auto found = name != nullptr ? std::ranges::find(nests, *name, &Nest::name) : nests.end();
  if (found != nests.end()) return **found;
  std::string known;
  for (const Nest* nest : nests) known += (known.empty() ? "" : ", ") + nest->name;
  kernel_error(heading.span,
               fmt::format("cannot apply {}: it takes the name of a nest, and this variant has {}",
                           to_text(heading), known.empty() ? "none" : known));
}

// With no `nest` line, a schedule is for the first of the user's nests that has the loop it starts with.
const Nest& implied_nest(const Rewrite& first, const std::vector<Nest*>& nests, const Options& options) {
  const auto has_loop = [&](const Nest* nest) {
    return is_users(nest) && std::ranges::any_of(Draft(*nest, options, false).names, [&](const auto& entry) {
             return std::ranges::count(first.arguments, Rewrite::Argument(entry.second)) > 0;
           });
  };
  auto found = std::ranges::find_if(nests, has_loop);
  if (found == nests.end()) found = std::ranges::find_if(nests, is_users);
  if (found == nests.end())
    kernel_error(first.span, fmt::format("cannot apply {}: the kernel has no loops", to_text(first)));
  return **found;
}

// The kernel's own rewrites, by the names of their nests. A nest that they do not mention has no entry.
std::map<std::string, Schedule> share_out_schedule(Module& module, const Options& options) {
  const std::vector<Nest*> nests = name_nests_apart(module);
  std::map<std::string, Schedule> shares;
  Schedule* current = nullptr;
  for (const Rewrite& rewrite : std::exchange(module.asked, {})) {
    if (rewrite.name == "nest") {
      current = &shares[named_nest(rewrite, nests).name];
      continue;
    }
    if (current == nullptr) current = &shares[implied_nest(rewrite, nests, options).name];
    current->push_back(rewrite);
  }
  return shares;
}

Choices choices_for(const Draft& draft, bool alternatives) {
  return (draft.on_gpu() ? gpu_choices : cpu_choices)(draft, alternatives);
}

class Scheduler {
 public:
  Scheduler(Module& module, const Options& options)
      : module_(module),
        options_(options),
        asked_(share_out_schedule(module, options)),
        costs_(module, options),
        users_nests_(std::ranges::count(steps_of<Nest>(module.run), Nest::Origin::User, &Nest::origin)) {}

  // Adds the step to `phase`. A nest is added as a launch, after all that its rewrites need.
  void add(Step step, std::vector<Step>& phase) {
    if (!std::holds_alternative<Nest>(step)) {
      if (&phase == &module_.run) costs_.follow(step);
      phase.push_back(std::move(step));
      return;
    }
    const Draft blank(std::get<Nest>(std::move(step)), options_, module_.planned);
    const bool by_rewrite = blank.nest.origin == Nest::Origin::Rewrite;
    const auto asked = by_rewrite ? asked_.end() : asked_.find(blank.nest.name);
    Choice choice = asked != asked_.end() ? follow(asked->second, blank) : choose(blank);
    Launch launch = start_launch(choice.draft);
    if (!by_rewrite) module_.schedules.push_back({blank.nest.name, choice.draft.applied, choice.reason});
    if (&phase == &module_.run) costs_.judge(blank, choice.draft, asked != asked_.end(), launch.remarks);
    if (choice.draft.on_gpu()) remark_on_thread_use(choice.draft, launch.remarks);
    for (Step& needed : choice.draft.setup) add(std::move(needed), module_.setup);
    for (Nest& needed : choice.draft.before) add(std::move(needed), phase);
    phase.emplace_back(std::move(launch));
    if (const std::optional<Draft::Merge>& merge = choice.draft.merge) {
      Draft merging(merge->nest, options_, module_.planned);
      merging.pieces_to_merge = merge->pieces;
      phase.emplace_back(start_launch(choose(merging).draft));
    }
  }

 private:
  static Choice follow(const Schedule& schedule, Draft draft) {
    for (const Rewrite& rewrite : schedule) draft = apply_written(rewrite, std::move(draft));
    return {std::move(draft), "as the kernel's schedule says"};
  }

  Choice choose(const Draft& draft) const {
    if (draft.hand_bound) return {draft, "its loops are bound as written"};
    Choices choices = choices_for(draft, false);
    if (!choices.empty()) return std::move(choices.front());
    if (options_.verify_passes && draft.on_gpu())
      throw InternalError("every strategy was refused for '" + draft.nest.name + "'");
    return {draft, "scalar loops in one thread, since no rewrite fits"};
  }

  // A launch of one thread, until its loops are bound.
  Launch start_launch(const Draft& draft) const {
    const Nest& nest = draft.nest;
    Launch launch = {.name = is_users(&nest) && users_nests_ == 1
                                 ? module_.name
                                 : fmt::format("{}_{}", module_.name, nest.name),
                     .heading = nest.heading,
                     .grid = {integer(1), integer(1), integer(1)},
                     .body = finished_body(draft),
                     .span = nest.span};
    launch.needs_barriers = options_.barriers == BarrierMode::Manual && !draft.hand_bound;
    if (draft.tile_blocks) launch.resident_blocks = draft.tile_blocks->resident;
    if (draft.task_run) {
      launch.grid[0] = launch.grid[1] = integer(draft.task_run->tasks);
      launch.block_vars = {draft.task_run->first, draft.task_run->last};
    }
    for (const Buffer& buffer : draft.streamed)
      launch.buffers.push_back({.buffer = buffer, .streamed = true});
    collect_arguments(launch);
    return launch;
  }

  Module& module_;
  const Options& options_;
  std::map<std::string, Schedule> asked_;
  CostWarnings costs_;
  int64_t users_nests_;
};

}  // namespace

void schedule_nests(Module& module, const Options& options) {
  Scheduler scheduler(module, options);
  for (std::vector<Step>* phase : {&module.setup, &module.run}) {
    for (Step& step : std::exchange(*phase, {})) scheduler.add(std::move(step), *phase);
  }
  warn_of_huge_workspaces(module);
}

std::vector<NestCandidates> candidates_for(Module lowered, const Options& options) {
  const std::map<std::string, Schedule> asked = share_out_schedule(lowered, options);
  std::vector<NestCandidates> result;
  for (const Nest& nest : steps_of<Nest>(lowered.run)) {
    const Draft draft(nest, options, lowered.planned);
    if (draft.hand_bound || asked.contains(nest.name)) continue;
    result.push_back({nest.name});
    for (Choice& choice : choices_for(draft, true))
      result.back().schedules.push_back(std::move(choice.draft.applied));
    if (result.back().schedules.empty()) result.back().schedules.emplace_back();
  }
  return result;
}

}  // namespace sparloom::passes
