// The structure of a loop nest, as far as strategies care.
#pragma once

#include <map>
#include <set>

#include "ir/nodes.h"

namespace sparloom::passes {

constexpr int kSectorBytes = 32;  // the least that a GPU's caches fetch

// How the element that an access touches changes from one iteration of a loop to the next.
enum class Stride : uint8_t { None, Unit, Other, Gathered };

struct Axis {
  ir::Var var;
  ir::Range bounds;
  int64_t extent = 1;      // an estimate
  bool is_static = false;  // the host knows its bounds
  ir::Level walk;  // set if it runs over a line of a matrix or of rising offsets, or reduces any level's
  bool reduces = false;
  std::set<ir::Var> result_varies_with;  // for a reduction
};

// A load or a store of a global buffer.
struct Operand {
  ir::Buffer buffer;
  std::vector<ir::Expr> indices;
  bool is_store = false;
  bool in_reduction = false;
  double count = 1;                   // for each point of the free axes
  std::map<ir::Var, Stride> strides;  // along the free axes and the reduction
  std::vector<bool> gathered;         // for each of the buffer's axes, whether its index comes from memory

  Stride along(const Axis& axis) const;
  int element_bytes() const { return ir::size_in_bytes(buffer->type); }
  // Estimates for the whole buffer.
  double extent(size_t axis) const;
  double elements() const;
  double bytes() const { return elements() * element_bytes(); }
};

struct Shape {
  std::vector<Axis> free;              // the nest's outer independent loops, outermost first
  std::optional<Axis> reduction;       // the costliest one directly inside them
  std::vector<Axis> inner_reductions;  // innermost ones elsewhere
  std::vector<Axis> inner_free;        // likewise, independent loops
  std::vector<Axis> nested;            // those of the inner reductions that are inside the reduction
  std::vector<Axis> outer_nested;      // the reductions directly inside it, with loops of their own or not
  std::optional<Axis> sweep;           // with no reduction, a lone loop in order that holds no other
  std::vector<Axis> beside;            // the innermost loops that stand just before or after the reduction
  std::vector<Operand> operands;
  // The loops along which the reduction's bounds change, or a bound or a branch in it.
  std::set<ir::Var> steering;
  int state_bytes = 0;                       // of the reduction's accumulators
  std::map<ir::Var, int> state_bytes_along;  // those of them that differ along a free axis
  bool can_cut = false;         // whether `pieces` applies to the reduction, and repeats no other one
  bool can_part = false;        // likewise for `parts`, where only the device knows its length
  bool is_linear = false;       // whether the reduction is a `LinearWalk`
  bool is_mostly_idle = false;  // few of its points have any work
  bool has_atomics = false;
  bool adds_in_fours = true;  // whether every atomic update may be done four at a time
  double work = 1;            // operations in all

  double points() const;
  // The free axis whose lines the reduction walks, or null.
  const Axis* line_axis() const;
  // The memory sectors touched for each point if neighbouring lanes take neighbouring iterations of `axis`.
  double traffic_along(const Axis& axis) const;
  // The most iterations of `axis`, up to `most`, whose unit-stride accesses can all be one aligned access.
  int vector_width(const Axis& axis, int most) const;
};

// For a lowered nest.
Shape shape_of(const ir::Stmt& nest);

}  // namespace sparloom::passes
