// What loops may walk in place of a sparse tensor as it is given.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes::coiteration {

class Sources {
 public:
  // Whether the pattern's entries are in order, with no repeats.
  virtual bool is_sorted(const ir::Buffer& pattern) = 0;
  // Whether it has many lines, and none would keep a warp busy. False unless the call gives the pattern.
  virtual bool has_many_short_lines(const ir::Buffer& pattern) = 0;
  // A new, sorted pattern with the same places, in lines along this axis.
  virtual ir::Buffer sorted_copy(const ir::Buffer& pattern, int axis) = 0;
  // A tensor like that copy, with the sums of this one's repeats. Null if the statement at hand writes it.
  virtual ir::Buffer values_in(const ir::Buffer& copy, const ir::Buffer& tensor) = 0;

  // Whether a table with a cell for each coordinate below this would be no larger than the call.
  virtual bool affords(const ir::Expr& extent) = 0;

  // Of a list of coordinates: its length, one coordinate, and the dense array of a tensor's values.
  virtual ir::Expr entries_of(const ir::Buffer& list) = 0;
  virtual ir::Expr coordinate_of(const ir::Buffer& list, size_t axis, const ir::Expr& position) = 0;
  virtual ir::Buffer array_of(const ir::Buffer& tensor) = 0;
  // A new pattern that groups its entries by these axes. See fibres.h.
  virtual ir::Buffer fibres_of(const ir::Buffer& list, const std::vector<size_t>& axes) = 0;

  virtual void warn(const ir::Span& span, const std::string& message) = 0;

 protected:
  ~Sources() = default;
};

}  // namespace sparloom::passes::coiteration
