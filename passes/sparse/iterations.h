#pragma once

#include "passes/sparse/scatter.h"

namespace sparloom::passes {

// Numbers the colliding iterations of a scatter, row-major. Their loops form a box, but for one pair over the
// lines of a matrix or the blocks of a ragged tensor, whose entries count by their stored positions.
class Iterations {
 public:
  static std::optional<Iterations> of(const Scatter& scatter);

  bool has_lines() const { return entries_.has_value(); }
  ir::Expr count() const;

  // The value of `expr` in the iteration of that number. It may need tables of the entries' coordinates,
  // whose nests go to `steps`.
  ir::Expr evaluated_at(const ir::Expr& expr, const ir::Expr& number, ir::Module& module,
                        std::vector<ir::Step>& steps);

  // A table, by number, of a value from 0 to `largest`. Where a position holds no entry it has `largest`.
  ir::Buffer tabulate(const std::string& name, const ir::Expr& value, const ir::Expr& largest,
                      ir::Module& module, std::vector<ir::Step>& steps) const;

  // Adds a nest to the run that stores the value for each iteration and each point of `others`. Gives the
  // load that reads it back.
  ir::Expr stored(const std::string& name, const ir::Expr& value, const std::vector<ir::For>& others,
                  ir::Module& module) const;

 private:
  struct Entries {
    ir::For lines, along;
    ir::Level level;
  };

  // Null unless the entries are a matrix's.
  const ir::Walk* walk() const { return entries_ ? std::get_if<ir::Walk>(&entries_->along.domain) : nullptr; }
  std::vector<ir::Expr> extents_with(const std::vector<ir::For>& box) const;
  ir::Expr with_entry_at(ir::Expr expr, const ir::Expr& position, ir::Module& module,
                         std::vector<ir::Step>& steps);
  // Adds the nest that stores `value` for each entry, if there are lines, and each point of `box`. Gives the
  // load of that cell.
  ir::Expr store_each(const ir::Buffer& table, const std::vector<ir::For>& box, const ir::Expr& value,
                      std::vector<ir::Step>& steps) const;

  std::optional<Entries> entries_;
  std::vector<ir::For> box_;
  ir::Span span_;
};

}  // namespace sparloom::passes
