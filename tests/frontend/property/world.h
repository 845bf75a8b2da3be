// The parameters of a random kernel, made up with their data as the kernel comes to need them.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <string>

#include "tests/frontend/property/numbers.h"
#include "tests/support/dice.h"

namespace sparloom::property_testing {

// Gives the same draws with any standard library.
using test::Dice;

// The kernel is too slow to evaluate, or rounding decides where it reads or whether it faults.
struct Undecided {};

struct Size {
  std::string name;
  int64_t value = 0;
  bool declared = false;
};

struct Tensor {
  enum class Kind : uint8_t { Scalar, Dense, Sparse, Pattern, Like, Ragged, Local };
  enum class Role : uint8_t { Input, InOut, Output, Temporary };

  std::string name;
  Kind kind = Kind::Dense;
  Role role = Role::Input;
  Type type = f32;
  std::vector<Size*> axes;     // of a `like` tensor, the trailing ones; of a ragged one, all but its second
  std::vector<Number> values;  // row-major, before the run
  // A `like` tensor's matrix, or the lengths of a ragged one's second axis.
  const Tensor* related = nullptr;
  Size* indexes = nullptr;  // the axis that its values are places on, if any
  bool is_hidden = false;   // no further statement may use it

  Format format = Format::csr;
  std::vector<std::array<int64_t, 2>> entries;  // rows and columns, in stored order

  // The shape of its array of values.
  std::vector<int64_t> shape() const;
  bool is_parameter() const { return kind != Kind::Local && role != Role::Temporary; }
  // `element` spells its type, if that is a type parameter.
  std::string declaration(std::string element = {}) const;
};

class World {
 public:
  explicit World(uint64_t seed);

  Size* any_size() { return &sizes_[dice.between(0, 3)]; }
  // The larger of two draws.
  Size* long_size() {
    Size* first = any_size();
    Size* second = any_size();
    return first->value > second->value ? first : second;
  }
  // The size's name, which a parameter is made to declare.
  std::string name_of(Size* size);
  Type any_type();
  Type any_integer_type();
  std::string new_name(std::string_view prefix) { return std::string(prefix) + std::to_string(names_++); }

  // Fills in the name and the data.
  Tensor* add(Tensor tensor);
  // One that is there already, or a new input.
  Tensor* find_or_add(const Tensor& wanted);
  Tensor* matrix(Size* rows, Size* columns);
  // Values that are places on `target`.
  Tensor* places(std::vector<Size*> axes, Size* target);
  Tensor* lengths(Size* groups);

  bool has_bad_places() const;
  // The sizes that no matrix or ragged tensor has.
  std::vector<Size*> dense_sizes();
  // Draws new values for the sizes, and new data for each tensor that depends on them and is not `kept`.
  void resize(const std::vector<Size*>& sizes, const std::vector<std::string>& kept);

  Dice dice;
  std::deque<Tensor> tensors;
  const bool may_fault;  // some places are out of range, and divisors are not kept from zero

 private:
  int64_t any_extent();
  Type any_index_type();
  void fill(Tensor& tensor);
  void fill_with_places(Tensor& tensor);
  Number any_value(Type type, bool special);
  std::vector<std::array<int64_t, 2>> any_entries(int64_t rows, int64_t columns, Format format);

  std::deque<Size> sizes_;
  Type usual_type_;
  int names_ = 0;
};

}  // namespace sparloom::property_testing
