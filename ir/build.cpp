#include "ir/build.h"

#include <algorithm>
#include <atomic>
#include <iterator>

#include "ir/evaluate.h"

namespace sparloom::ir {
namespace {

uint64_t next_serial() {
  static std::atomic<uint64_t> serial = 0;
  return ++serial;
}

// Whether evaluating `expr` can be skipped unnoticed.
bool is_trivial(const Expr& expr) {
  if (const auto* node = expr.as<Binary>()) return is_trivial(node->left) && is_trivial(node->right);
  if (const auto* node = expr.as<Cast>()) return is_trivial(node->operand);
  return expr.as<IntConst>() != nullptr || expr.as<VarRef>() != nullptr;
}

Expr fold_integers(BinaryOp op, const Expr& left, const Expr& right) {
  const auto a = as_integer(left);
  const auto b = as_integer(right);
  const Type type = left->type;
  if (a && b && is_defined(op, *b, type))
    return integer(apply(op, *a, *b, type), is_predicate(op) ? Type::Bool : type);
  if (op == BinaryOp::Add && a == 0) return right;
  if ((op == BinaryOp::Add || op == BinaryOp::Sub) && b == 0) return left;
  if (op == BinaryOp::Mul && a == 1) return right;
  if ((op == BinaryOp::Mul || op == BinaryOp::Div) && b == 1) return left;
  if (op == BinaryOp::Mul && ((a == 0 && is_trivial(right)) || (b == 0 && is_trivial(left))))
    return integer(0, type);
  if (op == BinaryOp::Mod && b == 1 && is_trivial(left)) return integer(0, type);
  if (is_logical(op)) {
    const int64_t neutral = op == BinaryOp::And ? 1 : 0;
    if (a) return *a == neutral ? right : left;
    if (b == neutral) return left;
    if (b && is_trivial(left)) return right;
  }
  return {};
}

Expr like(const Expr& other, int64_t value) {
  return is_float(other->type) ? number(static_cast<double>(value), other->type)
                               : integer(value, other->type);
}

}  // namespace

Var make_var(std::string name, Type type) { return make_var({.name = std::move(name), .type = type}); }

Var make_var(VarNode node) {
  node.serial = next_serial();
  return Var(std::make_shared<const VarNode>(std::move(node)));
}

Buffer make_buffer(std::string name, Type type, Space space, std::vector<Expr> shape) {
  return make_buffer({.name = std::move(name), .type = type, .space = space, .shape = std::move(shape)});
}

Buffer make_buffer(BufferNode node) {
  node.serial = next_serial();
  return Buffer(std::make_shared<const BufferNode>(std::move(node)));
}

Level make_level(LevelNode node) {
  node.serial = next_serial();
  return Level(std::make_shared<const LevelNode>(std::move(node)));
}

Reducer make_reducer(ReducerNode node) {
  node.serial = next_serial();
  return Reducer(std::make_shared<const ReducerNode>(std::move(node)));
}

Expr make_expr(decltype(ExprNode::node) node, Type type, Span span) {
  return Expr(std::make_shared<const ExprNode>(ExprNode{std::move(node), type, std::move(span)}));
}

Stmt make_stmt(decltype(StmtNode::node) node, Span span) {
  return Stmt(std::make_shared<const StmtNode>(StmtNode{std::move(node), std::move(span)}));
}

Expr integer(int64_t value, Type type) { return make_expr(IntConst{wrap_to(type, value)}, type); }
Expr boolean(bool value) { return integer(value ? 1 : 0, Type::Bool); }

Expr number(double value, Type type) {
  if (!is_float(type)) return integer(saturate_to(type, value), type);
  Expr constant = make_expr(FloatConst{round_to(type, value)}, compute_type(type));
  return is_half(type) ? make_expr(Cast{constant}, type) : constant;
}

Expr ref(const Var& var) { return make_expr(VarRef{var}, var->type); }

Expr load(const Buffer& buffer, std::vector<Expr> indices, Span span) {
  return make_expr(Load{buffer, std::move(indices)}, buffer->type, std::move(span));
}

Expr unary(UnaryOp op, const Expr& operand) {
  if (const auto value = as_integer(operand); value && op == UnaryOp::Not) return boolean(*value == 0);
  return make_expr(Unary{op, operand}, operand->type, operand->span);
}

Expr binary(BinaryOp op, Expr left, Expr right, bool may_wrap) {
  if (left->type == Type::I32 && right->type == Type::I64) left = cast(Type::I64, left);
  if (left->type == Type::I64 && right->type == Type::I32) right = cast(Type::I64, right);
  if (left->type != right->type) throw InternalError("the operands of an operator differ in type");
  if (!is_float(left->type)) {
    if (Expr folded = fold_integers(op, left, right)) return folded;
  }
  const Type type = is_predicate(op) ? Type::Bool : left->type;
  return make_expr(Binary{op, std::move(left), std::move(right), may_wrap}, type);
}

Expr cast(Type type, const Expr& operand) {
  if (operand->type == type) return operand;
  if (const auto* constant = operand.as<FloatConst>()) return number(constant->value, type);
  if (const auto value = as_integer(operand)) {
    if (!is_float(type)) return integer(*value, type);
    // Through double, a large integer would be rounded twice.
    if (type == Type::F32) return number(static_cast<float>(*value), type);
    if (type == Type::F64) return number(static_cast<double>(*value), type);
  }
  // Narrowing what was just widened gives it back.
  const auto* inner = operand.as<Cast>();
  if (inner != nullptr && inner->operand->type == type && is_integer(type) && operand->type == Type::I64) {
    return inner->operand;
  }
  return make_expr(Cast{operand}, type, operand->span);
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  const Type type = if_true->type == Type::I32 && if_false->type == Type::I64 ? Type::I64 : if_true->type;
  if (const auto value = as_integer(condition)) return cast(type, *value != 0 ? if_true : if_false);
  return make_expr(Select{condition, cast(type, if_true), cast(type, if_false)}, type);
}

Expr operator+(const Expr& left, const Expr& right) { return binary(BinaryOp::Add, left, right); }
Expr operator-(const Expr& left, const Expr& right) { return binary(BinaryOp::Sub, left, right); }
Expr operator*(const Expr& left, const Expr& right) { return binary(BinaryOp::Mul, left, right); }
Expr operator/(const Expr& left, const Expr& right) { return binary(BinaryOp::Div, left, right); }
Expr operator%(const Expr& left, const Expr& right) { return binary(BinaryOp::Mod, left, right); }
Expr operator+(const Expr& left, int64_t right) { return left + like(left, right); }
Expr operator-(const Expr& left, int64_t right) { return left - like(left, right); }
Expr operator*(const Expr& left, int64_t right) { return left * like(left, right); }
Expr operator/(const Expr& left, int64_t right) { return left / like(left, right); }
Expr operator%(const Expr& left, int64_t right) { return left % like(left, right); }

Expr ceil_div(const Expr& left, int64_t right) {
  if (right == 1) return left;
  // It may see a negative operand, because a range may be empty: its end may lie below its begin.
  return binary(BinaryOp::Div, left + (right - 1), like(left, right), /*may_wrap=*/true);
}

Expr minimum(const Expr& left, const Expr& right) { return binary(BinaryOp::Min, left, right); }
Expr maximum(const Expr& left, const Expr& right) { return binary(BinaryOp::Max, left, right); }
Expr less(const Expr& left, const Expr& right) { return binary(BinaryOp::Less, left, right); }
Expr less_equal(const Expr& left, const Expr& right) { return binary(BinaryOp::LessEqual, left, right); }
Expr equal(const Expr& left, const Expr& right) { return binary(BinaryOp::Equal, left, right); }
Expr both(const Expr& left, const Expr& right) { return binary(BinaryOp::And, left, right); }
Expr either(const Expr& left, const Expr& right) { return binary(BinaryOp::Or, left, right); }
Expr negation(const Expr& condition) { return unary(UnaryOp::Not, condition); }

Range range(const Expr& begin, const Expr& end, int64_t step) {
  const Type type = begin->type == end->type ? end->type : Type::I64;
  return {cast(type, begin), cast(type, end), integer(step, type)};
}

Stmt let(const Var& var, const Expr& value, Span span) { return make_stmt(Let{var, value}, std::move(span)); }
Stmt allocate(const Buffer& buffer, bool zeroed) { return make_stmt(Allocate{buffer, zeroed}, buffer->span); }

Stmt store(const Buffer& buffer, std::vector<Expr> indices, const Expr& value, Span span) {
  return make_stmt(Store{buffer, std::move(indices), value}, std::move(span));
}

Stmt loop(const Var& var, Domain domain, LoopKind kind, const Stmt& body, Span span) {
  return make_stmt(For{var, std::move(domain), kind, body ? body : sequence({})}, std::move(span));
}

Stmt counted(const std::string& name, const Expr& begin, const Expr& end, LoopKind kind,
             const std::function<Stmt(const Expr&)>& body) {
  const Var var = make_var(name);
  return loop(var, range(begin, end), kind, body(ref(var)));
}

Stmt repeat(const std::string& name, const Expr& count, const std::function<Stmt(const Expr&)>& body) {
  return counted(name, integer(0), count, LoopKind::Serial, body);
}

Stmt branch(const Expr& condition, const Stmt& then_body, const Stmt& else_body, Span span) {
  if (const auto value = as_integer(condition)) return sequence({*value != 0 ? then_body : else_body});
  return make_stmt(
      If{condition, then_body ? then_body : sequence({}), is_empty(else_body) ? Stmt() : else_body},
      std::move(span));
}

Stmt sequence(const std::vector<Stmt>& statements) {
  std::vector<Stmt> flat;
  for (const Stmt& stmt : statements) {
    if (const auto* block = stmt.as<Block>()) {
      flat.insert(flat.end(), block->statements.begin(), block->statements.end());
    } else if (stmt) {
      flat.push_back(stmt);
    }
  }
  if (flat.size() == 1) return flat[0];
  Span span = flat.empty() ? Span() : flat[0]->span;
  return make_stmt(Block{std::move(flat)}, std::move(span));
}

std::vector<Stmt> statements_of(const Stmt& stmt) {
  if (const auto* block = stmt.as<Block>()) return block->statements;
  return stmt ? std::vector{stmt} : std::vector<Stmt>();
}

bool is_empty(const Stmt& stmt) {
  const auto* block = stmt.as<Block>();
  return !stmt || (block != nullptr && block->statements.empty());
}

std::optional<int64_t> as_integer(const Expr& expr) {
  const auto* constant = expr.as<IntConst>();
  return constant != nullptr ? std::optional(constant->value) : std::nullopt;
}

Var as_var(const Expr& expr) {
  const auto* reference = expr.as<VarRef>();
  return reference != nullptr ? reference->var : Var();
}

Expr without_check(const Expr& expr) {
  const auto* check = expr.as<Check>();
  return check != nullptr ? check->value : expr;
}

std::vector<Expr> operands_of(BinaryOp op, const Expr& expr) {
  const auto* node = expr.as<Binary>();
  if (node == nullptr || node->op != op) return {expr};
  std::vector<Expr> operands = operands_of(op, node->left);
  std::ranges::copy(operands_of(op, node->right), std::back_inserter(operands));
  return operands;
}

bool is_lazy(const Expr& expr) {
  return expr.as<Select>() != nullptr || (expr.as<Binary>() != nullptr && is_logical(expr.as<Binary>()->op));
}

std::optional<int64_t> constant_extent(const For& loop) {
  const auto* domain = std::get_if<Range>(&loop.domain);
  if (domain == nullptr) return std::nullopt;
  const auto begin = as_integer(domain->begin);
  const auto end = as_integer(domain->end);
  const auto step = as_integer(domain->step);
  if (!begin || !end || !step) return std::nullopt;
  if (*end <= *begin) return 0;
  int64_t distance = 0;
  if (__builtin_sub_overflow(*end, *begin, &distance)) return std::numeric_limits<int64_t>::max();
  return (distance - 1) / *step + 1;
}

Buffer pattern_of(const Buffer& tensor) {
  if (const auto* like = std::get_if<Like>(&tensor->storage)) return like->pattern;
  return std::holds_alternative<Sparse>(tensor->storage) ? tensor : Buffer();
}

const Sparse* sparse_of(const Buffer& tensor) {
  const Buffer pattern = pattern_of(tensor);
  return pattern ? &std::get<Sparse>(pattern->storage) : nullptr;
}

bool has_new_pattern(const Buffer& tensor) {
  return tensor && pattern_of(tensor) && sparse_of(tensor)->is_new;
}

bool has_coordinate_list(const Buffer& tensor) {
  return pattern_of(tensor) && pattern_of(tensor)->shape.size() != 2;
}

const Buffer& elements_of(const Buffer& tensor) { return tensor->elements ? tensor->elements : tensor; }

int64_t element_count(const Buffer& buffer) {
  int64_t count = 1;
  for (const Expr& extent : buffer->shape) {
    const auto value = as_integer(extent);
    if (!value) throw InternalError("the shape of '" + buffer->name + "' is not constant");
    if (__builtin_mul_overflow(count, *value, &count)) return std::numeric_limits<int64_t>::max();
  }
  return count;
}

std::vector<Expr> strides_of(const Buffer& buffer) {
  if (!buffer->strides.empty()) return buffer->strides;
  std::vector<Expr> strides(buffer->shape.size());
  Expr stride = integer(1);
  for (size_t axis = strides.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = buffer->shape[axis] * stride;
  }
  return strides;
}

}  // namespace sparloom::ir
