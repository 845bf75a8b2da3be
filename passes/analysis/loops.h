// Questions about the loops of a nest.
#pragma once

#include <functional>
#include <set>

#include "ir/effects.h"
#include "passes/analysis/ranges.h"

namespace sparloom::passes {

// Free loops, each the whole body of the one before, around one Store: what index notation gives.
struct StoreNest {
  std::vector<ir::For> loops;
  ir::Stmt store;

  const ir::Store& node() const { return *store.as<ir::Store>(); }
  // The same loops around another body.
  ir::Stmt around(const ir::Stmt& body) const;
};
std::optional<StoreNest> as_store_nest(const ir::Stmt& root);

// Whether a GPU may carry out four of this atomic update, on neighbouring cells, as one.
bool adds_in_fours(const ir::Store& node);

bool has_bound_loops(const ir::Stmt& root);
bool same_domain(const ir::Domain& left, const ir::Domain& right);
std::vector<ir::Expr> exprs_of(const ir::Domain& domain);
// Whether the domain is 0..extent.
bool covers(const ir::Domain& domain, const ir::Expr& extent);
// Never negative.
ir::Expr trip_count(const ir::Range& bounds);
// The number of iterations, or a number below one if there are none.
ir::Expr signed_trip_count(const ir::Range& range);
// The number of points. That of a walk is a Reduce, which `lower_formats` reads from the offsets.
ir::Expr length_of(const ir::Domain& domain);
// For a loop over a range.
inline const ir::Range& bounds_of(const ir::For& loop) { return std::get<ir::Range>(loop.domain); }
// Those of the reductions, and then those of the loops.
void visit_domains(const ir::Stmt& root, const std::function<void(const ir::Domain&)>& visit);
std::set<ir::Buffer> allocated_in(const ir::Stmt& root);

// Knows every variable that the tree defines, and none of its conditions.
Ranges ranges_within(const ir::Stmt& root, Ranges ranges = {});

// Whether no iteration touches a cell that another writes. `ranges` knows the variables in and around it.
bool has_independent_iterations(const ir::For& loop, const Ranges& ranges);

// Whether two accesses in the loop touch different cells, whichever iterations they are in.
bool never_meet(const ir::Access& first, const ir::Access& second, const ir::For& loop, const Ranges& ranges);

// Whether no two iterations of a loop in `root` store to one cell of the buffer. Loops around its
// declaration do not count.
bool stores_once_per_cell(const ir::Stmt& root, const ir::Buffer& buffer);

}  // namespace sparloom::passes
