#include "passes/analysis/expansion.h"

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::passes {

using namespace ir;

bool is_expanded(const Stmt& stmt) {
  const auto* outer = stmt.as<For>();
  return outer != nullptr && (outer->kind == LoopKind::Unroll || outer->kind == LoopKind::Interleave);
}

double expanded_size(const Stmt& stmt) {
  double size = 1;
  for_each_child(
      stmt, [&](const Expr& expr) { size += node_count(expr); },
      [&](const Stmt& child) { size += expanded_size(child); });
  return is_expanded(stmt) ? size * static_cast<double>(constant_extent(*stmt.as<For>()).value_or(1)) : size;
}

}  // namespace sparloom::passes
