// A kernel as it was written, in text or in C++. Names are not resolved and nothing has a type yet.
#pragma once

#include <map>
#include <optional>

#include "ir/program.h"

namespace sparloom::lang::syntax {

// The C++ object that a name came from. Text has none, so there equal names are one.
struct Origin {
  uint64_t object = 0;
  bool unnamed = false;  // then the name is only a hint, and matches no other object's

  bool is(const Origin& other) const { return object != 0 && object == other.object; }
};

struct Name {
  std::string text;
  ir::Span span;
  Origin origin;
};

struct ElementType {
  ir::Type fixed = ir::Type::F32;
  std::optional<Name> parameter;  // of a generic kernel; it stands in place of `fixed`
};

// ---- Expressions

struct ExprNode;
using Expr = ir::Handle<ExprNode>;

struct Integer {
  int64_t value = 0;
};
struct Real {
  double value = 0;
};
struct Identifier {
  std::string name;
  Origin origin;
};
// The `:` of A[i, :].
struct Slice {};
// name[indices]
struct Access {
  std::string name;
  std::vector<Expr> indices;
  Origin origin;
};
// name(arguments): a `fn`, a built-in function or a cast.
struct Call {
  std::string name;
  std::vector<Expr> arguments;
};
struct Unary {
  ir::UnaryOp op = ir::UnaryOp::Negate;
  Expr operand;
};
// `a > b` is written down as `b < a`.
struct Binary {
  ir::BinaryOp op = ir::BinaryOp::Add;
  Expr left, right;
};
// `begin..end`; or with no `end`, rows or columns in `begin`; or with neither, left to be inferred.
struct Domain {
  Expr begin, end;
};
struct Reduction {
  ir::ReduceOp op = ir::ReduceOp::Sum;
  Expr value;
  Name variable;
  Domain domain;
  Expr filter, empty;  // may be null
};

struct ExprNode {
  std::variant<Integer, Real, Identifier, Slice, Access, Call, Unary, Binary, Reduction> node;
  ir::Span span;
  int depth = 1;
};

// Refuses an expression that is nested too deeply.
Expr make_expr(decltype(ExprNode::node) node, ir::Span span);
[[noreturn]] void expression_too_deep(const ir::Span& span);
[[noreturn]] void blocks_too_deep(const ir::Span& span);

// ---- Declarations

// A parameter of a kernel, or a `temp`.
struct Parameter {
  enum class Kind : uint8_t { Scalar, Dense, Sparse, Like, Ragged };

  Name name;
  ir::Role role = ir::Role::Input;
  Kind kind = Kind::Dense;
  ElementType type;
  std::vector<Expr> shape;  // of a `like` tensor, the trailing axes
  ir::Sparse sparse;
  Name related;  // the matrix of a `like` tensor, or the group variable of a ragged one
};

// ---- Statements

struct Stmt;
using Block = std::vector<Stmt>;

struct Assignment {
  Expr target;  // an Access, or the Identifier of a local scalar
  ir::StoreOp op = ir::StoreOp::Assign;
  Expr value;
  bool subtracts = false;  // `-=`, whose `op` is Add
  Expr filter;             // may be null
};
// `let name = fetch_add(cell, amount)`
struct Fetch {
  Name name;
  Expr cell, amount;
};
// `let x = e` or `const X = e`.
struct Binding {
  Name name;
  Expr value;
  bool constant = false;
};
// `let w[i, j] = e`.
struct Function {
  Name name;
  std::vector<Name> parameters;
  Expr value;
};
// `local` or `shared`.
struct Scratch {
  Name name;
  ir::Space space = ir::Space::Local;
  ElementType type;
  std::vector<Expr> shape;
  Expr first_value;  // may be null
};
struct Temporary {
  Parameter tensor;
};
struct Loop {
  Name variable;
  Domain domain;
  ir::LoopKind kind = ir::LoopKind::Serial;
  Block body;
};
struct While {
  Expr condition;
  Block body;
};
struct Branch {
  Expr condition;
  Block then_body, else_body;
};
struct Sync {
  int width = ir::kBlockWidth;
};

struct Stmt {
  std::variant<Assignment, Fetch, Binding, Function, Scratch, Temporary, Loop, While, Branch, Sync> node;
  ir::Span span;
};

// ---- The kernel

// `fn name(parameters) = value`
struct ScalarFunction {
  Name name;
  std::vector<Name> parameters;
  Expr value;
};

struct Kernel {
  Name name;
  std::vector<Parameter> parameters;
  Block body;
  std::optional<ir::Schedule> cuda_schedule, cpu_schedule;
  std::vector<Name> type_parameters;
  std::vector<ScalarFunction> functions;  // each may call those before it
};

// The values of a generic kernel's type parameters, by their names.
using TypeArguments = std::map<std::string, ir::Type>;

constexpr bool starts_name(char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool continues_name(char c) { return starts_name(c) || is_digit(c); }

// Throws if the kernel cannot have one more of that name.
void add_type_parameter(Kernel& kernel, const Name& name);

// The few words that cannot be names. The others are keywords only where a name could not stand.
bool is_reserved(std::string_view word);
// Throws unless the text language could spell `name`.
void require_valid(const Name& name);

}  // namespace sparloom::lang::syntax
