#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "frontend/backend/backend.h"
#include "frontend/driver/call/signature.h"
#include "frontend/driver/compile/expansions.h"
#include "frontend/driver/compile/recent_calls.h"
#include "frontend/driver/compile/stand_ins.h"
#include "frontend/driver/compile/warnings.h"
#include "ir/module.h"
#include "runtime/launch/launcher.h"

namespace sparloom::driver {

using runtime::Executables;

class Instances;

// One variant of a program.
struct Compiled {
  ir::Program program;  // with the schedule that it was compiled under
  ir::Facts facts;
  ir::Module module;
  Executables setup, run;  // empty until it is loaded
  StandIns stand_ins;      // likewise
};

// What every call on a device needs.
struct DeviceState {
  std::unique_ptr<runtime::FaultChannel> faults;  // for direct calls
  std::shared_ptr<void> placeholder;              // stands for an array with no elements
};

// Makes and keeps the variants of one program for one target. Thread-safe.
class Compiler {
 public:
  // A test may give a back end in place of the target's own.
  Compiler(ir::Program program, Target target, const CompileOptions& options,
           std::shared_ptr<backend::Backend> backend = nullptr);

  const Signature& signature() const { return signature_; }
  Target target() const { return target_; }
  const CompileOptions& options() const { return options_; }
  const ir::Options& ir_options() const { return ir_options_; }
  backend::Backend& backend() const { return *backend_; }
  Warnings& warnings() { return warnings_; }
  // Null for a plain program. Any other is not compiled itself.
  Expansions* expansions() const { return expansions_.get(); }

  // The program's own schedule for this target.
  const std::optional<ir::Schedule>& own_schedule() const;
  // Runs the passes. Needs no device.
  Compiled lower(const ir::Facts& facts) const;
  // Goes through the caches, under `schedule` if there is one, and loads the launches. Their code stays alive
  // for a while, for later plans to share.
  std::shared_ptr<const Compiled> compile(const ir::Facts& facts,
                                          const std::optional<ir::Schedule>& schedule = {});

  // Compiled once, and kept while the kernel lives, because a captured graph may still use its code.
  // Null if the facts are unplanned and the program needs inspections. Queues a new variant's warnings.
  const Compiled* variant_for_call(const ir::Facts& facts);
  double seconds_compiling_for_calls() const { return seconds_compiling_; }
  RecentCalls<PreparedCall>& recent_calls() { return recent_calls_; }
  RecentCalls<Extents>& recent_shapes() { return recent_shapes_; }

  // Made on first use. Throws if the target is missing.
  const DeviceState& device_state();

  // Another program that this one's plans use, made from its text on first use. It never warns.
  Compiler& helper(const std::string& text);
  // The same for a program that no text can express.
  Compiler& helper(const std::string& name, const std::function<ir::Program()>& make_program,
                   bool unchecked = false);

 private:
  struct FactsHash {
    size_t operator()(const ir::Facts& facts) const;
  };

  void keep_alive(const Executables& executables);

  Signature signature_;
  Target target_;
  CompileOptions options_;
  std::shared_ptr<backend::Backend> backend_;
  ir::Options ir_options_;
  Warnings warnings_;
  std::unique_ptr<Expansions> expansions_;

  std::mutex mutex_;
  DeviceState device_state_;
  std::atomic<bool> has_device_state_ = false;
  std::unordered_map<ir::Facts, std::shared_ptr<const Compiled>, FactsHash> variants_;
  std::deque<std::shared_ptr<const runtime::Executable>> recent_code_;
  std::unordered_map<std::string, std::unique_ptr<Compiler>> helpers_;
  std::atomic<double> seconds_compiling_ = 0;
  RecentCalls<PreparedCall> recent_calls_;
  RecentCalls<Extents> recent_shapes_;
};

// A schedule that makes the choices that the module records, whatever the facts.
ir::Schedule schedule_of(const std::vector<ir::NestSchedule>& nests);

}  // namespace sparloom::driver

struct sparloom::Kernel::State {
  driver::Compiler compiler;                     // of a generic kernel, for its typical types
  std::shared_ptr<driver::Instances> instances;  // null unless it is generic
};
