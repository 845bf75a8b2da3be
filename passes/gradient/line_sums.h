// The gradient of a value that a whole line shares is a sum over the line's entries. It is linear in the
// results' gradients. Where those too are the same for all the entries, they can leave the sum:
//
//   sum(sum(d_Y[i, c] * X[j, c] for c) * w[i, j] for j in A[i, :])
//
// becomes
//
//   sum(d_Y[i, c] * sum(X[j, c] * w[i, j] for j in A[i, :]) for c)
//
// The inner sum then belongs to the forward pass, whose walk has gathered its terms anyway.
#pragma once

#include <optional>

#include "passes/gradient/reductions.h"

namespace sparloom::passes::gradient {

// For a flow whose node does not change along its one walk. Gives the same with that walk summed up, in
// tensors that are added to the workshop's versions and read none of `backward`. Nothing if the weight cannot
// be so parted.
std::optional<Flow> summed_in_forward_pass(const Flow& flow, const std::set<ir::Buffer>& backward,
                                           Workshop& workshop);

}  // namespace sparloom::passes::gradient
