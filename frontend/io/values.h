#pragma once

#include "frontend/io/column.h"
#include "frontend/io/input.h"

namespace sparloom::io {

// The values of a sparse file's entries. They are held as words of 4 or 8 bytes, so that they are quick to
// sort and repeats of a half are added at full precision. A pattern has none.
class Values {
 public:
  // `own_type` is for when the options name none.
  Values(std::string file, const ReadOptions& options, Type own_type);

  Column& words() { return words_; }
  void append(const Input& input, Number value);
  // Adds one element of `words()` to another.
  void add(const char* from, char* onto) const;
  // Moves each to its place among `count` zeros, and adds up those that share one.
  void move_to(const std::vector<int64_t>& places, int64_t count);
  Array release(const Extents& shape) &&;

 private:
  std::string file_;
  bool is_pattern_;
  Type type_;
  Column words_;
};

}  // namespace sparloom::io
