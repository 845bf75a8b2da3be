// What statements may ask of the call around them, beside other forms of their operands.
#pragma once

#include "ir/build.h"
#include "passes/coiteration/sources.h"

namespace sparloom::passes::coiteration {

struct TileTables;

class Workbench : public Sources {
 public:
  // How many threads may each have an array as long as this line. On a GPU, or if it is too long, 0.
  virtual int dense_lines(const ir::Expr& extent) = 0;
  // A tensor like the pattern that holds each entry's position, and the number of entries.
  virtual std::pair<ir::Buffer, ir::Expr> positions_of(const ir::Buffer& pattern) = 0;
  // Has the statement fill the table once the pattern is known.
  virtual void add_table(const ir::Buffer& table, const ir::Buffer& pattern, const ir::Stmt& fill) = 0;
  // Whether statements may become bound loops, which rely on inferred barriers and take no schedule.
  virtual bool has_warps() const = 0;
  virtual int64_t shared_bytes() const = 0;  // of a block
  // Roughly, or 0 for a pattern that the call does not give.
  virtual int64_t mean_line_length(const ir::Buffer& pattern) = 0;
  // The type that holds the coordinates below this extent.
  virtual ir::Type coordinate_type(const ir::Expr& extent) = 0;
  virtual void add_tiles(const ir::Buffer& pattern, const TileTables& tables, const ir::Stmt& list) = 0;
  virtual std::string new_name(const std::string& hint) = 0;

 protected:
  ~Workbench() = default;
};

}  // namespace sparloom::passes::coiteration
