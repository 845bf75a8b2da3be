// Gives a query loops, and an expression its value, with nothing but plain walks. A variable takes the
// coordinates of one line that confines it, and the other lines are searched for each of them:
//
//   sum(A[i, j] * B[i, j] for j)
//   sum(sum(A[i, j] * B[i, at] for at in B[i, :] if at == j) for j in A[i, :])
//
// Where the pattern is sorted, `lower_formats` makes such a filter a binary search.
#pragma once

#include <functional>
#include <map>

#include "passes/coiteration/queries.h"
#include "passes/coiteration/sources.h"

namespace sparloom::passes::coiteration {

// The loops around a point.
struct Scope {
  // A place whose entry a loop has reached: at `indices` of `walked`, or at one position of a list.
  struct Entry {
    Place place;
    ir::Buffer walked;
    std::vector<ir::Expr> indices;
  };

  Known known;
  std::vector<Entry> entries;
  std::vector<ir::Var> loops;
  std::map<ir::Var, ir::Expr> extents;  // of the variables that are from 0 to less than that

  Scope inside(const ir::Var& var, const ir::Domain& domain) const;
  // The same for a loop that keeps its domain, so that a walk also reaches its entry. `lowered` is what
  // `Joiner::domain` makes of `written`.
  Scope inside_loop(const ir::Var& var, const ir::Domain& written, const ir::Domain& lowered) const;
  void reach(Entry entry);
  const Entry* entry_at(const Place& place) const;
};

// What the loops are for.
struct Goal {
  enum class Kind : uint8_t {
    Each,  // each point comes once
    Sum,   // of `value`
    Any,   // a point may come again
  };

  Kind kind = Kind::Each;
  ir::Expr value;                // that each point reads, if any
  std::vector<ir::Var> outputs;  // bound first, where that makes no difference
  bool in_stored_order = false;  // a walk across a pattern's lines takes a turned copy instead
  bool outputs_rise = false;     // a walk that gives an output its values takes a sorted line
};

class Joiner {
 public:
  using Body = std::function<ir::Stmt(const Scope&)>;

  explicit Joiner(Sources& sources) : sources_(sources) {}

  // Serial loops and branches around a body for each point. A variable may be defined in several of them.
  ir::Stmt loops(const Query& query, const Goal& goal, const Scope& scope, const Body& body);

  ir::Expr value(const ir::Expr& expr, const Scope& scope);
  ir::Domain domain(ir::Domain written, const Scope& scope);
  // The element as a Load of what holds it. Null for a sparse one whose value no loop has reached.
  ir::Expr element(const ir::Buffer& tensor, const std::vector<ir::Expr>& indices, const Scope& scope,
                   const ir::Span& span);
  // The index, or a check of it, for an axis that no guard will see.
  ir::Expr checked(const Place& place, size_t axis, const Scope& scope);
  // The pattern if it is sorted, else a copy.
  ir::Buffer sorted(const ir::Buffer& pattern);
  // The same, with lines along this axis.
  ir::Buffer sorted(const ir::Buffer& pattern, int axis);

  Sources& sources() const { return sources_; }

 private:
  ir::Expr reduced(const Term& term, ir::ReduceOp op, const Scope& scope);
  ir::Expr reduction(const ir::Expr& expr, const Scope& scope);
  ir::Expr sum_of_repeats(const ir::Expr& read, const Scope& scope);

  Sources& sources_;
};

// Whether the condition asks which of two lines is the shorter, as those do that choose one to walk.
bool is_choice_of_lines(const ir::Expr& condition);

// A loop over the entries of `walked` that are at the place, whose indices need no more work.
ir::Stmt search_loop(const Place& place, const ir::Buffer& walked,
                     const std::function<ir::Stmt(const std::vector<ir::Expr>& indices)>& body);

}  // namespace sparloom::passes::coiteration
