// Compiling a program, and running it directly or through a plan.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "sparloom/array.h"

namespace sparloom {

class Program;

// A cudaStream_t or CUstream. Null is the default stream. The CPU and the simulator ignore it.
using Stream = void*;

struct SPARLOOM_API Target {
  enum class Kind : uint8_t { cpu, cuda, sim };

  Kind kind = Kind::cpu;
  int ordinal = 0;

  static Target cpu() { return {Kind::cpu}; }
  static Target cuda(int ordinal = 0) { return {Kind::cuda, ordinal}; }
  // Runs the CUDA schedule on the host, and fails on a race.
  static Target sim() { return {Kind::sim}; }
  // The first GPU if one can be used, else the CPU.
  static Target best();

  // Where this target's arguments live.
  Device device() const { return kind == Kind::cuda ? Device::cuda(ordinal) : Device::host(); }
};

enum class Barriers : uint8_t { automatic, block, manual };

// The host's own memory for workspaces and plans, on the target's device. `allocate` gives memory aligned to
// 64 bytes, or null if there is none.
struct Allocator {
  std::function<void*(size_t bytes, Stream stream)> allocate;
  std::function<void(void* memory, Stream stream)> release;
};

// The host's own threads: calls `task` once for each number below `count`, and returns when all are done.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

struct CompileOptions {
  Barriers barriers = Barriers::automatic;
  bool unchecked = false;
  bool deterministic = false;
  int threads = 0;  // 0: SPARLOOM_NUM_THREADS, else the process's share of the cores
  Allocator allocator = {};
  ParallelFor parallel_for = {};
  // The GPU to schedule for, such as "sm_86". Empty: the target's own, or an H100 if there is none.
  std::string arch = {};
  // Gets each of the kernel's warnings once, as a whole report with no final newline. It is called on a
  // thread that is running or planning the kernel, with no lock held. Unset: warnings go to standard error.
  std::function<void(const std::string& report)> on_warning = {};
  // Fixes type parameters of a generic kernel, such as {{"T", f64}}. The others are taken from the arguments.
  std::vector<std::pair<std::string, Type>> types = {};
  // Lets a GPU's tensor cores multiply f32 too, with 10 bits of each operand's fraction.
  bool tf32 = false;
};

struct PlanOptions {
  std::vector<std::string> constant = {};
  bool tune = false;
  double tune_seconds = 10;
  std::string tuning_file = {};  // empty: the one in the cache folder
  std::function<void(int tried, int total)> progress = {};
  Stream stream = nullptr;  // on which the arguments become ready
  // Sizes that may differ from run to run, such as a batch. No pattern, ragged tensor or constant may depend
  // on one. The schedule is chosen for the values that they have when the plan is made.
  std::vector<std::string> dynamic = {};
};

// One parameter of a kernel.
struct Parameter {
  enum class Role : uint8_t { input, output, inout };
  enum class Kind : uint8_t { scalar, dense, sparse, pattern, like, ragged };

  std::string name;
  Role role = Role::input;
  Kind kind = Kind::dense;
  Type type = Type::f32;
  Format format = Format::csr;  // if sparse or a pattern
  int rank = 0;                 // of its view
  std::string like;             // the matrix whose pattern a `like` tensor has
  std::string type_parameter;   // if its type is taken from the arguments; `type` is then a typical one
  int axes = 0;                 // as declared, if sparse or a pattern
  Extents block = {};           // the rows and columns of a block, if it is `bsr` or like one
};

// A kernel fixed to patterns, and to sizes and layouts unless they are dynamic. One thread may use it at a
// time.
class SPARLOOM_API Plan {
 public:
  Plan(Plan&&) noexcept;
  Plan& operator=(Plan&&) noexcept;
  ~Plan();

  // Takes every parameter that is not constant. Does not wait, and allocates only if a dynamic size passes
  // the largest so far. A pattern or a ragged extent is compared with the plan's each time it is passed; to
  // save that time, pass only values.
  void run(Arguments arguments, Stream stream = nullptr);
  // Waits for the stream, and throws the first index error since the last check.
  void check(Stream stream = nullptr);
  // Gives a constant sparse matrix new values, in its stored order. The pattern is not inspected again.
  void set_values(std::string_view name, const DenseView& values, Stream stream = nullptr);
  // The shape that a tensor's view must have in a run with these arguments, such as an output to allocate.
  Extents shape_of(std::string_view parameter, Arguments arguments);
  // The pattern of a sparse output, with no values. Its arrays are the plan's own, and must not be changed.
  SparseMatrix pattern_of(std::string_view output) const;

  std::string source() const;
  std::string explain() const;
  size_t memory_bytes() const;
  // False once it has been moved from.
  explicit operator bool() const { return state_ != nullptr; }

  struct State;
  explicit Plan(std::unique_ptr<State> state);
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

// A program for one target. Variants for the arguments' layouts compile on first use. Any number of threads
// may use it at once, and copies share everything.
class SPARLOOM_API Kernel {
 public:
  // Takes every parameter.
  void run(Arguments arguments, Stream stream = nullptr) const;
  // Waits for the stream, and throws the first index error since the last check.
  void check(Stream stream = nullptr) const;
  // Needs the patterns, the ragged extents, the constants, and enough tensors to fix every size.
  Plan plan(Arguments arguments, const PlanOptions& options = {}) const;

  // For the variant that `run` would use; with no arguments, a typical one. Neither needs a GPU.
  std::string source(Arguments arguments = {}) const;
  std::string explain(Arguments arguments = {}) const;

  const std::string& name() const;
  Target target() const;
  const std::vector<Parameter>& parameters() const;
  // The shape that a tensor's view must have in a call with these arguments, such as an output to allocate.
  Extents shape_of(std::string_view parameter, Arguments arguments, Stream stream = nullptr) const;
  // Of a generic kernel: the one with the element types of these arguments. Any other gives itself.
  Kernel instance(Arguments arguments) const;

  struct State;
  explicit Kernel(std::shared_ptr<State> state);
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

SPARLOOM_API Kernel compile(const Program& program, Target target = Target::best(),
                            const CompileOptions& options = {});

}  // namespace sparloom
