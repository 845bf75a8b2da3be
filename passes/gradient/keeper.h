// Decides which values are stored: those that cost a reduction, and take no more room than a parameter does.
#pragma once

#include "passes/gradient/variables.h"

namespace sparloom::passes::gradient {

// The cell of a new tensor that has one for each point of `loops`, which are among those of `context`. Null
// if there is no such shape, or it would be dense where the loops are sparse. A loop whose bounds come from
// data takes the extent of an axis that it indexes in `user`. The cell lacks its indices for the `trailing`
// axes.
ir::Expr cell_for(const std::string& name, ir::Type type, const Context& loops, const Context& context,
                  const ir::Expr& user, const std::vector<ir::Expr>& trailing = {});

class Keeper {
 public:
  // The versions that it makes go to the end of `versions`.
  Keeper(const ir::Program& program, Variables& variables, const Names& names, std::vector<Version>& versions)
      : program_(program), variables_(variables), names_(names), versions_(versions) {}

  // The expression, with each reduction in it read from a tensor where such a tensor is cheap.
  ir::Expr keep(const ir::Expr& expr, const Context& context, const std::string& name = {});
  // A reduction that is all of the value stays, since the formula stores it anyway.
  Formula keep(Formula formula);

  // Stores the value whatever that costs, and gives its cell. Null if no tensor can hold it.
  ir::Expr store(const ir::Expr& value, const Context& context, const std::string& name);

  // What was stored in the cell, or null.
  ir::Expr value_in(const ir::Expr& cell) const;

  // The tensors that `keep` has made.
  const std::set<ir::Buffer>& kept() const { return kept_; }

 private:
  struct Stored {
    ir::Expr value;
    Context context;
    ir::Expr cell;
  };

  ir::Expr keep_parts(const ir::Expr& expr, const Context& context);
  bool is_cheap(const Context& context) const;

  const ir::Program& program_;
  Variables& variables_;
  const Names& names_;
  std::vector<Version>& versions_;
  std::vector<Stored> stored_;
  std::set<ir::Buffer> kept_;
};

}  // namespace sparloom::passes::gradient
