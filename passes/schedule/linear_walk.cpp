#include "passes/schedule/linear_walk.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes {

using namespace ir;

std::optional<LinearWalk> as_linear_walk(const For& fold, const Compilation& compilation) {
  const std::vector<Stmt> parts = statements_of(fold.body);
  const auto walk = compilation.walks.find(fold.var);
  if (walk == compilation.walks.end() || !walk->second.grouping.inspected || parts.size() != 2 ||
      parts[0].as<Let>() == nullptr)
    return std::nullopt;
  const auto* update = parts[1].as<Store>();
  const auto* product =
      update != nullptr && update->op == StoreOp::Add ? update->value.as<Binary>() : nullptr;
  if (product == nullptr || product->op != BinaryOp::Mul || !is_float(update->value->type))
    return std::nullopt;
  const auto is_constant = [&](const Buffer& values) {
    return std::ranges::any_of(compilation.tensors, [&](const auto& entry) {
      return entry.second.constant &&
             (entry.second.values == values || std::ranges::count(entry.second.regrouped_values, values) > 0);
    });
  };
  for (const auto& [factor, other] :
       {std::pair(product->left, product->right), std::pair(product->right, product->left)}) {
    const auto* value = factor.as<Load>();
    if (value != nullptr && same_exprs(value->indices, {ref(fold.var)}) && is_constant(value->buffer) &&
        !uses(other, fold.var) && !may_fault(other)) {
      return LinearWalk{value->buffer, parts[0].as<Let>()->var, other};
    }
  }
  return std::nullopt;
}

}  // namespace sparloom::passes
