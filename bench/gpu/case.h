// What the benchmark measures.
#pragma once

#include <variant>

#include "bench/gpu/inputs.h"
#include "bench/gpu/vendor.h"

namespace bench {

struct Case;

// What a case is compared with: the best of some library calls or kernels written by hand; the time of this
// name from torch_peers.py; or another case of Sparloom's, untuned beside untuned and tuned beside tuned.
using Peer = std::variant<std::function<Contenders()>, std::string, std::shared_ptr<const Case>>;

// One kernel on one set of operands.
struct Case {
  std::string name;
  std::string text;
  std::vector<sl::Argument> arguments;
  std::vector<std::string> constants = {};
  // All that the kernel writes, in f32 or f64, and a function that computes it on the host.
  sl::DenseView result;
  std::function<void(void* wanted)> reference;
  std::vector<Peer> peers = {};

  std::optional<sl::DenseView> initial = {};  // what `result` must hold before a run
  sl::CompileOptions options = {};
  bool planned = true;
  bool tunable = true;
  Launching launching = Launching::Graph;
};

// What cases are made from.
struct Context {
  Machine& machine;
  Inputs& inputs;
  Vendor& vendor;
  const std::vector<Matrix>& matrices;
  std::vector<int64_t> widths;  // if any, in place of each workload's own
  bool small = false;           // shrinks the workloads whose sizes are fixed

  std::vector<int64_t> widths_or(const std::vector<int64_t>& own) const {
    return widths.empty() ? own : widths;
  }
};

// One table.
struct Workload {
  struct Comparison {
    std::string peer;
    bool as_cost = false;  // shows our time over the peer's, not the peer's over ours
  };

  std::string name;
  std::string title;
  std::vector<Comparison> comparisons;  // one for each of a case's peers
  std::function<std::vector<Case>(Context&)> cases;
  bool uses_matrices = true;
};

std::vector<Workload> matrix_workloads();
std::vector<Workload> fixed_workloads();

// The text of examples/NAME.loom.
std::string example(const std::string& name);
// Throws unless `text` holds `old`.
std::string replaced(std::string text, std::string_view old, std::string_view replacement);

}  // namespace bench
