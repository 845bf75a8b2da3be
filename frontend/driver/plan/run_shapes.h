#pragma once

#include "frontend/driver/call/dynamic.h"

namespace sparloom::driver {

// Finds the dynamic sizes of each run of a plan. Arguments that agree cost no allocation.
class RunShapes {
 public:
  // `planned` has every size, and a layout for every tensor.
  RunShapes(const Signature& signature, const Binding& planned, DynamicSizes sizes);

  const DynamicSizes& sizes() const { return sizes_; }
  const std::vector<int>& resized() const { return resized_; }

  // Forgets what the last run was given.
  void start();
  // Gives false if the argument does not name a dynamic size.
  bool take_size(const Argument& argument);
  // The view is checked and normalized, and the parameter is among `resized`.
  void take_tensor(int parameter, const DenseView& view);
  // Throws an Argument error if what was taken disagrees, or leaves a size open.
  void solve();

  // The plan's binding, with the sizes and layouts that were last solved.
  const Binding& binding() const { return binding_; }
  // Rises whenever those change.
  uint64_t changes() const { return changes_; }

  // All of the above for any of a run's arguments, of which only the shapes count.
  Extents shape_of(int parameter, Arguments arguments);

 private:
  enum class Origin : uint8_t { Open, Named, Solved };
  // An axis of a resized tensor.
  struct Axis {
    int parameter = 0;
    size_t number = 0;
    const ir::Expr* declared = nullptr;
    DynamicSizes sizes;     // that it depends on
    DynamicSizes solvable;  // those in which it is linear
    int64_t planned = 0;
  };

  void fix(int size, int64_t value, Origin origin);
  bool invert(const Axis& axis);
  void solve_what_is_given();
  void require_size(int size) const;
  [[noreturn]] void refuse_disagreement() const;

  const Signature& signature_;
  DynamicSizes sizes_;
  std::vector<int> resized_;
  std::vector<Axis> axes_;
  Binding binding_;
  std::vector<Origin> origins_;  // for each of the program's sizes
  uint64_t changes_ = 0;
};

}  // namespace sparloom::driver
