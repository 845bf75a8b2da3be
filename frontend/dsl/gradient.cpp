#include "frontend/derive/gradients.h"
#include "frontend/dsl/access.h"
#include "frontend/errors/errors.h"
#include "sparloom/tools.h"

namespace sparloom {

tools::GradientTexts tools::gradient_texts(const Program& program,
                                           const std::vector<std::string>& with_respect_to,
                                           const std::vector<std::pair<std::string, Type>>& types) {
  return guarded([&] {
    lang::syntax::TypeArguments fixed;
    for (const auto& [name, type] : types) fixed[name] = static_cast<ir::Type>(type);
    auto [whole, forward, backward] = derive::write_gradient(written_kernel(program), with_respect_to, fixed);
    return GradientTexts{std::move(whole), std::move(forward), std::move(backward)};
  });
}

Program gradient(const Program& program, const std::vector<std::string>& with_respect_to) {
  return parse(tools::gradient_texts(program, with_respect_to).whole, "<gradient>");
}

}  // namespace sparloom
