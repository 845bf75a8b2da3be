// The passes that work on a whole program, in the order in which they run.
#pragma once

#include "ir/facts.h"
#include "ir/module.h"
#include "ir/program.h"

namespace sparloom::passes {

// Binds the parameters and puts the facts into the tree: sizes, strides, alignment, index widths and the
// levels of sparse and ragged tensors. The module's run is one nest of the whole body.
ir::Module specialise(const ir::Program& program, const ir::Facts& facts, ir::Backend backend);

// Drops the copy that a statement reads of the tensor that it overwrites, or keeps its results aside instead,
// where the statement touches only a part of the tensor.
void shrink_snapshots(ir::Module& module);

// Drops each `empty` that gives what its reduction would give anyway, since many passes stop at one.
ir::Stmt drop_needless_empties(const ir::Stmt& root);

// Cuts that body into the nests that become launches. What they pass to each other moves to workspaces.
void split_into_nests(ir::Module& module);

// The same for the body of a Repeat, each time that `condition` holds.
void add_nests_of_repeat(const ir::Stmt& body, const ir::Expr& condition, ir::Module& module);

// Puts a Check around each index, divisor and shift count that the loops' ranges do not clear. It ignores
// conditions, so until the simplifier runs, an expression with no Check is safe wherever its variables exist.
ir::Stmt add_guards(const ir::Stmt& root, const ir::Options& options);
ir::Stmt remove_guards(const ir::Stmt& root);

// Marks the plain loops whose iterations are independent as Free, moves them outwards, and turns loops that
// only accumulate into reductions.
ir::Stmt free_plain_loops(const ir::Stmt& root);

// Stores, before a nest of plain loops, the reductions that its iterations would compute again and again.
void place_invariants(ir::Module& module, const ir::Options& options);

// Puts lets into the statement after them, where their reductions can share its loop.
ir::Stmt inline_riding_lets(const ir::Stmt& root);

// Gives accumulators to the in-order loops that only update a few cells, so that they run as reductions do.
ir::Stmt find_accumulators(const ir::Stmt& root);

// The body's last statement with the lets before it inlined, or null if there is anything else.
ir::Stmt with_lets_inlined(const ir::Stmt& body);
// Reads `cell = cell + value` as `cell += value`.
ir::Store as_update(ir::Store node);

// Zeroes the module's `zeros` where their first use does not overwrite them.
void add_zero_fills(ir::Module& module);

// Makes a loop of launches of each in-order loop whose iterations hold enough parallel work.
void repeat_launches(ir::Module& module, const ir::Options& options);

// Frees the outer loops that hold a `fetch_add`, where that is safe and pays.
ir::Stmt free_fetch_loops(const ir::Stmt& root, const ir::Options& options);
// Does so in each nest, and makes a load and an update of each fetch that needs no atomic instruction.
void place_fetches(ir::Module& module, const ir::Options& options);

// Regroups sums of products, so that `place_definitions` can store a part that many terms have in common.
void order_contractions(ir::Module& module);

// Stores each reduction over all the points up to a loop's variable, or from it on, as a running total.
void place_scans(ir::Module& module, const ir::Options& options);

// Stores the definitions that would otherwise be computed again and again, each by a nest of its own.
void place_definitions(ir::Module& module, const ir::Options& options);

// On a GPU, stores the results that a walk of a line needs from an earlier one, if lines may be uneven.
void place_earlier_walks(ir::Module& module, const ir::Options& options);

// Stores the reductions that keep a nest of few points from filling the machine. A nest that holds nothing
// but one of them can be cut into pieces.
void place_long_reductions(ir::Module& module, const ir::Options& options);

// An update accumulates in the wider of its cell's and its terms' compute types. So a tensor that is narrower
// than that, and whose cells may be added to more than once, gives way to a wide copy while the nest runs.
void widen_repeated_updates(ir::Module& module);

// Joins neighbouring nests over the same loops, where that saves a pass over memory.
void fuse_nests(ir::Module& module, const ir::Options& options);

// Drops a zero fill if the nest after it assigns each slice of the array, as `Y[i, 0]` and `Y[i, 1]` may.
void drop_overwritten_fills(ir::Module& module);

// Gives a few long reductions, whose number the sizes do not fix, a loop over all that there could be.
ir::Stmt bound_short_loops(const ir::Stmt& root);

// Replaces each Reduce by a loop with accumulators. Reductions over one domain share a loop, and what does
// not depend on its variable is computed before it. The length of a walk stays a Reduce, for `lower_formats`.
ir::Stmt lower_reductions(const ir::Stmt& root, const ir::Options& options);

}  // namespace sparloom::passes
