// Compiles and runs kernels with bound loops, whose tensors are all i64 with constant shapes.
#pragma once

#include <string>
#include <vector>

#include "ir/launch.h"
#include "sparloom/kernel.h"

namespace sparloom::testing {

using Cells = std::vector<int64_t>;

// The input `n` holds numbers from 0 to 3, `v` distinct numbers, and the output is `out`.
class BoundKernel {
 public:
  explicit BoundKernel(std::string text, CompileOptions options = {});

  // Each of two blocks runs `body`, which starts on line 7, in `threads` threads `t`. It may use the shared
  // buffers S[128], T[128] and R[8, 64], and its local `r` ends up in out[b, t].
  static BoundKernel of_threads(int threads, const std::string& body, CompileOptions options = {});

  // The last launch for the GPU.
  ir::Launch launch() const;
  // Its barriers, such as "B loop{W8}", within the branches, loops and vote loops that hold them.
  std::string barriers() const;
  // The report of the error that compiling or running it on `target` throws, or nothing.
  std::string error(Target target = Target::sim()) const;

  Cells run(Target target) const;
  // Expects the lockstep reference's answer from the simulator and the CPU, and returns it.
  Cells expect_agreement() const;
  // Expects the simulator to find a race if any one barrier is weaker.
  void expect_every_barrier_needed() const;

 private:
  std::string text_;
  CompileOptions options_;
};

}  // namespace sparloom::testing
