// The passes that carry out what a schedule decided about a launch's loops, and finish it.
#pragma once

#include "ir/facts.h"
#include "ir/launch.h"

namespace sparloom::passes {

// Takes the guard out of a split loop's full tiles: an unrolled tile gets a separate last round, and a
// serial one stops early. No guard is marked as a tail afterwards.
ir::Stmt separate_tails(const ir::Stmt& root, bool on_gpu);

// Sinks each Interleave loop, and on a GPU each Vector loop, into its body, so that the iterations share
// their inner loops and what they have in common. Unrolled reductions issue their loads before their updates.
// On a GPU, neighbouring aligned accesses become Copies.
ir::Launch interleave_loops(ir::Launch launch, bool on_gpu);

// Makes the iterations of the Parallel loop, if there is one, the launch's tasks.
ir::Launch make_tasks(ir::Launch launch);

// Leaves only the loop kinds of a finished launch.
ir::Launch settle_loops(ir::Launch launch);

// Refuses a nest whose unrolled loops are too much even for the passes.
void check_expansion(const ir::Stmt& root);

// Leaves the outermost unrolled loops as loops, with a remark, until the launch fits its back end's budget.
ir::Launch limit_unrolling(ir::Launch launch, ir::Backend backend);

// Refuses a launch whose locals or shared buffers do not fit its target.
void check_memory(const ir::Launch& launch, const ir::Options& options);
// For a GPU: marks the outputs that are written once and never read.
ir::Launch mark_streamed_buffers(ir::Launch launch);

// Replaces the indices of every access by one element offset, in 32 bits if the indices are and the
// buffer allows.
ir::Launch flatten_accesses(ir::Launch launch);

// Computes integers in 32 bits wherever their ranges show that this is enough. Runs before flattening.
ir::Launch narrow_integers(ir::Launch launch);

// For a CPU: marks the locals on whose values all the lanes of a Vector loop agree.
ir::Stmt mark_uniform_locals(const ir::Stmt& root);

// For a GPU: tests the indices of an unrolled loop together. A local may then hold an index that is out of
// its range for a moment, so nothing may be simplified afterwards.
ir::Stmt check_batches_at_once(const ir::Stmt& root);

// For a GPU: says which loops NVRTC may unroll, and which locals it may forget between iterations.
ir::Launch guide_gpu_compiler(ir::Launch launch);

// For a GPU, last of all: leaves out the names and the stores of zero that only lengthen the source.
ir::Stmt tidy(const ir::Stmt& root);

}  // namespace sparloom::passes
