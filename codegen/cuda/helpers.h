// The small device functions that give the IR's operators their meaning where C's would differ.
#pragma once

#include <set>
#include <string>

#include "ir/type.h"

namespace sparloom::codegen::cuda {

// Each comes after those that it calls.
enum class Helper : uint8_t {
  HalfType,
  Faults,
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
  Await,
};

// The helpers that one source file uses.
class Helpers {
 public:
  // Where integer arithmetic is needed. A host computes grids with it.
  enum class Side : uint8_t { Device, HostAndDevice };

  explicit Helpers(Side side = Side::Device) : side_(side) {}

  // The helper's name. `type` picks an overload.
  std::string use(Helper helper, ir::Type type = ir::Type::I32);
  // The C++ name of a type.
  std::string type(ir::Type type);

  std::string definitions() const;

 private:
  Side side_;
  std::set<std::pair<Helper, ir::Type>> used_;
};

}  // namespace sparloom::codegen::cuda
