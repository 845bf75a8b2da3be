// Makes plain programs of bodies, with the parameters and sizes that each needs.
#pragma once

#include "ir/program.h"
#include "passes/coiteration/layouts.h"

namespace sparloom::passes::coiteration {

class Programs {
 public:
  Programs(const ir::Program& checked, Layouts& layouts) : checked_(checked), layouts_(layouts) {}

  // Its tensors are inputs, but for those in `roles`.
  ir::Program stage(const std::string& suffix, const ir::Stmt& body,
                    const std::map<ir::Buffer, ir::Role>& roles);

  // The part of `earlier` that gives the tensors which `readers` read, if any of them is not an input. Those
  // are its outputs, and so are the kernel's own that it writes on the way. `given` are inputs too.
  std::optional<ir::Program> prelude(const ir::Stmt& earlier, const ir::Stmt& readers,
                                     const std::set<ir::Buffer>& given);

  // It takes every parameter of the checked program, and gives the values of the new patterns in `outputs`.
  ir::Program whole(const ir::Stmt& body, const std::set<ir::Buffer>& outputs);

 private:
  ir::Role declared_role(const ir::Buffer& tensor) const;
  void add_tensor(const ir::Buffer& plain, ir::Role role, ir::Program& program) const;
  void add_used(ir::Program& program, const std::map<ir::Buffer, ir::Role>& roles);

  const ir::Program& checked_;
  Layouts& layouts_;
};

}  // namespace sparloom::passes::coiteration
