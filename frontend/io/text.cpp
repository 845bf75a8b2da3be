#include "frontend/io/text.h"

#include <fast_float/fast_float.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace sparloom::io {
namespace {

// Gives how many digits it read: few enough not to overflow, but all that nearly any index has.
inline size_t parse_first_digits(std::string_view text, int64_t& value) {
  constexpr size_t kSafeDigits = 18;
  const size_t most = std::min(text.size(), kSafeDigits);
  size_t count = 0;
  int64_t sum = 0;
  for (; count < most && is_digit(text[count]); ++count) sum = sum * 10 + (text[count] - '0');
  value = sum;
  return count;
}

bool parse_real(std::string_view word, double& value) {
  const char* const end = word.data() + word.size();
  const auto [stop, error] = fast_float::from_chars(word.data(), end, value);
  // Newer versions of fast_float call an underflow to zero out of range.
  if (stop != end || error == std::errc::invalid_argument) return false;
  return !std::isinf(value) || std::ranges::none_of(word, is_digit);
}

std::optional<Number> parse_fortran(std::string_view word) {
  const size_t exponent = word.find_first_of("dD");
  if (exponent == std::string_view::npos) return std::nullopt;
  std::string usual(word);
  usual[exponent] = 'e';
  double value = 0;
  return parse_real(usual, value) ? std::optional(Number::real(value)) : std::nullopt;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string in_quotes(std::string_view word) {
  constexpr size_t kLongest = 40;
  const std::string escaped = fmt::format("{:?}", word.substr(0, kLongest));
  return "'" + escaped.substr(1, escaped.size() - 2) + (word.size() > kLongest ? "...'" : "'");
}

[[gnu::flatten]] std::optional<Number> parse_number(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  if (word.empty()) return std::nullopt;
  const char* const end = word.data() + word.size();
  int64_t whole = 0;
  const auto [stop, error] = std::from_chars(word.data(), end, whole);
  if (stop == end && error == std::errc()) {
    return whole == 0 && word.front() == '-' ? Number::real(-0.0) : Number::integer(whole);
  }
  double value = 0;
  if (!parse_real(word, value)) return parse_fortran(word);
  // An integer just below every i64 must not round to the lowest one.
  return Number::real(stop == end && value == -0x1p63 ? std::nextafter(value, 2 * value) : value);
}

std::optional<int64_t> parse_digits(std::string_view word) {
  int64_t value = 0;
  return !word.empty() && parse_first_digits(word, value) == word.size() ? std::optional(value)
                                                                         : std::nullopt;
}

Number read_number(const Input& input, std::string_view word, std::string_view what) {
  if (const std::optional<Number> number = parse_number(word)) return *number;
  if (word.empty()) input.fail(fmt::format("{} is missing", what));
  const bool has_comma = word.find(',') != std::string_view::npos;
  input.fail(fmt::format("{} is {}, which is not a number that f64 can hold{}", what, in_quotes(word),
                         has_comma ? "; write numbers with a decimal point and no commas" : ""));
}

int64_t read_integer(const Input& input, std::string_view word, std::string_view what, int64_t lowest,
                     int64_t highest) {
  int64_t value = 0;
  if (word.empty()) input.fail(fmt::format("{} is missing", what));
  if (parse_first_digits(word, value) == word.size() && value >= lowest && value <= highest) return value;
  const std::optional<Number> number = parse_number(word);
  if (!number || number->as_real() != std::trunc(number->as_real())) {
    input.fail(fmt::format("{} is {}, which is not a whole number", what, in_quotes(word)));
  }
  const std::optional<int64_t> whole = number->as_integer();
  if (!whole || *whole < lowest || *whole > highest) {
    input.fail(fmt::format("{} is {}, outside {} to {}", what, in_quotes(word), lowest, highest));
  }
  return *whole;
}

int64_t take_integer(const Input& input, std::string_view& line, std::string_view what, int64_t lowest,
                     int64_t highest) {
  int64_t value = 0;
  const size_t digits = parse_first_digits(line, value);
  if (digits == 0 || (digits < line.size() && !is_blank(line[digits])) || value < lowest || value > highest) {
    return read_integer(input, take_word(line), what, lowest, highest);
  }
  line.remove_prefix(std::min(digits + 1, line.size()));
  return value;
}

}  // namespace sparloom::io
