#pragma once

#include <string_view>

#include "frontend/lang/syntax.h"

namespace sparloom::lang {

struct Token {
  enum class Kind : uint8_t { Word, Integer, Real, Symbol, Newline, End };

  Kind kind = Kind::End;
  std::string_view text;
  int line = 1;
  int column = 1;
};

// A text cut into tokens, and a place among them. Newlines inside ( ) and [ ] are dropped, and `;` is one.
class Tokens {
 public:
  Tokens(std::string text, std::string file_name);

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take();
  // Where the next token stands.
  ir::Span span() const { return {source_, peek().line, peek().column}; }

  // These compare with the text of a word or a symbol.
  bool at(std::string_view text, size_t ahead = 0) const { return peek(ahead).text == text; }
  bool accept(std::string_view text);
  bool accept_after_newlines(std::string_view text);
  void expect(std::string_view text);

  void skip_newlines();
  syntax::Name take_name(std::string_view what);
  int64_t take_integer(bool negated);
  double take_real();

  // Reads `item, item, ... close`. A last comma is allowed.
  template <class ReadItem>
  void read_list(std::string_view close, ReadItem&& read_item) {
    while (!accept(close)) {
      read_item();
      if (!at(close) && !accept(",")) expected("',' or '" + std::string(close) + "'");
    }
  }

  // "expected <what>, but found <the next token>", which suggests the nearest of `choices`.
  [[noreturn]] void expected(std::string_view what, const std::vector<std::string>& choices = {}) const;

 private:
  std::shared_ptr<const ir::Source> source_;
  std::vector<Token> tokens_;
  size_t next_ = 0;
};

}  // namespace sparloom::lang
