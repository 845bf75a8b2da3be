// A set of points, with no order of loops: variables, the places that must be stored, and other conditions.
// The terms of `sum(A[i, j] * B[j, k] for j)` are at the j where both A[i, j] and B[j, k] are stored.
#pragma once

#include "passes/coiteration/presence.h"

namespace sparloom::passes::coiteration {

struct Variable {
  ir::Var var;
  ir::Range range;
};

struct Atom {
  Place place;
  bool is_entry = false;  // it comes from a walk, so each repeat is a point with its own value
};

struct Query {
  std::vector<Variable> variables;
  std::vector<Atom> atoms;
  std::vector<ir::Expr> conditions;
  std::vector<ir::Expr> implied;  // unions that hold at every point that matters, and need no test

  void bind(const ir::Var& var, const ir::Domain& domain, const ir::Span& span);
  void require(const ir::Expr& condition, const Known& known);
  // The points where `condition` fails may be left out, or not.
  void prefer(const ir::Expr& condition, const Known& known);
  void append(const Query& other);
  // For a variable that a loop around the query now gives its values.
  void remove(const ir::Var& var);

  const Variable* find(const ir::Var& var) const;
  bool has_list() const;
  // Whether an atom or a union confines the variable to stored coordinates.
  bool confines(const ir::Var& var) const;
  // `outside`, and the entries of its walks.
  Known with_entries(Known outside) const;
};

// Whether the condition can hold only at stored coordinates of `var`, or at one value.
bool confines(const ir::Expr& condition, const ir::Var& var);
// The other side of `var == value`, or null.
ir::Expr value_given_to(const ir::Var& var, const ir::Expr& condition);

// Queries with no union that confines a variable. Each point is in exactly one.
std::vector<Query> disjoint_cases(const Query& query, const Known& known);
// A point may be in several of these, and several times: what must hold anywhere is among their variables.
std::vector<Query> witnessed_cases(const Query& query, const Known& known);

// The reduction of `value` over `points`.
struct Term {
  Query points;
  ir::Expr value;
};

// The value as one sum, which takes in the sums that are its factors. It is absent outside its points.
Term as_sum(const ir::Expr& value, const Known& known);
// For a simple reduction.
Term term_of(const ir::Reduce& node, const Known& known);
// Values whose sum is this one.
std::vector<ir::Expr> summands_of(const ir::Expr& value);
// Whether the value reads the place just once, as a factor, so that its repeats may be taken one by one.
bool is_linear_in(const ir::Expr& value, const Place& place);
int reads_of(const Place& place, const ir::Expr& root);

}  // namespace sparloom::passes::coiteration
