#pragma once

namespace llvm {
class Function;
}

namespace sparloom::codegen::cpu {

// LLVM's code generator takes apart, lane by lane, each vector that passes from one basic block to another
// unless its width is a power of two. This pads such vectors on the way. Run it last: InstCombine undoes it.
void pad_odd_widths(llvm::Function& function);

}  // namespace sparloom::codegen::cpu
