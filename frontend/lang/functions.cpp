#include "frontend/lang/functions.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/lang/advice.h"
#include "frontend/lang/limits.h"
#include "frontend/lang/scopes.h"

namespace sparloom::lang {
namespace {

// Beside the casts, and the IR's unary operators.
constexpr std::pair<std::string_view, size_t> kOtherBuiltIns[] = {
    {"isnan", 1}, {"min", 2}, {"max", 2}, {"pow", 2}, {"atan2", 2}, {"ceil_div", 2}, {"select", 3}};

}  // namespace

std::optional<size_t> built_in_arguments(std::string_view name) {
  if (ir::type_named(name) || ir::function_named(name)) return 1;
  for (const auto& [other, count] : kOtherBuiltIns) {
    if (other == name) return count;
  }
  return std::nullopt;
}

void require_arguments(const syntax::Call& call, size_t count, const ir::Span& span) {
  if (call.arguments.size() == count) return;
  const bool also_reduction = call.name == "min" || call.name == "max";
  ir::kernel_error(
      span, fmt::format("'{}' takes {} argument{}, not {}{}", call.name, count, count == 1 ? "" : "s",
                        call.arguments.size(),
                        also_reduction ? fmt::format("; to reduce, write {}(x[i] for i)", call.name) : ""));
}

Functions::Functions(std::span<const syntax::ScalarFunction> definitions) : definitions_(definitions) {
  for (const syntax::ScalarFunction& function : definitions) {
    const auto [first, is_new] = by_name_.emplace(function.name.text, &function);
    if (!is_new) declared_twice(function.name, first->second->name.span);
    const std::string& name = function.name.text;
    if (ir::type_named(name) || confines_index(name) || name == "fetch_add") {
      ir::kernel_error(
          function.name.span,
          fmt::format("'{}' has a meaning that no 'fn' can take over; choose another name", name));
    }
  }
  for (const syntax::ScalarFunction& function : definitions) {
    if (function.parameters.size() > kMaxFunctionParameters)
      ir::kernel_error(function.name.span,
                       fmt::format("a 'fn' has at most {} parameters", kMaxFunctionParameters));
    std::vector<std::string> known;
    for (const syntax::Name& parameter : function.parameters) {
      const auto first = std::ranges::find(function.parameters, parameter.text, &syntax::Name::text);
      if (&*first != &parameter) declared_twice(parameter, first->span);
      known.push_back(parameter.text);
    }
    check_names(function.value, function, known);
  }
}

const syntax::ScalarFunction* Functions::find(const std::string& name,
                                              const syntax::ScalarFunction* caller) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() && (caller == nullptr || found->second < caller) ? found->second : nullptr;
}

void Functions::refuse_unknown(const std::string& name, const ir::Span& span) const {
  if (confines_index(name)) {
    ir::kernel_error(span,
                     fmt::format("'{0}' must be a whole index of a tensor, as in x[{0}(i + 1)]{1}", name,
                                 name == "clamp" ? "; to bound a value, write min(max(x, low), high)" : ""));
  }
  if (name == "fetch_add")
    ir::kernel_error(span, "'fetch_add' is the whole value of a 'let', as in let slot = fetch_add(n[], 1)");
  if (ir::kReduceOps.named(name))
    ir::kernel_error(span, fmt::format("'{}' needs a variable, as in {}(x[i] for i)", name, name));
  for (const Missing kind : {Missing::Function, Missing::Reduction}) {
    if (const auto advice = advice_for(kind, name)) ir::kernel_error(span, *advice);
  }
  std::vector<std::string> names = {"wrap", "clamp", "fetch_add"};
  for (const syntax::ScalarFunction& function : definitions_) names.push_back(function.name.text);
  for (const auto& function : kOtherBuiltIns) names.emplace_back(function.first);
  for (const ir::UnaryTraits& function : ir::kUnaryOps) {
    if (ir::function_named(function.word)) names.emplace_back(function.word);
  }
  for (const ir::TypeTraits& type : ir::kTypes) names.emplace_back(type.word);
  // Three letters with another first one are another function, as `min` is to `sin`.
  std::erase_if(names, [&](const std::string& other) { return name.size() <= 3 && other[0] != name[0]; });
  const std::string hint = ir::did_you_mean(name, names);
  ir::kernel_error(span, fmt::format("unknown function '{}'{}", name,
                                     hint.empty() ? "; a 'fn' before the kernel can define it" : hint));
}

void Functions::check_call(const syntax::Call& call, const syntax::ScalarFunction& caller,
                           const ir::Span& span) const {
  if (const syntax::ScalarFunction* callee = find(call.name, &caller))
    return require_arguments(call, callee->parameters.size(), span);
  if (call.name == caller.name.text)
    ir::kernel_error(span,
                     fmt::format("'{}' cannot call itself; in a kernel, 'while' repeats a step", call.name));
  if (const std::optional<size_t> count = built_in_arguments(call.name))
    return require_arguments(call, *count, span);
  if (const syntax::ScalarFunction* later = find(call.name, nullptr)) {
    ir::kernel_error(
        span, fmt::format("'{}' must be defined before '{}', which calls it", call.name, caller.name.text),
        {{later->name.span, "it is defined here"}});
  }
  refuse_unknown(call.name, span);
}

void Functions::check_names(const syntax::Expr& expr, const syntax::ScalarFunction& function,
                            std::vector<std::string>& known) {
  // A chained comparison holds its middle operand twice.
  if (!expr || !checked_.insert(expr.get()).second) return;
  const auto check = [&](const auto&... children) { (check_names(children, function, known), ...); };
  ir::match(
      expr,
      [&](const syntax::Identifier& node) {
        if (node.name == "inf" || std::ranges::count(known, node.name) > 0) return;
        ir::kernel_error(expr->span, fmt::format("'{}' is not a parameter of '{}'{}", node.name,
                                                 function.name.text, ir::did_you_mean(node.name, known)));
      },
      [&](const syntax::Access&) {
        ir::kernel_error(expr->span,
                         "a 'fn' works on scalars; pass it the element, or in the kernel write "
                         "'let w[i, j] = e'");
      },
      [&](const syntax::Call& node) {
        check_call(node, function, expr->span);
        for (const syntax::Expr& argument : node.arguments) check(argument);
      },
      [&](const syntax::Unary& node) { check(node.operand); },
      [&](const syntax::Binary& node) { check(node.left, node.right); },
      [&](const syntax::Reduction& node) {
        check(node.domain.begin, node.domain.end, node.empty);
        known.push_back(node.variable.text);
        check(node.value, node.filter);
        known.pop_back();
      },
      [](const auto& /*leaf*/) {});
}

}  // namespace sparloom::lang
