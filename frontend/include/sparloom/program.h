// A kernel's definition, from text or built in C++. One built in C++ is checked when it is compiled.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "sparloom/expr.h"
#include "sparloom/kernel.h"

namespace sparloom {

class Tensor;

// How a tensor parameter is stored. A plain element type means dense.
class SPARLOOM_API TensorType {
 public:
  TensorType(Type element);                  // NOLINT(google-explicit-constructor)
  TensorType(const TypeParameter& element);  // NOLINT(google-explicit-constructor)
  TensorType(const TensorType&) = default;
  TensorType& operator=(const TensorType&) = default;

  struct State;
  explicit TensorType(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

// With no element type, a pattern.
SPARLOOM_API TensorType csr(std::optional<Type> element = {});
SPARLOOM_API TensorType csc(std::optional<Type> element = {});
SPARLOOM_API TensorType coo(std::optional<Type> element = {});
SPARLOOM_API TensorType csr(const TypeParameter& element);
SPARLOOM_API TensorType csc(const TypeParameter& element);
SPARLOOM_API TensorType coo(const TypeParameter& element);
// With dense blocks of so many rows and columns.
SPARLOOM_API TensorType bsr(Type element, int64_t rows, int64_t columns);
SPARLOOM_API TensorType bsr(const TypeParameter& element, int64_t rows, int64_t columns);
// Its shape is the trailing axes alone.
SPARLOOM_API TensorType like(const Tensor& matrix, Type element);
SPARLOOM_API TensorType like(const Tensor& matrix, const TypeParameter& element);
// Its extents after the first may use `group`.
SPARLOOM_API TensorType ragged(const Index& group, Type element);
SPARLOOM_API TensorType ragged(const Index& group, const TypeParameter& element);

// clang-format off
enum class Loop : uint8_t {
  plain, unroll, vector, parallel, block_x, block_y, block_z, thread_x, thread_y, thread_z
};
// clang-format on

// Statements are added in the order of the calls. Copies refer to the same program.
class SPARLOOM_API Program {
 public:
  using Shape = std::vector<Expr>;
  using Body = std::function<void()>;

  explicit Program(std::string_view name, Location where = Location::current());
  Program(const Program&) = default;
  Program& operator=(const Program&) = default;

  TypeParameter type_parameter(std::string_view name, Location where = Location::current());

  Tensor input(std::string_view name, const TensorType& type, const Shape& shape = {},
               Location where = Location::current());
  Tensor output(std::string_view name, const TensorType& type, const Shape& shape = {},
                Location where = Location::current());
  Tensor inout(std::string_view name, const TensorType& type, const Shape& shape = {},
               Location where = Location::current());
  // A parameter passed by value. Here and for `local` and `shared`, the type is a Type or a TypeParameter.
  Expr scalar(std::string_view name, const TensorType& type, Location where = Location::current());

  Tensor local(std::string_view name, const TensorType& type, const Shape& shape = {},
               Location where = Location::current());
  Tensor local(std::string_view name, const TensorType& type, const Shape& shape, const Operand& first_value);
  Tensor shared(std::string_view name, const TensorType& type, const Shape& shape = {},
                Location where = Location::current());
  Tensor temp(std::string_view name, const TensorType& type, const Shape& shape = {},
              Location where = Location::current());
  Expr let(std::string_view name, const Operand& value);
  Tensor let(std::string_view name, const std::vector<Index>& parameters, const Operand& value);
  // With no name, each is distinct from every other.
  Expr let(const Operand& value);
  Tensor let(const std::vector<Index>& parameters, const Operand& value);
  // Adds to an integer cell, and gives the value that it had.
  Expr fetch_add(std::string_view name, const Operand& cell, const Operand& amount);

  // Each calls its bodies once, at once, to record their statements.
  void loop(const Over& domain, const Body& body) { loop(domain, Loop::plain, body); }
  void loop(const Over& domain, Loop kind, const Body& body);
  void loop_while(const Operand& condition, const Body& body);
  void when(const Operand& condition, const Body& then_body, const Body& else_body = {});

  void sync_warp(Location where = Location::current());
  void sync_block(Location where = Location::current());

  // Sets the target's schedule: rewrites as `explain` prints them. The simulator's is CUDA's.
  void schedule(Target target, std::string_view rewrites, Location where = Location::current());

  struct State;
  explicit Program(std::shared_ptr<State> state) : state_(std::move(state)) {}
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

// An element of a tensor. Assigning to it where it is indexed, as in `y(i) = x(i)`, adds a statement.
class SPARLOOM_API Element : public Expr {
 public:
  Element(const Element&) = default;

  // NOLINTBEGIN(misc-unconventional-assign-operator)
  void operator=(const Operand& value) &&;
  void operator=(const Element& value) &&;
  // NOLINTEND(misc-unconventional-assign-operator)
  void operator+=(const Operand& value) &&;
  void operator-=(const Operand& value) &&;
  void operator*=(const Operand& value) &&;
  void max_assign(const Operand& value) &&;
  void min_assign(const Operand& value) &&;
  // A filter for the statement: `C(i, j).where(j <= i) = e`.
  [[nodiscard]] Element where(const Operand& condition) &&;

 private:
  friend class Tensor;
  Element(const Program& program, const Expr& access) : Expr(access), program_(program) {}

  Program program_;
  std::optional<Expr> filter_;
};

// A tensor parameter, a `temp`, a `local` or `shared` array, or a `let` function.
class SPARLOOM_API Tensor {
 public:
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;

  Element operator()(Location where = Location::current()) const { return element({}, where); }
  template <std::convertible_to<Expr>... Rest>
  Element operator()(const Operand& first, const Rest&... rest) const {
    return element({first, Operand(rest, first.where)...}, first.where);
  }

  // Stored entries for `over`: A[i, :] and A[:, j]. `&` and `|` join them.
  Expr row(const Operand& index) const;
  Expr column(const Operand& index) const;

  const std::string& name() const;

  struct State;

 private:
  friend class Program;
  Tensor(const Program& program, const State& state);
  Expr line(int axis, const Operand& fixed) const;
  Element element(std::initializer_list<Operand> indices, Location where) const;

  Program program_;
  std::shared_ptr<const State> state_;
  detail::AssignmentWatch watch_;
};

// Parses and checks a kernel in the text language. `file_name` appears in messages only. `name` chooses among
// several kernels.
SPARLOOM_API Program parse(std::string_view text, std::string_view file_name = "<kernel>");
SPARLOOM_API Program parse(std::string_view text, std::string_view file_name, std::string_view name);
SPARLOOM_API Program load(const std::string& path);
SPARLOOM_API Program load(const std::string& path, std::string_view name);

// A program that takes this one's inputs, then d_Y for each float output or inout Y, and gives d_X for each
// input X that is named.
SPARLOOM_API Program gradient(const Program& program, const std::vector<std::string>& with_respect_to);

}  // namespace sparloom
