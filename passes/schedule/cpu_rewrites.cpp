#include "passes/schedule/cpu_rewrites.h"

namespace sparloom::passes {

void require_cpu(const RewriteCall& call) {
  if (call.compilation.on_gpu()) call.refuse("it is for the CPU");
  if (call.nest.hand_bound) call.refuse("the kernel's own bound loops stay as they are written");
}

}  // namespace sparloom::passes
