// Makes a pattern of the candidates that a stage lists. Only a batch of them is held at a time, unless they
// come in no order of lines.
#pragma once

#include "frontend/driver/compile/compiler.h"
#include "frontend/driver/expand/shared_arguments.h"

namespace sparloom::driver {

struct PatternJob {
  Compiler& compiler;
  const coiteration::FindPattern& work;
  const Expanded::Stage& kernels;
  const SharedArguments& arguments;
  Stream stream = nullptr;
  int64_t lines = 0;
  int64_t extent = 0;
  bool outlasts_call = false;
  bool affords_dense_line = false;

  Type key_type() const { return extent > INT32_MAX ? Type::i64 : Type::i32; }
  // On the target, and not initialised.
  Array scratch(Type type, int64_t length) const;
  Array result(Type type, int64_t length) const;
  // For each line, on the host.
  std::vector<int64_t> count_candidates() const;
  // Waits for it, and throws its faults.
  void run(const Kernel& kernel, Arguments own) const;
};

struct Lines {
  Array offsets, indices;
};

// The offsets of lines with these lengths.
Array offsets_of_lines(const PatternJob& job, std::span<const int64_t> lengths);

// A batch of candidates, each line's after those of the one before.
struct Listed {
  std::vector<int64_t> starts;  // on the host, with one more for the end
  Array keys;
  Array owners;  // on a GPU, each candidate's line
};
// For a list that takes cursors.
Listed list_candidates(const PatternJob& job, int64_t first_line, std::span<const int64_t> counts);

Lines pattern_on_host(const PatternJob& job);
Lines pattern_on_gpu(const PatternJob& job);

}  // namespace sparloom::driver
