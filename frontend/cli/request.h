// What a command line asks for.
#pragma once

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "sparloom/kernel.h"

namespace sparloom::cli {

enum class Command : uint8_t { emit, export_cuda, grad, run, explain, bench, info, show_cache, clear_cache };

// NAME=VALUE
struct Binding {
  std::string name;
  std::string value;
};

inline const Binding* find(const std::vector<Binding>& bindings, const std::string& name) {
  const auto found = std::ranges::find(bindings, name, &Binding::name);
  return found != bindings.end() ? &*found : nullptr;
}

struct Request {
  Command command = Command::info;
  std::string file;
  std::optional<std::string> text;  // in place of the file
  std::string kernel;               // which of several
  std::optional<Target> target;
  CompileOptions compile;
  PlanOptions plan;
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  std::vector<Binding> sizes;
  std::vector<Binding> readings;  // an input, and options for its file
  std::vector<std::string> with_respect_to;
  std::string stage;
  std::string folder;  // to export to
  std::string export_name;
  bool standalone = false;
  bool no_plan = false;
  bool json = false;
};

// The command line itself is wrong, whatever the files hold.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Nothing if it asked only for help or the version, which has been printed.
std::optional<Request> parse_command_line(int argc, const char* const* argv);

void perform(const Request& request);

}  // namespace sparloom::cli
