#pragma once

#include <string>
#include <vector>

namespace sparloom::runtime::cuda {

// A shared library that is opened at run time and stays for good.
class Library {
 public:
  // The first of `paths` that opens, if any does.
  explicit Library(const std::vector<std::string>& paths);

  explicit operator bool() const { return handle_ != nullptr; }
  // The file that was opened.
  std::string path() const;

  template <class Function>
  void bind(Function*& function, const char* symbol) {
    function = reinterpret_cast<Function*>(find(symbol));
  }
  // The first symbol that `bind` did not find.
  const std::string& missing() const { return missing_; }

 private:
  void* find(const char* symbol);

  void* handle_ = nullptr;
  std::string missing_;
};

// "12.3" for 12030.
std::string version_text(int version);

}  // namespace sparloom::runtime::cuda
