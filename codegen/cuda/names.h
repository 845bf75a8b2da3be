// Makes users' names and text safe in CUDA C++.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/nodes.h"

namespace sparloom::codegen::cuda {

// The names of one function. None is a keyword, a macro or a built-in that generated code uses, and none
// starts with the helpers' "sl_".
class Names {
 public:
  // A name like `hint` that nothing in scope has.
  std::string fresh(const std::string& hint);

  template <class Node>
  std::string define(const ir::Identity<Node>& named) {
    return bound_[named.get()] = fresh(named->name);
  }
  // For a variable that is written out where it is used.
  void spell(const ir::Var& var, std::string text) { bound_[var.get()] = std::move(text); }
  template <class Node>
  const std::string& operator[](const ir::Identity<Node>& named) const {
    const auto found = bound_.find(named.get());
    if (found == bound_.end()) throw ir::InternalError("'" + named->name + "' is not defined");
    return found->second;
  }

  size_t open_scope() const { return scope_.size(); }
  void close_scope(size_t opened);

 private:
  std::map<const void*, std::string> bound_;
  std::set<std::string> taken_;
  std::vector<std::string> scope_;
};

// A hint for a function's name, changed if CUDA already declares it.
std::string function_hint(const std::string& name);

// "// text", on one line that cannot run on into the next.
std::string comment(std::string_view text);
// The same on as many lines as it needs, each with its newline.
std::string paragraph(std::string_view text);

}  // namespace sparloom::codegen::cuda
