// Words and numbers in a line of a text file, whatever the locale.
#pragma once

#include <string>
#include <string_view>

#include "frontend/io/input.h"
#include "frontend/io/scan.h"

namespace sparloom::io {

constexpr bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }
constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// Removes the first word from `line`. Empty if there is none.
inline std::string_view take_word(std::string_view& line) {
  while (!line.empty() && is_blank(line.front())) line.remove_prefix(1);
  const std::string_view word(line.data(), find_either(line, ' ', '\t'));
  line.remove_prefix(word.size());
  return word;
}

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
// In quotes, short and printable, for a message.
std::string in_quotes(std::string_view word);

// Takes a leading plus, Fortran's D exponent, inf and nan. Nothing if it is no number or overflows f64.
std::optional<Number> parse_number(std::string_view word);
// Only a word of one to 18 digits.
std::optional<int64_t> parse_digits(std::string_view word);

// `what` names the missing or wrong thing in an error: "the row".
Number read_number(const Input& input, std::string_view word, std::string_view what);
int64_t read_integer(const Input& input, std::string_view word, std::string_view what, int64_t lowest,
                     int64_t highest);
// The same for the first word of `line`, which it removes.
int64_t take_integer(const Input& input, std::string_view& line, std::string_view what, int64_t lowest,
                     int64_t highest);

}  // namespace sparloom::io
