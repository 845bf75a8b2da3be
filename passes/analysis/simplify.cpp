#include "passes/analysis/simplify.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool must_run(const Expr& expr) { return !purity_of(expr).may_drop(); }

int operation_count(const Expr& expr) {
  int count = 0;
  visit_exprs(expr, [&](const Expr& node) { count += node.as<Cast>() == nullptr ? 1 : 0; });
  return count;
}

class Simplifier {
 public:
  explicit Simplifier(Ranges ranges) : ranges_(std::move(ranges)) {}

  Expr run(const Expr& expr) {
    if (const Var var = as_var(expr); var && inlined_.contains(var)) return inlined_[var];
    if (const auto* node = expr.as<Select>()) {
      const Expr condition = run(node->condition);
      const Expr if_true = run_under(node->if_true, condition, true);
      return select(condition, if_true, run_under(node->if_false, condition, false));
    }
    if (const auto* node = expr.as<Binary>(); node != nullptr && is_logical(node->op)) {
      const Expr left = run(node->left);
      return binary(node->op, left, run_under(node->right, left, node->op == BinaryOp::And));
    }
    if (const auto* node = expr.as<Reduce>()) ranges_.define(node->var, node->domain);
    Expr result = fold_constants(map_children(expr, [&](const Expr& child) { return run(child); }));
    if (const auto* node = result.as<Binary>(); node != nullptr && is_integer(node->left->type)) {
      result = run_integer_operator(result, *node);
    } else if (const auto* check = result.as<Check>(); check != nullptr && always_passes(*check)) {
      result = check->value;
    }
    if (!is_integer(result->type) || result.as<IntConst>() != nullptr) return result;
    const Interval values = ranges_.interval(result);
    return values.low == values.high && !must_run(result) ? integer(values.low, result->type) : result;
  }

  Stmt run(const Stmt& stmt) {
    if (const auto* binding = stmt.as<Let>()) return bind(binding->var, run(binding->value), stmt->span);
    if (const auto* inner = stmt.as<For>()) return run_loop(*inner, stmt->span);
    if (const auto* choice = stmt.as<If>()) return run_branch(*choice, stmt->span);
    return map_children(
        stmt, [&](const Expr& expr) { return run(expr); }, [&](const Stmt& child) { return run(child); });
  }

 private:
  template <class Node>
  Node run_under(const Node& node, const Expr& condition, bool truth) {
    const Ranges::Assumption taken(ranges_, condition, truth);
    return node ? run(node) : node;
  }

  bool always_passes(const Check& check) const {
    return !must_run(check.begin) && !must_run(check.end) &&
           ranges_.proves_less_equal(check.begin, check.value) && ranges_.proves_less(check.value, check.end);
  }

  Expr decide(const Binary& node) const {
    const Expr& a = node.left;
    const Expr& b = node.right;
    const auto below = [&](const Expr& left, const Expr& right) { return ranges_.proves_less(left, right); };
    const auto at_most = [&](const Expr& left, const Expr& right) {
      return ranges_.proves_less_equal(left, right);
    };
    const auto either_way = [](bool yes, bool no) { return yes || no ? boolean(yes) : Expr(); };
    switch (node.op) {
      case BinaryOp::Less:
        return either_way(below(a, b), at_most(b, a));
      case BinaryOp::LessEqual:
        return either_way(at_most(a, b), below(b, a));
      case BinaryOp::Equal:
      case BinaryOp::NotEqual:
        return below(a, b) || below(b, a) ? boolean(node.op == BinaryOp::NotEqual) : Expr();
      case BinaryOp::Min:
      case BinaryOp::Max:
        if (at_most(a, b)) return node.op == BinaryOp::Min ? a : b;
        if (at_most(b, a)) return node.op == BinaryOp::Min ? b : a;
        return {};
      case BinaryOp::Mod:
        return at_most(integer(0, a->type), a) && below(a, b) ? a : Expr();
      default:
        return {};
    }
  }

  // (8x + y) / 8 is x, and (8x + y) % 8 is y, where y is below 8.
  Expr divide_terms(const Binary& node) const {
    const int64_t by = as_integer(node.right).value_or(0);
    const Linear form = linear_form(node.left);
    if (by <= 1 || form.overflowed || node.left->type != Type::I64) return {};
    Linear quotient;
    Linear rest = {.constant = form.constant};
    for (const Linear::Term& term : form.terms) {
      const bool divides = term.factor % by == 0;
      (divides ? quotient : rest).terms.push_back({term.atom, divides ? term.factor / by : term.factor});
    }
    if (quotient.terms.empty() || !Interval{0, by - 1}.contains(ranges_.interval(rest.to_expr()))) return {};
    return node.op == BinaryOp::Div ? quotient.to_expr() : rest.to_expr();
  }

  Expr run_integer_operator(const Expr& expr, Binary node) const {
    Expr result = expr;
    if (node.may_wrap && is_arithmetic(node.op) && ranges_.is_plain(node, expr->type)) {
      node.may_wrap = false;
      result = make_expr(node, expr->type, expr->span);
    }
    if (must_run(result)) return result;
    if (Expr decided = decide(node)) return decided;
    if (is_division(node.op)) {
      if (Expr divided = divide_terms(node)) return divided;
    }
    if (const auto* quotient = node.left.as<Binary>();
        node.op == BinaryOp::Mul && quotient != nullptr && quotient->op == BinaryOp::Div) {
      const int64_t by = as_integer(node.right).value_or(0);
      if (by > 0 && as_integer(quotient->right) == by && ranges_.divisor(quotient->left) % by == 0)
        return quotient->left;
    }
    if (node.may_wrap || !is_ring(node.op) || expr->type != Type::I64) return result;
    // Regrouped terms must not overflow where the original did not.
    const Linear form = linear_form(result);
    const auto modest = [&](const Linear::Term& term) {
      return kFarFromOverflow.contains(ranges_.interval(cast(Type::I64, term.atom) * term.factor));
    };
    if (form.overflowed || !kFarFromOverflow.contains({form.constant, form.constant}) ||
        !std::ranges::all_of(form.terms, modest)) {
      return result;
    }
    const Expr regrouped = form.to_expr();
    return operation_count(regrouped) < operation_count(result) ? regrouped : result;
  }

  Stmt bind(const Var& var, const Expr& value, const Span& span) {
    if (value.as<IntConst>() != nullptr || value.as<FloatConst>() != nullptr) {
      inlined_[var] = value;
      return sequence({});
    }
    ranges_.define(var, value);
    return let(var, value, span);
  }

  Stmt run_branch(const If& choice, const Span& span) {
    const Expr condition = run(choice.condition);
    if (const auto known = as_integer(condition)) {
      const Stmt& taken = *known != 0 ? choice.then_body : choice.else_body;
      return taken ? run(taken) : sequence({});
    }
    const Stmt then_body = run_under(choice.then_body, condition, true);
    const Stmt else_body = run_under(choice.else_body, condition, false);
    if (is_empty(then_body) && is_empty(else_body) && !must_run(condition)) return sequence({});
    return make_stmt(If{condition, then_body, is_empty(else_body) ? Stmt() : else_body, choice.tail}, span);
  }

  Stmt run_loop(For inner, const Span& span) {
    if (auto* bounds = std::get_if<Range>(&inner.domain)) {
      *bounds = {run(bounds->begin), run(bounds->end), run(bounds->step)};
      const bool removable = !is_bound_loop(inner.kind) && !must_run(bounds->begin) && !must_run(bounds->end);
      if (removable && ranges_.proves_less_equal(bounds->end, bounds->begin)) return sequence({});
      if (removable && constant_extent(inner) == 1) {
        const Stmt binding = bind(inner.var, bounds->begin, span);
        return sequence({binding, run(inner.body)});
      }
      ranges_.define(inner.var, inner.domain);
      inner.body = run(inner.body);
      if (removable && is_empty(inner.body)) return inner.body;
    } else {
      Expr& fixed = std::get<Walk>(inner.domain).fixed;
      fixed = run(fixed);
      ranges_.define(inner.var, inner.domain);
      inner.body = run(inner.body);
    }
    return make_stmt(std::move(inner), span);
  }

  Ranges ranges_;
  std::map<Var, Expr> inlined_;
};

// Goes backwards, so that a let which only dead lets use is dead too.
class Sweeper {
 public:
  explicit Sweeper(const Stmt& root) {
    visit_exprs(root, [&](const Expr& expr) {
      if (const auto* node = expr.as<Load>()) needed_.insert(node->buffer);
    });
    visit_stmts(root, [&](const Stmt& stmt) {
      if (const auto* copy = stmt.as<Copy>()) needed_.insert({copy->source, copy->target});
      if (const auto* product = stmt.as<Multiply>())
        needed_.insert({product->sums.buffer, product->left.buffer});
      if (const auto* fetch = stmt.as<FetchAdd>()) needed_.insert({fetch->counter, fetch->target});
      if (const auto* node = stmt.as<Store>()) {
        if (must_run(node->value) || std::ranges::any_of(node->indices, must_run))
          needed_.insert(node->buffer);
      }
      if (const auto* inner = stmt.as<For>()) {
        for (const Accumulator& accumulator : inner->accumulators)
          needed_.insert(accumulator.state.begin(), accumulator.state.end());
      }
    });
  }

  Stmt sweep(const Stmt& stmt) {
    if (const auto* block = stmt.as<Block>()) {
      std::vector<Stmt> kept = block->statements;
      for (size_t at = kept.size(); at-- > 0;) kept[at] = sweep(kept[at]);
      return sequence(kept);
    }
    if (is_dead(stmt)) return sequence({});
    const auto mark = [&](const Expr& root) {
      visit_exprs(root, [&](const Expr& expr) { used_.insert(as_var(expr)); });
      return root;
    };
    return map_children(stmt, mark, [&](const Stmt& child) { return sweep(child); });
  }

 private:
  bool is_dead(const Stmt& stmt) const {
    const auto unread = [&](const Buffer& buffer) {
      return buffer->space == Space::Local && !needed_.contains(buffer);
    };
    if (const auto* binding = stmt.as<Let>())
      return !used_.contains(binding->var) && !must_run(binding->value);
    if (const auto* memory = stmt.as<Allocate>()) return unread(memory->buffer);
    return stmt.as<Store>() != nullptr && unread(stmt.as<Store>()->buffer);
  }

  std::set<Buffer> needed_;
  std::set<Var> used_;
};

}  // namespace

Expr fold_constants(const Expr& expr) {
  Expr folded = expr;
  if (const auto* node = expr.as<Binary>())
    folded = binary(node->op, node->left, node->right, node->may_wrap);
  if (const auto* node = expr.as<Cast>()) folded = cast(expr->type, node->operand);
  if (const auto* node = expr.as<Unary>()) folded = unary(node->op, node->operand);
  // Where nothing folded, the original keeps its span.
  const auto* before = expr.as<Binary>();
  const auto* after = folded.as<Binary>();
  return before != nullptr && after != nullptr && after->left.same_as(before->left) &&
                 after->right.same_as(before->right)
             ? expr
             : folded;
}

Expr simplify(const Expr& root, Ranges ranges) { return Simplifier(std::move(ranges)).run(root); }

Stmt simplify(const Stmt& root, Ranges ranges) {
  const Stmt simple = Simplifier(std::move(ranges)).run(root);
  return Sweeper(simple).sweep(simple);
}

Stmt drop_aliases(const Stmt& root) {
  std::map<Var, Expr> originals;
  const Stmt rest = rewrite_stmts(root, [&](const Stmt& stmt) {
    const auto* binding = stmt.as<Let>();
    if (binding == nullptr || !as_var(binding->value)) return stmt;
    originals.emplace(binding->var, substitute(binding->value, originals));
    return sequence({});
  });
  return substitute(rest, originals);
}

Launch simplify(Launch launch) {
  for (Expr& extent : launch.grid) extent = simplify(extent);
  launch.body = simplify(launch.body, Ranges(launch));
  return launch;
}

}  // namespace sparloom::passes
