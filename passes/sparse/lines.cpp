#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loops.h"
#include "passes/sparse/sparse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The shortest axis of known extent that the variable indexes directly, or null.
Expr extent_indexed_by(const Var& var, const std::vector<Access>& accesses) {
  Expr shortest;
  for (const Access& access : accesses) {
    for (size_t axis = 0; axis < access.indices.size(); ++axis) {
      const Expr& extent = access.buffer->shape[axis];
      if (as_var(access.indices[axis]) == var && is_static(extent) &&
          (!shortest || estimate(extent) < estimate(shortest)))
        shortest = extent;
    }
  }
  return shortest;
}

class LineFinder {
 public:
  explicit LineFinder(const Stmt& root)
      : root_(root),
        accesses_(accesses_of(root)),
        written_(effects_of(root).writes),
        ranges_(ranges_within(root)) {
    visit_stmts(root, [&](const Stmt& stmt) {
      if (const auto* binding = stmt.as<Let>()) values_[binding->var] = binding->value;
      const auto* outer = stmt.as<For>();
      const auto* bounds = outer != nullptr ? std::get_if<Range>(&outer->domain) : nullptr;
      if (bounds != nullptr && covers(*bounds, bounds->end) && is_static(bounds->end))
        extents_[outer->var] = bounds->end;
    });
  }

  // For a For or a Reduce.
  template <class Node>
  Node marked(Node node) const {
    auto* bounds = std::get_if<Range>(&node.domain);
    if (bounds == nullptr || as_integer(bounds->step) != 1) return node;
    if (as_integer(bounds->begin) == 0) {
      mark_ragged(*bounds);
    } else {
      mark_offsets(*bounds, node.var);
    }
    return node;
  }

 private:
  Expr value_of(const Expr& expr) const {
    const auto found = values_.find(as_var(expr));
    return found != values_.end() ? value_of(found->second) : expr;
  }

  // The element of a global array that an expression is, through lets and widening.
  const Load* as_element(const Expr& expr) const {
    const Expr value = value_of(expr);
    if (const auto* widened = value.as<Cast>();
        widened != nullptr && is_integer(widened->operand->type) && value->type == Type::I64)
      return as_element(widened->operand);
    const auto* element = value.as<Load>();
    return element != nullptr && element->buffer->space == Space::Global && element->buffer->shape.size() == 1
               ? element
               : nullptr;
  }

  void mark_ragged(Range& bounds) const {
    const Expr end = value_of(bounds.end);
    for (const Access& access : accesses_) {
      const auto* ragged = std::get_if<Ragged>(&access.buffer->storage);
      if (ragged == nullptr || access.indices.size() != 2 || !extents_.contains(as_var(access.indices[0])))
        continue;
      const Expr& line = access.indices[0];
      if (uses(end, as_var(line)) && same_expr(extents_.at(as_var(line)), ragged->blocks->lines) &&
          same_expr(end, substitute(access.buffer->shape[1], {{ragged->group, line}}))) {
        bounds.level = ragged->blocks;
        bounds.line = line;
        return;
      }
    }
  }

  void mark_offsets(Range& bounds, const Var& var) const {
    const Load* first = as_element(bounds.begin);
    const Load* next = as_element(bounds.end);
    if (first == nullptr || next == nullptr || first->buffer != next->buffer ||
        written_.contains(first->buffer))
      return;
    const Expr& line = first->indices[0];
    const auto lines = extents_.find(as_var(line));
    const Expr entries = extent_indexed_by(var, accesses_);
    if (lines == extents_.end() || !entries || !ranges_.proves_less(line, next->indices[0]) ||
        !ranges_.proves_less_equal(next->indices[0], line + 1) ||
        !ranges_.proves_less(lines->second, first->buffer->shape[0]))
      return;
    bounds.level = make_level({.name = first->buffer->name + "_lines",
                               .lines = lines->second,
                               .entries = entries,
                               .offsets = first->buffer,
                               .trust = Trust::Arbitrary});
    bounds.line = line;
  }

  Stmt root_;  // which `accesses_` points into
  std::vector<Access> accesses_;
  std::set<Buffer> written_;
  Ranges ranges_;
  std::map<Var, Expr> values_;
  std::map<Var, Expr> extents_;  // of the loops that count from 0 to what the host knows
};

}  // namespace

Stmt find_lines(const Stmt& root) {
  const LineFinder finder(root);
  const Stmt reductions_marked = rewrite_exprs(root, [&](const Expr& expr) {
    const auto* node = expr.as<Reduce>();
    return node != nullptr ? make_expr(finder.marked(*node), expr->type, expr->span) : expr;
  });
  return rewrite_stmts(reductions_marked, [&](const Stmt& stmt) {
    const auto* node = stmt.as<For>();
    return node != nullptr ? make_stmt(finder.marked(*node), stmt->span) : stmt;
  });
}

}  // namespace sparloom::passes
