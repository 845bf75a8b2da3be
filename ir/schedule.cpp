#include "ir/schedule.h"

namespace sparloom::ir {

std::string to_text(const Rewrite& rewrite) {
  std::string text = rewrite.name + "(";
  for (const Rewrite::Argument& argument : rewrite.arguments) {
    if (&argument != rewrite.arguments.data()) text += ", ";
    const auto* word = std::get_if<std::string>(&argument);
    text += word != nullptr ? *word : std::to_string(std::get<int64_t>(argument));
  }
  return text + ")";
}

}  // namespace sparloom::ir
