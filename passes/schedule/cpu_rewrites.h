// The rewrites that arrange a nest for a CPU's caches.
#pragma once

#include "passes/schedule/rewrites.h"

namespace sparloom::passes {

void pack_panels(const RewriteCall& call);
void copy_strip(const RewriteCall& call);
void block_lines(const RewriteCall& call);
void slice_lines(const RewriteCall& call);
void prefetch_tensor(const RewriteCall& call);
void stream_tensor(const RewriteCall& call);

// Refuses the call on a GPU, and in a nest that is bound by hand.
void require_cpu(const RewriteCall& call);

}  // namespace sparloom::passes
