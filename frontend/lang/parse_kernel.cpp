// The outermost level of a text: functions, kernels and their schedules.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>

#include "frontend/lang/advice.h"
#include "frontend/lang/parser.h"
#include "frontend/lang/scopes.h"

namespace sparloom::lang {
namespace {

syntax::ScalarFunction read_function(Tokens& tokens) {
  tokens.expect("fn");
  syntax::ScalarFunction function = {tokens.take_name("the function's name")};
  tokens.expect("(");
  tokens.read_list(")", [&] {
    function.parameters.push_back(tokens.take_name("a parameter's name"));
    if (tokens.at(":")) ir::kernel_error(tokens.span(), "a 'fn' takes its arguments' types, so declare none");
  });
  if (!tokens.accept("=")) tokens.expected("'=' and one expression, as in 'fn twice(x) = 2 * x'");
  tokens.skip_newlines();
  function.value = read_expression(tokens);
  end_statement(tokens);
  return function;
}

syntax::Kernel read_one_kernel(Tokens& tokens) {
  syntax::Kernel kernel = read_signature(tokens);
  read_body(tokens, kernel);
  for (tokens.skip_newlines(); tokens.at("schedule"); tokens.skip_newlines())
    read_schedule_block(tokens, kernel);
  return kernel;
}

[[noreturn]] void refuse_choice(const std::vector<std::string>& names, std::string_view name, ir::Span file) {
  constexpr size_t kMostListed = 20;
  file.line = file.column = 0;
  const std::string list =
      fmt::format("{}{}", fmt::join(std::span(names).first(std::min(names.size(), kMostListed)), ", "),
                  names.size() > kMostListed ? ", ..." : "");
  ir::kernel_error(file, name.empty() ? fmt::format("there are several kernels, so name one: {}", list)
                                      : fmt::format("there is no kernel '{}', only {}", name, list));
}

}  // namespace

syntax::Kernel read_kernel(Tokens tokens, std::string_view name) {
  std::vector<syntax::ScalarFunction> functions;
  std::vector<std::string> names;
  std::unordered_map<std::string, ir::Span> places;
  std::optional<syntax::Kernel> chosen;
  for (tokens.skip_newlines(); tokens.peek().kind != Token::Kind::End || names.empty();) {
    if (tokens.at("fn")) {
      functions.push_back(read_function(tokens));
      continue;
    }
    if (const auto advice = advice_for(Missing::Definition, tokens.peek().text))
      ir::kernel_error(tokens.span(), *advice);
    if (!tokens.at("kernel")) {
      tokens.expected(
          names.empty() ? "'kernel' or 'fn'" : "'kernel', 'fn', a schedule or the end of the text",
          {"kernel", "schedule"});
    }
    syntax::Kernel kernel = read_one_kernel(tokens);
    if (const auto [first, is_new] = places.emplace(kernel.name.text, kernel.name.span); !is_new)
      declared_twice(kernel.name, first->second);
    names.push_back(kernel.name.text);
    if (chosen || (!name.empty() && kernel.name.text != name)) continue;
    kernel.functions = functions;
    chosen = std::move(kernel);
  }
  if (!chosen || (name.empty() && names.size() > 1)) refuse_choice(names, name, tokens.span());
  return *std::move(chosen);
}

}  // namespace sparloom::lang
