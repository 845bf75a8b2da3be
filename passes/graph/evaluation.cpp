#include "passes/graph/evaluation.h"

#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/ranges.h"

namespace sparloom::passes {

using namespace ir;

bool is_never_empty(const Domain& domain) {
  const auto* bounds = std::get_if<Range>(&domain);
  return bounds != nullptr && Ranges().proves_less(bounds->begin, bounds->end);
}

void for_each_certain_child(const Expr& expr, const std::function<void(const Expr&)>& visit) {
  if (expr.as<Reduce>() != nullptr) return;
  bool is_certain = true;
  for_each_child(expr, [&](const Expr& child) {
    if (std::exchange(is_certain, !is_lazy(expr))) visit(child);
  });
}

}  // namespace sparloom::passes
