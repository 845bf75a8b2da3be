#include "passes/analysis/contraction.h"

#include <algorithm>

namespace sparloom::passes {

using namespace ir;

bool separates(const Shape& shape, const Axis& row, const Axis& column) {
  return std::ranges::none_of(shape.operands, [&](const Operand& operand) {
    return operand.in_reduction && operand.along(*shape.reduction) != Stride::None &&
           operand.along(row) != Stride::None && operand.along(column) != Stride::None;
  });
}

std::vector<Contraction> contractions_of(const Shape& shape) {
  if (!shape.reduction || shape.reduction->walk) return {};
  std::vector<const Operand*> reduced;
  std::vector<Buffer> buffers;
  for (const Operand& operand : shape.operands) {
    if (!operand.in_reduction || operand.along(*shape.reduction) == Stride::None) continue;
    reduced.push_back(&operand);
    if (std::ranges::count(buffers, operand.buffer) == 0) buffers.push_back(operand.buffer);
  }
  const auto has_operand = [&](const Axis& axis) {
    return !axis.walk && std::ranges::any_of(reduced, [&](const Operand* operand) {
      return operand->along(axis) != Stride::None;
    });
  };
  std::vector<Contraction> found;
  for (size_t column = shape.free.size(); column-- > 1;) {
    for (size_t row = column; row-- > 0;) {
      if (has_operand(shape.free[row]) && has_operand(shape.free[column]) &&
          separates(shape, shape.free[row], shape.free[column]))
        found.push_back({&shape.free[row], &shape.free[column], buffers});
    }
  }
  return found;
}

}  // namespace sparloom::passes
