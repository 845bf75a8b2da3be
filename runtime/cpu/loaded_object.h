#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace sparloom::runtime::cpu {

// An object file linked into this process, until it is dropped. Objects share no state, so any number of
// threads may load and drop them at once.
class LoadedObject {
 public:
  LoadedObject(std::string_view object_file, const std::string& entry_name);

  void* entry() const { return entry_; }

 private:
  struct Linker;
  struct Unload {
    void operator()(Linker* linker) const;
  };

  std::unique_ptr<Linker, Unload> linker_;
  void* entry_ = nullptr;
};

}  // namespace sparloom::runtime::cpu
