// What to write in place of things that other languages have.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace sparloom::lang {

// Where the word stands.
enum class Missing : uint8_t { Symbol, Type, Function, Reduction, Statement, Definition };

// A whole message, if there is advice for the word.
std::optional<std::string> advice_for(Missing kind, std::string_view word);

constexpr std::string_view kNoComplexNumbers =
    "there are no complex numbers; keep the two parts on a last axis, as in f32[N, 2], and write out their "
    "arithmetic";

}  // namespace sparloom::lang
