#include "passes/analysis/variation.h"

#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::passes {

using namespace ir;

Variation::Variation(const Stmt& root) {
  // A store late in a loop makes earlier loads vary, so go round until nothing more does.
  while (std::exchange(must_repeat_, false)) {
    Control control;
    scan(root, control);
  }
}

void Variation::scan(const Stmt& stmt, Control& control) {
  Loops operands;
  const auto read = [&](const Buffer& buffer) {
    const auto found = memory_.find(buffer);
    if (found == memory_.end()) return;
    found->second.is_read = true;
    operands.insert(found->second.loops.begin(), found->second.loops.end());
  };
  const auto note = [&](const Expr& expr) {
    if (const auto* node = expr.as<Load>()) read(node->buffer);
    if (const auto found = vars_.find(as_var(expr)); found != vars_.end())
      operands.insert(found->second.begin(), found->second.end());
  };
  for_each_child(stmt, [&](const Expr& expr) { visit_exprs(expr, note); }, [](const Stmt&) {});

  if (const auto* binding = stmt.as<Let>()) {
    define(*binding, operands);
  } else if (const auto* declaration = stmt.as<Allocate>()) {
    Memory& memory = memory_[declaration->buffer];
    memory.conditions = control.conditions.size();
    memory.is_read = false;
    // Each iteration gets a copy of shared memory, whatever it holds.
    if (declaration->buffer->space == Space::Shared)
      memory.loops.insert(control.around.begin(), control.around.end());
  } else if (const auto* node = stmt.as<Store>()) {
    write(node->buffer, operands, control);
  } else if (const auto* copy = stmt.as<Copy>()) {
    read(copy->source);
    write(copy->target, operands, control);
  } else if (const auto* product = stmt.as<Multiply>()) {
    operands.insert(control.around.begin(), control.around.end());
    write(product->sums.buffer, operands, control);
  } else if (const auto* fetch = stmt.as<FetchAdd>()) {
    // Every iteration gets another value.
    operands.insert(control.around.begin(), control.around.end());
    write(fetch->counter, operands, control);
    write(fetch->target, operands, control);
  } else {
    scan_inside(stmt, operands, control);
  }
}

void Variation::scan_inside(const Stmt& stmt, const Loops& operands, Control& control) {
  Control inner;
  const bool is_control = stmt.as<Block>() == nullptr && stmt.as<Arrive>() == nullptr;
  if (is_control) inner = control;
  if (stmt.as<If>() != nullptr) {
    inner.conditions.push_back(operands);
  } else {
    inner.bounds.insert(operands.begin(), operands.end());
  }
  if (const auto* outer = stmt.as<For>()) {
    const auto* bounds = std::get_if<Range>(&outer->domain);
    Loops& own = vars_[outer->var] = bounds != nullptr ? loops_of(bounds->begin) : operands;
    own.insert(outer->var);
    inner.around.insert(outer->var);
  }
  for_each_child(
      stmt, [](const Expr&) {}, [&](const Stmt& child) { scan(child, is_control ? inner : control); });
}

void Variation::define(const Let& binding, const Loops& operands) {
  constexpr int kLargestInlined = 64;
  const bool is_new = vars_.insert_or_assign(binding.var, operands).second;
  if (!is_new || !is_integer(binding.var->type)) return;
  const Expr value = inlined(binding.value);
  if (!purity_of(value).loads && node_count(value) <= kLargestInlined) values_[binding.var] = value;
}

void Variation::write(const Buffer& buffer, Loops loops, const Control& control) {
  const auto found = memory_.find(buffer);
  if (found == memory_.end()) return;
  Memory& memory = found->second;
  loops.insert(control.bounds.begin(), control.bounds.end());
  for (size_t at = memory.conditions; at < control.conditions.size(); ++at)
    loops.insert(control.conditions[at].begin(), control.conditions[at].end());
  const size_t known = memory.loops.size();
  memory.loops.merge(loops);
  must_repeat_ = must_repeat_ || (memory.is_read && memory.loops.size() > known);
}

std::set<Var> Variation::loops_of(const Expr& expr) const {
  Loops loops;
  visit_exprs(expr, [&](const Expr& part) {
    if (const auto found = vars_.find(as_var(part)); found != vars_.end())
      loops.insert(found->second.begin(), found->second.end());
    const auto found = part.as<Load>() != nullptr ? memory_.find(part.as<Load>()->buffer) : memory_.end();
    if (found != memory_.end()) loops.insert(found->second.loops.begin(), found->second.loops.end());
  });
  return loops;
}

bool Variation::varies(const Buffer& buffer, const Var& loop) const {
  const auto found = memory_.find(buffer);
  return found != memory_.end() && found->second.loops.contains(loop);
}

Expr Variation::inlined(const Expr& expr) const {
  return rewrite_exprs(expr, [&](const Expr& part) {
    if (const auto* check = part.as<Check>()) return check->value;
    const auto found = values_.find(as_var(part));
    return found != values_.end() ? found->second : part;
  });
}

}  // namespace sparloom::passes
