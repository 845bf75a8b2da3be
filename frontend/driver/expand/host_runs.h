// On a CPU, each thread finds runs of a pattern's lines, which are then put end to end.
#pragma once

#include <algorithm>

#include "frontend/driver/expand/patterns.h"
#include "runtime/inspect/line_merger.h"

namespace sparloom::driver {

// `find_run(first, end, lengths, found)` appends those lines' coordinates, and sets their places in
// `lengths`.
template <class Key, class FindRun>
Lines lines_in_runs(const PatternJob& job, const FindRun& find_run) {
  // So many for each thread, since lines are uneven. A run of a few lines would not repay its call.
  constexpr int64_t kRunsForAThread = 32;
  constexpr int64_t kFewestLines = 16;
  const backend::Backend& backend = job.compiler.backend();
  const int64_t wanted = backend.threads() == 1 ? 1 : backend.threads() * kRunsForAThread;
  const int64_t run_length = std::max((job.lines + wanted - 1) / wanted, kFewestLines);
  std::vector<inspect::Coordinates<Key>> runs((job.lines + run_length - 1) / run_length);
  std::vector<int64_t> lengths(job.lines);
  backend.for_each_task(std::ssize(runs), [&](int64_t run) {
    find_run(run * run_length, std::min(job.lines, (run + 1) * run_length), std::span(lengths), runs[run]);
  });
  std::vector<int64_t> starts = {0};
  for (const inspect::Coordinates<Key>& run : runs) starts.push_back(starts.back() + run.size());
  const Array indices = job.result(type_of<Key>(), starts.back());
  backend.for_each_task(std::ssize(runs), [&](int64_t run) {
    std::move(runs[run]).move_to(static_cast<Key*>(indices.data()) + starts[run]);
  });
  return {offsets_of_lines(job, lengths), indices};
}

}  // namespace sparloom::driver
