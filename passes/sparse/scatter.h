// Free loops around a store, of which several iterations may hit one cell.
#pragma once

#include "ir/facts.h"
#include "ir/module.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes {

// The most targets of one item, such as a finite element's nodes, that a CPU takes as the lanes of a vector.
constexpr int64_t kMostTargetsOfAnItem = 128;

struct Scatter {
  explicit Scatter(StoreNest stores);

  StoreNest nest;
  // The loops that pick a cell by themselves: each indexes one axis directly, and nothing else depends on it.
  std::vector<ir::For> direct;
  std::vector<ir::For> colliding;
  std::vector<size_t> axes;  // that no direct loop indexes. A point on these is a target.

  const ir::Store& node() const { return nest.node(); }
  std::vector<ir::Expr> target_extents() const;
  // The row-major number of an iteration's target.
  ir::Expr target() const;

  // Estimates of the colliding loops' iterations, and of the direct ones'.
  double iterations() const;
  double width() const;

  bool has_targets_from_data() const;
  bool has_targets_from(const std::set<ir::Buffer>& arrays) const;
  // Whether each iteration of both has the same target, if the arrays that they read are the same for both.
  bool has_targets_of(const Scatter& other) const;
  // Whether a loop over every target would take longer than doing the few iterations in order.
  bool is_short(ir::Backend backend) const;
  // Whether a table of the iterations would be far larger than the tensors, as for `h[a[i] + b[j]]`.
  bool outgrows_its_tensors() const;
  // Whether atomics give the same bits in any order.
  bool is_exact() const;

  ir::Stmt in_order() const;
};

std::optional<Scatter> as_scatter(const ir::Nest& nest);

// The arrays of the arguments that no nest of the run writes.
std::set<ir::Buffer> unwritten_arrays(const ir::Module& module);

// The arguments that are the same in every run of a plan, the caller's own or one made for this call. Nothing
// if there is no plan.
std::optional<std::set<ir::Buffer>> fixed_arrays(const ir::Module& module, const ir::Options& options);

// Marks each global store that is not yet marked as one that meets others.
ir::Stmt with_sharing(const ir::Stmt& root, ir::Sharing sharing);

// Of the assignments to one cell only the last is carried out, but a bad index in any of them is an error.
// This adds a nest that raises those, if there can be any.
void check_every_assignment(const Scatter& scatter, const ir::Nest& nest, ir::Module& module,
                            const ir::Options& options);

// Whether a GPU must update each cell in the order of the iterations. `is_fixed` is whether the targets are
// the same in every run of a plan.
bool must_keep_order(const Scatter& scatter, bool is_fixed, const ir::Options& options);

// Adds nests that find the last iteration to assign each cell, and the nest with only those assigning. If
// `is_once`, the former are part of a plan's setup. Otherwise it does nothing, and gives false, unless they
// are quicker than running the iterations in order.
bool assign_by_last_writers(const Scatter& scatter, ir::Nest nest, bool is_once, ir::Module& module,
                            const ir::Options& options);

}  // namespace sparloom::passes
