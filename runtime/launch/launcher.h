// Runs a finished module. It needs no compiler.
#pragma once

#include <functional>
#include <span>

#include "runtime/launch/resources.h"

namespace sparloom::runtime {

// A scalar argument, in both of the forms that a launch may want.
struct Scalar {
  int64_t integer = 0;
  double real = 0;
};

// The low bytes that a launch's argument of this type holds.
uint64_t scalar_bits(ir::Type type, const Scalar& scalar);

struct ArrayArgument {
  const void* data = nullptr;
  ir::Interval offsets;  // of its elements; empty if it has none
};

// What a call gives a module. The launcher asks for all of it when it is made.
struct Arguments {
  size_t parameters = 0;
  std::function<ArrayArgument(const ir::ArrayBinding&)> array;
  std::function<Scalar(int parameter)> scalar;
};

struct LaunchSettings {
  const void* placeholder = nullptr;  // stands for an array with no elements
  WarningSink* warnings = nullptr;
  bool passes_bounds = false;
  DeviceMemory* memory = nullptr;  // through which the flags of repeats are read
  int64_t most_turns = INT64_MAX;  // of a repeat with a flag
};

using Executables = std::vector<std::shared_ptr<const Executable>>;

// A module's launches with their grids and arguments worked out. Changing a parameter and running allocate
// nothing. It borrows the module, its code and the resources' memory.
class Launcher {
 public:
  enum class Phase : uint8_t { Setup, Run };

  // `code` has one for each launch of the phase.
  Launcher(const ir::Module& module, Phase phase, const Executables& code, const Arguments& arguments,
           const Resources& resources, const LaunchSettings& settings);

  // For a tensor that has elements.
  void set_values(int parameter, const void* data) {
    for (const Slot& slot : slots_[parameter]) arguments_[slot.place] = reinterpret_cast<uintptr_t>(data);
  }
  void set_scalar(int parameter, const Scalar& scalar);
  // These take other arrays and workspaces, and other sizes and strides. Neither allocates.
  void set_arrays(const ir::Module& module, const Arguments& arguments, const Resources& resources);
  void set_counts(const ir::Module& module, const Resources& resources);
  // It takes effect at the next `set_arrays`.
  void set_placeholder(const void* memory) { settings_.placeholder = memory; }
  bool reads(int parameter) const { return !slots_[parameter].empty(); }

  void run(FaultChannel& faults, Stream stream);

 private:
  // Where a parameter's address or value goes.
  struct Slot {
    size_t place = 0;
    ir::Var scalar;
  };
  struct Prepared {
    const ir::Launch* launch = nullptr;
    const Executable* executable = nullptr;
    std::array<int64_t, 3> grid = {};
    size_t first_argument = 0;
    bool grid_varies = false;  // with a scalar parameter, or with a repeat's variable
  };

  // The launches from `first` up to `end` run once for each value of the repeat's variable.
  struct Loop {
    const ir::Repeat* repeat = nullptr;
    size_t first = 0, end = 0;
    size_t inner = 0;            // so many of the loops that follow are inside it
    std::vector<size_t> places;  // of the variable among the arguments
    const void* flag = nullptr;
  };

  void add_launch(const ir::Module& module, const ir::Launch& launch, const Executable& code,
                  const Arguments& arguments, const Resources& resources);
  // Has the environment follow the scalar parameters in `expr`. Gives whether its value may change.
  bool follow_scalars(const ir::Module& module, const ir::Expr& expr);
  void run_launch(Prepared& step, FaultChannel& faults, Stream stream);
  bool goes_on(const Loop& loop, FaultChannel& faults, Stream stream) const;
  void run_range(size_t first, size_t end, std::span<const Loop> loops, FaultChannel& faults, Stream stream);
  void add_buffer(const ir::Module& module, const ir::Buffer& buffer, const Arguments& arguments,
                  const Resources& resources);
  void add_scalar(const ir::Module& module, const ir::Var& var, const Arguments& arguments);
  void add_argument(uint64_t bits, ir::Interval bounds = {});
  uint64_t address_of(const ArrayArgument& array) const;
  uint64_t count_bits(const ir::Var& var) const;

  LaunchSettings settings_;
  ir::Environment environment_;
  std::vector<std::vector<Slot>> slots_;                    // for each parameter
  std::vector<std::pair<int, int64_t*>> followed_scalars_;  // a parameter, and its place in the environment
  std::vector<Prepared> launches_;
  std::vector<Loop> loops_;  // in the order in which they start
  std::vector<uint64_t> arguments_;
  std::vector<ir::Interval> bounds_;  // beside the arguments
};

}  // namespace sparloom::runtime
