#include "frontend/derive/gradients.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/derive/kernel_writer.h"
#include "frontend/lang/checker.h"
#include "frontend/lang/lang.h"
#include "passes/coiteration/expansion.h"

namespace sparloom::derive {
namespace {

namespace syntax = lang::syntax;

void collect_names(const syntax::Block& block, passes::gradient::Names& names) {
  for (const syntax::Stmt& statement : block) {
    std::visit(ir::Overloaded{[&](const syntax::Function& node) {
                                names.emplace(std::pair(node.value->span.line, node.value->span.column),
                                              node.name.text);
                              },
                              [&](const syntax::Loop& node) { collect_names(node.body, names); },
                              [&](const syntax::Branch& node) {
                                collect_names(node.then_body, names);
                                collect_names(node.else_body, names);
                              },
                              [](const auto&) {}},
               statement.node);
  }
}

// A generic kernel is differentiated in the widest types, which hold the values of any other.
syntax::TypeArguments widest_types(const syntax::Kernel& kernel, const syntax::TypeArguments& fixed) {
  syntax::TypeArguments types = fixed;
  lang::check_with_typical_types(kernel, types);
  for (auto& [name, type] : types) {
    if (!fixed.contains(name) && ir::is_float(type)) type = ir::Type::F64;
  }
  return types;
}

}  // namespace

GradientTexts write_gradient(const syntax::Kernel& kernel, const std::vector<std::string>& with_respect_to,
                             const syntax::TypeArguments& fixed) {
  for (const auto& [name, type] : fixed) {
    if (std::ranges::count(kernel.type_parameters, name, &syntax::Name::text) == 0)
      throw ir::UserError(ir::ErrorKind::Argument, kernel.name.span,
                          fmt::format("'{}' is not a type parameter of this kernel", name));
  }
  passes::gradient::Request request = {.with_respect_to = with_respect_to,
                                       .is_generic = fixed.size() < kernel.type_parameters.size()};
  collect_names(kernel.body, request.names);
  const ir::Program checked = lang::check(kernel, widest_types(kernel, fixed));
  if (const std::optional<ir::Note> reason = passes::coiteration::reason_to_expand(checked))
    ir::kernel_error(reason->span, fmt::format("this has no gradient yet: {}", reason->message));
  const auto [whole, forward, backward] = passes::gradient::differentiate(checked, request);
  const auto text_of = [&](const passes::gradient::Derived& derived) {
    std::string text = write_kernel(derived, kernel, fixed);
    try {
      lang::parse_program(text, "<gradient>");
    } catch (const ir::UserError& error) {
      // Such as a limit that the gradient passes, though the kernel did not.
      ir::kernel_error(kernel.name.span, "the gradient cannot be written as a kernel: " + error.message,
                       {{error.span, "at this line of it"}});
    }
    return text;
  };
  return {text_of(whole), text_of(forward), text_of(backward)};
}

}  // namespace sparloom::derive
