#pragma once

#include "codegen/cuda/helpers.h"
#include "codegen/cuda/names.h"
#include "ir/launch.h"

namespace sparloom::codegen::cuda {

// C's precedence, from the loosest to the tightest.
enum class Level : uint8_t {
  Ternary,
  Or,
  And,
  BitOr,
  BitXor,
  BitAnd,
  Equality,
  Compare,
  Shift,
  Sum,
  Product,
  Prefix,
  Atom
};

// An expression's text has the node's type, except that a bool or a narrower integer may be held in an int.
struct Text {
  std::string text;
  Level level = Level::Atom;

  // With parentheses if `context` needs them.
  std::string at(Level context) const { return level < context ? "(" + text + ")" : text; }
};

// Writes the expressions of one launch.
class Expressions {
 public:
  Expressions(const ir::Launch& launch, const Names& names, Helpers& helpers);

  Text exact(const ir::Expr& expr);
  // For a place where C++ converts to the node's type anyway.
  Text converted(const ir::Expr& expr);

  // The element as an lvalue.
  std::string element(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices);
  std::string address(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices);
  // The cache-hint function that reads or writes a buffer, or nothing for a plain access.
  std::string_view reader(const ir::Buffer& buffer) const;
  std::string_view writer(const ir::Buffer& buffer) const;

  // The lanes that exist in this thread's group of `width`.
  std::string lane_mask(int width);
  // Declares what `lane_mask` has named.
  std::vector<std::string> mask_declarations() const;

  // While it is not null, every shuffle takes its distance from this variable.
  void set_shuffle_distance(const ir::Var& distance) { shuffle_distance_ = distance; }

  bool reports_faults() const { return !sites_.empty(); }

 private:
  Text spell(const ir::IntConst& node, const ir::Expr& whole);
  Text spell(const ir::FloatConst& node, const ir::Expr& whole);
  Text spell(const ir::VarRef& node, const ir::Expr& whole);
  Text spell(const ir::Load& node, const ir::Expr& whole);
  Text spell(const ir::Unary& node, const ir::Expr& whole);
  Text spell(const ir::Binary& node, const ir::Expr& whole);
  Text spell(const ir::Cast& node, const ir::Expr& whole);
  Text spell(const ir::Select& node, const ir::Expr& whole);
  Text spell(const ir::Check& node, const ir::Expr& whole);
  Text spell(const ir::Reduce& node, const ir::Expr& whole);
  Text spell(const ir::Shuffle& node, const ir::Expr& whole);
  Text spell(const ir::Vote& node, const ir::Expr& whole);

  std::pair<Text, Text> operands(const ir::Expr& left, const ir::Expr& right);
  Text infix(const ir::Binary& node);
  Text convert(const Text& value, ir::Type from, ir::Type to);
  Text saturate(const Text& value, ir::Type from, ir::Type to);
  Text c_cast(ir::Type type, const Text& value);
  // A result that C++ computed as an int, cut to `type` if that is narrower.
  Text narrowed(ir::Type type, const Text& wide);
  Text call(Helper helper, ir::Type overload, const std::string& arguments);

  const ir::Launch& launch_;
  const Names& names_;
  Helpers& helpers_;
  std::map<const ir::ExprNode*, int> sites_;
  std::set<ir::Buffer> streamed_in_, streamed_out_, kept_apart_;
  std::set<int> mask_widths_;
  ir::Var shuffle_distance_;
};

}  // namespace sparloom::codegen::cuda
