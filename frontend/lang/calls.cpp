// The checker's part for `name(arguments)`.
#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "frontend/lang/expressions.h"
#include "frontend/lang/lints.h"

namespace sparloom::lang {

std::optional<ir::Type> ExpressionChecker::cast_named(const std::string& name) const {
  const auto parameter = context_.types.find(name);
  return parameter != context_.types.end() && function_ == nullptr ? parameter->second : ir::type_named(name);
}

Value ExpressionChecker::call(const syntax::Call& call, const ir::Span& span) {
  const std::optional<ir::Type> cast = cast_named(call.name);
  const syntax::ScalarFunction* function = context_.functions.find(call.name, function_);
  const std::optional<size_t> count = cast                  ? 1
                                      : function != nullptr ? function->parameters.size()
                                                            : built_in_arguments(call.name);
  if (!count && context_.scopes.find(call.name) != nullptr) {
    ir::kernel_error(
        span,
        fmt::format("'{}' is not a built-in function; tensors and 'let' functions take [ ]", call.name));
  }
  if (!count) context_.functions.refuse_unknown(call.name, span);
  require_arguments(call, *count, span);
  std::vector<Value> arguments;
  arguments.reserve(*count);
  for (const syntax::Expr& argument : call.arguments) arguments.push_back(check(argument));
  if (cast) return explicit_cast(*cast, arguments[0], span);
  return function != nullptr ? apply(*function, arguments, span) : built_in(call.name, arguments, span);
}

Value ExpressionChecker::built_in(const std::string& name, const std::vector<Value>& arguments,
                                  const ir::Span& span) {
  const Value& first = arguments[0];
  if (const std::optional<ir::UnaryOp> op = ir::function_named(name))
    return follow_quotients(typing_.unary(*op, first, span), {first}, context_.warnings);
  if (name == "isnan") return typing_.binary(ir::BinaryOp::NotEqual, first, first, span);
  const Value& second = arguments[1];
  if (name == "select") {
    return follow_quotients(typing_.select(first, second, arguments[2], span), {second, arguments[2]},
                            context_.warnings);
  }
  if (const std::optional<ir::BinaryOp> op = ir::kBinaryOps.named(name))
    return operate(*op, first, second, span);
  // The host works an extent out, and reports an overflow in it.
  const int64_t largest = context_.in_signature ? 0 : context_.ranges.interval(first.expr).high;
  return typing_.ceil_div(first, second, largest, span);
}

Value ExpressionChecker::apply(const syntax::ScalarFunction& function, const std::vector<Value>& arguments,
                               const ir::Span& span) {
  // A `fn` may use `inf`, which must mean infinity even if the kernel has declared that name.
  const Scopes::Inner around(context_.scopes);
  context_.scopes.declare({"inf", span}, real_literal(INFINITY, span));
  const Scopes::Inner scope(context_.scopes);
  for (size_t at = 0; at < arguments.size(); ++at)
    context_.scopes.declare(function.parameters[at], arguments[at]);
  const syntax::ScalarFunction* caller = std::exchange(function_, &function);
  try {
    Value result = check(function.value);
    function_ = caller;
    return at_use(std::move(result), span);
  } catch (const ir::UserError& error) {
    if (caller != nullptr) throw;
    std::vector<ir::Note> notes = error.notes;
    notes.push_back({span, fmt::format("in this call of '{}'", function.name.text)});
    ir::kernel_error(error.span, error.message, std::move(notes));
  }
}

}  // namespace sparloom::lang
