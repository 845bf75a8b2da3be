#include "ir/traverse.h"

#include <algorithm>
#include <bit>

#include "ir/build.h"

namespace sparloom::ir {
namespace {

// Calls `on` with a reference to each child slot of a node, in evaluation order. `Node` may be const.
template <class Node, class On>
void each_slot(Node& node, On&& on) {
  using Plain = std::remove_const_t<Node>;
  const auto all = [&](auto& list) {
    for (auto& child : list) on(child);
  };
  const auto some = [&](auto&... children) { (on(children), ...); };
  const auto domain = [&](auto& either_kind) {
    std::visit([&](auto& inner) { each_slot(inner, on); }, either_kind);
  };
  if constexpr (std::is_same_v<Plain, Range>) {
    some(node.begin, node.end, node.step, node.line);
  } else if constexpr (std::is_same_v<Plain, Walk>) {
    some(node.fixed);
  } else if constexpr (std::is_same_v<Plain, Load> || std::is_same_v<Plain, Prefetch>) {
    all(node.indices);
  } else if constexpr (std::is_same_v<Plain, Unary> || std::is_same_v<Plain, Cast>) {
    some(node.operand);
  } else if constexpr (std::is_same_v<Plain, Binary>) {
    some(node.left, node.right);
  } else if constexpr (std::is_same_v<Plain, Select>) {
    some(node.condition, node.if_true, node.if_false);
  } else if constexpr (std::is_same_v<Plain, Check>) {
    some(node.value, node.begin, node.end, node.position);
  } else if constexpr (std::is_same_v<Plain, Reduce>) {
    domain(node.domain);
    some(node.filter, node.value, node.empty);
  } else if constexpr (std::is_same_v<Plain, Shuffle> || std::is_same_v<Plain, Let>) {
    some(node.value);
  } else if constexpr (std::is_same_v<Plain, Vote>) {
    some(node.condition);
  } else if constexpr (std::is_same_v<Plain, Store>) {
    all(node.indices);
    some(node.value);
  } else if constexpr (std::is_same_v<Plain, Copy>) {
    all(node.target_indices);
    some(node.condition);
    all(node.source_indices);
  } else if constexpr (std::is_same_v<Plain, Multiply>) {
    for (auto* tile : {&node.sums, &node.left, &node.right}) all(tile->indices);
  } else if constexpr (std::is_same_v<Plain, Async>) {
    some(node.body);
  } else if constexpr (std::is_same_v<Plain, FetchAdd>) {
    all(node.target_indices);
    all(node.indices);
    some(node.amount);
  } else if constexpr (std::is_same_v<Plain, For>) {
    domain(node.domain);
    some(node.body);
  } else if constexpr (std::is_same_v<Plain, While>) {
    some(node.condition, node.body);
  } else if constexpr (std::is_same_v<Plain, If>) {
    some(node.condition, node.then_body, node.else_body);
  } else if constexpr (std::is_same_v<Plain, Block>) {
    all(node.statements);
  } else if constexpr (std::is_same_v<Plain, Arrive>) {
    all(node.indices);
    some(node.expected, node.last);
  } else {
    static_assert(std::is_same_v<Plain, IntConst> || std::is_same_v<Plain, FloatConst> ||
                  std::is_same_v<Plain, VarRef> || std::is_same_v<Plain, Allocate> ||
                  std::is_same_v<Plain, Barrier> || std::is_same_v<Plain, Await>);
  }
}

// A copy of the node with mapped children, or nothing if none changed.
template <class Node>
std::optional<Node> mapped(const Node& node, const ExprMap& on_expr, const StmtMap& on_stmt) {
  Node copy = node;
  bool changed = false;
  const auto update = [&](auto& slot, auto result) {
    changed = changed || !result.same_as(slot);
    slot = std::move(result);
  };
  each_slot(copy, Overloaded{[&](Expr& slot) {
                               if (slot) update(slot, on_expr(slot));
                             },
                             [&](Stmt& slot) {
                               if (!slot) return;
                               const Stmt result = on_stmt(slot);
                               update(slot, result ? result : sequence({}));
                             }});
  return changed ? std::optional(std::move(copy)) : std::nullopt;
}

// Replaces the variables and buffers that nodes name, at definitions and at uses.
struct Renaming {
  std::map<Var, Var> vars;
  std::map<Buffer, Buffer> buffers;
  bool changed = false;

  template <class Key>
  void rename(Key& key, const std::map<Key, Key>& names) {
    if (const auto found = names.find(key); found != names.end()) {
      key = found->second;
      changed = true;
    }
  }

  template <class Node>
  void rename_in(Node& node) {
    if constexpr (requires { node.var; }) rename(node.var, vars);
    if constexpr (requires { node.buffer; }) rename(node.buffer, buffers);
    if constexpr (requires { node.counter; }) rename(node.counter, buffers);
    if constexpr (requires { node.domain; }) {
      if (auto* walk = std::get_if<Walk>(&node.domain)) rename(walk->pattern, buffers);
    }
    if constexpr (requires { node.target; }) rename(node.target, buffers);
    if constexpr (requires { node.source; }) rename(node.source, buffers);
    if constexpr (std::is_same_v<Node, Multiply>) {
      for (Tile* tile : {&node.sums, &node.left, &node.right}) rename(tile->buffer, buffers);
    }
    if constexpr (std::is_same_v<Node, Await>) {
      for (Buffer& local : node.sums) rename(local, buffers);
    }
    if constexpr (std::is_same_v<Node, For>) {
      for (Accumulator& accumulator : node.accumulators) {
        for (Buffer& cell : accumulator.state) rename(cell, buffers);
      }
    }
  }

  template <class Variant>
  bool rename_variant(Variant& node) {
    changed = false;
    std::visit([&](auto& alternative) { rename_in(alternative); }, node);
    return changed;
  }

  Expr apply_to(const Expr& root) {
    return rewrite_exprs(root, [&](const Expr& expr) {
      auto node = expr->node;
      return rename_variant(node) ? make_expr(std::move(node), expr->type, expr->span) : expr;
    });
  }

  Stmt apply_to(const Stmt& root) {
    const Stmt inner = map_children(
        root, [&](const Expr& expr) { return apply_to(expr); },
        [&](const Stmt& stmt) { return apply_to(stmt); });
    auto node = inner->node;
    return rename_variant(node) ? make_stmt(std::move(node), inner->span) : inner;
  }
};

template <class Root>
std::set<Var> defined_vars(const Root& root) {
  std::set<Var> defined;
  visit_exprs(root, [&](const Expr& expr) {
    if (const auto* reduce = expr.as<Reduce>()) defined.insert(reduce->var);
  });
  if constexpr (std::is_same_v<Root, Stmt>) {
    visit_stmts(root, [&](const Stmt& stmt) {
      if (const auto* binding = stmt.as<Let>()) defined.insert(binding->var);
      if (const auto* inner = stmt.as<For>()) defined.insert(inner->var);
    });
  }
  return defined;
}

template <class Root>
std::set<Var> free_vars_of(const Root& root) {
  const std::set<Var> defined = defined_vars(root);
  std::set<Var> found;
  visit_exprs(root, [&](const Expr& expr) {
    if (const auto* use = expr.as<VarRef>(); use != nullptr && !defined.contains(use->var))
      found.insert(use->var);
  });
  return found;
}

template <class Root>
Root substitute_in(const Root& root, const std::map<Var, Expr>& values) {
  if (values.empty()) return root;
  return rewrite_exprs(root, [&](const Expr& expr) {
    const auto* use = expr.as<VarRef>();
    const auto found = use != nullptr ? values.find(use->var) : values.end();
    if (found == values.end()) return expr;
    // Each copy of a reduction needs a variable of its own.
    return contains_expr<Reduce>(found->second) ? fresh_copy(found->second) : found->second;
  });
}

std::vector<Expr> child_slots(const Expr& expr) {
  std::vector<Expr> slots;
  std::visit([&](const auto& node) { each_slot(node, [&](const Expr& slot) { slots.push_back(slot); }); },
             expr->node);
  return slots;
}

bool same_domain_kind(const Domain& left, const Domain& right) {
  const auto* a = std::get_if<Walk>(&left);
  const auto* b = std::get_if<Walk>(&right);
  return a != nullptr && b != nullptr ? a->pattern == b->pattern && a->axis == b->axis : a == b;
}

// `bound` pairs the variables of the reductions entered so far.
bool same_under(const Expr& left, const Expr& right, std::map<Var, Var>& bound) {
  if (left.same_as(right) && bound.empty()) return true;
  if (!left || !right) return !left && !right;
  if (left->type != right->type || left->node.index() != right->node.index()) return false;
  const bool alike = match(
      left, [&](const IntConst& a) { return a.value == right.as<IntConst>()->value; },
      [&](const FloatConst& a) {
        return std::bit_cast<uint64_t>(a.value) == std::bit_cast<uint64_t>(right.as<FloatConst>()->value);
      },
      [&](const VarRef& a) { return (bound.contains(a.var) ? bound[a.var] : a.var) == as_var(right); },
      [&](const Load& a) { return a.buffer == right.as<Load>()->buffer; },
      [&](const Unary& a) { return a.op == right.as<Unary>()->op; },
      [&](const Binary& a) { return a.op == right.as<Binary>()->op; }, [&](const Cast&) { return true; },
      [&](const Select&) { return true; },
      [&](const Check& a) { return a.message == right.as<Check>()->message; },
      [&](const Reduce& a) {
        const Reduce& b = *right.as<Reduce>();
        bound[a.var] = b.var;
        return a.op == b.op && same_domain_kind(a.domain, b.domain);
      },
      [&](const Shuffle& a) {
        return a.distance == right.as<Shuffle>()->distance && a.width == right.as<Shuffle>()->width;
      },
      [&](const Vote& a) { return a.width == right.as<Vote>()->width; });
  return alike && std::ranges::equal(child_slots(left), child_slots(right),
                                     [&](const Expr& a, const Expr& b) { return same_under(a, b, bound); });
}

}  // namespace

Expr map_children(const Expr& expr, const ExprMap& on_expr) {
  return match(expr, [&](const auto& node) {
    auto copy = mapped(node, on_expr, {});
    return copy ? make_expr(std::move(*copy), expr->type, expr->span) : expr;
  });
}

Stmt map_children(const Stmt& stmt, const ExprMap& on_expr, const StmtMap& on_stmt) {
  return match(
      stmt,
      [&](const Block& block) {
        const auto copy = mapped(block, on_expr, on_stmt);
        return copy ? sequence(copy->statements) : stmt;
      },
      [&](const auto& node) {
        auto copy = mapped(node, on_expr, on_stmt);
        return copy ? make_stmt(std::move(*copy), stmt->span) : stmt;
      });
}

void for_each_child(const Expr& expr, const std::function<void(const Expr&)>& on_expr) {
  match(expr, [&](const auto& node) {
    each_slot(node, [&](const Expr& child) {
      if (child) on_expr(child);
    });
  });
}

void for_each_child(const Stmt& stmt, const std::function<void(const Expr&)>& on_expr,
                    const std::function<void(const Stmt&)>& on_stmt) {
  const Overloaded on = {[&](const Expr& child) {
                           if (child) on_expr(child);
                         },
                         [&](const Stmt& child) {
                           if (child) on_stmt(child);
                         }};
  match(stmt, [&](const auto& node) { each_slot(node, on); });
}

void visit_exprs(const Expr& root, const std::function<void(const Expr&)>& visit) {
  if (!root) return;
  visit(root);
  for_each_child(root, [&](const Expr& child) { visit_exprs(child, visit); });
}

void visit_exprs(const Stmt& root, const std::function<void(const Expr&)>& visit) {
  if (!root) return;
  for_each_child(
      root, [&](const Expr& child) { visit_exprs(child, visit); },
      [&](const Stmt& child) { visit_exprs(child, visit); });
}

void visit_stmts(const Stmt& root, const std::function<void(const Stmt&)>& visit) {
  if (!root) return;
  visit(root);
  for_each_child(root, [](const Expr&) {}, [&](const Stmt& child) { visit_stmts(child, visit); });
}

Expr rewrite_exprs(const Expr& root, const ExprMap& rewrite) {
  if (!root) return root;
  return rewrite(map_children(root, [&](const Expr& child) { return rewrite_exprs(child, rewrite); }));
}

Stmt rewrite_exprs(const Stmt& root, const ExprMap& rewrite) {
  if (!root) return root;
  return map_children(
      root, [&](const Expr& child) { return rewrite_exprs(child, rewrite); },
      [&](const Stmt& child) { return rewrite_exprs(child, rewrite); });
}

Stmt rewrite_stmts(const Stmt& root, const StmtMap& rewrite) {
  if (!root) return root;
  return rewrite(map_children(
      root, [](const Expr& child) { return child; },
      [&](const Stmt& child) { return rewrite_stmts(child, rewrite); }));
}

int node_count(const Expr& root) {
  int count = 0;
  visit_exprs(root, [&](const Expr&) { ++count; });
  return count;
}

Expr substitute(const Expr& root, const std::map<Var, Expr>& values) { return substitute_in(root, values); }
Stmt substitute(const Stmt& root, const std::map<Var, Expr>& values) { return substitute_in(root, values); }

Expr replace_buffers(const Expr& root, const std::map<Buffer, Buffer>& buffers) {
  return Renaming{.buffers = buffers}.apply_to(root);
}

Stmt replace_buffers(const Stmt& root, const std::map<Buffer, Buffer>& buffers) {
  return Renaming{.buffers = buffers}.apply_to(root);
}

Expr fresh_copy(const Expr& root) {
  Renaming renaming;
  for (const Var& var : defined_vars(root)) renaming.vars[var] = make_var(*var);
  return renaming.vars.empty() ? root : renaming.apply_to(root);
}

Stmt fresh_copy(const Stmt& root) {
  if (!root) return root;
  Renaming renaming;
  for (const Var& var : defined_vars(root)) renaming.vars[var] = make_var(*var);
  visit_stmts(root, [&](const Stmt& stmt) {
    if (const auto* memory = stmt.as<Allocate>())
      renaming.buffers[memory->buffer] = make_buffer(*memory->buffer);
  });
  return renaming.apply_to(root);
}

std::set<Var> free_vars(const Expr& root) { return free_vars_of(root); }
std::set<Var> free_vars(const Stmt& root) { return free_vars_of(root); }

bool uses(const Expr& root, const Var& var) {
  bool found = false;
  visit_exprs(root, [&](const Expr& expr) {
    const auto* use = expr.as<VarRef>();
    found = found || (use != nullptr && use->var == var);
  });
  return found;
}

bool uses_any(const Expr& root, const std::set<Var>& vars) {
  return std::ranges::any_of(free_vars(root), [&](const Var& var) { return vars.contains(var); });
}

bool same_expr(const Expr& left, const Expr& right) {
  std::map<Var, Var> bound;
  return same_under(left, right, bound);
}

bool same_exprs(const std::vector<Expr>& left, const std::vector<Expr>& right) {
  return std::ranges::equal(left, right, same_expr);
}

bool have_same_blocks(const BufferNode& left, const BufferNode& right) {
  const auto* ours = std::get_if<Ragged>(&left.storage);
  const auto* theirs = std::get_if<Ragged>(&right.storage);
  if (ours == nullptr || theirs == nullptr) return false;
  std::vector<Expr> shape = left.shape;
  for (Expr& extent : shape) extent = substitute(extent, {{ours->group, ref(theirs->group)}});
  return same_exprs(shape, right.shape);
}

}  // namespace sparloom::ir
