// The expressions of the C++ DSL, which are those of the text language.
#pragma once

#include <concepts>
#include <memory>
#include <source_location>
#include <string_view>
#include <utility>

#include "sparloom/types.h"

namespace sparloom {

using Location = std::source_location;

class Operand;

namespace detail {

struct RecordedBody;

// Notices a C++ variable that is assigned in the body of a `when` or a `loop` as if it were the kernel's.
class SPARLOOM_API AssignmentWatch {
 public:
  AssignmentWatch() noexcept;
  AssignmentWatch(const AssignmentWatch& other);
  AssignmentWatch& operator=(const AssignmentWatch& other);

  void note_use() const;

 private:
  uint64_t made_in_;  // the number of the body that was being recorded, or 0
  std::shared_ptr<RecordedBody> assigned_in_;
};

}  // namespace detail

// NOLINTBEGIN(google-explicit-constructor): numbers and expressions convert freely, as in a formula.

class SPARLOOM_API Expr {
 public:
  // A C++ number is a literal: it takes the type of its neighbour, whatever its own.
  template <std::integral T>
  Expr(T literal, Location where = Location::current())
      : Expr(integer(static_cast<int64_t>(literal), std::unsigned_integral<T>, where)) {}
  template <std::floating_point T>
  Expr(T literal, Location where = Location::current()) : Expr(real(static_cast<double>(literal), where)) {}

  // There are no moves, so no Expr is ever empty.
  Expr(const Expr&) = default;
  Expr& operator=(const Expr&) = default;

  friend SPARLOOM_API Expr operator+(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator-(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator*(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator/(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator%(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator&(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator|(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator^(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator<<(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator>>(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator<(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator<=(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator>(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator>=(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator==(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator!=(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator&&(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator||(const Operand& left, const Operand& right);
  friend SPARLOOM_API Expr operator!(const Operand& operand);
  friend SPARLOOM_API Expr operator-(const Operand& operand);

  struct State;
  explicit Expr(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  static Expr integer(int64_t value, bool is_unsigned, Location where);
  static Expr real(double value, Location where);

  std::shared_ptr<const State> state_;
  detail::AssignmentWatch watch_;
};

// An expression and the place where it is used, which an operator could not otherwise learn.
class Operand {
 public:
  Operand(const Expr& expr, Location where = Location::current()) : expr(expr), where(where) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T literal, Location where = Location::current()) : expr(literal, where), where(where) {}

  Expr expr;
  Location where;
};

// NOLINTEND(google-explicit-constructor)

// A run-time size, taken from the arguments.
class SPARLOOM_API Size : public Expr {
 public:
  explicit Size(std::string_view name, Location where = Location::current());
};

// A variable of a loop, a reduction, a `let` function or index notation. A use means what this object, or a
// copy of it, is bound to. Only if that is nothing does it mean the nearest variable of the same name.
class SPARLOOM_API Index : public Expr {
 public:
  // Distinct from every other.
  Index(Location where = Location::current());
  explicit Index(std::string_view name, Location where = Location::current());
};

// An element type that a generic kernel takes from its arguments. Program::type_parameter makes one.
class SPARLOOM_API TypeParameter {
 public:
  const std::string& name() const { return name_; }

 private:
  friend class Program;
  explicit TypeParameter(std::string_view name) : name_(name) {}

  std::string name_;
};

// A variable and what it runs over: the `for j in D` of a reduction or a loop.
class SPARLOOM_API Over {
 public:
  Over(const Over&) = default;
  Over& operator=(const Over&) = default;

  // For a reduction: its `if` and its `empty =`.
  [[nodiscard]] Over where(const Operand& condition) const;
  [[nodiscard]] Over if_empty(const Operand& value) const;

  struct State;
  explicit Over(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

SPARLOOM_API Over over(const Index& variable, Location where = Location::current());
SPARLOOM_API Over over(const Index& variable, const Operand& begin, const Operand& end);
// `entries` is a Tensor's row() or column().
SPARLOOM_API Over over(const Index& variable, const Operand& entries);

SPARLOOM_API Expr sum(const Operand& value, const Over& domain);
SPARLOOM_API Expr prod(const Operand& value, const Over& domain);
SPARLOOM_API Expr max(const Operand& value, const Over& domain);
SPARLOOM_API Expr min(const Operand& value, const Over& domain);
SPARLOOM_API Expr mean(const Operand& value, const Over& domain);
SPARLOOM_API Expr var(const Operand& value, const Over& domain);
SPARLOOM_API Expr logsumexp(const Operand& value, const Over& domain);
SPARLOOM_API Expr argmax(const Operand& value, const Over& domain);
SPARLOOM_API Expr argmin(const Operand& value, const Over& domain);

SPARLOOM_API Expr max(const Operand& left, const Operand& right);
SPARLOOM_API Expr min(const Operand& left, const Operand& right);
SPARLOOM_API Expr ceil_div(const Operand& left, const Operand& right);
SPARLOOM_API Expr select(const Operand& condition, const Operand& if_true, const Operand& if_false);
SPARLOOM_API Expr cast(Type type, const Operand& value);
SPARLOOM_API Expr cast(const TypeParameter& type, const Operand& value);
SPARLOOM_API Expr pow(const Operand& base, const Operand& exponent);
SPARLOOM_API Expr atan2(const Operand& y, const Operand& x);
SPARLOOM_API Expr abs(const Operand& value);
SPARLOOM_API Expr exp(const Operand& value);
SPARLOOM_API Expr log(const Operand& value);
SPARLOOM_API Expr sqrt(const Operand& value);
SPARLOOM_API Expr tanh(const Operand& value);
SPARLOOM_API Expr erf(const Operand& value);
SPARLOOM_API Expr floor(const Operand& value);
SPARLOOM_API Expr ceil(const Operand& value);
SPARLOOM_API Expr round(const Operand& value);
SPARLOOM_API Expr rsqrt(const Operand& value);
SPARLOOM_API Expr expm1(const Operand& value);
SPARLOOM_API Expr log1p(const Operand& value);
SPARLOOM_API Expr sin(const Operand& value);
SPARLOOM_API Expr cos(const Operand& value);
SPARLOOM_API Expr isnan(const Operand& value);
SPARLOOM_API Expr wrap(const Operand& index);
SPARLOOM_API Expr clamp(const Operand& index);

}  // namespace sparloom
