// The passes that know how entries are stored, in the order in which they run.
#pragma once

#include "ir/facts.h"
#include "ir/module.h"

namespace sparloom::passes {

// Marks the ranges that are lines of a level: `at[g]..at[g + 1]`, and a ragged tensor's `0..n[g]`.
ir::Stmt find_lines(const ir::Stmt& root);

// Gives plain loops that only update their targets the form of index notation, or on a GPU atomics.
void free_loop_scatters(ir::Module& module, const ir::Options& options);

// Frees the loops over segments that are independent if their offsets rise, behind a check of that.
void free_segment_loops(ir::Module& module);

// On a GPU, frees the loops whose iterations meet only where an index that they read repeats.
void free_keyed_loops(ir::Module& module, const ir::Options& options);

// With no plan, turns reductions across a pattern's stored order into scatters along it, unless it is better
// to group its entries.
void scatter_cross_walks(ir::Module& module, const ir::Options& options);

// On a GPU, a scatter that must keep its order cannot add from the tiles of a product, so its values are
// stored first.
void store_scattered_products(ir::Module& module, const ir::Options& options);

// Makes a scatter a reduction over the iterations that hit each cell, where a plan or a GPU should list
// those.
void group_scatters(ir::Module& module, const ir::Options& options);

// Decides how other iterations that may store to one cell are kept apart: atomic, or in order.
void resolve_scatters(ir::Module& module, const ir::Options& options);

// Replaces walks by loops over positions, and sparse and ragged accesses by dense ones.
void lower_formats(ir::Module& module, const ir::Options& options);

// With no plan, has a GPU find where the blocks of ragged tensors start, in place of the host.
void find_ragged_starts(ir::Module& module, const ir::Options& options);

// Whether launches may make tables. Otherwise only a plan's inspections do.
inline bool builds_tables_on_device(const ir::Options& options) {
  return options.backend == ir::Backend::Cuda && options.reshapes_nests;
}

}  // namespace sparloom::passes
