// A kernel that co-iterates, decides patterns or has blocks runs as plain kernels. Which ones depends a
// little on the call.
#pragma once

#include <list>
#include <mutex>

#include "frontend/backend/backend.h"
#include "passes/coiteration/expansion.h"

namespace sparloom::driver {

namespace coiteration = passes::coiteration;

struct Expanded {
  struct Stage {
    std::optional<Kernel> prelude;
    std::optional<Kernel> count;
    std::optional<Kernel> fill;  // a pattern's list, or tables
  };

  coiteration::Expansion expansion;
  std::vector<Stage> stages;
  Kernel values;
};

// Thread-safe.
class Expansions {
 public:
  Expansions(Target target, CompileOptions options, std::shared_ptr<backend::Backend> backend);

  // It lasts as long as this object. The oracle is called with no lock held.
  const Expanded& find(const ir::Program& program, const coiteration::Oracle& oracle);
  std::vector<const Expanded*> made_so_far();

 private:
  Kernel kernel_of(const ir::Program& program, const CompileOptions& options) const;
  Expanded make(const ir::Program& program, const coiteration::Oracle& oracle) const;

  Target target_;
  CompileOptions options_;
  std::shared_ptr<backend::Backend> backend_;
  std::mutex mutex_;
  std::list<Expanded> made_;
};

const ir::Program& program_of(const Kernel& kernel);

}  // namespace sparloom::driver
