#include "passes/pipeline.h"

#include <algorithm>
#include <functional>

#include "ir/build.h"
#include "ir/traverse.h"
#include "ir/verify.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/simplify.h"
#include "passes/barriers/barriers.h"
#include "passes/graph/dense_products.h"
#include "passes/graph/entry_values.h"
#include "passes/graph/graph.h"
#include "passes/graph/masked_products.h"
#include "passes/graph/repeated_nests.h"
#include "passes/loops/loops.h"
#include "passes/sparse/sparse.h"
#include "passes/strategy/held_scores.h"
#include "passes/threads/threads.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// ---- Passes are written for what they work on. These apply one to a whole module.

void apply(void (*pass)(Module&, const Options&), Module& module, const Options& options) {
  pass(module, options);
}
void apply(void (*pass)(Module&), Module& module, const Options&) { pass(module); }

template <class Kind>
void for_each_step(Module& module, const std::function<void(Kind&)>& change) {
  for (std::vector<Step>* steps : {&module.setup, &module.run})
    std::ranges::for_each(steps_of<Kind>(*steps), change);
}

void apply(Stmt (*pass)(const Stmt&), Module& module, const Options&) {
  for_each_step<Nest>(module, [&](Nest& nest) { nest.body = pass(nest.body); });
}

void apply(Stmt (*pass)(const Stmt&, const Options&), Module& module, const Options& options) {
  for_each_step<Nest>(module, [&](Nest& nest) { nest.body = pass(nest.body, options); });
}

void apply(Launch (*pass)(Launch, const Options&), Module& module, const Options& options) {
  for_each_step<Launch>(module, [&](Launch& launch) {
    launch = pass(std::move(launch), options);
    collect_arguments(launch);
  });
}

template <auto kPass>
void run(Module& module, const Options& options) {
  apply(kPass, module, options);
}

// For a pass that gives a statement other nests or loops than release 0.1 did.
template <auto kPass>
void reshape(Module& module, const Options& options) {
  if (options.reshapes_nests) apply(kPass, module, options);
}

// ---- What a launch needs depends on its target.

bool on_gpu(const Options& options) { return options.backend == Backend::Cuda; }

Launch simplify_loops(Launch launch, const Options& options) {
  check_expansion(launch.body);
  launch.body = separate_tails(simplify(launch.body), on_gpu(options));
  return simplify(std::move(launch));
}

Launch bind_loops(Launch launch, const Options& options) {
  launch.has_threads = on_gpu(options) || has_bound_loops(launch.body);
  return launch.has_threads ? bind_threads(launch, options) : make_tasks(launch);
}

Launch interleave(Launch launch, const Options& options) {
  return interleave_loops(std::move(launch), on_gpu(options));
}

Launch order_threads(Launch launch, const Options& options) {
  return settle_loops(launch.has_threads ? place_barriers(std::move(launch), options) : launch);
}

Launch fit_target(Launch launch, const Options& options) {
  if (launch.has_threads && !on_gpu(options)) launch = split_thread_loops(launch, options);
  launch.has_threads = on_gpu(options);
  launch = limit_unrolling(simplify(launch), options.backend);
  check_memory(launch, options);
  return on_gpu(options) ? narrow_integers(mark_streamed_buffers(launch)) : launch;
}

Launch flatten(Launch launch, const Options& options) {
  if (!options.checked) launch.body = remove_guards(launch.body);
  launch.body = drop_aliases(launch.body);
  launch = flatten_accesses(launch);
  if (on_gpu(options)) launch = guide_gpu_compiler(launch);
  launch.body = on_gpu(options) ? tidy(check_batches_at_once(launch.body)) : mark_uniform_locals(launch.body);
  return launch;
}

void finish(Module& module, const Options& options) {
  for (std::vector<Step>* steps : {&module.setup, &module.run}) {
    std::erase_if(*steps, [](const Step& step) {
      return std::holds_alternative<Launch>(step) && is_empty(std::get<Launch>(step).body);
    });
    for (const Launch& launch : steps_of<Launch>(*steps)) verify_finished(launch, options.backend);
  }
  if (!module.planned && !steps_of<Inspection>(module.setup).empty())
    throw InternalError("a direct call cannot inspect its arguments");
}

// ---- The pipeline

struct Pass {
  std::string_view stage;
  void (*run)(Module&, const Options&);
};

constexpr std::string_view kChecked = "check";

constexpr auto kPasses = std::to_array<Pass>({
    {"specialise", reshape<shrink_snapshots>},
    {"specialise", reshape<drop_needless_empties>},
    {"specialise", run<split_into_nests>},
    {"guard", run<find_lines>},
    {"guard", run<add_guards>},
    {"stage", run<free_plain_loops>},
    {"stage", reshape<place_invariants>},
    {"stage", reshape<inline_riding_lets>},
    {"stage", reshape<find_accumulators>},
    {"stage", reshape<free_loop_scatters>},
    {"stage", reshape<free_segment_loops>},
    {"stage", run<add_zero_fills>},
    {"stage", reshape<free_keyed_loops>},
    {"stage", reshape<repeat_launches>},
    {"stage", run<place_fetches>},
    {"stage", reshape<free_loop_scatters>},  // again, for the nests inside repeats
    {"stage", reshape<free_segment_loops>},
    {"stage", reshape<free_keyed_loops>},
    {"stage", reshape<order_contractions>},
    {"stage", reshape<place_scans>},
    {"stage", reshape<store_entry_values>},
    {"stage", run<place_definitions>},
    {"stage", reshape<place_dense_products>},
    {"stage", reshape<store_unheld_scores>},
    {"stage", reshape<place_earlier_walks>},
    {"stage", reshape<place_long_reductions>},
    {"stage", reshape<drop_repeated_nests>},
    {"stage", run<scatter_cross_walks>},
    {"stage", reshape<store_scattered_products>},
    {"stage", run<group_scatters>},
    {"stage", run<widen_repeated_updates>},
    {"stage", run<resolve_scatters>},
    {"stage", run<fuse_nests>},
    {"stage", reshape<drop_overwritten_fills>},
    {"stage", reshape<bound_short_loops>},
    {"lower", reshape<filter_masked_products>},
    {"lower", run<lower_reductions>},
    {"lower", run<lower_formats>},
    {"lower", run<find_ragged_starts>},
    {"schedule", run<schedule_nests>},
    {"simplify", run<simplify_loops>},
    {"bind", run<bind_loops>},
    {"vectorise", run<interleave>},
    {"barriers", run<order_threads>},
    {"flatten", run<fit_target>},
    {"flatten", run<flatten>},
    {"flatten", run<finish>},
});

// The number of passes up to the end of a stage.
size_t end_of(std::string_view stage) {
  if (stage.empty()) return kPasses.size();
  const auto last = std::ranges::find(kPasses.rbegin(), kPasses.rend(), stage, &Pass::stage);
  if (last == kPasses.rend() && stage != kChecked) throw InternalError("there is no such stage");
  return kPasses.rend() - last;
}

// A schedule may have been written for any of the nests that these options give. The last are those of
// release 0.1.
std::vector<Options> ways_to_stage(const Module& specialised, const Options& options) {
  if (specialised.asked.empty()) return {options};
  Options with_atomics = options;
  with_atomics.groups_by_cost = false;
  Options as_written = options;
  as_written.reshapes_nests = false;
  if (!on_gpu(options)) return {options, as_written};
  return {with_atomics, options, as_written};
}

Module compile_as_scheduled(const Program& program, const Facts& facts, const Options& options,
                            std::string_view last) {
  const Module specialised = specialise(program, facts, options.backend);
  std::exception_ptr first_error;
  for (const Options& way : ways_to_stage(specialised, options)) {
    try {
      return resume(specialised, way, kChecked, last);
    } catch (const UserError&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  std::rethrow_exception(first_error);
}

// The same facts with `count` in place of each size and number of entries that is zero.
Facts with_elements(Facts facts, int64_t count) {
  const auto fill = [&](CountFacts& known) {
    if (known.range.high == 0) known = {{count, count}, count, count};
  };
  std::ranges::for_each(facts.sizes, fill);
  std::ranges::for_each(facts.tensors, fill, &TensorFacts::entries);
  return facts;
}

// Throws what is wrong with the schedule, unless it fits the same call with no tensor empty.
void require_sound_schedule(const Program& program, const Facts& facts, const Options& options) {
  // One keeps within every limit. An extent such as N - 1 or N / 32 needs more.
  constexpr int64_t kSeveral = 64;
  const auto compile_with = [&](int64_t count) {
    Facts filled = with_elements(facts, count);
    // A walk that was dropped may need tables, for which that call would make a plan.
    filled.planned = filled.planned || needs_inspection(program, filled, options);
    compile_as_scheduled(program, filled, options, {});
  };
  try {
    compile_with(1);
  } catch (const UserError&) {
    compile_with(kSeveral);
  }
}

}  // namespace

std::vector<std::string> stage_names() {
  std::vector<std::string> names = {std::string(kChecked)};
  for (const Pass& pass : kPasses) {
    if (pass.stage != names.back()) names.emplace_back(pass.stage);
  }
  return names;
}

Module resume(Module module, const Options& options, std::string_view done, std::string_view last) {
  for (size_t at = end_of(done), end = end_of(last); at < end; ++at) {
    kPasses[at].run(module, options);
    if (options.verify_passes) verify(module);
  }
  return module;
}

Module compile(const Program& program, const Facts& facts, const Options& options, std::string_view last) {
  try {
    return compile_as_scheduled(program, facts, options, last);
  } catch (const UserError&) {
    if (with_elements(facts, 1) == facts || (!program.cuda_schedule && !program.cpu_schedule)) throw;
  }
  // What reads an empty tensor is dropped, and with it loops that a sound schedule may name.
  require_sound_schedule(program, facts, options);
  Program automatic = program;
  automatic.cuda_schedule = automatic.cpu_schedule = std::nullopt;
  return compile_as_scheduled(automatic, facts, options, last);
}

bool needs_inspection(const Program& program, const Facts& facts, const Options& options) {
  Facts direct = facts;
  direct.planned = false;
  const Module specialised = specialise(program, direct, options.backend);
  const std::vector<Options> ways = ways_to_stage(specialised, options);
  for (const Options& way : ways) {
    try {
      Module lowered = resume(specialised, way, kChecked, "lower");
      if (!steps_of<Inspection>(lowered.setup).empty()) return true;
      if (&way != &ways.back()) resume(std::move(lowered), way, "lower", "schedule");
      return false;
    } catch (const UserError&) {
      continue;  // compiling reports it, if no other way fits
    }
  }
  return false;
}

std::vector<std::array<bool, 2>> walked_axes(const Program& program) {
  std::vector<std::array<bool, 2>> axes(program.parameters.size());
  visit_domains(program.body, [&](const Domain& domain) {
    const auto* walk = std::get_if<Walk>(&domain);
    if (walk == nullptr) return;
    const auto parameter = std::ranges::find(program.parameters, walk->pattern, &Parameter::tensor);
    if (parameter != program.parameters.end())
      axes[parameter - program.parameters.begin()][walk->axis] = true;
  });
  return axes;
}

std::vector<NestCandidates> candidates(const Program& program, const Facts& facts, const Options& options) {
  return candidates_for(compile_as_scheduled(program, facts, options, "lower"), options);
}

}  // namespace sparloom::passes
