// Makes IR nodes. The arithmetic here is the compiler's own: it never wraps, it folds constants
// and identities, and it widens an I32 beside an I64.
#pragma once

#include <functional>
#include <optional>

#include "ir/nodes.h"

namespace sparloom::ir {

Var make_var(std::string name, Type type = Type::I64);
Var make_var(VarNode node);
Buffer make_buffer(std::string name, Type type, Space space, std::vector<Expr> shape = {});
Buffer make_buffer(BufferNode node);
Level make_level(LevelNode node);
Reducer make_reducer(ReducerNode node);

// These two build exactly what they are given.
Expr make_expr(decltype(ExprNode::node) node, Type type, Span span = {});
Stmt make_stmt(decltype(StmtNode::node) node, Span span = {});

Expr integer(int64_t value, Type type = Type::I64);
Expr boolean(bool value);
// `value` converted to any type.
Expr number(double value, Type type);
Expr ref(const Var& var);
Expr load(const Buffer& buffer, std::vector<Expr> indices = {}, Span span = {});
Expr unary(UnaryOp op, const Expr& operand);
Expr binary(BinaryOp op, Expr left, Expr right, bool may_wrap = false);
Expr cast(Type type, const Expr& operand);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);

Expr operator+(const Expr& left, const Expr& right);
Expr operator-(const Expr& left, const Expr& right);
Expr operator*(const Expr& left, const Expr& right);
Expr operator/(const Expr& left, const Expr& right);
Expr operator%(const Expr& left, const Expr& right);
Expr operator+(const Expr& left, int64_t right);
Expr operator-(const Expr& left, int64_t right);
Expr operator*(const Expr& left, int64_t right);
Expr operator/(const Expr& left, int64_t right);
Expr operator%(const Expr& left, int64_t right);
Expr ceil_div(const Expr& left, int64_t right);
Expr minimum(const Expr& left, const Expr& right);
Expr maximum(const Expr& left, const Expr& right);
Expr less(const Expr& left, const Expr& right);
Expr less_equal(const Expr& left, const Expr& right);
Expr equal(const Expr& left, const Expr& right);
Expr both(const Expr& left, const Expr& right);
Expr either(const Expr& left, const Expr& right);
Expr negation(const Expr& condition);

Range range(const Expr& begin, const Expr& end, int64_t step = 1);
Stmt let(const Var& var, const Expr& value, Span span = {});
Stmt allocate(const Buffer& buffer, bool zeroed = false);
Stmt store(const Buffer& buffer, std::vector<Expr> indices, const Expr& value, Span span = {});
Stmt loop(const Var& var, Domain domain, LoopKind kind, const Stmt& body, Span span = {});
// A loop over a new variable, whose value `body` is given.
Stmt counted(const std::string& name, const Expr& begin, const Expr& end, LoopKind kind,
             const std::function<Stmt(const Expr&)>& body);
// The same, serial and from 0.
Stmt repeat(const std::string& name, const Expr& count, const std::function<Stmt(const Expr&)>& body);
// Folds a constant condition.
Stmt branch(const Expr& condition, const Stmt& then_body, const Stmt& else_body = {}, Span span = {});
// One Block: nested Blocks are spliced in and null statements dropped. A lone statement is returned as it is.
Stmt sequence(const std::vector<Stmt>& statements);

// The statements of a Block; any other statement alone; nothing for null.
std::vector<Stmt> statements_of(const Stmt& stmt);
bool is_empty(const Stmt& stmt);
std::optional<int64_t> as_integer(const Expr& expr);
// The variable that `expr` is, or null.
Var as_var(const Expr& expr);
// The value of a Check; any other expression as it is.
Expr without_check(const Expr& expr);
// The operands of a chain of this operator, in order.
std::vector<Expr> operands_of(BinaryOp op, const Expr& expr);
// Whether the expression evaluates its first operand, and the others only as that decides.
bool is_lazy(const Expr& expr);
// The number of iterations, if the domain is a range of constants.
std::optional<int64_t> constant_extent(const For& loop);
// The pattern of a sparse or `like` tensor, else null.
Buffer pattern_of(const Buffer& tensor);
// The storage of that pattern, else null.
const Sparse* sparse_of(const Buffer& tensor);
// Whether the tensor's pattern is one that the kernel's statements decide.
bool has_new_pattern(const Buffer& tensor);
// Whether the tensor is a `coo` of other than two axes, or like one. It has entries, but no lines.
bool has_coordinate_list(const Buffer& tensor);
// The dense array that holds a specialised tensor's values, which may be the tensor itself.
const Buffer& elements_of(const Buffer& tensor);
// For a buffer whose shape is constant.
int64_t element_count(const Buffer& buffer);
// The buffer's own strides, or the row-major ones.
std::vector<Expr> strides_of(const Buffer& buffer);

}  // namespace sparloom::ir
