// Places in sparse tensors, and the two tests that a checked program may ask of them. Each test is a Reduce
// of type Bool, which nothing else is.
#pragma once

#include <optional>

#include "ir/nodes.h"

namespace sparloom::passes::coiteration {

struct Place {
  ir::Buffer pattern;
  std::vector<ir::Expr> indices;  // one for each of the pattern's axes
  ir::Span span;

  bool is_list() const { return indices.size() != 2; }
  // The line through it, along this axis, of a matrix of the same shape.
  ir::Walk line_in(const ir::Buffer& matrix, int axis) const {
    return {matrix, axis, indices[ir::axis_across(axis)]};
  }
};

bool same_place(const Place& left, const Place& right);
bool is_among(const Place& place, const std::vector<Place>& places);
Place place_in(const ir::Walk& line, const ir::Expr& coordinate, const ir::Span& span = {});
// Nothing unless the tensor is sparse, or like one that is.
std::optional<Place> place_of(const ir::Buffer& tensor, const std::vector<ir::Expr>& indices,
                              const ir::Span& span = {});
// The same for a Load.
std::optional<Place> place_read_by(const ir::Expr& expr);
// `entries`, and the current entry of the domain if that is a walk.
std::vector<Place> with_entry(std::vector<Place> entries, const ir::Var& var, const ir::Domain& domain);

// The axis along which a matrix's entries follow each other, as Walk::axis counts.
int stored_axis(const ir::Buffer& pattern);
bool has_lines_along(const ir::Buffer& pattern, int axis);

// Whether an entry is stored at the place.
ir::Expr is_stored(const Place& place);
std::optional<Place> as_stored_test(const ir::Expr& expr);

// Whether the condition holds anywhere in the domain.
ir::Expr holds_anywhere(const ir::Var& var, const ir::Domain& domain, const ir::Expr& condition);
// Its `value` is the condition.
const ir::Reduce* as_anywhere_test(const ir::Expr& expr);

// Whether it uses a sparse tensor elsewhere than at the current entry of a walk. `entries` are those of the
// walks around it.
bool co_iterates(const ir::Expr& root, const std::vector<Place>& entries);
bool co_iterates(const ir::Stmt& root, const std::vector<Place>& entries);

}  // namespace sparloom::passes::coiteration
