// The form in which programs are differentiated: each store with all the loops and conditions around it.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "ir/program.h"
#include "passes/analysis/ranges.h"

namespace sparloom::passes::gradient {

// A loop, or with no variable a condition.
struct Frame {
  ir::Var var;
  ir::Domain domain;
  ir::Expr condition;
};
using Context = std::vector<Frame>;  // outermost first

struct Formula {
  Context context;
  ir::Store store;
  ir::Span span;
};

// A tensor whose formulas all run before anything reads it. It starts as a copy of `base`, or as zeros.
struct Version {
  ir::Buffer tensor;
  ir::Buffer base;
  std::vector<Formula> formulas;
};

// The names that the user's lets give to the expressions at these lines and columns.
using Names = std::map<std::pair<int, int>, std::string>;
// Empty if it has none.
std::string name_of(const ir::Expr& expr, const Names& names);

Context with_loop(Context context, const ir::Var& var, ir::Domain domain);
Context with_condition(Context context, const ir::Expr& condition);
// The loop over `var`, or null.
const Frame* loop_of(const Context& context, const ir::Var& var);
// Null if the frame is no walk.
const ir::Walk* walk_of(const Frame& frame);
std::set<ir::Var> vars_used_by(const Frame& frame);
Frame map_exprs(Frame frame, const std::function<ir::Expr(const ir::Expr&)>& on_expr);
// Whether they have the same frames, in whatever order.
bool same_context(const Context& left, const Context& right);
bool are_opposites(const ir::Expr& left, const ir::Expr& right);

// Whether it is a loop whose bounds could be a tensor's extents, and so read no data.
bool is_rectangular(const Frame& frame, const Context& context);
// Whether evaluating it at some point of the context's loops, whatever its conditions, could fail the run.
bool may_fault_in(const ir::Expr& expr, const Context& context);
bool may_fault_in(const Frame& frame, const Context& context);

ir::Stmt as_loops(const Context& context, ir::Stmt body);
// The tensors that the formula reads, other than the one that it stores to.
std::set<ir::Buffer> read_by(const Formula& formula);
// Knows the variables of the tree, and takes its sizes to be too small for an index to wrap.
Ranges ranges_of(const ir::Stmt& root);
// Whether different iterations of the formula's loop at `depth` store to different cells.
bool tells_cells_apart(const Formula& formula, size_t depth);
// Whether that holds for all its loops, so that no cell is stored to twice.
bool stores_each_cell_once(const Formula& formula);
// Whether its loops run over exactly the cells of its tensor, under no condition.
bool stores_every_cell_once(const Formula& formula);
// The tensor of the same shape that the formula copies whole, or null.
ir::Buffer source_of_copy(const Formula& formula);

// The cell as a number that can be computed with.
ir::Expr value_at(const ir::Buffer& tensor, std::vector<ir::Expr> indices);
// A temporary of the same shape and pattern.
ir::Buffer tensor_like(const ir::Buffer& model, std::string name, ir::Type type);

}  // namespace sparloom::passes::gradient
