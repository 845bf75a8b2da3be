// Child traversal, written once, and what is built directly on it.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "ir/nodes.h"

namespace sparloom::ir {

using ExprMap = std::function<Expr(const Expr&)>;
using StmtMap = std::function<Stmt(const Stmt&)>;

// Rebuilds a node from its mapped children, in evaluation order, skipping null ones.
// Gives the same handle if no child changed. A buffer's shape is not a child.
Expr map_children(const Expr& expr, const ExprMap& on_expr);
Stmt map_children(const Stmt& stmt, const ExprMap& on_expr, const StmtMap& on_stmt);

void for_each_child(const Expr& expr, const std::function<void(const Expr&)>& on_expr);
void for_each_child(const Stmt& stmt, const std::function<void(const Expr&)>& on_expr,
                    const std::function<void(const Stmt&)>& on_stmt);

// Every node at or below the root, parents first.
void visit_exprs(const Expr& root, const std::function<void(const Expr&)>& visit);
void visit_exprs(const Stmt& root, const std::function<void(const Expr&)>& visit);
void visit_stmts(const Stmt& root, const std::function<void(const Stmt&)>& visit);

// Children first. `rewrite` returns its argument to keep a node.
Expr rewrite_exprs(const Expr& root, const ExprMap& rewrite);
Stmt rewrite_exprs(const Stmt& root, const ExprMap& rewrite);
Stmt rewrite_stmts(const Stmt& root, const StmtMap& rewrite);

int node_count(const Expr& root);

// Whether a node of kind `T` is at or below the root.
template <class T, class Root>
bool contains_expr(const Root& root) {
  bool found = false;
  visit_exprs(root, [&](const Expr& expr) { found = found || expr.as<T>() != nullptr; });
  return found;
}
template <class T>
bool contains_stmt(const Stmt& root) {
  bool found = false;
  visit_stmts(root, [&](const Stmt& stmt) { found = found || stmt.as<T>() != nullptr; });
  return found;
}

Expr substitute(const Expr& root, const std::map<Var, Expr>& values);
Stmt substitute(const Stmt& root, const std::map<Var, Expr>& values);
Expr replace_buffers(const Expr& root, const std::map<Buffer, Buffer>& buffers);
Stmt replace_buffers(const Stmt& root, const std::map<Buffer, Buffer>& buffers);

// A copy with new identities for all that it defines, so that it can stand beside the original.
Expr fresh_copy(const Expr& root);
Stmt fresh_copy(const Stmt& root);

// Variables used but not defined below the root.
std::set<Var> free_vars(const Expr& root);
std::set<Var> free_vars(const Stmt& root);
bool uses(const Expr& root, const Var& var);
// Whether one of `vars` is free in the root, which may be null.
bool uses_any(const Expr& root, const std::set<Var>& vars);

// Structural equality, up to the identities of variables that reductions define. Ignores spans.
bool same_expr(const Expr& left, const Expr& right);
bool same_exprs(const std::vector<Expr>& left, const std::vector<Expr>& right);
// Whether both tensors are ragged, with the same extents.
bool have_same_blocks(const BufferNode& left, const BufferNode& right);

}  // namespace sparloom::ir
