// The arguments that the programs of an expansion share by name.
#pragma once

#include <map>

#include "frontend/driver/call/binding.h"
#include "frontend/driver/compile/expansions.h"

namespace sparloom::driver {

// What a plain parameter takes of the argument for a matrix of blocks or a list. Nothing if that has only
// values.
std::optional<Argument> part_of(const coiteration::Part& part, const Argument& argument,
                                const Parameter& declared);

class SharedArguments {
 public:
  // Borrows the call's arguments, but for its sparse outputs.
  SharedArguments(const Signature& signature, const Binding& binding, Arguments arguments,
                  const coiteration::Expansion& expansion);

  void set(const Argument& argument);
  // These keep the memory.
  void hold(const std::string& name, const Array& array);
  void hold(const std::string& name, const SparseMatrix& matrix);

  const DenseView& dense(const std::string& name) const { return std::get<DenseView>(values_.at(name)); }
  const SparseView& sparse(const std::string& name) const { return std::get<SparseView>(values_.at(name)); }
  const std::map<std::string, SparseMatrix>& matrices() const { return matrices_; }

  // Those that there are of the kernel's parameters and sizes. The names are the kernel's own.
  std::vector<Argument> of(const Kernel& kernel) const;

 private:
  std::map<std::string, decltype(Argument::value), std::less<>> values_;
  std::map<std::string, SparseMatrix> matrices_;
  std::vector<Array> arrays_;
};

}  // namespace sparloom::driver
