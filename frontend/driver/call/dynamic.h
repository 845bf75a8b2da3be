// What the variants of a plan may assume when some of its sizes differ from run to run.
#pragma once

#include "frontend/driver/call/binding.h"
#include "ir/facts.h"

namespace sparloom::driver {

// Places in Program::sizes.
using DynamicSizes = std::vector<int>;

// Throws an Argument error for a name that is no size, or a size that the plan must fix. The binding's
// constants are marked.
DynamicSizes dynamic_sizes(const Signature& signature, const std::vector<std::string>& names,
                           const Binding& binding);

// The parameters whose shapes depend on any of the sizes.
std::vector<int> resized_tensors(const Signature& signature, const DynamicSizes& sizes);
// Those of the sizes that an axis of a tensor's view depends on.
DynamicSizes sizes_on_axis(const Signature& signature, const DynamicSizes& sizes, int parameter, size_t axis);

// With no dynamic size, both are the plan's own facts.
struct DynamicFacts {
  ir::Facts usual;     // keep the multiples of the planned sizes and strides that wide accesses need
  ir::Facts any_size;  // hold until indices need 64 bits, or a tensor's axes come in another order
};
DynamicFacts dynamic_facts(const Signature& signature, const Binding& binding, const DynamicSizes& sizes,
                           ir::Facts planned);

// Whether the facts hold for a run's sizes and strides. Allocates nothing.
bool holds_for(const ir::Facts& facts, const DynamicSizes& sizes, const std::vector<int>& resized,
               const Binding& run);
// Gives up whatever `any_size` assumes that does not hold for them.
ir::Facts widened_for(ir::Facts any_size, const Signature& signature, const DynamicSizes& sizes,
                      const Binding& run);

}  // namespace sparloom::driver
