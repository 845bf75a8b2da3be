#include "frontend/driver/compile/loading.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "ir/traverse.h"
#include "runtime/process/cores.h"

namespace sparloom::driver {
namespace {

// Launches that are compiled together.
struct Batch {
  std::vector<size_t> places;
  int64_t nodes = 0;
};

// NVRTC parses one source at a time, so the batch that takes longest to compile comes first.
std::vector<Batch> batches_of(const std::vector<ir::Launch>& launches, int64_t small_nodes) {
  constexpr int64_t kSmallOnesInABatch = 4;
  std::vector<Batch> batches;
  Batch small;
  for (size_t at = 0; at < launches.size(); ++at) {
    int64_t nodes = 0;
    ir::visit_exprs(launches[at].body, [&](const ir::Expr&) { ++nodes; });
    if (nodes >= small_nodes) {
      batches.push_back({{at}, nodes});
      continue;
    }
    if (small.nodes + nodes > kSmallOnesInABatch * small_nodes) batches.push_back(std::exchange(small, {}));
    small.places.push_back(at);
    small.nodes += nodes;
  }
  if (!small.places.empty()) batches.push_back(std::move(small));
  std::ranges::stable_sort(batches, std::greater(), &Batch::nodes);
  return batches;
}

}  // namespace

runtime::Executables load_all(backend::Backend& backend, const std::vector<ir::Launch>& launches,
                              Warnings& warnings) {
  const std::vector<Batch> batches = batches_of(launches, backend.nodes_worth_a_compilation());
  runtime::Executables all(launches.size());
  const auto load = [&](size_t turn) {
    const std::vector<size_t>& places = batches[turn].places;
    std::vector<ir::Launch> together;
    together.reserve(places.size());
    for (const size_t at : places) together.push_back(launches[at]);
    const runtime::Executables loaded = backend.load_together(together);
    for (size_t at = 0; at < places.size(); ++at) all[places[at]] = loaded[at];
  };
  in_parallel(batches.size(), load, &warnings);
  return all;
}

void in_parallel(size_t count, const std::function<void(size_t)>& task, Warnings* warnings) {
  std::atomic<size_t> next = 0;
  std::vector<std::exception_ptr> errors(count);
  const auto work = [&] {
    for (size_t at = next++; at < count; at = next++) {
      try {
        task(at);
      } catch (...) {
        errors[at] = std::current_exception();
      }
    }
  };
  {
    const runtime::Cores cores;
    const size_t threads = std::min<size_t>(count, runtime::usable_cores());
    std::vector<std::jthread> helpers;
    try {
      while (helpers.size() + 1 < threads) {
        helpers.emplace_back([&work, cores] {
          cores.move_this_thread();
          work();
        });
      }
    } catch (const std::system_error&) {
      if (warnings != nullptr)
        warnings->add(
            {{}, "this kernel compiles on fewer threads, because the system refused to start more"});
    }
    work();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace sparloom::driver
