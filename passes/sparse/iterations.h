#pragma once

#include "passes/sparse/scatter.h"

namespace sparloom::passes {

// Numbers the colliding iterations of a scatter, row-major. Their loops form a box, but for one walk over the
// lines of a matrix, whose entries count by their stored positions.
class Iterations {
 public:
  static std::optional<Iterations> of(const Scatter& scatter);

  bool has_walk() const { return entries_.has_value(); }
  ir::Expr count() const;

  // The value of `expr` in the iteration of that number. It may need tables of the entries' coordinates,
  // whose nests go to `steps`.
  ir::Expr evaluated_at(const ir::Expr& expr, const ir::Expr& number, ir::Module& module,
                        std::vector<ir::Step>& steps);

  // A table, by number, of a value from 0 to `largest`. Where a position holds no entry it has `largest`.
  ir::Buffer tabulate(const std::string& name, const ir::Expr& value, const ir::Expr& largest,
                      ir::Module& module, std::vector<ir::Step>& steps) const;

 private:
  struct Entries {
    ir::For lines, walk;
  };

  const ir::Walk& walk() const { return std::get<ir::Walk>(entries_->walk.domain); }
  std::vector<ir::Expr> extents() const;
  // Adds the nest that stores `value` for each entry, if there is a walk, and each point of `box`.
  void store_each(const ir::Buffer& table, const std::vector<ir::For>& box, const ir::Expr& value,
                  std::vector<ir::Step>& steps) const;

  std::optional<Entries> entries_;
  std::vector<ir::For> box_;
  ir::Span span_;
};

}  // namespace sparloom::passes
