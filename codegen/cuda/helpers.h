// The small device functions that give the IR's operators their meaning where C's would differ.
#pragma once

#include <set>
#include <string>

#include "codegen/cuda/tile_helpers.h"
#include "ir/type.h"

namespace sparloom::codegen::cuda {

// Each comes after those that it calls.
enum class Helper : uint8_t {
  Unroll,
  Halving,
  Batches,
  HalfType,
  Faults,
  OwnFaults,
  Infinity,
  Add,
  Subtract,
  Multiply,
  ShiftLeft,
  Abs,
  FloorDiv,
  FloorMod,
  Power,
  FloatMod,
  Min,
  Max,
  ToInt,  // these three are overloaded by the float type that they take
  ToUnsigned,
  ToLong,
  FromF16,
  FromBF16,
  ToF16,  // as are these two
  ToBF16,
  Check,
  StopAfterFault,
  AtomicUpdate,
  AtomicAddFour,
  Arrive,
  Prefetch,
  AwaitStream,
  QuickExp,
  AsyncCopy,
  Tile,
  Warpgroup,
};

// The helpers that one source file uses.
class Helpers {
 public:
  // A file with a host side computes grids with the integer arithmetic, and is compiled as a whole.
  enum class Side : uint8_t { Device, HostAndDevice };

  explicit Helpers(Side side = Side::Device) : side_(side) {}

  // The helper's name. `type` picks an overload.
  std::string use(Helper helper, ir::Type type = ir::Type::I32);
  std::string use(const ProductHelper& product);
  // The C++ name of a type.
  std::string type(ir::Type type);

  // That of the next kernel's last parameter, if it has checks.
  std::string faults_type();

  std::string definitions() const;

 private:
  Side side_;
  int faults_types_ = 0;
  std::set<std::pair<Helper, ir::Type>> used_;
  std::set<ProductHelper> products_;
};

}  // namespace sparloom::codegen::cuda
