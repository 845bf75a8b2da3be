#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "frontend/io/number.h"

namespace sparloom::io {

// The place of the first `one` or `other` from `at` on, else the text's size. It tries eight bytes at once.
inline size_t find_either(std::string_view text, char one, char other, size_t at = 0) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  // The lowest bit that this sets is in the first byte that is `letter`.
  const auto marks = [](uint64_t bytes, char letter) {
    const uint64_t differences = bytes ^ (kOnes * static_cast<uint8_t>(letter));
    return (differences - kOnes) & ~differences & (kOnes << 7);
  };
  for (; std::endian::native == std::endian::little && at + 8 <= text.size(); at += 8) {
    const auto bytes = load_as<uint64_t>(&text[at]);
    if (const uint64_t found = marks(bytes, one) | marks(bytes, other))
      return at + std::countr_zero(found) / 8;
  }
  while (at < text.size() && text[at] != one && text[at] != other) ++at;
  return at;
}

}  // namespace sparloom::io
