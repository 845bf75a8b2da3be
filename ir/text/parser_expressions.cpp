// Reads expressions, and the heads of reductions and loops.
#include "ir/build.h"
#include "ir/text/parser.h"

namespace sparloom::ir::text {
namespace {

Expr literal(std::string_view text, Type type, const Span& span) {
  if (!is_float(type)) return make_expr(IntConst{number_from<int64_t>(text, span)}, type, span);
  double value = number_from<double>(text, span);
  // Reading the text as a float rounds once. It leaves a value alone that only f64 can hold.
  auto narrow = static_cast<float>(value);
  std::from_chars(text.data(), text.data() + text.size(), narrow);
  if (type != Type::F64) value = narrow;
  return make_expr(FloatConst{round_to(type, value)}, type, span);
}

Expr binary_of(BinaryOp op, const Operand& first, const Operand& second, bool may_wrap, const Span& span) {
  const Expr left = first.beside(second);
  return make_expr(Binary{op, left, second.beside(first), may_wrap},
                   is_predicate(op) ? Type::Bool : left->type, span);
}

}  // namespace

Expr Operand::as(Type wanted) const {
  if (untyped.empty()) return expr;
  return literal(untyped, spelling::literal_type(is_float(expr->type), wanted), expr->span);
}

Expr Operand::beside(const Operand& other) const {
  return spelling::is_literal(other.expr) ? expr : as(other.expr->type);
}

Expr Parser::expr() { return operand().expr; }

Operand Parser::operand_after(std::string_view symbol) {
  expect(symbol);
  return operand();
}

std::vector<Expr> Parser::list(std::string_view close) {
  std::vector<Expr> values;
  while (!accept(close)) values.push_back(values.empty() ? expr() : operand_after(",").expr);
  return values;
}

std::vector<Expr> Parser::indices() { return accept("[") ? list("]") : std::vector<Expr>(); }

std::optional<BinaryOp> Parser::infix(Precedence level) const {
  for (const BinaryTraits& op : kBinaryOps) {
    if (spelling::precedence_of(op.key) < level || spelling::precedence_of(op.key) == Precedence::Atom)
      continue;
    if (peek().is(op.word) || (spelling::has_wrapping_form(op.key) && peek().is(std::string(op.word) + "%")))
      return op.key;
  }
  return std::nullopt;
}

Operand Parser::operand(Precedence level) {
  Operand left = prefixed();
  while (const std::optional<BinaryOp> op = infix(level)) {
    const Span span = here();
    const Token& token = next();
    const Operand right = operand(spelling::tighter(spelling::precedence_of(*op)));
    left = {binary_of(*op, left, right, token.text != kBinaryOps[*op].word, span)};
  }
  return left;
}

Operand Parser::number(const std::string& sign) {
  const Span span = here();
  const Token& token = next();
  const size_t suffix = token.text.find('_');
  const std::string text = sign + token.text.substr(0, suffix);
  if (suffix == std::string::npos) {
    if (text.find_first_of(".en") == std::string::npos) return {literal(text, Type::I64, span), text};
    return {literal(text, Type::F32, span), text};
  }
  const std::optional<Type> named = type_named(token.text.substr(suffix + 1));
  if (!named) kernel_error(token.span, "this literal's suffix is not a type");
  return {literal(text, *named, span)};
}

Operand Parser::prefixed() {
  if (peek().kind == Token::Kind::Place) {
    const Span given = place();
    const Operand inner = prefixed();
    return {make_expr(inner.expr->node, inner.expr->type, given), inner.untyped};
  }
  const Span span = here();
  if (peek().kind == Token::Kind::Number) return number("");
  if (accept("-")) {
    if (peek().kind == Token::Kind::Number) return number("-");
    const Expr value = prefixed().expr;
    return {make_expr(Unary{UnaryOp::Negate, value}, value->type, span)};
  }
  if (accept("not")) return {make_expr(Unary{UnaryOp::Not, operand(Precedence::Not).expr}, Type::Bool, span)};
  if (accept("(")) return {closed(expr())};
  if (peek().is("true") || peek().is("false")) return {boolean(next().is("true"))};
  if (peek().kind != Token::Kind::Word) fail("an expression");
  if (peek(1).is("(")) return {closed(peek(2).is("for") ? reduction() : call())};
  if (find<Var>(peek().text) != nullptr) return {ref(use<Var>())};
  if (find<Buffer>(peek().text) == nullptr) fail("a declared name");
  const auto buffer = use<Buffer>();
  return {make_expr(Load{buffer, indices()}, buffer->type, span)};
}

Expr Parser::call() {
  const Span span = here();
  const std::optional<UnaryOp> function = accept_from(kUnaryOps);
  const std::string name = function ? "" : word();
  const Operand first = operand_after("(");
  const Type type = first.expr->type;
  if (function) return make_expr(Unary{*function, first.expr}, type, span);
  if (const std::optional<Type> target = type_named(name)) return make_expr(Cast{first.expr}, *target, span);
  if (const std::optional<BinaryOp> op = kBinaryOps.named(name))
    return binary_of(*op, first, operand_after(","), false, span);
  if (name == "shuffle")
    return make_expr(Shuffle{first.expr, count_after(","), count_after(",")}, type, span);
  if (name == "vote") return make_expr(Vote{first.expr, count_after(",")}, Type::Bool, span);
  const std::optional<Demand> demand = spelling::kDemands.named(name);
  if (name != "select" && !demand) kernel_error(span, "there is no function '" + name + "'");
  const Operand second = operand_after(",");
  const Operand third = operand_after(",");
  if (name == "select") {
    const Expr if_true = second.beside(third);
    return make_expr(Select{first.expr, if_true, third.beside(second)}, if_true->type, span);
  }
  expect(",");
  Check check{first.expr, second.as(type), third.as(type), {}, take(Token::Kind::String, "a message")};
  check.demand = *demand;
  if (accept(",")) check.position = expr();
  return make_expr(std::move(check), type, span);
}

Expr Parser::reduction() {
  const Span span = here();
  const size_t outer = scope_.size();
  Reduce node{expect_from(kReduceOps, "a reduction")};
  expect("(");
  expect("for");
  node.var = loop_head(node.domain);
  if (accept("if")) node.filter = expr();
  node.value = operand_after(":").expr;
  scope_.resize(outer);
  const Type type = gives_place(node.op) ? Type::I64 : node.value->type;
  if (accept(",")) {
    expect("empty");
    node.empty = operand_after("=").as(type);
  }
  return make_expr(std::move(node), type, span);
}

Walk Parser::walk() {
  Walk walk{use<Buffer>()};
  expect("[");
  walk.axis = accept(":") ? 0 : 1;
  walk.fixed = walk.axis == 0 ? operand_after(",").expr : expr();
  if (walk.axis == 1) {
    expect(",");
    expect(":");
  }
  expect("]");
  return walk;
}

Var Parser::loop_head(Domain& domain) {
  VarNode node;
  const bool typed = var_head(node);
  expect("in");
  const auto* pattern = find<Buffer>(peek().text);
  if (pattern != nullptr && starts_walk()) {
    domain = walk();
  } else {
    const Operand begin = operand();
    const Operand end = operand_after("..");
    if (!typed) node.type = (end.untyped.empty() ? end : begin).expr->type;
    const Expr step = accept("step") ? operand().as(node.type) : integer(1, node.type);
    Range bounds = {begin.as(node.type), end.as(node.type), step};
    if (accept_attribute("line")) {
      expect("(");
      bounds.level = use<Level>();
      bounds.line = closed(operand_after(",").expr);
    }
    domain = std::move(bounds);
  }
  return define(std::move(node), make_var);
}

bool Parser::starts_walk() const {
  if (!peek(1).is("[")) return false;
  size_t close = 1;
  for (int depth = 1; depth > 0 && peek(close).kind != Token::Kind::End;) {
    ++close;
    depth += static_cast<int>(peek(close).is("[")) - static_cast<int>(peek(close).is("]"));
  }
  return peek(2).is(":") || peek(close - 1).is(":");
}

}  // namespace sparloom::ir::text
