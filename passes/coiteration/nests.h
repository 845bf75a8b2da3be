// Loops and conditions around one store, in any order: index notation, or plain loops that mean the same.
#pragma once

#include "ir/build.h"
#include "passes/coiteration/queries.h"

namespace sparloom::passes::coiteration {

struct Nest {
  std::vector<ir::For> loops;  // with no bodies
  std::vector<ir::Expr> conditions;
  ir::Store store;
  ir::Span span;

  const ir::For* loop_of(const ir::Var& var) const;
  Query points(const Known& known) const;
  // Whether no two points store to one cell.
  bool is_direct() const;
  // Whether it runs over ranges of a matrix's two indices, and nothing else.
  bool is_over_places() const;
  // Whether those are the whole axes, and it has no condition.
  bool covers_target() const;
  bool reads_target() const;
  // The stored value before a last conversion that sums may be taken through.
  ir::Expr unconverted_value() const;
  // Under a condition the loops become serial, unless the store is to a new pattern.
  ir::Stmt as_stmt() const;
};

// Nothing if the order of the iterations matters.
std::optional<Nest> as_nest(const ir::Stmt& root, const Known& known);

// Free loops over the pattern's entries, in stored order. `vars` are the row and the column.
ir::Stmt for_each_entry(const ir::Buffer& pattern, const std::array<ir::Var, 2>& vars, const ir::Stmt& body,
                        const ir::Span& span);

// Whether it is from 0 to an extent that is made of sizes.
bool is_whole_axis(const ir::Range& bounds);
// Tells a size from a scalar parameter, whose range is its type's.
inline bool is_size(const ir::Var& var) { return var->range.low == 0; }

inline ir::Var make_size(std::string name) {
  return ir::make_var({.name = std::move(name), .range = {0, ir::range_of(ir::Type::I64).high}});
}

// Whether it has arithmetic on floats. Such a condition could hold in one program of an expansion, and fail
// when another tests it again.
bool may_round(const ir::Expr& condition);

// The value in the type in which `+=` brings it to the tensor.
ir::Expr as_addend(const ir::Expr& value, const ir::Buffer& tensor);

}  // namespace sparloom::passes::coiteration
