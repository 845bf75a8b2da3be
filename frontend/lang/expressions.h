#pragma once

#include <set>

#include "frontend/lang/budget.h"
#include "frontend/lang/functions.h"
#include "frontend/lang/scopes.h"
#include "passes/analysis/ranges.h"

namespace sparloom::lang {

// What the checker knows at the current line.
struct Context {
  Functions functions;
  syntax::TypeArguments types;
  Scopes scopes;
  Writes writes;
  Budget budget;
  passes::Ranges ranges;
  std::vector<ir::Note> warnings;
  bool in_signature = false;              // or in the shape of a `temp`
  std::map<ir::Var, ir::Expr> size_lets;  // those whose values use nothing but sizes

  ir::Type resolve(const syntax::ElementType& type) const;
  // Tells `ranges` of a size or a loop's variable, which the language's limits keep far from overflow.
  void note_counter(const ir::Var& var);
};

// An intersection or a union of lines is their whole axis, and a test of which coordinates they have.
struct CheckedDomain {
  ir::Domain whole;
  std::function<ir::Expr(const ir::Expr& coordinate)> holds = {};
};

// Checks the expressions of one statement. A name that nothing declares becomes a variable, which the
// statement must take and bind.
class ExpressionChecker {
 public:
  explicit ExpressionChecker(Context& context, Typing typing = {}) : context_(context), typing_(typing) {}

  Value check(const syntax::Expr& expr);
  // The right side of a statement: a product is summed over the variables that first appear in it.
  Value check_summed(const syntax::Expr& expr, ir::StoreOp op = ir::StoreOp::Assign);
  // One element of a tensor, as a Load of the stored type.
  ir::Expr element(const ir::Buffer& tensor, const std::vector<syntax::Expr>& indices, const ir::Span& span);
  CheckedDomain domain(const syntax::Domain& domain);

  // The undeclared variables met since the last call, in order of appearance.
  std::vector<Unbound> take_variables();
  // For a statement that binds none.
  void refuse_variables();

 private:
  Value identifier(const syntax::Name& name);
  Value named(const syntax::Name& use, const Symbol* symbol);
  Value undeclared(const syntax::Name& name);
  Value access(const syntax::Access& access, const ir::Span& span);
  Value inline_function(const Function& function, const syntax::Access& access, const ir::Span& span);
  Value call(const syntax::Call& call, const ir::Span& span);
  Value built_in(const std::string& name, const std::vector<Value>& arguments, const ir::Span& span);
  Value apply(const syntax::ScalarFunction& function, const std::vector<Value>& arguments,
              const ir::Span& span);
  Value operate(ir::BinaryOp op, const Value& left, const Value& right, const ir::Span& span);
  bool is_product(const syntax::Expr& expr) const;
  std::optional<ir::Type> cast_named(const std::string& name) const;
  Value reduction(const syntax::Reduction& reduction, const ir::Span& span);
  ir::Expr index(const syntax::Expr& expr, const ir::Buffer& tensor, size_t axis, const ir::Expr& group);
  CheckedDomain lines(const syntax::Expr& expr, int& count);
  ir::Walk walk(const syntax::Expr& expr);

  Context& context_;
  Typing typing_;
  std::vector<Unbound> variables_;
  size_t taken_ = 0;
  const syntax::ScalarFunction* function_ = nullptr;  // whose value is being checked
  int depth_ = 0;
  std::set<ir::Var> reduction_variables_;
  // For C++ objects with no declaration of their own: what each means outside the statement's reductions,
  // and which were bound to a reduction's variable of the same name.
  std::map<uint64_t, Value> outer_meanings_;
  std::set<uint64_t> bound_by_name_;
};

// The symbol, or an error that suggests another.
const Symbol& find_symbol(const Scopes& scopes, const syntax::Name& name);

// Gives each reduction a variable of its own. Inlining can put one reduction at several places.
ir::Expr separate_reductions(const ir::Expr& expr);

}  // namespace sparloom::lang
