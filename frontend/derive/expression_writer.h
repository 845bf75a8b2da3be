// Checked expressions as the text that the checker makes them of.
#pragma once

#include "frontend/derive/parts.h"

namespace sparloom::derive {

class ExpressionWriter {
 public:
  // The lets that its expressions need go to the end of `lines`.
  ExpressionWriter(const passes::gradient::Derived& kernel, std::vector<std::string>& lines);

  // Gives a tensor that is no parameter its name. False if it has one.
  bool declare(const ir::Buffer& tensor);
  const std::string& name_of(const ir::Buffer& tensor) const { return tensors_.at(tensor); }
  // A name for the whole kernel that nothing else has.
  std::string new_name(const std::string& hint);

  // Names variables for as long as it lives.
  class Scope {
   public:
    Scope(ExpressionWriter& writer, const std::vector<ir::Var>& variables);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { writer_.variables_ = std::move(outer_); }

   private:
    ExpressionWriter& writer_;
    std::map<ir::Var, std::string> outer_;
  };
  // A copy, since writing any expression may replace the names that are in scope.
  std::string name_of(const ir::Var& var) const;

  std::string value(const ir::Expr& expr) { return firm(expr).text; }
  // The right side of a store to the tensor.
  std::string stored(const ir::Expr& expr, const ir::Buffer& tensor);
  std::string index(const ir::Expr& expr);
  // It uses no let, since it may stand in the signature.
  std::string extent(const ir::Expr& expr);
  std::string element(const ir::Buffer& tensor, const std::vector<ir::Expr>& indices);
  std::string domain(const ir::Domain& domain);

 private:
  struct Piece {
    std::string text;
    int level = 0;  // how tightly it binds
  };

  std::string unused(const std::string& hint, const std::function<bool(const std::string&)>& is_used) const;
  Piece piece(const ir::Expr& expr);
  Piece spelled_out(const ir::Expr& expr);
  // As `piece`, but a constant is cast to its type, since it has no neighbour to take that from.
  Piece firm(const ir::Expr& expr);
  // Two operands of one type, without the cast that their meeting implies.
  std::pair<Piece, Piece> neighbours(const ir::Expr& left, const ir::Expr& right);
  Piece constant(const ir::Expr& expr) const;
  Piece cast(const ir::Expr& operand, ir::Type type);
  Piece unary(const ir::Unary& node);
  Piece binary(const ir::Binary& node);
  Piece reduction(const ir::Reduce& node);
  const std::string& name_of(const Part& part);

  Parts parts_;
  std::vector<std::string>& lines_;
  std::set<std::string> taken_;
  std::set<std::string> given_to_variables_;
  std::map<ir::Buffer, std::string> tensors_;
  std::map<const Part*, std::string> lets_;
  std::map<ir::Var, std::string> variables_;
  bool uses_lets_ = true;
  ir::Type float_type_ = ir::Type::F64;  // what a float with no neighbour is here
};

}  // namespace sparloom::derive
