#include "frontend/driver/compile/stand_ins.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/ranges.h"
#include "runtime/process/fork.h"

namespace sparloom::driver {
namespace {

using namespace ir;
using passes::Ranges;

constexpr auto kEnough = static_cast<int64_t>(kPlaceholderBytes);

// A table with a cell for each point of several axes has their product as its one extent.
void add_factors(const Expr& extent, std::vector<Expr>& factors) {
  const auto* product = extent.as<Binary>();
  if (product == nullptr || product->op != BinaryOp::Mul) return factors.push_back(extent);
  add_factors(product->left, factors);
  add_factors(product->right, factors);
}

// The bytes that stand for the array if `empty` is 0, or null if the placeholder has enough.
Expr bytes_without(const Expr& empty, const std::vector<Expr>& factors, Type type) {
  Expr bytes = integer(size_in_bytes(type));
  for (const Expr& factor : factors) {
    if (!same_expr(factor, empty)) bytes = bytes * maximum(factor, integer(1));
  }
  if (Ranges().interval(bytes).high <= kEnough) return {};
  bytes = maximum(bytes, integer(kEnough));
  // The room is kept for a dynamic size, since a run at a smaller one must not allocate.
  return passes::uses_dynamic_size(empty) ? bytes : select(less(integer(0), empty), integer(0), bytes);
}

Buffer make_stand_in(const std::vector<Step>& steps) {
  std::vector<Expr> needs;
  for (const Launch& launch : steps_of<Launch>(steps)) {
    for (const LaunchBuffer& argument : launch.buffers) {
      std::vector<Expr> factors;
      for (const Expr& extent : argument.buffer->shape) add_factors(extent, factors);
      // The passes have dropped the accesses to an array that is always empty.
      if (std::ranges::any_of(factors, [](const Expr& factor) { return as_integer(factor) == 0; })) continue;
      for (const Expr& factor : factors) {
        if (Ranges().interval(factor).low > 0) continue;
        const Expr need = bytes_without(factor, factors, argument.buffer->type);
        if (need && std::ranges::none_of(needs, [&](const Expr& known) { return same_expr(known, need); }))
          needs.push_back(need);
      }
    }
  }
  if (needs.empty()) return {};
  Expr bytes = integer(0);
  for (const Expr& need : needs) bytes = maximum(bytes, need);
  return make_buffer({.name = "stand_in", .type = Type::U8, .shape = {bytes}});
}

}  // namespace

StandIns add_stand_ins(Module& module) {
  const runtime::ForkGuard guard;
  // A launch with no check may still take such an index from a table that an earlier one filled.
  if (std::ranges::all_of(module.launches(),
                          [](const Launch& launch) { return check_sites(launch).checks.empty(); }))
    return {};
  StandIns stand_ins = {make_stand_in(module.setup), make_stand_in(module.run)};
  for (const Buffer& buffer : {stand_ins.setup, stand_ins.run}) {
    if (buffer) module.setup.emplace_back(Workspace{buffer});
  }
  return stand_ins;
}

}  // namespace sparloom::driver
