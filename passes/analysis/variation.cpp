#include "passes/analysis/variation.h"

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::passes {

using namespace ir;

Variation::Variation(const For& outer) : vars_{outer.var} {
  for (size_t known = 0; known != vars_.size() + buffers_.size();) {
    known = vars_.size() + buffers_.size();
    scan(outer.body, nullptr);
  }
}

bool Variation::varies(const Expr& root) const {
  bool found = false;
  visit_exprs(root, [&](const Expr& expr) {
    found = found || vars_.contains(as_var(expr)) ||
            (expr.as<Load>() != nullptr && varies(expr.as<Load>()->buffer));
  });
  return found;
}

void Variation::scan(const Stmt& stmt, const StmtNode* control) {
  bool operand_varies = false;
  for_each_child(
      stmt, [&](const Expr& expr) { operand_varies = operand_varies || varies(expr); }, [](const Stmt&) {});
  const auto written = [&](const Buffer& buffer, bool value_varies) {
    const auto declared = control_of_.find(buffer);
    if (declared != control_of_.end() && (value_varies || declared->second != control))
      buffers_.insert(buffer);
  };
  if (const auto* memory = stmt.as<Allocate>()) {
    control_of_[memory->buffer] = control;
    // Each iteration gets a copy of shared memory, whatever it holds.
    if (memory->buffer->space == Space::Shared) buffers_.insert(memory->buffer);
  }
  if (const auto* binding = stmt.as<Let>(); binding != nullptr && operand_varies) vars_.insert(binding->var);
  if (const auto* node = stmt.as<Store>()) written(node->buffer, operand_varies);
  if (const auto* copy = stmt.as<Copy>()) written(copy->target, operand_varies || varies(copy->source));
  const bool diverges = operand_varies && stmt.as<Arrive>() == nullptr;
  for_each_child(
      stmt, [](const Expr&) {}, [&](const Stmt& child) { scan(child, diverges ? child.get() : control); });
  if (const auto* inner = stmt.as<For>(); inner != nullptr && operand_varies) vars_.insert(inner->var);
}

}  // namespace sparloom::passes
