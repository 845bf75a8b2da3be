// One random point of a loop nest. The product of the trip counts on the way to it is an unbiased estimate of
// how many points there are (Knuth's, for the size of a tree), however the bounds depend on each other.
#pragma once

#include <functional>

#include "tests/frontend/census/call.h"
#include "tests/support/dice.h"

namespace sparloom::census {

// What is in the integer tensors that a call leaves open. Loops between them are as long as they say.
// Apart is as Most, but each tensor of places holds later ones than the tensor declared before it.
enum class Data : uint8_t { Least, Mixed, Most, Apart };
inline constexpr std::array kAllData = {Data::Least, Data::Mixed, Data::Most, Data::Apart};

// A kernel's own `while` is taken to run this often, since the data decides and no model has it.
inline constexpr int64_t kWhileTurns = 2;

struct Value {
  int64_t number = 0;
  bool is_guess = false;  // it comes from a float, a reduction, or memory of which there is no model
};

class Point {
 public:
  // Gives an element of a tensor.
  using Model = std::function<int64_t(std::span<const int64_t> indices)>;

  // Knows the checked program's sizes and parameters.
  Point(const Call& call, Data data);

  // Has what a module binds stand for the call's arguments.
  void bind(const ir::Var& var, Value value) { vars_[var] = value; }
  void bind(const ir::Buffer& array, const ir::Buffer& parameter);
  void add_model(const ir::Buffer& table, Model model) { models_[table] = std::move(model); }
  static Model even_offsets(int64_t lines, int64_t entries);
  static Model random_places(int64_t extent);
  // For a local of rank 0.
  void assign(const ir::Buffer& cell, Value value) { cells_[cell] = value; }

  Value value_of(const ir::Expr& expr) const;
  // Moves to a random iteration, and gives how many there are.
  Value enter(const ir::Var& var, const ir::Domain& domain);

 private:
  Value value_of(const ir::Binary& node) const;
  Value value_of(const ir::Load& node) const;
  int64_t open_value(int64_t least, int64_t mixed, int64_t most) const;

  const Call& call_;
  Data data_;
  test::Dice dice_{1};
  std::map<ir::Var, Value> vars_;
  std::map<ir::Buffer, Value> cells_;
  std::map<ir::Buffer, Model> models_;
};

}  // namespace sparloom::census
