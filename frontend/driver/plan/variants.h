#pragma once

#include <list>

#include "frontend/driver/plan/run_shapes.h"
#include "frontend/driver/run/launcher.h"
#include "runtime/launch/scratch.h"

namespace sparloom::driver {

// The variants that carry out a plan's runs, with their workspaces. They share the tables of the first. One
// more is compiled for a run that none of them suits.
class PlanVariants {
 public:
  // `any_size` may be `first`, and `shapes` is null if no size is dynamic. The workspaces that only runs use
  // are taken out of `resources`. The binding and the shapes are borrowed.
  PlanVariants(Compiler& compiler, const std::shared_ptr<const Compiled>& first,
               const std::shared_ptr<const Compiled>& any_size, const Binding& planned,
               const RunShapes* shapes, Resources& resources, Stream stream);

  // For the run that was last admitted. Its parameters are still to be set.
  Launcher& launcher_for(bool aligned, Stream stream) {
    return aligned && shapes_ == nullptr ? first_launcher() : choose_launcher(aligned, stream);
  }
  Launcher& first_launcher() { return *variants_.front().launcher; }

  // After a run that did not finish.
  void clear_workspaces(Stream stream) { scratch_.clear(stream); }
  // Once the stream's work is done.
  void release_outgrown(Stream stream);
  size_t count() const { return variants_.size(); }
  size_t workspace_bytes() const { return scratch_.bytes(); }

 private:
  struct Variant {
    std::shared_ptr<const Compiled> compiled;
    bool takes_misaligned = false;
    std::vector<ir::Workspace> workspaces;
    Resources resources;
    std::optional<Launcher> launcher;
    uint64_t sized_at = 0;  // the `changes` for which the launcher is ready
  };

  const Binding& binding() const { return shapes_ != nullptr ? shapes_->binding() : planned_; }
  uint64_t changes() const { return 1 + scratch_.growths() + (shapes_ != nullptr ? shapes_->changes() : 0); }

  Variant& add(const std::shared_ptr<const Compiled>& compiled, const Resources& resources,
               bool takes_misaligned, Stream stream);
  Variant& compile_another(bool aligned, Stream stream);
  Launcher& choose_launcher(bool aligned, Stream stream);
  void reserve_for_largest(Stream stream);
  void resize(Variant& variant, Stream stream);

  Compiler& compiler_;
  const Binding& planned_;
  const RunShapes* shapes_;
  std::shared_ptr<const Compiled> first_;
  ir::Facts any_size_;
  runtime::Scratch scratch_;
  std::list<Variant> variants_;   // the earliest that suits a run is taken
  std::vector<int64_t> largest_;  // so far, for each of the program's sizes that is dynamic
};

}  // namespace sparloom::driver
