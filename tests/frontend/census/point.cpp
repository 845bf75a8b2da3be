#include "tests/frontend/census/point.h"

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/evaluate.h"

namespace sparloom::census {
namespace {

using namespace ir;

constexpr Value kGuess = {0, true};
// The most that a length or a count of steps is taken to be.
constexpr int64_t kLongLength = 4096;

// The same each time that an element is read.
int64_t scrambled(std::span<const int64_t> indices, uint64_t seed, int64_t extent) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15U;
  for (const int64_t index : indices) {
    seed = (seed * kGoldenRatio + static_cast<uint64_t>(index)) * kGoldenRatio;
    seed = (seed ^ (seed >> 32)) * kGoldenRatio;
  }
  return static_cast<int64_t>((seed >> 16) % static_cast<uint64_t>(std::max<int64_t>(extent, 1)));
}

}  // namespace

Point::Point(const Call& call, Data data) : call_(call), data_(data) {
  for (const Var& size : call.signature.program.sizes) bind(size, {call.sizes.at(size->name)});
  for (const ir::Parameter& parameter : call.signature.program.parameters) {
    if (parameter.tensor) bind(parameter.tensor, parameter.tensor);
    if (parameter.scalar) bind(parameter.scalar, {open_value(1, kLineLength, kLongLength)});
  }
}

int64_t Point::open_value(int64_t least, int64_t mixed, int64_t most) const {
  return data_ == Data::Least ? least : data_ == Data::Mixed ? mixed : most;
}

void Point::bind(const Buffer& array, const Buffer& parameter) {
  const std::string& name = parameter->name;
  const int number = call_.signature.find_parameter(name);
  if (call_.offsets.contains(name)) {
    models_[array] =
        even_offsets(call_.extent(parameter->shape[0]) - 1, call_.sizes.at(call_.offsets.at(name)));
  } else if (call_.places.contains(name)) {
    const std::string& axis = call_.places.at(name);
    int64_t earlier = 0;
    int64_t others = -1;
    for (const auto& [other, its_axis] : call_.places) {
      others += its_axis == axis ? 1 : 0;
      earlier += its_axis == axis && call_.signature.find_parameter(other) < number ? 1 : 0;
    }
    const int64_t extent = call_.sizes.at(axis);
    const int64_t most = data_ == Data::Apart && others > 0 ? (extent - 1) * earlier / others : extent - 1;
    models_[array] = [=, this](auto indices) {
      return open_value(0, scrambled(indices, number + 1, extent), most);
    };
  } else {
    const int64_t value =
        call_.signature.is_extent[number] ? kLineLength : open_value(1, kLineLength, kLongLength);
    models_[array] = [value](auto) { return value; };
  }
}

Point::Model Point::even_offsets(int64_t lines, int64_t entries) {
  const double length = static_cast<double>(entries) / static_cast<double>(std::max<int64_t>(lines, 1));
  return [length](auto indices) { return std::llround(static_cast<double>(indices[0]) * length); };
}

Point::Model Point::random_places(int64_t extent) {
  return [extent](auto indices) { return scrambled(indices, 1, extent); };
}

Value Point::value_of(const Binary& node) const {
  const Value left = value_of(node.left);
  const Value right = value_of(node.right);
  const bool divides = node.op == BinaryOp::Div || node.op == BinaryOp::Mod;
  if (is_float(node.left->type) || (divides && right.number == 0)) return kGuess;
  return {apply(node.op, left.number, right.number, node.left->type), left.is_guess || right.is_guess};
}

// Lines are alike, so an element at a guessed index is as good as any.
Value Point::value_of(const Load& node) const {
  if (const auto cell = cells_.find(node.buffer); cell != cells_.end()) return cell->second;
  const auto model = models_.find(node.buffer);
  if (model == models_.end()) return kGuess;
  std::vector<int64_t> indices;
  indices.reserve(node.indices.size());
  for (const Expr& index : node.indices) indices.push_back(value_of(index).number);
  return {model->second(indices)};
}

Value Point::value_of(const Expr& expr) const {
  if (is_float(expr->type)) return kGuess;
  return match(
      expr, [](const IntConst& node) { return Value{node.value}; },
      [&](const VarRef& node) {
        const auto found = vars_.find(node.var);
        return found != vars_.end() ? found->second : kGuess;
      },
      [&](const Load& node) { return value_of(node); }, [&](const Binary& node) { return value_of(node); },
      [&](const Unary& node) {
        const Value operand = value_of(node.operand);
        const Expr constant = integer(operand.number, node.operand->type);
        return Value{evaluate(make_expr(Unary{node.op, constant}, expr->type), {}), operand.is_guess};
      },
      [&](const Cast& node) { return value_of(node.operand); },
      [&](const Check& node) { return value_of(node.value); },
      [&](const Select& node) {
        const Value test = value_of(node.condition);
        const Value taken = value_of(test.number != 0 ? node.if_true : node.if_false);
        return Value{taken.number, test.is_guess || taken.is_guess};
      },
      [](const auto&) { return kGuess; });
}

Value Point::enter(const Var& var, const Domain& domain) {
  if (const auto* walk = std::get_if<Walk>(&domain)) {
    bind(var, {dice_.between(0, call_.extent(walk->pattern->shape[walk->axis]) - 1)});
    return {call_.entries(walk->pattern) / call_.extent(walk->pattern->shape[walk->fixed_axis()])};
  }
  const auto& bounds = std::get<Range>(domain);
  const Value begin = value_of(bounds.begin);
  const Value end = value_of(bounds.end);
  const int64_t step = std::max<int64_t>(value_of(bounds.step).number, 1);
  if (begin.is_guess || end.is_guess) {
    bind(var, kGuess);
    return {1, true};
  }
  const int64_t trips = std::max<int64_t>((end.number - begin.number + step - 1) / step, 0);
  if (trips > 0) bind(var, {begin.number + step * dice_.between(0, trips - 1)});
  return {trips};
}

}  // namespace sparloom::census
