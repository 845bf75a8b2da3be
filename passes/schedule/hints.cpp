// Rewrites that only tell the CPU what is coming.
#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Works out the indices that a later iteration of a loop will use, in a way that is safe even if there is
// none.
class Foresight {
 public:
  Foresight(const For& outer, int64_t distance)
      : ahead_{{outer.var, ref(outer.var) + std::get<Range>(outer.domain).step * distance}} {
    visit_stmts(outer.body, [&](const Stmt& stmt) {
      const auto* binding = stmt.as<Let>();
      if (binding == nullptr || !is_integer(binding->var->type) || !changes(binding->value)) return;
      ahead_[binding->var] = later(binding->value);
    });
  }

  bool changes(const Expr& expr) const {
    return std::ranges::any_of(free_vars(expr), [&](const Var& var) { return ahead_.contains(var); });
  }

  // Null if that cannot be had safely and cheaply.
  Expr later(const Expr& root) const {
    constexpr int kMostNodes = 64;
    bool possible = true;
    const Expr result = rewrite_exprs(root, [&](const Expr& expr) {
      if (const auto* check = expr.as<Check>()) return check->value;
      if (const auto* read = expr.as<Load>()) return within_bounds(*read, possible);
      if (const auto* node = expr.as<Binary>()) possible = possible && (is_ring(node->op) || !node->may_wrap);
      const auto found = ahead_.find(as_var(expr));
      if (found == ahead_.end()) return expr;
      possible = possible && found->second;
      return possible ? found->second : expr;
    });
    return possible && node_count(result) <= kMostNodes ? result : Expr();
  }

 private:
  static Expr within_bounds(Load read, bool& possible) {
    possible = possible && read.buffer->space == Space::Global;
    for (size_t axis = 0; axis < read.indices.size(); ++axis) {
      const Expr& extent = read.buffer->shape[axis];
      // What an array holds outside a matrix's lines is anything at all, so it must not lead to another load.
      possible = possible && Ranges().interval(extent).low > 0 && !contains_expr<Load>(read.indices[axis]);
      read.indices[axis] = maximum(minimum(read.indices[axis], extent - 1), integer(0));
    }
    return load(read.buffer, read.indices);
  }

  std::map<Var, Expr> ahead_;
};

}  // namespace

void carry_out(const rewrite::Prefetch& how, Draft& draft) {
  require_cpu(draft);
  const Stmt site = draft.loop(how.loop);
  For outer = *site.as<For>();
  const Buffer& tensor = how.tensor;
  if (!effects_of(outer.body).reads.contains(tensor))
    refuse(fmt::format("'{}' is not read there", tensor->name));
  const Foresight foresight(outer, how.distance);
  std::vector<std::vector<Expr>> hinted;
  outer.body = rewrite_stmts(outer.body, [&](const Stmt& stmt) {
    std::vector<Stmt> steps;
    const auto hint_at = [&](const Expr& expr) {
      const auto* read = expr.as<Load>();
      if (read == nullptr || read->buffer != tensor || !foresight.changes(expr)) return;
      Prefetch hint = {tensor};
      for (const Expr& index : read->indices) hint.indices.push_back(foresight.later(index));
      const auto is_same = [&](const std::vector<Expr>& earlier) {
        return same_exprs(earlier, hint.indices);
      };
      if (!std::ranges::all_of(hint.indices, &Expr::operator bool) || std::ranges::any_of(hinted, is_same))
        return;
      hinted.push_back(hint.indices);
      steps.push_back(make_stmt(std::move(hint), expr->span));
    };
    for_each_child(stmt, [&](const Expr& root) { visit_exprs(root, hint_at); }, [](const Stmt&) {});

    steps.push_back(stmt);
    return sequence(steps);
  });
  if (hinted.empty())
    refuse(
        fmt::format("there is no telling where later iterations of '{}' read it", draft.name_of(how.loop)));
  draft.replace(site, make_stmt(std::move(outer), site->span));
}

void carry_out(const rewrite::Stream& how, Draft& draft) {
  const Effects effects = effects_of(draft.nest.body);
  if (draft.on_gpu()) {
    if (effects.writes.contains(how.tensor)) refuse("the nest must read it, and not write it");
  } else {
    require_cpu(draft);
    if (how.tensor->coherent || effects.reads.contains(how.tensor))
      refuse("the nest must write it, and not read it");
  }
  draft.streamed.insert(how.tensor);
}

}  // namespace sparloom::passes
