#include "passes/strategy/cpu_formulas.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/costly.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/variation.h"
#include "passes/strategy/cpu_measures.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_short(const Axis& axis) { return axis.is_static && axis.extent <= kShortAxis; }

const Axis* short_last_axis(const Shape& shape) {
  if (shape.free.size() < 2) return nullptr;
  const Axis& last = shape.free.back();
  return is_short(last) && last.extent > 1 && &last != shape.line_axis() ? &last : nullptr;
}

// The floats that a term loads for all of `outputs`, which may be null.
double inputs_of_term(const Shape& shape, const Axis* outputs) {
  double inputs = 0;
  for (const Operand& operand : shape.operands) {
    if (is_float(operand.buffer->type) && operand.along(*shape.reduction) != Stride::None &&
        (outputs == nullptr || operand.along(*outputs) == Stride::None))
      inputs += operand.count / static_cast<double>(shape.reduction->extent);
  }
  return inputs;
}

bool have_work_in_common(const Axis& outputs, const Stmt& nest, const Stmt& reduction, const Shape& shape) {
  bool found = std::ranges::any_of(
      shape.nested, [&](const Axis& inner) { return !inner.result_varies_with.contains(outputs.var); });
  const Variation variation(nest);
  visit_exprs(reduction, [&](const Expr& expr) {
    found = found || (is_costly(expr) && !variation.varies(expr, outputs.var));
  });
  return found;
}

}  // namespace

std::optional<Formula> as_formula(const Stmt& nest, const Shape& shape) {
  constexpr double kFewestInputs = 3;  // of a formula whose costliest operation is one instruction
  if (!shape.reduction || !shape.inner_free.empty() || shape.nested.size() != shape.inner_reductions.size() ||
      !std::ranges::all_of(shape.nested, is_short))
    return std::nullopt;
  const Stmt reduction = path_to(nest, shape.reduction->var).back();
  const Axis* outputs = short_last_axis(shape);
  const auto is_heavy = inputs_of_term(shape, outputs) >= kFewestInputs ? is_costly : is_transcendental;
  bool found = false;
  visit_exprs(reduction, [&](const Expr& expr) { found = found || is_heavy(expr); });
  if (!found) return std::nullopt;

  Formula formula;
  if (outputs != nullptr && have_work_in_common(*outputs, nest, reduction, shape)) formula.outputs = outputs;
  for (const Axis& inner : shape.nested) {
    if (as_integer(trip_count(inner.bounds))) formula.short_reductions.push_back(inner.var);
  }
  return formula;
}

}  // namespace sparloom::passes
