// Removes the steps that earlier passes needed and a reader does not. The GPU's compiler would remove them
// too.
//
//   let A_offsets_i = A_offsets[i]                let begin = check(A_offsets[i], ...)
//   let begin = check(A_offsets_i, ...)     =>    local sum: f32[4] @zeroed
//   local sum: f32[4]
//   for k in 0..4 unroll { sum[k] = 0.0 }
#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/loops/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_zero(const Expr& value) {
  const auto* real = value.as<FloatConst>();
  return real != nullptr ? real->value == 0 && !std::signbit(real->value) : as_integer(value) == 0;
}

// The local that unrolled loops store zeros in, as often as it has elements; else null.
Buffer zero_filled_by(Stmt stmt) {
  int64_t turns = 1;
  for (const For* outer = nullptr; (outer = stmt.as<For>()) != nullptr; stmt = outer->body) {
    if (outer->kind != LoopKind::Unroll) return {};
    turns *= constant_extent(*outer).value_or(0);
  }
  const auto* node = stmt.as<Store>();
  const bool fills = node != nullptr && node->op == StoreOp::Assign && node->buffer->space == Space::Local &&
                     is_zero(node->value) && turns == element_count(node->buffer) &&
                     !purity_of(stmt).may_fault;
  return fills ? node->buffer : Buffer();
}

// A local that is first set to zeros is declared with them. Setting them again does nothing.
std::vector<Stmt> declare_with_zeros(const std::vector<Stmt>& statements) {
  std::vector<Stmt> kept;
  std::map<Buffer, size_t> unwritten;  // with the places of their declarations
  for (const Stmt& stmt : statements) {
    if (const auto* memory = stmt.as<Allocate>()) unwritten[memory->buffer] = kept.size();
    if (const auto found = unwritten.find(zero_filled_by(stmt)); found != unwritten.end()) {
      kept[found->second] = allocate(found->first, /*zeroed=*/true);
      continue;
    }
    if (!unwritten.empty()) {
      for (const Buffer& written : effects_of(stmt).writes) unwritten.erase(written);
    }
    kept.push_back(stmt);
  }
  return kept;
}

// Whether a variable's name says no more than its value does, as in `i_block = i_block_index * 4`.
bool is_named_after_its_value(const Let& binding) {
  const std::string& name = binding.var->name;
  const auto extends = [](const std::string& longer, const std::string& part) {
    return longer.starts_with(part + "_") || longer.ends_with("_" + part);
  };
  const auto* read = binding.value.as<Load>();
  if (read != nullptr && read->buffer->space == Space::Local && read->buffer->shape.empty()) return true;
  if (const auto* shuffle = binding.value.as<Shuffle>()) read = shuffle->value.as<Load>();
  if (read != nullptr) return extends(name, read->buffer->name);
  return is_integer(binding.var->type) && purity_of(binding.value).is_arithmetic() &&
         std::ranges::any_of(free_vars(binding.value),
                             [&](const Var& var) { return var->name == name + "_index"; });
}

// Whether the statement evaluates the variable once, before it does anything else.
bool starts_with_use(const Stmt& stmt, const Var& var) {
  if (stmt.as<Let>() == nullptr && stmt.as<Store>() == nullptr && stmt.as<If>() == nullptr) return false;
  bool is_used = false;
  bool may_skip = false;
  const auto look = [&](const Expr& operand) {
    visit_exprs(operand, [&](const Expr& expr) {
      is_used = is_used || as_var(expr) == var;
      may_skip = may_skip || (is_lazy(expr) && uses(expr, var));
    });
  };
  for_each_child(stmt, look, [](const Stmt&) {});
  return is_used && !may_skip;
}

class Tidier {
 public:
  explicit Tidier(const Stmt& root) {
    visit_exprs(root, [&](const Expr& expr) {
      if (const Var var = as_var(expr)) ++uses_[var];
    });
  }

  Stmt tidy(const Stmt& stmt) const {
    if (stmt.as<Block>() != nullptr) return sequence(inline_lets(declare_with_zeros(statements_of(stmt))));
    const auto* outer = stmt.as<If>();
    const auto* inner = outer != nullptr && !outer->else_body ? outer->then_body.as<If>() : nullptr;
    if (inner == nullptr || inner->else_body || purity_of(outer->then_body).collective) return stmt;
    return branch(both(outer->condition, inner->condition), inner->then_body, {}, stmt->span);
  }

 private:
  bool is_used_once(const Var& var) const { return uses_.contains(var) && uses_.at(var) == 1; }

  std::vector<Stmt> inline_lets(std::vector<Stmt> statements) const {
    for (size_t at = statements.size(); at-- > 0;) {
      const auto* binding = statements[at].as<Let>();
      if (binding == nullptr || !is_used_once(binding->var) || may_fault(binding->value) ||
          !is_named_after_its_value(*binding))
        continue;
      // Arithmetic gives the same value later on.
      const size_t reach = purity_of(binding->value).is_arithmetic() ? statements.size() : at + 2;
      for (size_t user = at + 1; user < std::min(reach, statements.size()); ++user) {
        if (!starts_with_use(statements[user], binding->var)) continue;
        statements[user] = substitute(statements[user], {{binding->var, binding->value}});
        statements.erase(statements.begin() + static_cast<ptrdiff_t>(at));
        break;
      }
    }
    return statements;
  }

  std::map<Var, int> uses_;
};

}  // namespace

Stmt tidy(const Stmt& root) {
  const Tidier tidier(root);
  return rewrite_stmts(root, [&](const Stmt& stmt) { return tidier.tidy(stmt); });
}

}  // namespace sparloom::passes
