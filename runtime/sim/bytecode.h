// A launch as instructions over one thread's registers, so that a thread can stop anywhere and go on later.
#pragma once

#include "ir/launch.h"
#include "runtime/sim/values.h"

namespace sparloom::sim {

// Constants have the registers below zero. From zero up come the block's position, the thread's position,
// the launch's scalars, and then variables and temporaries.
using Register = int32_t;
constexpr Register kFirstBlockRegister = 0;
constexpr Register kFirstThreadRegister = 3;
constexpr Register kFirstScalarRegister = 6;

enum class Opcode : uint8_t {
  Move,          // result = a
  Unary,         // result = op a
  Binary,        // result = a op b
  Cast,          // result = a, from `type` to the type `op`
  Load,          // result = array[a]
  Store,         // array[a] op= b
  FetchAdd,      // result = array[a], which gains b
  Aligned,       // array[a] must start an aligned run of `count` elements
  Allocate,      // a local array starts afresh; `flag`: as zeros
  Jump,          // to `target`
  JumpIf,        // if a is `flag`
  JumpIfWithin,  // if b <= a < c
  Fault,         // the site's Check failed on a, b, c, at the position `result`
  Step,          // result += a; jump if result < b
  Repeat,        // a While loop's jump back
  Arrive,        // at array[a], expecting b; jump unless this arrival is the last
  Commit,        // closes a group of the engine `op`
  Await,         // finishes all of that engine's groups but the last `count`
  Barrier,       // these three wait for the group of `count` threads, which must agree on c
  Shuffle,       // result = a in the thread whose id differs by `target`
  Vote,          // result = whether a holds anywhere in the group
  End,
};

struct Instruction {
  Opcode opcode = Opcode::End;
  uint8_t op = 0;
  ir::Type type = ir::Type::I64;
  bool flag = false;  // also: a Binary that may wrap, an atomic or contested Store
  Register result = 0, a = 0, b = 0, c = 0;
  int32_t array = 0;
  int32_t count = 0;
  int32_t target = 0;
  std::optional<ir::Engine> engine;  // that makes a Load or a Store, at any time up to an Await
};

struct Site {
  ir::Span span;
  ir::Expr check;
};

struct ArrayLayout {
  ir::Buffer buffer;
  bool written = true;
  int64_t start = 0;  // among a thread's local cells
  int64_t count = 0;  // of a shared or local array
};

struct Bytecode {
  std::vector<Instruction> instructions;
  std::vector<Site> sites;          // one for each instruction
  std::vector<Value> constants;     // of the registers -1, -2, ...
  std::vector<ArrayLayout> arrays;  // the launch's buffers first
  std::vector<ir::Type> scalars;
  std::array<int, 3> block = {1, 1, 1};
  Register registers = 0;
  int64_t local_cells = 0;

  int threads() const { return block[0] * block[1] * block[2]; }
};

Bytecode assemble(const ir::Launch& launch);

}  // namespace sparloom::sim
