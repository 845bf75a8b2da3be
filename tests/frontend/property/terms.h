// Random expressions. Each is its text, and a function that works out its value in the most direct way.
#pragma once

#include <functional>
#include <memory>

#include "tests/frontend/property/world.h"

namespace sparloom::property_testing {

// The present values of the tensors that have been written.
using Memory = std::map<const Tensor*, std::vector<Number>>;

struct Term {
  std::string text;
  Type type = i64;
  std::function<Number(const Memory&)> value;
};

// The element of a tensor that an access means.
struct Place {
  std::string text;
  std::function<size_t(const Memory&)> offset;
};

struct Variable {
  std::string name;
  std::string domain;
  Size* size = nullptr;  // of an axis that it may index
  bool whole = false;    // it runs over all of that axis, or all of a ragged one
  // In a walk: the matrix and the variable of the other coordinate. On a ragged axis: the lengths and the
  // group.
  const Tensor* source = nullptr;
  Variable* parent = nullptr;
  int axis = 0;  // of the matrix
  // Calls its second argument for each value.
  std::function<void(const Memory&, const std::function<void()>&)> for_each;
  int64_t value = 0;
  size_t entry = 0;

  bool walks() const { return source != nullptr && size != nullptr; }
  bool is_ragged() const { return source != nullptr && size == nullptr; }
};

using Scope = std::vector<Variable*>;

class Terms {
 public:
  explicit Terms(World& world) : world_(world), dice_(world.dice) {}

  Term any(const Scope& scope, int depth);
  Term condition(const Scope& scope, int depth);
  // A product with variables that are summed without a word.
  Term contraction(const Scope& scope, int depth);
  // A reduction over a row of one operand, sparse or dense, and a column of another.
  Term matrix_product(Variable* row, Variable* column);
  // exp(x - max x) / sum, summed against a value.
  Term softmax(const Scope& scope);
  Term integer(const Scope& scope, int depth);
  static Term whole_number(int64_t value, Type type = i64);
  static Term binary(const std::string& op, const Term& left, const Term& right);
  Term conjunction(const Term& left, const Term& right) const;
  // `position` as a whole index, wrapped or clamped.
  static Term bounded_index(const Term& position, const Size* size, bool wraps);
  static Term converted(const Term& term, Type type);
  static Term cast(Type type, const Term& term);

  Variable* over_axis(Size* size);
  Variable* over_entries(const Tensor* matrix, int axis, Variable* fixed);
  Variable* over_group(const Tensor* lengths, Variable* group);
  Variable* over_anything(const Scope& scope);

  // An index that is no bare variable, which is in range unless the world may fault.
  Term computed_index(Size* size, const Scope& scope, int depth);
  static Term index(Variable* variable);
  // Of a scalar or a local.
  static Place only_place(const Tensor* tensor);
  static Place dense_place(const Tensor* tensor, const std::vector<Term>& indices);
  // `trailing` is null unless the tensor has such an axis.
  static Place entry_place(const Tensor* tensor, Variable* walk, Variable* trailing);
  static Place ragged_place(const Tensor* tensor, Variable* within, Variable* trailing);
  static Term read(const Tensor* tensor, const Place& place);

  // Gives the next evaluation a whole budget of steps.
  void restart() { steps_ = 0; }

  // A `let` function, or with no parameters, any named value.
  struct Function {
    std::string name;
    std::vector<Size*> parameters;
    Type type = i64;
    std::function<Number(const Memory&, const std::vector<int64_t>&)> call;
  };
  std::vector<Function> functions;
  std::string definitions;  // of each `fn` that a term calls
  Type destination = f64;   // the float type of a literal with no neighbour
  std::vector<const Variable*> reduced;

 private:
  Variable* over_range(const Scope& scope);
  Variable* with_size(const Scope& scope, Size* size = nullptr);
  Term leaf(const Scope& scope, int depth);
  Term dense_read(const Scope& scope, int depth, Variable* first = nullptr);
  Term read_along(Variable* variable, const Scope& scope);
  Term call(const Function& function, const Scope& scope);
  Term call_of_new_fn(const Scope& scope, int depth);
  Term power(const Term& base, const Scope& scope, int depth);
  Term literal_beside(Type neighbour);
  Term function_of(const Term& operand);
  Term arithmetic(const Scope& scope, int depth);
  Term choice(const Term& test, const Term& if_true, const Term& if_false) const;
  Term any_reduction(const Scope& scope, int depth);
  Term reduction(const std::string& op, Variable* variable, const Term& value, const Term& filter = {},
                 const Term& empty = {}, bool name_domain = true);
  Number decided(const Number& number) const;
  Term decided(const Term& term) const;
  void spend(int64_t steps);

  World& world_;
  Dice& dice_;
  std::deque<Variable> variables_;
  std::vector<Term> fn_parameters_;  // inside a `fn`, all that there is to use
  int64_t steps_ = 0;
};

}  // namespace sparloom::property_testing
