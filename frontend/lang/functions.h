// The functions that a kernel can call: the built-in ones, and those that its text defines with `fn`.
#pragma once

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "frontend/lang/syntax.h"

namespace sparloom::lang {

// Nothing if there is no built-in function or cast of that name.
std::optional<size_t> built_in_arguments(std::string_view name);
// Whether it is `wrap` or `clamp`, which keep an index within its axis.
inline bool confines_index(std::string_view name) { return name == "wrap" || name == "clamp"; }
void require_arguments(const syntax::Call& call, size_t count, const ir::Span& span);

class Functions {
 public:
  Functions() = default;
  // Throws unless each uses only its parameters, built-in functions and the functions before it.
  explicit Functions(std::span<const syntax::ScalarFunction> definitions);

  // Among those before `caller`, or among all if that is null. Null if there is none.
  const syntax::ScalarFunction* find(const std::string& name, const syntax::ScalarFunction* caller) const;
  [[noreturn]] void refuse_unknown(const std::string& name, const ir::Span& span) const;

 private:
  void check_names(const syntax::Expr& expr, const syntax::ScalarFunction& function,
                   std::vector<std::string>& known);
  void check_call(const syntax::Call& call, const syntax::ScalarFunction& caller, const ir::Span& span) const;

  std::span<const syntax::ScalarFunction> definitions_;
  std::unordered_map<std::string, const syntax::ScalarFunction*> by_name_;
  std::unordered_set<const syntax::ExprNode*> checked_;
};

}  // namespace sparloom::lang
