#pragma once

#include "frontend/driver/call/layout.h"
#include "frontend/driver/plan/run_shapes.h"
#include "frontend/driver/run/launcher.h"

namespace sparloom::driver {

// Checks that the arguments of a run are what a plan was made for. Accepting them allocates nothing.
class RunValidator {
 public:
  // `constants` were named so; `fixed_scalars` must keep the values that the binding has. `shapes`
  // is null unless sizes are dynamic; it is borrowed, and follows each run.
  RunValidator(const Signature& signature, Device device, const Binding& binding, const ir::Facts& facts,
               const std::vector<std::string>& constants, const std::vector<int>& fixed_scalars,
               RunShapes* shapes);

  // Throws an Argument error, or says whether each address is as well aligned as the facts promise.
  bool admit(Arguments arguments);
  // Hands over what was last admitted.
  void pass_to(Launcher& launcher) const;
  // The last admitted argument of this parameter, if it holds a pattern or ragged extents; else null.
  const Argument* structure_of(int parameter) const { return expected_[parameter].structure; }

 private:
  enum class Rule : uint8_t {
    Needed,
    Optional,  // the plan has its own copy, or needs no more of it
    Refused,   // a constant
  };
  struct Expected {
    Rule rule = Rule::Needed;
    bool is_resized = false;  // then the next four are of the latest view that was admitted
    Bound bound;
    Footprint footprint;
    bool empty = false;
    bool row_major = false;
    uintptr_t alignment = 1;
    // Of the run being admitted.
    bool seen = false;
    const Argument* structure = nullptr;
    const void* data = nullptr;
    Scalar scalar;
  };

  void admit_size(const Argument& argument) const;
  void admit_scalar(int parameter, const Argument& argument);
  void admit_tensor(int parameter, const Argument& argument);
  void admit_pattern(int parameter, const SparseView& matrix) const;
  void admit_resized(int parameter, const DenseView& view);
  bool fits(int parameter, const DenseView& view) const;
  void refuse_unless_equivalent(int parameter, const DenseView& view) const;

  const Signature& signature_;
  Device device_;
  RunShapes* shapes_;
  std::vector<std::optional<int64_t>> sizes_;
  std::vector<Expected> expected_;
  std::vector<std::pair<int, int>> must_not_overlap_;  // a written tensor, and another
};

}  // namespace sparloom::driver
