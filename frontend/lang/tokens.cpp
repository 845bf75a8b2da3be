#include "frontend/lang/tokens.h"

#include <fmt/format.h>

#include <charconv>

#include "frontend/lang/advice.h"
#include "frontend/lang/limits.h"

namespace sparloom::lang {
namespace {

using Kind = Token::Kind;

// Longer ones first.
constexpr std::string_view kSymbols[] = {
    "->", "..", "<<", ">>", "<=", ">=", "==", "!=", "+=", "-=", "*=", "/=", "&&", "||",
    "**", "//", "(",  ")",  "[",  "]",  "{",  "}",  ",",  ":",  ".",  "+",  "-",  "*",
    "/",  "%",  "&",  "|",  "^",  "<",  ">",  "=",  "!",  "?",  "@",  "~"};

std::shared_ptr<const ir::Source> make_source(std::string text, std::string name) {
  const auto refuse = [&](const std::string& message) { ir::kernel_error(ir::span_in_file(name), message); };
  if (text.size() > kMaxSourceBytes) {
    refuse(fmt::format("the text is longer than {} bytes, which is the limit", kMaxSourceBytes));
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    refuse("the text is UTF-16; save it as UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] != '\n') text[at] = '\n';
  }
  return std::make_shared<const ir::Source>(ir::Source{std::move(name), std::move(text)});
}

class Lexer {
 public:
  explicit Lexer(const std::shared_ptr<const ir::Source>& source) : source_(source), text_(source->text) {}

  std::vector<Token> run() && {
    while (at_ < text_.size()) step();
    if (!open_.empty()) never_closed();
    emit(Kind::End, 0);
    return std::move(tokens_);
  }

 private:
  char ahead(size_t distance) const { return at_ + distance < text_.size() ? text_[at_ + distance] : '\0'; }
  int column() const { return static_cast<int>(at_ - line_start_) + 1; }
  [[noreturn]] void fail(std::string message) const {
    ir::kernel_error({source_, line_, column()}, std::move(message));
  }

  [[noreturn]] void never_closed() const {
    const Token& bracket = open_.back();
    ir::kernel_error({source_, bracket.line, bracket.column},
                     fmt::format("this '{}' is never closed", bracket.text));
  }

  void emit(Kind kind, size_t length) {
    tokens_.push_back({kind, text_.substr(at_, length), line_, column()});
    at_ += length;
  }

  // The first distance from `from` on at which `belongs` fails.
  size_t run_of(bool (*belongs)(char), size_t from) const {
    while (belongs(ahead(from))) ++from;
    return from;
  }

  void step() {
    const char c = ahead(0);
    if (c == ' ' || c == '\t' || c == '\r' || c == '\f') {
      ++at_;
    } else if (c == '#') {
      at_ = std::min(text_.find('\n', at_), text_.size());
    } else if (c == '\n') {
      end_line();
    } else if (c == ';') {
      emit(Kind::Newline, 1);
    } else if (syntax::starts_name(c)) {
      const size_t length = run_of(syntax::continues_name, 0);
      if (length > kMaxNameLength) fail(fmt::format("a name has at most {} characters", kMaxNameLength));
      emit(Kind::Word, length);
    } else if (syntax::is_digit(c) || (c == '.' && syntax::is_digit(ahead(1)) && !follows_name())) {
      number();
    } else {
      symbol();
    }
  }

  bool follows_name() const { return at_ > 0 && syntax::continues_name(text_[at_ - 1]); }

  void end_line() {
    if (open_.empty() || open_.back().text == "{") {
      emit(Kind::Newline, 1);
    } else {
      ++at_;
    }
    ++line_;
    line_start_ = at_;
  }

  void number() {
    if (ahead(0) == '0' && (ahead(1) == 'x' || ahead(1) == 'X')) {
      emit(Kind::Integer, run_of(syntax::continues_name, 0));
      return;
    }
    const size_t digits = run_of(syntax::is_digit, 0);
    size_t length = digits;
    if (ahead(length) == '.' && ahead(length + 1) != '.') length = run_of(syntax::is_digit, length + 1);
    if (ahead(length) == 'e' || ahead(length) == 'E') {
      const size_t exponent = length + (ahead(length + 1) == '+' || ahead(length + 1) == '-' ? 2 : 1);
      if (syntax::is_digit(ahead(exponent))) length = run_of(syntax::is_digit, exponent);
    }
    if (ahead(length) == 'j' && !syntax::continues_name(ahead(length + 1)))
      fail(std::string(kNoComplexNumbers));
    if (syntax::continues_name(ahead(length)))
      fail("a number takes no suffix, and a name starts with a letter");
    emit(length == digits ? Kind::Integer : Kind::Real, length);
  }

  void symbol() {
    for (const std::string_view text : kSymbols) {
      if (!text_.substr(at_).starts_with(text)) continue;
      if (const auto advice = advice_for(Missing::Symbol, text)) fail(*advice);
      match_bracket(text);
      emit(Kind::Symbol, text.size());
      return;
    }
    const auto byte = static_cast<unsigned char>(ahead(0));
    if (byte > ' ' && byte < 0x7F) fail(fmt::format("unexpected character '{}'", ahead(0)));
    fail(fmt::format("unexpected byte 0x{:02X}; outside comments, a kernel is printable ASCII", byte));
  }

  void match_bracket(std::string_view text) {
    constexpr std::string_view kOpening = "([{";
    constexpr std::string_view kClosing = ")]}";
    if (kOpening.find(text[0]) != std::string_view::npos)
      open_.push_back({Kind::Symbol, text, line_, column()});
    const size_t kind = kClosing.find(text[0]);
    if (kind == std::string_view::npos) return;
    if (open_.empty()) fail(fmt::format("this '{}' closes nothing", text));
    const char opened = open_.back().text[0];
    if (opened == '{' && text != "}") fail(fmt::format("this '{}' closes nothing", text));
    if (opened != kOpening[kind]) never_closed();
    open_.pop_back();
  }

  std::shared_ptr<const ir::Source> source_;
  std::string_view text_;
  std::vector<Token> tokens_;
  std::vector<Token> open_;
  size_t at_ = 0;
  size_t line_start_ = 0;
  int line_ = 1;
};

std::string describe(const Token& token) {
  if (token.kind == Kind::End) return "the end of the text";
  if (token.text == "\n") return "the end of the line";
  return fmt::format("'{}'", token.text.substr(0, kMaxNameLength));
}

}  // namespace

Tokens::Tokens(std::string text, std::string file_name)
    : source_(make_source(std::move(text), std::move(file_name))), tokens_(Lexer(source_).run()) {}

const Token& Tokens::take() {
  const Token& token = peek();
  ++next_;
  return token;
}

bool Tokens::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

bool Tokens::accept_after_newlines(std::string_view text) {
  size_t ahead = 0;
  while (peek(ahead).kind == Kind::Newline) ++ahead;
  if (!at(text, ahead)) return false;
  next_ += ahead + 1;
  return true;
}

void Tokens::expect(std::string_view text) {
  if (!accept(text)) expected(fmt::format("'{}'", text));
}

void Tokens::skip_newlines() {
  while (peek().kind == Kind::Newline) take();
}

syntax::Name Tokens::take_name(std::string_view what) {
  if (peek().kind != Kind::Word) expected(what);
  syntax::Name name = {std::string(peek().text), span()};
  syntax::require_valid(name);
  take();
  return name;
}

int64_t Tokens::take_integer(bool negated) {
  std::string_view digits = peek().text;
  const bool hexadecimal = digits.starts_with("0x") || digits.starts_with("0X");
  if (hexadecimal) digits.remove_prefix(2);
  uint64_t magnitude = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), magnitude, hexadecimal ? 16 : 10);
  if (digits.empty() || end != digits.end()) expected("a hexadecimal number");
  const uint64_t largest = (uint64_t{1} << 63) - (negated ? 0 : 1);
  if (error != std::errc() || magnitude > largest)
    ir::kernel_error(span(), "this number does not fit in i64");
  take();
  return static_cast<int64_t>(negated ? 0 - magnitude : magnitude);
}

double Tokens::take_real() {
  const std::string_view digits = peek().text;
  double value = 0;
  if (std::from_chars(digits.begin(), digits.end(), value).ec != std::errc()) {
    ir::kernel_error(span(), "this number does not fit in f64");
  }
  take();
  return value;
}

void Tokens::expected(std::string_view what, const std::vector<std::string>& choices) const {
  const std::string hint = peek().kind == Kind::Word ? ir::did_you_mean(peek().text, choices) : "";
  ir::kernel_error(span(), fmt::format("expected {}, but found {}{}", what, describe(peek()), hint));
}

}  // namespace sparloom::lang
