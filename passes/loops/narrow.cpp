#include <map>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/places.h"
#include "passes/analysis/ranges.h"
#include "passes/loops/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Ranges sees the original tree. Every expression keeps its type, through a widening cast if need be, which
// its parent then strips if it can work in 32 bits too.
class Narrower {
 public:
  explicit Narrower(const Launch& launch) : ranges_(launch) {}

  Var narrow_var(const Var& var, bool fits) {
    if (!var || var->type != Type::I64 || !fits) return var;
    const Var narrow = make_var(var->name, Type::I32);
    narrowed_[var] = cast(Type::I64, ref(narrow));
    return narrow;
  }

  bool fits(const Expr& original) const {
    return original->type == Type::I64 && range_of(Type::I32).contains(ranges_.interval(original));
  }

  Stmt narrow(const Stmt& stmt) {
    if (const auto* binding = stmt.as<Let>()) {
      const Expr value = narrow(binding->value);
      ranges_.define(binding->var, binding->value);
      const Var var = narrow_var(binding->var, fits(binding->value));
      return let(var, cast(var->type, value), stmt->span);
    }
    if (const auto* inner = stmt.as<For>()) return narrow_loop(*inner, stmt->span);
    if (const auto* choice = stmt.as<If>()) {
      const Expr condition = narrow(choice->condition);
      const Stmt then_body = narrow_arm(choice->then_body, choice->condition, true);
      return branch(condition, then_body, narrow_arm(choice->else_body, choice->condition, false),
                    stmt->span);
    }
    Stmt inside = map_children(
        stmt, [&](const Expr& expr) { return narrow(expr); },
        [&](const Stmt& child) { return narrow(child); });
    if (stmt.as<Prefetch>() != nullptr) return inside;  // its element may be out of range
    return with_places_changed(inside, [](const Buffer& buffer, std::vector<Expr>& indices) {
      indices = narrow_indices(buffer, indices);
    });
  }

 private:
  static std::vector<Expr> narrow_indices(const Buffer& buffer, std::vector<Expr> indices) {
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      // Along a stride that is not known to be nonzero, an index may be large though offsets are small.
      const bool bounded =
          has_small_offsets(buffer) &&
          (buffer->strides.empty() || range_of(Type::I32).contains(Ranges().interval(buffer->shape[axis])));
      if (bounded) indices[axis] = cast(Type::I32, indices[axis]);
    }
    return indices;
  }

  template <class Node>
  Node narrow_arm(const Node& arm, const Expr& condition, bool truth) {
    const Ranges::Assumption taken(ranges_, condition, truth);
    return arm ? narrow(arm) : arm;
  }

  Stmt narrow_loop(For inner, const Span& span) {
    const Range bounds = std::get<Range>(inner.domain);
    const bool small =
        fits(bounds.begin) && fits(bounds.step) && fits(bounds.end) && fits(bounds.end + bounds.step);
    const Type type = small ? Type::I32 : bounds.end->type;
    inner.domain = Range{cast(type, narrow(bounds.begin)), cast(type, narrow(bounds.end)),
                         cast(type, narrow(bounds.step))};
    ranges_.define(inner.var, bounds);
    inner.var = narrow_var(inner.var, small);
    inner.body = narrow(inner.body);
    return make_stmt(std::move(inner), span);
  }

  Expr narrow_binary(const Expr& expr, const Binary& node) {
    const Expr left = narrow(node.left);
    const bool lazy = is_logical(node.op);
    const Expr right =
        lazy ? narrow_arm(node.right, node.left, node.op == BinaryOp::And) : narrow(node.right);
    const bool shifts = is_shift(node.op);
    const bool small = fits(node.left) && fits(node.right) && (is_predicate(node.op) || fits(expr)) &&
                       (!shifts || Interval{0, 31}.contains(ranges_.interval(node.right)));
    if (!small) return make_expr(Binary{node.op, left, right, node.may_wrap}, expr->type, expr->span);
    return cast(expr->type, binary(node.op, cast(Type::I32, left), cast(Type::I32, right), node.may_wrap));
  }

  Expr narrow(const Expr& expr) {
    if (const Var var = as_var(expr)) return narrowed_.contains(var) ? narrowed_[var] : expr;
    if (const auto* node = expr.as<Binary>()) return narrow_binary(expr, *node);
    if (const auto* node = expr.as<Select>()) {
      const Expr condition = narrow(node->condition);
      const Type type = fits(expr) ? Type::I32 : expr->type;
      const Expr if_true = cast(type, narrow_arm(node->if_true, node->condition, true));
      return cast(expr->type,
                  select(condition, if_true, cast(type, narrow_arm(node->if_false, node->condition, false))));
    }
    Expr result = map_children(expr, [&](const Expr& child) { return narrow(child); });
    if (const auto* node = result.as<Load>()) {
      return load(node->buffer, narrow_indices(node->buffer, node->indices), expr->span);
    }
    if (const auto* node = expr.as<Cast>(); node != nullptr && fits(node->operand)) {
      return cast(expr->type, cast(Type::I32, result.as<Cast>()->operand));
    }
    if (const auto* node = expr.as<Check>();
        node != nullptr && fits(node->value) && fits(node->begin) && fits(node->end)) {
      Check check = *result.as<Check>();
      for (Expr* part : {&check.value, &check.begin, &check.end}) *part = cast(Type::I32, *part);
      return cast(Type::I64, make_expr(std::move(check), Type::I32, expr->span));
    }
    return result;
  }

  Ranges ranges_;
  std::map<Var, Expr> narrowed_;
};

}  // namespace

Launch narrow_integers(Launch launch) {
  Narrower narrower(launch);
  // A GPU's block and thread numbers always fit.
  for (Var& var : launch.block_vars) var = narrower.narrow_var(var, true);
  for (Var& var : launch.thread_vars) var = narrower.narrow_var(var, true);
  launch.body = narrower.narrow(launch.body);
  return launch;
}

}  // namespace sparloom::passes
