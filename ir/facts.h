// What is known when a variant of a program is compiled. Equal facts and options give equal code.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "ir/formats.h"
#include "ir/type.h"

namespace sparloom::ir {

// The variant is valid for any value in `range` that `multiple_of` divides. A size of 0 is exact, unless it
// is dynamic.
struct CountFacts {
  Interval range = {1, std::numeric_limits<int32_t>::max()};
  int64_t multiple_of = 1;
  int64_t estimate = 1024;  // only guides strategies
  bool dynamic = false;     // it differs between a plan's runs

  bool operator==(const CountFacts&) const = default;
};

struct StrideFacts {
  bool unit = false;
  int64_t multiple_of = 1;

  bool operator==(const StrideFacts&) const = default;
};

// A tensor's array of values is shaped as declared if it is dense, [entries, trailing axes...] if it
// is sparse or `like`, and [entries] if it is ragged.
struct TensorFacts {
  std::vector<StrideFacts> strides;  // of that array; empty if it is row-major with no gaps
  int alignment = 16;                // in bytes, 16 at most
  bool small = true;                 // every element offset fits 32 bits with a sign
  bool constant = false;             // a plan's snapshot
  CountFacts entries;                // of a sparse or ragged tensor; a `like` tensor has its pattern's
  Type offset_type = Type::I32;      // of a sparse argument; in COO, the type of its row array
  Type index_type = Type::I32;
  // Under a plan, by Walk::axis: [1] describes rows and [0] columns. Set for the axes that are walked.
  std::array<std::optional<LineStatistics>, 2> lines;
  // Under a plan, for a ragged tensor: the largest extent of each axis.
  std::vector<int64_t> largest_extents;

  bool operator==(const TensorFacts&) const = default;
};

struct Facts {
  bool planned = false;              // the module may ask for inspections
  std::vector<CountFacts> sizes;     // one for each of Program::sizes
  std::vector<TensorFacts> tensors;  // one for each of Program::parameters

  bool operator==(const Facts&) const = default;
};

// What one multiprocessor does in a cycle, for the cost model. They are fitted to an H100's times for dense,
// pruned and gathered products under each strategy in turn; docs/architecture.md gives the method.
struct GpuRates {
  double far_bytes = 20;         // from L2 or memory: a first touch, or a sector for one element
  double near_bytes = 92;        // of whole rows that are read again, which mostly hit L1
  double shared_bytes = 128;     // its banks' width
  double tile_terms = 95;        // multiplied and added from registers
  double tile_loads = 35;        // elements that threads' tiles take from shared memory
  double slab_step_cycles = 16;  // that one warp alone takes for a step of a tile, beside its terms
  double term_cycles = 1.33;     // and for each of those
  double load_cycles = 350;      // that a thread waits for memory
  double launch_cycles = 3000;

  bool operator==(const GpuRates&) const = default;
};

struct GpuMachine {
  int multiprocessors = 132;
  int64_t shared_bytes = 227L * 1024;  // the most that one block can have
  int64_t l2_bytes = 50L << 20;
  int architecture = 90;  // for sm_90
  std::string name = "H100";
  int resident_threads = 2048;  // on one multiprocessor
  GpuRates rates;

  bool operator==(const GpuMachine&) const = default;
};

struct CpuMachine {
  int vector_bytes = 32;
  int vector_registers = 16;
  int64_t l1_bytes = 32L * 1024;
  int64_t l2_bytes = 512L * 1024;

  bool operator==(const CpuMachine&) const = default;
};

enum class Backend : uint8_t { Cpu, Cuda };  // the simulator runs Cuda modules
enum class BarrierMode : uint8_t { Auto, Block, Manual };

struct Options {
  Backend backend = Backend::Cpu;
  BarrierMode barriers = BarrierMode::Auto;
  bool checked = true;
  bool deterministic = false;
  bool tf32 = false;  // products of F32 may cut their operands to TF32
  // Whether passes may give a statement other nests or loops than release 0.1 did. A schedule may name those.
  bool reshapes_nests = true;
  // Whether a scatter may be grouped by target only because that seems quicker than atomics.
  bool groups_by_cost = true;
  bool verify_passes = false;  // finished launches are verified in any case
  GpuMachine gpu;
  CpuMachine cpu;

  bool operator==(const Options&) const = default;
};

}  // namespace sparloom::ir
