// Running the tasks of a compiled launch.
#pragma once

#include <functional>
#include <optional>

#include "ir/evaluate.h"

namespace sparloom::runtime::cpu {

// As codegen/llvm/translation.h describes it.
using TaskFunction = int32_t(const uint64_t* arguments, int64_t first, int64_t end, void* scratch,
                             ir::Fault* fault);

struct Tasks {
  TaskFunction* function = nullptr;
  const uint64_t* arguments = nullptr;
  int64_t count = 0;
  int64_t scratch_bytes = 0;
  // Whether each call of the function repeats some work, so that a thread should make only one.
  bool come_in_runs = false;
};

struct Threads {
  int count = 1;
  // If set, it stands in for the pool.
  std::function<void(int count, const std::function<void(int)>& task)> parallel_for;
};

struct FailedCheck {
  size_t index = 0;  // in ir::check_sites
  ir::Fault fault;
};

// Is told, on the calling thread, why a run had fewer threads than it asked for.
using Warn = std::function<void(const std::string& message)>;

// Runs every task, or at least those up to the first that fails: which failure is given does not depend on
// the threads. Each thread keeps its scratch memory for later calls.
std::optional<FailedCheck> run_tasks(const Tasks& tasks, const Threads& threads, const Warn& warn = {});

// The same threads for the library's own work. Throws what the lowest task that failed threw.
void for_each_task(int64_t count, const Threads& threads, const std::function<void(int64_t)>& task);

}  // namespace sparloom::runtime::cpu
