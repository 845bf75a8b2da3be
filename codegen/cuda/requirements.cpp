#include "codegen/cuda/requirements.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "codegen/cuda/formulas.h"
#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

using namespace ir;

// Far beyond any memory, and so far below overflow that many such arrays can be added up.
constexpr int64_t kMostBytes = int64_t{1} << 50;

// They only serve to leave out tests that cannot fail. A double cannot overflow.
struct Bounds {
  double low = 0, high = 0;

  static Bounds of(const Interval& values) {
    return {static_cast<double>(values.low), static_cast<double>(values.high)};
  }
  bool within(const Bounds& other) const { return other.low <= low && high <= other.high; }
};

// For I64, with a margin for a double's rounding.
Bounds safe_values(Type type) {
  return type == Type::I64 ? Bounds{-0x1p62, 0x1p62} : Bounds::of(range_of(type));
}

Bounds bounds_of(const Expr& expr);

// Before the result is wrapped to its type.
Bounds exact_bounds(const Binary& node) {
  const auto [a, b] = bounds_of(node.left);
  const auto [c, d] = bounds_of(node.right);
  if (node.op == BinaryOp::Add) return {a + c, b + d};
  if (node.op == BinaryOp::Sub) return {a - d, b - c};
  if (node.op == BinaryOp::Mul)
    return {std::min({a * c, a * d, b * c, b * d}), std::max({a * c, a * d, b * c, b * d})};
  if (node.op == BinaryOp::Min) return {std::min(a, c), std::min(b, d)};
  if (node.op == BinaryOp::Max) return {std::max(a, c), std::max(b, d)};
  if (node.op == BinaryOp::Div && c > 0) return {std::floor(std::min(a / c, a / d)), std::max(b / c, b / d)};
  if (node.op == BinaryOp::Mod && c > 0) return {0, d - 1};
  return {-INFINITY, INFINITY};
}

Bounds bounds_of(const Expr& expr) {
  const Bounds any = Bounds::of(range_of(expr->type));
  const Bounds found = match(
      expr, [](const IntConst& node) { return Bounds::of({node.value, node.value}); },
      [](const VarRef& node) { return Bounds::of(node.var->range); },
      [](const Cast& node) { return bounds_of(node.operand); },
      [](const Binary& node) { return exact_bounds(node); },
      [](const Select& node) {
        const Bounds first = bounds_of(node.if_true), second = bounds_of(node.if_false);
        return Bounds{std::min(first.low, second.low), std::max(first.high, second.high)};
      },
      [&](const auto&) { return any; });
  return found.within(safe_values(expr->type)) ? found : any;
}

Expr outside(const Expr& value, const Expr& low, const Expr& high) {
  return either(less(value, low), less(high, value));
}

// The result in floating point, if the operator can overflow.
Expr estimate_of(const Binary& node) {
  const Expr left = cast(Type::F64, node.left);
  const Expr right = cast(Type::F64, node.right);
  if (is_ring(node.op) || node.op == BinaryOp::Pow) return binary(node.op, left, right);
  return node.op == BinaryOp::ShiftLeft ? left * binary(BinaryOp::Pow, number(2, Type::F64), right) : Expr();
}

class Collector {
 public:
  Requirements found;

  // `reached` says when the expression is evaluated at all.
  void add_hazards(const Expr& expr, Wrapping wrapping, const Expr& reached = boolean(true)) {
    const auto add_if = [&](const Expr& operand, const Expr& condition) {
      add_hazards(operand, wrapping, both(reached, without_checks(condition)));
    };
    const auto* node = expr.as<Binary>();
    if (const auto* choice = expr.as<Select>()) {
      add_hazards(choice->condition, wrapping, reached);
      add_if(choice->if_true, choice->condition);
      add_if(choice->if_false, negation(choice->condition));
    } else if (node != nullptr && is_logical(node->op)) {
      add_hazards(node->left, wrapping, reached);
      add_if(node->right, node->op == BinaryOp::And ? node->left : negation(node->left));
    } else {
      for_each_child(expr, [&](const Expr& child) { add_hazards(child, wrapping, reached); });
    }
    if (expr.as<Check>() != nullptr) add_check(expr, reached);
    if (node != nullptr && is_integer(expr->type)) add_operator(without_checks(expr), wrapping, reached);
  }

  void add_count(const Var& count) {
    const Expr value = cast(Type::I64, ref(count));
    const auto [low, high] = count->range;
    Expr fails = low == high ? binary(BinaryOp::NotEqual, value, integer(low))
                             : outside(value, integer(low), integer(high));
    if (low != high && count->multiple_of > 1)
      fails = either(fails, binary(BinaryOp::NotEqual, value % count->multiple_of, integer(0)));
    if (count->range == Interval() && count->multiple_of == 1) return;
    add({fails,
         fmt::format("{} is {{value}}, and must be {}", count->name, range_text(count)),
         {{"value", value}}});
  }

  // That `value`, which must be exact, is from `low` to `high`.
  void add_limits(const Expr& value, int64_t low, int64_t high, const std::string& message) {
    add_hazards(value, Wrapping::Refused);
    const Expr plain = without_checks(value);
    const Bounds bounds = bounds_of(plain);
    const Bounds wanted = Bounds::of({low, high});
    if (bounds.low < wanted.low) add({less(plain, integer(low)), message, {{"value", plain}}});
    if (bounds.high > wanted.high) add({less(integer(high), plain), message, {{"value", plain}}});
  }

  void add_bytes(const Buffer& buffer) {
    const auto [first, past] = bytes_of(buffer);
    for (const Expr& end : {first, past})
      add_limits(end, -kMostBytes, kMostBytes, buffer->name + " is too large for any memory");
  }

  void add(Requirement requirement) {
    const auto is_same = [&](const Requirement& other) { return same_expr(other.fails, requirement.fails); };
    if (as_integer(requirement.fails) != 0 && std::ranges::none_of(found, is_same))
      found.push_back(std::move(requirement));
  }

 private:
  void add_check(const Expr& expr, const Expr& reached) {
    const Check& check = *expr.as<Check>();
    const auto plain = [](const Expr& part) { return part ? without_checks(part) : integer(0); };
    const Expr value = plain(check.value), begin = plain(check.begin), end = plain(check.end);
    add({both(reached, either(less(value, begin), less_equal(end, value))),
         located_message(expr),
         {{"value", value},
          {"begin", begin},
          {"end", end},
          {"last", end - 1},
          {"position", plain(check.position)}},
         check.demand != Demand::Argument});
  }

  void add_operator(const Expr& expr, Wrapping wrapping, const Expr& reached) {
    const Binary& node = *expr.as<Binary>();
    const Type type = expr->type;
    const auto fail_if = [&](const Expr& condition, std::string_view fault) {
      add({both(reached, condition), fmt::format("{} {}", formula(expr), fault)});
    };
    const Bounds right = bounds_of(node.right);
    const int64_t last_bit = 8 * size_in_bytes(type) - 1;
    if (is_division(node.op) && right.low <= 0 && right.high >= 0)
      fail_if(equal(node.right, integer(0, type)), "divides by zero");
    if (is_shift(node.op) && !right.within(Bounds::of({0, last_bit})))
      fail_if(outside(node.right, integer(0, type), integer(last_bit, type)), "shifts too far");
    const Bounds safe = safe_values(type);
    if ((node.may_wrap && wrapping == Wrapping::Allowed) || exact_bounds(node).within(safe)) return;
    if (const Expr estimate = estimate_of(node))
      fail_if(less(number(safe.high, Type::F64), unary(UnaryOp::Abs, estimate)), "overflows");
  }
};

Expr at_least_zero(const Expr& extent) {
  return bounds_of(extent).low >= 0 ? extent : maximum(extent, integer(0));
}

// How far the elements reach along one axis, to either side.
Expr reach_along(const Buffer& buffer, size_t axis) {
  return (buffer->shape[axis] - 1) * buffer->strides[axis];
}

// The offsets of the lowest element, and of the one after the highest.
std::pair<Expr, Expr> offsets_of(const Buffer& buffer) {
  Expr count = integer(1);
  for (const Expr& extent : buffer->shape) count = count * at_least_zero(extent);
  if (buffer->strides.empty()) return {integer(0), count};
  Expr first = integer(0), past = integer(1);
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    first = first + minimum(reach_along(buffer, axis), integer(0));
    past = past + maximum(reach_along(buffer, axis), integer(0));
  }
  if (bounds_of(count).low > 0) return {first, past};
  const Expr is_empty = equal(count, integer(0));
  return {select(is_empty, integer(0), first), select(is_empty, integer(0), past)};
}

// Elements are distinct if each axis steps over all that the axes with steps no longer than its own reach.
Expr may_overlap_itself(const Buffer& buffer) {
  const auto step = [&](size_t axis) { return unary(UnaryOp::Abs, buffer->strides[axis]); };
  Expr overlaps = boolean(false);
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    Expr inside = integer(0);
    for (size_t other = 0; other < buffer->shape.size(); ++other) {
      if (other == axis) continue;
      inside = inside + select(less_equal(step(other), step(axis)),
                               unary(UnaryOp::Abs, reach_along(buffer, other)), integer(0));
    }
    overlaps = either(overlaps, both(less(integer(1), buffer->shape[axis]), less_equal(step(axis), inside)));
  }
  return overlaps;
}

}  // namespace

Expr without_checks(const Expr& expr) {
  return rewrite_exprs(expr, [](const Expr& part) {
    const auto* check = part.as<Check>();
    return check != nullptr ? cast(part->type, check->value) : part;
  });
}

std::string located_message(const Expr& check) {
  const Span& span = check->span;
  const std::string& message = check.as<Check>()->message;
  if (!span.source || span.line == 0) return message;
  const std::string& path = span.source->name;
  return fmt::format("{}:{}: {}", path.substr(path.rfind('/') + 1), span.line, message);
}

Requirements requirements_of(const Expr& expr, Wrapping wrapping) {
  Collector collector;
  collector.add_hazards(expr, wrapping);
  return std::move(collector.found);
}

Requirements size_requirements(const Interface& interface, const Module& module) {
  Collector collector;
  for (const Var& count : interface.counts) collector.add_count(count);
  for (const Expr& extent : interface.extents)
    collector.add_limits(extent, 0, INT64_MAX, fmt::format("the extent {} is {{value}}", formula(extent)));
  for (const Workspace& workspace : steps_of<Workspace>(module.setup)) collector.add_bytes(workspace.buffer);
  return std::move(collector.found);
}

Requirements layout_requirements(const Interface::Array& array) {
  const Buffer& buffer = array.buffer;
  Collector collector;
  for (const Var& stride : array.strides) collector.add_count(stride);
  if (array.is_small) {
    const auto [first, past] = offsets_of(buffer);
    const std::string message = buffer->name + " spans {value} elements, too many for 32-bit offsets";
    for (const Expr& end : {first, past}) collector.add_limits(end, -INT32_MAX, INT32_MAX, message);
  } else {
    collector.add_bytes(buffer);
  }
  if (array.role != Role::Input && !buffer->strides.empty())
    collector.add(
        {may_overlap_itself(buffer), "with these strides, the elements of " + buffer->name + " may overlap"});
  return std::move(collector.found);
}

std::pair<Expr, Expr> bytes_of(const Buffer& buffer) {
  const auto [first, past] = offsets_of(buffer);
  return {first * size_in_bytes(buffer->type), past * size_in_bytes(buffer->type)};
}

bool may_be_empty(const Buffer& buffer) {
  return std::ranges::any_of(buffer->shape, [](const Expr& extent) { return bounds_of(extent).low < 1; });
}

}  // namespace sparloom::codegen::cuda
