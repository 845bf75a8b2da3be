// Makes a pattern of the candidates that a stage lists, or of others that it unites. Only a batch of
// candidates is held at a time, unless they come in no order of lines.
#pragma once

#include "frontend/driver/compile/compiler.h"
#include "frontend/driver/expand/shared_arguments.h"

namespace sparloom::driver {

struct PatternJob {
  Compiler& compiler;
  Stream stream = nullptr;
  int64_t lines = 0;
  int64_t extent = 0;
  bool outlasts_call = false;
  bool affords_dense_line = false;

  Type key_type() const { return extent > INT32_MAX ? Type::i64 : Type::i32; }
  Type offset_type(int64_t entries) const { return entries > INT32_MAX ? Type::i64 : key_type(); }
  // On the target, and not initialised.
  Array scratch(Type type, int64_t length) const;
  Array result(Type type, int64_t length) const;
  // Scratch of the rounded length.
  Array room(Type type, int64_t length) const;
  // Of i64.
  Array zeros(int64_t length) const;
  // Copies an array of i64 to the host, and waits for that.
  std::vector<int64_t> read(const DenseView& numbers) const;
};

struct ListJob : PatternJob {
  const coiteration::FindPattern& work;
  const Expanded::Stage& kernels;
  const SharedArguments& arguments;

  // Neither waits nor throws its faults.
  void run(const Kernel& kernel, Arguments own) const;
  // A condition on floats may round otherwise in the list than in the count. The list's own counts then
  // stand, and `list` is called again. It gives whether they agreed.
  void until_counts_agree(const std::function<bool()>& list) const;
};

// A larger length, rounded so that kernels need few variants for it.
int64_t rounded_length(int64_t length);

// Elements of a contiguous view of one axis.
DenseView stretch_in(DenseView view, int64_t first, int64_t length);

struct Lines {
  Array offsets, indices;
};

// The offsets of lines with these lengths.
Array offsets_of_lines(const PatternJob& job, std::span<const int64_t> lengths);

Lines pattern_on_host(const ListJob& job);
Lines pattern_on_gpu(const ListJob& job);
// Merges the lines of sorted patterns.
Lines united(const PatternJob& job, std::span<const SparseView> operands);

}  // namespace sparloom::driver
