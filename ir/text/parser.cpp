// The parser's tokens, and the fields of records.
#include "ir/text/parser.h"

namespace sparloom::ir::text {

// ---- Tokens

const Token& Parser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& Parser::next() { return tokens_[std::min(position_++, tokens_.size() - 1)]; }

void Parser::fail(const std::string& wanted) const { kernel_error(peek().span, "expected " + wanted); }

bool Parser::accept(std::string_view text) {
  if (!peek().is(text)) return false;
  ++position_;
  return true;
}

void Parser::expect(std::string_view text) {
  if (!accept(text)) fail("'" + std::string(text) + "'");
}

const std::string& Parser::take(Token::Kind kind, const std::string& wanted) {
  if (peek().kind != kind) fail(wanted);
  return next().text;
}

std::string Parser::word() { return take(Token::Kind::Word, "a name"); }

Span Parser::here() const { return located_ ? Span() : peek().span; }

Span Parser::place() {
  const Span& span = peek().span;
  const std::string& text = take(Token::Kind::Place, "a place");
  const size_t line = text.find('.') + 1;
  const size_t column = text.rfind('.') + 1;
  if (column <= line) kernel_error(span, "a place is a source, a line and a column");
  const auto source = number_from<size_t>(text.substr(1, line - 2), span);
  if (source > sources_.size()) kernel_error(span, "there is no such source");
  return {source == 0 ? nullptr : sources_[source - 1],
          number_from<int>(text.substr(line, column - line - 1), span),
          number_from<int>(text.substr(column), span)};
}

bool Parser::accept_attribute(std::string_view key) {
  if (!peek().is("@") || !peek(1).is(key)) return false;
  position_ += 2;
  return true;
}

// ---- Records

void Parser::read(Expr& field) { field = expr(); }

void Parser::read(Span& span) { span = place(); }

void Parser::read(std::string& text) { text = peek().kind == Token::Kind::String ? next().text : word(); }

void Parser::read(Rewrite& rewrite) {
  rewrite.span = peek().kind == Token::Kind::Place ? place() : here();
  read(rewrite.name);
  expect("(");
  while (!accept(")")) {
    if (!rewrite.arguments.empty()) expect(",");
    if (peek().kind == Token::Kind::Number || peek().is("-")) {
      rewrite.arguments.emplace_back(count_after<int64_t>());
    } else {
      read(std::get<std::string>(rewrite.arguments.emplace_back()));
    }
  }
}

}  // namespace sparloom::ir::text
