// Loads, stores and hints, for the active lanes alone.
#pragma once

#include "codegen/llvm/builder.h"
#include "ir/nodes.h"

namespace sparloom::codegen::cpu {

// Memory that the function declares has this many spare elements at its end, so that a vector that starts
// within it needs no mask.
constexpr int64_t kSpareElements = 16;

// Where a buffer lives.
struct Place {
  Value* address = nullptr;
  ir::Type type = ir::Type::F32;
  int64_t private_elements = 0;     // the size of a Shared or Local buffer, which no other thread sees
  bool per_lane = false;            // each lane has a copy: element e of lane l is at e * width + l
  Value* declared_under = nullptr;  // if per lane: the bits of the mask at its declaration
  bool bypasses_cache = false;      // whole cache lines are stored without being fetched first
};

Lanes emit_load(Builder& b, const Place& place, const Lanes& offset);
void emit_store(Builder& b, const Place& place, const Lanes& offset, const Lanes& value, ir::StoreOp op,
                bool atomic);
// Adds each active lane's amount to its cell, lane by lane, and gives the values that the cells had.
Lanes emit_fetch_add(Builder& b, const Place& place, const Lanes& offset, const Lanes& amount, bool atomic);
void emit_prefetch(Builder& b, const Place& place, const Lanes& offset);
// Counts one arrival on the first active lane's cell, and gives whether it was the last.
Value* emit_arrival(Builder& b, const Place& place, const Lanes& offset, const Lanes& expected);

}  // namespace sparloom::codegen::cpu
