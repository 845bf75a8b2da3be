#include "ir/text/tokens.h"

#include <algorithm>

#include "ir/text/spelling.h"

namespace sparloom::ir {
namespace {

using spelling::is_digit;
using spelling::is_word;

// Longer ones come first.
constexpr auto kSymbols = std::to_array<std::string_view>(
    {"<<%", ">>%", "<<", ">>", "<=", ">=", "==", "!=", "+=", "*=", "+%", "-%", "*%", "/%", "%%", ".."});

char at(std::string_view text, size_t position) { return position < text.size() ? text[position] : '\0'; }

size_t number_length(std::string_view text) {
  size_t end = 1;
  while (is_word(at(text, end)) || (at(text, end) == '.' && is_digit(at(text, end + 1))) ||
         (text[end - 1] == 'e' && (at(text, end) == '+' || at(text, end) == '-'))) {
    ++end;
  }
  return end;
}

size_t word_length(std::string_view text) {
  size_t end = 1;
  while (is_word(at(text, end)) ||
         ((at(text, end) == '.' || at(text, end) == '\'') && is_word(at(text, end + 1))))
    ++end;
  const std::string_view word = text.substr(0, end);
  return (word == "max" || word == "min") && at(text, end) == '=' ? end + 1 : end;
}

bool is_special_float(std::string_view word) {
  return (word.starts_with("inf") || word.starts_with("nan")) &&
         std::ranges::find(spelling::kKeywords, word) != spelling::kKeywords.end();
}

size_t read_string(std::string_view text, Token& token) {
  token.kind = Token::Kind::String;
  for (size_t end = 1; end < text.size() && text[end] != '\n'; ++end) {
    if (text[end] == '"') return end + 1;
    const bool escaped = text[end] == '\\';
    if (escaped) ++end;
    token.text += escaped && at(text, end) == 'n' ? '\n' : at(text, end);
  }
  kernel_error(token.span, "this string does not end");
}

// Returns how much of `text` the token takes.
size_t read_token(std::string_view text, Token& token) {
  if (text[0] == '"') return read_string(text, token);
  if (text[0] == '$') {
    token.text = text.substr(0, word_length(text));
    token.kind = Token::Kind::Place;
  } else if (is_word(text[0])) {
    token.text = text.substr(0, is_digit(text[0]) ? number_length(text) : word_length(text));
    token.kind = is_digit(text[0]) || is_special_float(token.text) ? Token::Kind::Number : Token::Kind::Word;
  } else {
    const auto* symbol =
        std::ranges::find_if(kSymbols, [&](std::string_view known) { return text.starts_with(known); });
    token.text = symbol != kSymbols.end() ? *symbol : text.substr(0, 1);
    token.kind = Token::Kind::Symbol;
  }
  return token.text.size();
}

}  // namespace

std::vector<Token> tokenize(std::string_view text) {
  Span span{std::make_shared<const Source>(Source{"<ir>", std::string(text)}), 1, 1};
  std::vector<Token> tokens;
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] == '\n') {
      ++span.line;
      span.column = 0;
    } else if (text[0] == '#') {
      length = std::min(text.find('\n'), text.size());
    } else if (text[0] != ' ') {
      length = read_token(text, tokens.emplace_back(Token{.span = span}));
    }
    span.column += static_cast<int>(length);
    text.remove_prefix(length);
  }
  tokens.push_back({.span = span});
  return tokens;
}

}  // namespace sparloom::ir
