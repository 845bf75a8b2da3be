// Expressions, by precedence climbing.
#include <fmt/format.h>

#include "frontend/lang/advice.h"
#include "frontend/lang/limits.h"
#include "frontend/lang/parser.h"
#include "frontend/lang/precedence.h"

namespace sparloom::lang {
namespace {

using ir::BinaryOp;
using precedence::kOperators;
using precedence::Operator;
using syntax::Expr;
using syntax::make_expr;
using enum precedence::Level;

ir::ReduceOp reduction_named(const syntax::Name& name) {
  if (const std::optional<ir::ReduceOp> op = ir::kReduceOps.named(name.text)) return *op;
  if (const auto advice = advice_for(Missing::Reduction, name.text)) ir::kernel_error(name.span, *advice);
  std::vector<std::string> names;
  for (const ir::ReduceTraits& known : ir::kReduceOps) names.emplace_back(known.word);
  ir::kernel_error(name.span,
                   fmt::format("'{}' is not a reduction{}", name.text, ir::did_you_mean(name.text, names)));
}

class ExpressionParser {
 public:
  explicit ExpressionParser(Tokens& tokens) : tokens_(tokens) {}

  Expr expression(int level = kOr) {
    if (++depth_ > kMaxExpressionDepth) syntax::expression_too_deep(tokens_.span());
    Expr result = operators_after(operand(level), level);
    --depth_;
    return result;
  }

  syntax::Domain domain() {
    syntax::Domain domain = {.begin = expression()};
    if (tokens_.accept("..")) domain.end = expression();
    return domain;
  }

 private:
  const Operator* next_operator(int level) const {
    for (const Operator& candidate : kOperators) {
      if (candidate.level >= level && tokens_.at(candidate.text)) return &candidate;
    }
    return nullptr;
  }

  Expr operators_after(Expr left, int level) {
    Expr compared;  // the right side of the last comparison, so that a < b < c is a < b and b < c
    while (const Operator* found = next_operator(level)) {
      const ir::Span span = tokens_.span();
      tokens_.take();
      const Expr right = expression(found->level + 1);
      const bool chained = found->level == kCompare && compared;
      syntax::Binary node = {found->op, chained ? compared : left, right};
      if (found->swapped) std::swap(node.left, node.right);
      const Expr result = make_expr(std::move(node), span);
      left = chained ? make_expr(syntax::Binary{BinaryOp::And, left, result}, span) : result;
      compared = found->level == kCompare ? right : Expr();
    }
    return left;
  }

  Expr operand(int level) {
    const ir::Span span = tokens_.span();
    if (level <= kNot && tokens_.accept("not"))
      return make_expr(syntax::Unary{ir::UnaryOp::Not, expression(kNot)}, span);
    if (tokens_.accept("+")) return expression(kNegate);
    if (!tokens_.accept("-")) return power();
    // The sign is part of an integer, because the lowest i64 has no positive twin.
    if (tokens_.peek().kind == Token::Kind::Integer && !tokens_.at("**", 1))
      return make_expr(syntax::Integer{tokens_.take_integer(/*negated=*/true)}, span);
    return make_expr(syntax::Unary{ir::UnaryOp::Negate, expression(kNegate)}, span);
  }

  // It binds more tightly than a sign on its left, and less than one on its right.
  Expr power() {
    Expr base = atom();
    const ir::Span span = tokens_.span();
    if (!tokens_.accept("**")) return base;
    return make_expr(syntax::Binary{BinaryOp::Pow, base, expression(kNegate)}, span);
  }

  Expr atom() {
    const ir::Span span = tokens_.span();
    if (tokens_.peek().kind == Token::Kind::Integer)
      return make_expr(syntax::Integer{tokens_.take_integer(/*negated=*/false)}, span);
    if (tokens_.peek().kind == Token::Kind::Real) return make_expr(syntax::Real{tokens_.take_real()}, span);
    if (!tokens_.accept("(")) return named();
    Expr inner = expression();
    tokens_.expect(")");
    return inner;
  }

  Expr named() {
    if (syntax::is_reserved(tokens_.peek().text)) tokens_.expected("an expression");
    syntax::Name name = tokens_.take_name("an expression");
    if (tokens_.accept("(")) return call(name);
    if (!tokens_.accept("[")) return make_expr(syntax::Identifier{std::move(name.text)}, name.span);
    std::vector<Expr> indices;
    tokens_.read_list("]", [&] {
      const ir::Span span = tokens_.span();
      indices.push_back(tokens_.accept(":") ? make_expr(syntax::Slice{}, span) : expression());
    });
    return make_expr(syntax::Access{std::move(name.text), std::move(indices)}, name.span);
  }

  Expr call(const syntax::Name& name) {
    std::vector<Expr> arguments;
    if (!tokens_.at(")")) {
      arguments.push_back(expression());
      if (tokens_.accept("for")) return reduction(name, arguments[0]);
      if (!tokens_.at(")") && !tokens_.accept(",")) tokens_.expected("',', ')' or 'for'");
    }
    tokens_.read_list(")", [&] { arguments.push_back(expression()); });
    return make_expr(syntax::Call{name.text, std::move(arguments)}, name.span);
  }

  Expr reduction(const syntax::Name& name, const Expr& value) {
    syntax::Reduction node = {reduction_named(name), value, tokens_.take_name("a variable")};
    if (tokens_.accept("in")) node.domain = domain();
    if (tokens_.accept("if")) node.filter = expression();
    if (tokens_.at("for"))
      ir::kernel_error(tokens_.span(), "a reduction has one variable; nest one inside another");
    if (tokens_.accept(",") && !tokens_.at(")")) {
      if (!tokens_.accept("empty"))
        tokens_.expected("'empty = value'; for several variables, nest reductions");
      tokens_.expect("=");
      node.empty = expression();
      tokens_.accept(",");
    }
    tokens_.expect(")");
    return make_expr(std::move(node), name.span);
  }

  Tokens& tokens_;
  int depth_ = 0;
};

}  // namespace

syntax::Expr read_expression(Tokens& tokens) { return ExpressionParser(tokens).expression(); }
syntax::Domain read_domain(Tokens& tokens) { return ExpressionParser(tokens).domain(); }

}  // namespace sparloom::lang
