#pragma once

#include <map>

#include "ir/launch.h"

namespace sparloom::passes {

// A few values in this interval can be added or subtracted, in any order, with no overflow.
constexpr ir::Interval kFarFromOverflow = {-(int64_t{1} << 56), int64_t{1} << 56};

// What is known of integer values at one point of a tree. Tell it of each definition on the way down.
class Ranges {
 public:
  Ranges() = default;
  // Knows the launch's block and thread variables.
  explicit Ranges(const ir::Launch& launch);

  void define(const ir::Var& var, const ir::Expr& value);
  void define(const ir::Var& var, const ir::Domain& domain);

  // Holds `condition` true for as long as it lives.
  class Assumption {
   public:
    Assumption(Ranges& ranges, const ir::Expr& condition, bool truth = true);
    Assumption(const Assumption&) = delete;
    Assumption& operator=(const Assumption&) = delete;
    ~Assumption();

   private:
    Ranges& ranges_;
    size_t depth_;
  };

  ir::Interval interval(const ir::Expr& expr) const;
  // A number that divides every value of `expr`; 0 if it is always 0.
  int64_t divisor(const ir::Expr& expr) const;
  // These may fail to see what is true, and never claim what is false.
  bool proves_less_equal(const ir::Expr& left, const ir::Expr& right) const;
  bool proves_less(const ir::Expr& left, const ir::Expr& right) const;
  // Whether an Add, Sub, Mul, Div or Mod gives the same as C's operator on unbounded integers.
  bool is_plain(const ir::Binary& binary, ir::Type type) const;

 private:
  struct Knowledge;
  Knowledge& knowledge() const;

  mutable std::shared_ptr<Knowledge> knowledge_;
};

}  // namespace sparloom::passes
