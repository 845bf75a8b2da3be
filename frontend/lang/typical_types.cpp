#include <algorithm>
#include <bit>
#include <numeric>

#include "frontend/lang/checker.h"

namespace sparloom::lang {

ir::Program check_with_typical_types(const syntax::Kernel& kernel, syntax::TypeArguments& types) {
  std::vector<std::string> open;
  for (const syntax::Name& name : kernel.type_parameters) {
    if (!types.contains(name.text)) open.push_back(name.text);
  }
  // Each bit makes one of them an integer.
  std::vector<unsigned> choices(size_t{1} << open.size());
  std::iota(choices.begin(), choices.end(), 0);
  std::ranges::stable_sort(choices, {}, std::popcount<unsigned>);
  const auto place = [](const ir::UserError& error) {
    const ir::Span& span = error.notes.empty() ? error.span : error.notes.back().span;
    return std::max(std::pair(span.line, span.column), std::pair(error.span.line, error.span.column));
  };
  // The choice that gets furthest is the likeliest to be meant.
  std::optional<ir::UserError> furthest;
  for (const ir::Type real : {ir::Type::F32, ir::Type::F64}) {
    for (const unsigned choice : choices) {
      for (size_t at = 0; at < open.size(); ++at)
        types[open[at]] = (choice >> at & 1) != 0 ? ir::Type::I64 : real;
      try {
        return check(kernel, types);
      } catch (const ir::UserError& error) {
        if (open.empty()) throw;
        if (!furthest || place(*furthest) < place(error)) furthest = error;
      }
    }
  }
  throw ir::UserError(furthest.value());
}

ir::Program check(const syntax::Kernel& kernel) {
  syntax::TypeArguments types;
  return check_with_typical_types(kernel, types);
}

}  // namespace sparloom::lang
