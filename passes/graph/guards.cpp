#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/extents.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/places.h"
#include "passes/graph/evaluation.h"
#include "passes/graph/graph.h"

namespace sparloom::passes {
namespace {

using namespace ir;

Expr check(const Expr& value, const Expr& begin, const Expr& end, std::string message, const Span& span) {
  return make_expr(Check{value, cast(value->type, begin), cast(value->type, end), {}, std::move(message)},
                   value->type, span);
}

Expr check_index(const Expr& index, const Buffer& buffer, size_t axis, const Expr& extent, const Span& span) {
  const std::string where = buffer->shape.size() == 1 ? "" : fmt::format("axis {} of ", axis);
  return check(
      cast(Type::I64, index), integer(0), extent,
      fmt::format("index {{value}} is out of range for {}'{}', whose extent is {{end}}", where, buffer->name),
      span);
}

bool holds_division(const Expr& root) {
  bool found = false;
  visit_exprs(root, [&](const Expr& expr) {
    const auto* node = expr.as<Binary>();
    found = found || (node != nullptr && is_division(node->op));
  });
  return found;
}

// The load of a dense buffer that indexes an axis directly by `var` in every iteration, and that axis.
struct DirectUse {
  Expr load;
  size_t axis = 0;
};

void find_direct_use(const Expr& expr, const Var& var, std::optional<DirectUse>& found,
                     bool enters_reductions) {
  if (const auto* inner = expr.as<Reduce>();
      inner != nullptr && enters_reductions && !inner->filter && is_never_empty(inner->domain))
    find_direct_use(inner->value, var, found, true);
  if (const auto* node = expr.as<Load>();
      node != nullptr && std::holds_alternative<Dense>(node->buffer->storage)) {
    const auto at = std::ranges::find(node->indices, var, as_var);
    if (!found && at != node->indices.end()) found = {expr, static_cast<size_t>(at - node->indices.begin())};
  }
  for_each_certain_child(expr,
                         [&](const Expr& child) { find_direct_use(child, var, found, enters_reductions); });
}

// Schedules count in strides that pass a loop's end, and must not overflow there.
void refuse_extreme_bounds(const Range& bounds, const Span& span) {
  constexpr int64_t kFarthest = int64_t{1} << 60;
  for (const Expr& bound : {bounds.begin, bounds.end}) {
    const int64_t value = as_integer(bound).value_or(0);
    if (value < -kFarthest || value > kFarthest)
      kernel_error(span, fmt::format("the bound {} is farther from zero than the limit, 2^60", value));
  }
}

// Such a loop is dropped, or later passes would count its body as work, and might compute parts of it first.
bool is_never_entered(const For& guarded) {
  const auto* bounds = std::get_if<Range>(&guarded.domain);
  return bounds != nullptr && !is_bound_loop(guarded.kind) && !is_static(*bounds) &&
         same_expr(bounds->begin, bounds->end) && !may_fault(bounds->begin);
}

class Guards {
 public:
  explicit Guards(const Options& options) : reshapes_(options.reshapes_nests) {}

  Stmt guard(const Stmt& stmt) {
    checked_ranges_.resize(ranges_of_lets_);
    if (stmt.as<Block>() != nullptr && reshapes_) return guard_block(stmt);
    if (const auto* inner = stmt.as<For>()) {
      For result = *inner;
      std::vector<Expr> always;
      for (const Stmt& part : statements_of(!is_bound_loop(inner->kind) ? inner->body : Stmt())) {
        for_each_child(part, [&](const Expr& expr) { always.push_back(expr); }, [](const Stmt&) {});
      }
      result.domain = enter(inner->var, inner->domain, always, stmt->span);
      if (reshapes_ && is_never_entered(result)) return sequence({});
      result.body = guard(inner->body);
      return make_stmt(std::move(result), stmt->span);
    }
    Stmt result = map_children(
        stmt, [&](const Expr& expr) { return guard(expr); }, [&](const Stmt& child) { return guard(child); });
    if (const auto* binding = result.as<Let>()) ranges_.define(binding->var, binding->value);
    Expr faults;
    result = with_places_changed(result, [&](const Buffer& buffer, std::vector<Expr>& indices) {
      indices = guard_indices(buffer, indices, stmt->span);
      if (!faults) faults = faults_if_empty(buffer, indices);
    });
    if (!faults) return result;
    if (const auto* fetch = result.as<FetchAdd>())
      return store(fetch->target, fetch->target_indices, cast(fetch->target->type, faults), stmt->span);
    return branch(less(faults, integer(0)), {}, {}, stmt->span);
  }

 private:
  // A range that a let has checked is checked alike after it, so that their reductions can still share a
  // loop.
  Stmt guard_block(const Stmt& block) {
    const size_t outer = ranges_of_lets_;
    const auto may_change = [&](const CheckedRange& known) {
      const std::set<Buffer> written = effects_of(block).writes;
      return std::ranges::any_of(effects_of(known.written.end - known.written.begin).reads,
                                 [&](const Buffer& read) { return written.contains(read); });
    };
    Stmt result = map_children(
        block, [](const Expr& expr) { return expr; },
        [&](const Stmt& child) {
          Stmt guarded = guard(child);
          if (child.as<Let>() != nullptr && std::ranges::none_of(checked_ranges_, may_change))
            ranges_of_lets_ = checked_ranges_.size();
          return guarded;
        });
    ranges_of_lets_ = outer;
    return result;
  }

  // Guards a domain and makes its variable known. `always` is evaluated in every iteration.
  Domain enter(const Var& var, Domain domain, const std::vector<Expr>& always, const Span& span) {
    if (auto* walk = std::get_if<Walk>(&domain)) {
      walk->fixed = guard_index(guard(walk->fixed), walk->pattern, walk->fixed_axis(),
                                walk->pattern->shape[walk->fixed_axis()], span);
      ranges_.define(var, domain);
      return domain;
    }
    auto& bounds = std::get<Range>(domain);
    refuse_extreme_bounds(bounds, span);
    const Range written = bounds;
    for (const CheckedRange& known : checked_ranges_) {
      if (!same_domain(known.written, written)) continue;
      within_[var] = known.extent;
      bounds.begin = known.checked.begin;
      bounds.end = known.checked.end;
      ranges_.define(var, domain);
      return domain;
    }
    if (as_integer(bounds.begin).value_or(-1) >= 0) within_[var] = bounds.end;
    bounds.begin = guard(bounds.begin);
    bounds.end = guard(bounds.end);
    std::optional<DirectUse> use;
    for (const Expr& expr : always) find_direct_use(expr, var, use, reshapes_);
    const bool may_run = !same_expr(bounds.begin, bounds.end);
    if (use && may_run && (contains_expr<Load>(bounds.begin) || contains_expr<Load>(bounds.end)) &&
        !contains_expr<Reduce>(bounds.begin) && !contains_expr<Reduce>(bounds.end)) {
      // Checking both ends is cheaper than checking each index, and bad data cannot make the loop run for
      // ever.
      const Buffer& buffer = use->load.as<Load>()->buffer;
      const Expr& extent = buffer->shape[use->axis];
      const Expr runs = less(bounds.begin, bounds.end);
      const auto checked = [&](const Expr& index) {
        return check_index(index, buffer, use->axis, extent, use->load->span);
      };
      bounds.begin = select(runs, checked(bounds.begin), integer(0));
      bounds.end = select(runs, checked(bounds.end - 1) + 1, integer(0));
      within_[var] = extent;
      if (reshapes_) checked_ranges_.push_back({written, bounds, extent});
    }
    ranges_.define(var, domain);
    return domain;
  }

  Expr guard_index(const Expr& index, const Buffer& buffer, size_t axis, const Expr& extent,
                   const Span& span) {
    // Extents that load, as ragged ones do, are beyond the prover, but they never change.
    const auto known = within_.find(as_var(index));
    if (known != within_.end() && same_expr(known->second, extent)) return index;
    if (ranges_.proves_less_equal(integer(0), index) && ranges_.proves_less(index, extent)) return index;
    return check_index(index, buffer, axis, extent, span);
  }

  std::vector<Expr> guard_indices(const Buffer& buffer, std::vector<Expr> indices, const Span& span) {
    // The coordinates of an entry are its walk's.
    for (size_t axis = pattern_of(buffer) ? 2 : 0; axis < indices.size(); ++axis) {
      const Expr extent = extent_of(buffer, axis, indices[0]);
      indices[axis] = guard_index(indices[axis], buffer, axis, extent, span);
    }
    return indices;
  }

  // A run goes on after a failed check, but a tensor with no elements has nowhere to go on to. For such a
  // tensor, gives an integer that raises the access's faults in its place.
  static Expr faults_if_empty(const Buffer& buffer, const std::vector<Expr>& indices) {
    if (std::ranges::none_of(elements_of(buffer)->shape,
                             [](const Expr& extent) { return as_integer(extent) == 0; }))
      return {};
    Expr faults = integer(0);
    for (const Expr& index : indices) {
      const auto* node = index.as<Check>();
      // A ragged extent cannot be read if there are no blocks.
      const bool readable =
          node != nullptr && (as_integer(buffer->shape[0]) != 0 || !contains_expr<Load>(node->end));
      if (readable) faults = maximum(faults, index);
    }
    return faults;
  }

  Expr guard_operator(const Expr& expr, Binary node) {
    const Type type = expr->type;
    const Interval right = ranges_.interval(node.right);
    if (is_division(node.op) && right.low <= 0 && right.high >= 0) {
      const Expr failure = check(integer(0), integer(1), integer(2), "integer division by zero", expr->span);
      if (right.low == 0 && type == Type::I64 && right.high < range_of(type).high) {
        node.right = check(node.right, integer(1), integer(range_of(type).high), "integer division by zero",
                           expr->span);
      } else if (holds_division(node.right)) {
        // Naming the divisor twice would double the code at each level. Only zero flips to the highest value.
        const Expr highest = integer(range_of(Type::I64).high);
        const Expr flipped =
            check(binary(BinaryOp::BitXor, cast(Type::I64, node.right), highest),
                  integer(range_of(Type::I64).low), highest, "integer division by zero", expr->span);
        node.right = cast(type, binary(BinaryOp::BitXor, flipped, highest));
      } else {
        node.right = select(equal(node.right, integer(0, type)), cast(type, failure), fresh_copy(node.right));
      }
    }
    const int64_t bits = 8L * size_in_bytes(type);
    if (is_shift(node.op) && !Interval{0, bits - 1}.contains(right)) {
      const std::string message =
          fmt::format("a shift by {{value}} is outside the {} bits of {}", bits, name_of(type));
      node.right =
          cast(type, check(cast(Type::I64, node.right), integer(0), integer(bits), message, expr->span));
    }
    return make_expr(std::move(node), type, expr->span);
  }

  Expr guard(const Expr& expr) {
    if (const auto* reduce = expr.as<Reduce>()) {
      Reduce node = *reduce;
      node.domain = enter(node.var, node.domain, {node.filter ? node.filter : node.value}, expr->span);
      const size_t with_its_own = checked_ranges_.size();
      for (Expr* part : {&node.filter, &node.value, &node.empty}) {
        if (*part) *part = guard(*part);
        checked_ranges_.resize(with_its_own);
      }
      return make_expr(std::move(node), expr->type, expr->span);
    }
    Expr result = map_children(expr, [&](const Expr& child) {
      const size_t known = checked_ranges_.size();
      Expr guarded = guard(child);
      if (is_lazy(expr)) checked_ranges_.resize(known);
      return guarded;
    });
    if (const auto* node = result.as<Binary>(); node != nullptr && is_integer(expr->type))
      return guard_operator(result, *node);
    const auto* node = result.as<Load>();
    if (node == nullptr) return result;
    const std::vector<Expr> indices = guard_indices(node->buffer, node->indices, expr->span);
    if (const Expr faults = faults_if_empty(node->buffer, indices))
      return cast(expr->type, cast(compute_type(expr->type), faults));
    return load(node->buffer, indices, expr->span);
  }

  // A range whose ends this statement is sure to check. Other reductions over it take the same bounds, so
  // that they can still share a loop.
  struct CheckedRange {
    Range written, checked;
    Expr extent;
  };

  bool reshapes_;
  size_t ranges_of_lets_ = 0;  // the first so many of these hold for the rest of their block
  std::vector<CheckedRange> checked_ranges_;
  Ranges ranges_;
  std::map<Var, Expr> within_;  // variables from 0 to below an expression
};

}  // namespace

Stmt add_guards(const Stmt& root, const Options& options) { return Guards(options).guard(root); }

Stmt remove_guards(const Stmt& root) {
  return rewrite_exprs(root, [](const Expr& expr) {
    const auto* guard = expr.as<Check>();
    return guard != nullptr && guard->demand == Demand::Guard ? guard->value : expr;
  });
}

}  // namespace sparloom::passes
