#include "frontend/lang/syntax.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/lang/limits.h"

namespace sparloom::lang::syntax {
namespace {

int deepest(const std::vector<Expr>& children) {
  int depth = 0;
  for (const Expr& child : children) depth = std::max(depth, child ? child->depth : 0);
  return depth;
}

int depth_below(const decltype(ExprNode::node)& node) {
  return std::visit(
      ir::Overloaded{[](const Access& access) { return deepest(access.indices); },
                     [](const Call& call) { return deepest(call.arguments); },
                     [](const Unary& unary) { return unary.operand->depth; },
                     [](const Binary& binary) { return std::max(binary.left->depth, binary.right->depth); },
                     [](const Reduction& r) {
                       return deepest({r.value, r.domain.begin, r.domain.end, r.filter, r.empty});
                     },
                     [](const auto& /*leaf*/) { return 0; }},
      node);
}

}  // namespace

Expr make_expr(decltype(ExprNode::node) node, ir::Span span) {
  const int depth = depth_below(node) + 1;
  if (depth > kMaxExpressionDepth) expression_too_deep(span);
  return Expr(std::make_shared<const ExprNode>(ExprNode{std::move(node), std::move(span), depth}));
}

void expression_too_deep(const ir::Span& span) {
  ir::kernel_error(span, fmt::format("this expression nests or chains more than {} operations, which is the "
                                     "limit; split it into several statements",
                                     kMaxExpressionDepth));
}

void blocks_too_deep(const ir::Span& span) {
  ir::kernel_error(
      span, fmt::format("loops and branches nest more than {} deep, which is the limit", kMaxBlockDepth));
}

void add_type_parameter(Kernel& kernel, const Name& name) {
  require_valid(name);
  if (ir::type_named(name.text) || ir::kFormats.named(name.text) ||
      std::ranges::count(kernel.type_parameters, name.text, &Name::text) > 0)
    ir::kernel_error(name.span, fmt::format("'{}' is already a type", name.text));
  if (kernel.type_parameters.size() == kMaxTypeParameters)
    ir::kernel_error(name.span, fmt::format("a kernel has at most {} type parameters", kMaxTypeParameters));
  kernel.type_parameters.push_back(name);
}

bool is_reserved(std::string_view word) {
  return word == "for" || word == "if" || word == "else" || word == "and" || word == "or" || word == "not";
}

void require_valid(const Name& name) {
  const std::string& text = name.text;
  if (text.size() > kMaxNameLength) {
    ir::kernel_error(name.span, fmt::format("a name has at most {} characters", kMaxNameLength));
  }
  if (text.empty() || !starts_name(text[0]) || !std::ranges::all_of(text, continues_name)) {
    ir::kernel_error(name.span,
                     fmt::format("'{}' is not a name: use ASCII letters, digits and '_', and start "
                                 "with a letter or '_'",
                                 text));
  }
  if (is_reserved(text))
    ir::kernel_error(name.span, fmt::format("'{}' is reserved and cannot be a name", text));
}

}  // namespace sparloom::lang::syntax
