// Declarations and statements of the C++ DSL, recorded as syntax for the checker.
#include <fmt/format.h>

#include "frontend/dsl/state.h"
#include "frontend/errors/errors.h"
#include "frontend/lang/lang.h"

namespace sparloom {
namespace {

namespace syntax = lang::syntax;
using detail::RecordedBody;
using dsl::new_name;
using dsl::span_of;
using dsl::syntax_of;
using Kind = syntax::Parameter::Kind;

syntax::ElementType element_type(Type type) { return {static_cast<ir::Type>(type)}; }
syntax::ElementType element_type(const TypeParameter& type) {
  return {.parameter = syntax::Name{type.name()}};
}

// Of a declaration at `span`.
syntax::Parameter declared_type(const TensorType& type, const ir::Span& span) {
  syntax::Parameter parameter = type.state().parameter;
  parameter.related.span = span;
  if (parameter.type.parameter) parameter.type.parameter->span = span;
  return parameter;
}

syntax::ElementType plain_type(const TensorType& type, const syntax::Name& name) {
  if (type.state().parameter.kind != Kind::Dense)
    ir::kernel_error(name.span, fmt::format("'{}' takes a plain element type", name.text));
  return declared_type(type, name.span).type;
}

std::vector<syntax::Expr> extents(const Program::Shape& shape, Location where) {
  std::vector<syntax::Expr> result;
  for (const Expr& extent : shape) result.push_back(syntax_of({extent, where}));
  return result;
}

TensorType make_type(syntax::Parameter parameter) {
  return guarded([&] {
    return TensorType(std::make_shared<const TensorType::State>(TensorType::State{std::move(parameter)}));
  });
}

TensorType sparse_type(ir::SparseFormat format, std::optional<Type> element) {
  return make_type({.kind = Kind::Sparse,
                    .type = element_type(element.value_or(f32)),
                    .sparse = {format, element.has_value()}});
}

TensorType sparse_type(ir::SparseFormat format, const TypeParameter& element) {
  return make_type({.kind = Kind::Sparse, .type = element_type(element), .sparse = {format}});
}

TensorType block_type(const auto& element, int64_t rows, int64_t columns) {
  return guarded([&] {
    return make_type({.kind = Kind::Sparse,
                      .type = element_type(element),
                      .sparse = {.format = ir::SparseFormat::Bsr, .block = {rows, columns}}});
  });
}

TensorType like_type(const Tensor& matrix, const auto& element) {
  return guarded([&] {
    return make_type({.kind = Kind::Like, .type = element_type(element), .related = {matrix.name()}});
  });
}

TensorType ragged_type(const Index& group, const auto& element) {
  return guarded([&] {
    return make_type(
        {.kind = Kind::Ragged, .type = element_type(element), .related = dsl::name_of(group, {})});
  });
}

struct LoopRow {
  Loop key = {};
  ir::LoopKind kind = {};
};

constexpr auto kLoops = ir::make_table<LoopRow>({
    {Loop::plain, ir::LoopKind::Serial},
    {Loop::unroll, ir::LoopKind::Unroll},
    {Loop::vector, ir::LoopKind::Vector},
    {Loop::parallel, ir::LoopKind::Parallel},
    {Loop::block_x, ir::LoopKind::BlockX},
    {Loop::block_y, ir::LoopKind::BlockY},
    {Loop::block_z, ir::LoopKind::BlockZ},
    {Loop::thread_x, ir::LoopKind::ThreadX},
    {Loop::thread_y, ir::LoopKind::ThreadY},
    {Loop::thread_z, ir::LoopKind::ThreadZ},
});

// The kernel, about to change.
syntax::Kernel& edit(const Program& program) {
  program.state().checked.reset();
  return program.state().kernel;
}

syntax::Parameter declaration(std::string_view name, const TensorType& type, const Program::Shape& shape,
                              Location where) {
  syntax::Parameter parameter = declared_type(type, span_of(where));
  parameter.name = new_name(name, where);
  parameter.shape = extents(shape, where);
  return parameter;
}

syntax::Name add_parameter(const Program& program, ir::Role role, std::string_view name,
                           const TensorType& type, const Program::Shape& shape, Location where) {
  syntax::Parameter parameter = declaration(name, type, shape, where);
  parameter.role = role;
  return edit(program).parameters.emplace_back(std::move(parameter)).name;
}

void add_statement(const Program& program, decltype(syntax::Stmt::node) node, ir::Span span) {
  syntax::Block& body = edit(program).body;
  std::vector<syntax::Block>& open = program.state().open_blocks;
  (open.empty() ? body : open.back()).push_back({std::move(node), std::move(span)});
}

syntax::Name add_scratch(const Program& program, ir::Space space, std::string_view text,
                         const TensorType& type, const Program::Shape& shape, Location where,
                         const syntax::Expr& first_value = {}) {
  syntax::Name name = new_name(text, where);
  add_statement(program,
                syntax::Scratch{name, space, plain_type(type, name), extents(shape, where), first_value},
                name.span);
  return name;
}

Expr add_binding(const Program& program, const syntax::Name& name, const Operand& value) {
  add_statement(program, syntax::Binding{name, syntax_of(value)}, name.span);
  return dsl::use_of(name, value.where);
}

syntax::Name add_function(const Program& program, syntax::Name name, const std::vector<Index>& parameters,
                          const Operand& value) {
  syntax::Function function = {name, {}, syntax_of(value)};
  for (const Index& parameter : parameters)
    function.parameters.push_back(dsl::name_of(parameter, value.where));
  add_statement(program, std::move(function), name.span);
  return name;
}

// The statements that `body` adds. If it throws, they are dropped.
syntax::Block record(const Program& program, RecordedBody::Kind kind, const Program::Body& body,
                     const ir::Span& span) {
  std::vector<syntax::Block>& open = program.state().open_blocks;
  std::optional<dsl::Recording> recording;
  guarded([&] {
    if (open.size() == lang::kMaxBlockDepth) syntax::blocks_too_deep(span);
    program.state().bodies.push_back(recording.emplace(kind, span).body());
    open.emplace_back();
  });
  try {
    if (body) body();
  } catch (...) {
    open.pop_back();
    throw;
  }
  syntax::Block block = std::move(open.back());
  open.pop_back();
  return block;
}

void assign(const Program& program, const Expr& target, const std::optional<Expr>& filter, ir::StoreOp op,
            const Operand& value, bool subtracts = false) {
  const syntax::Expr& access = target.state().syntax;
  guarded([&] {
    const syntax::Expr condition = filter ? syntax_of({*filter, value.where}) : syntax::Expr();
    add_statement(program, syntax::Assignment{access, op, syntax_of(value), subtracts, condition},
                  access->span);
  });
}

}  // namespace

TensorType::TensorType(Type element) : TensorType(make_type({.type = element_type(element)})) {}
TensorType csr(std::optional<Type> element) { return sparse_type(ir::SparseFormat::Csr, element); }
TensorType csc(std::optional<Type> element) { return sparse_type(ir::SparseFormat::Csc, element); }
TensorType coo(std::optional<Type> element) { return sparse_type(ir::SparseFormat::Coo, element); }
TensorType bsr(Type element, int64_t rows, int64_t columns) { return block_type(element, rows, columns); }
TensorType like(const Tensor& matrix, Type element) { return like_type(matrix, element); }
TensorType ragged(const Index& group, Type element) { return ragged_type(group, element); }

TensorType::TensorType(const TypeParameter& element)
    : TensorType(make_type({.type = element_type(element)})) {}
TensorType csr(const TypeParameter& element) { return sparse_type(ir::SparseFormat::Csr, element); }
TensorType csc(const TypeParameter& element) { return sparse_type(ir::SparseFormat::Csc, element); }
TensorType coo(const TypeParameter& element) { return sparse_type(ir::SparseFormat::Coo, element); }
TensorType bsr(const TypeParameter& element, int64_t rows, int64_t columns) {
  return block_type(element, rows, columns);
}
TensorType like(const Tensor& matrix, const TypeParameter& element) { return like_type(matrix, element); }
TensorType ragged(const Index& group, const TypeParameter& element) { return ragged_type(group, element); }

Program::Program(std::string_view name, Location where)
    : state_(guarded([&] { return std::make_shared<State>(State{.kernel = {new_name(name, where)}}); })) {}

TypeParameter Program::type_parameter(std::string_view name, Location where) {
  return guarded([&] {
    syntax::add_type_parameter(edit(*this), new_name(name, where));
    return TypeParameter(name);
  });
}

Tensor Program::input(std::string_view name, const TensorType& type, const Shape& shape, Location where) {
  return guarded(
      [&] { return Tensor(*this, {add_parameter(*this, ir::Role::Input, name, type, shape, where)}); });
}

Tensor Program::output(std::string_view name, const TensorType& type, const Shape& shape, Location where) {
  return guarded(
      [&] { return Tensor(*this, {add_parameter(*this, ir::Role::Output, name, type, shape, where)}); });
}

Tensor Program::inout(std::string_view name, const TensorType& type, const Shape& shape, Location where) {
  return guarded(
      [&] { return Tensor(*this, {add_parameter(*this, ir::Role::InOut, name, type, shape, where)}); });
}

Expr Program::scalar(std::string_view name, const TensorType& type, Location where) {
  return guarded([&] {
    const TensorType by_value =
        make_type({.kind = Kind::Scalar, .type = plain_type(type, new_name(name, where))});
    return dsl::use_of(add_parameter(*this, ir::Role::Input, name, by_value, {}, where), where);
  });
}

Tensor Program::local(std::string_view name, const TensorType& type, const Shape& shape, Location where) {
  return guarded(
      [&] { return Tensor(*this, {add_scratch(*this, ir::Space::Local, name, type, shape, where)}); });
}

Tensor Program::local(std::string_view name, const TensorType& type, const Shape& shape,
                      const Operand& first_value) {
  return guarded([&] {
    return Tensor(*this, {add_scratch(*this, ir::Space::Local, name, type, shape, first_value.where,
                                      syntax_of(first_value))});
  });
}

Tensor Program::temp(std::string_view name, const TensorType& type, const Shape& shape, Location where) {
  return guarded([&] {
    const syntax::Parameter tensor = declaration(name, type, shape, where);
    add_statement(*this, syntax::Temporary{tensor}, tensor.name.span);
    return Tensor(*this, {tensor.name});
  });
}

Tensor Program::shared(std::string_view name, const TensorType& type, const Shape& shape, Location where) {
  return guarded(
      [&] { return Tensor(*this, {add_scratch(*this, ir::Space::Shared, name, type, shape, where)}); });
}

Expr Program::let(std::string_view name, const Operand& value) {
  return guarded([&] { return add_binding(*this, new_name(name, value.where), value); });
}

Expr Program::let(const Operand& value) {
  return guarded([&] { return add_binding(*this, dsl::new_unnamed("value", value.where), value); });
}

Tensor Program::let(std::string_view name, const std::vector<Index>& parameters, const Operand& value) {
  return guarded(
      [&] { return Tensor(*this, {add_function(*this, new_name(name, value.where), parameters, value)}); });
}

Tensor Program::let(const std::vector<Index>& parameters, const Operand& value) {
  return guarded([&] {
    return Tensor(*this, {add_function(*this, dsl::new_unnamed("function", value.where), parameters, value)});
  });
}

Expr Program::fetch_add(std::string_view name, const Operand& cell, const Operand& amount) {
  return guarded([&] {
    const syntax::Name old = new_name(name, cell.where);
    add_statement(*this, syntax::Fetch{old, syntax_of(cell), syntax_of(amount)}, old.span);
    return dsl::use_of(old, cell.where);
  });
}

void Program::loop_while(const Operand& condition, const Body& body) {
  const ir::Span span = guarded([&] { return span_of(condition.where); });
  syntax::Block statements = record(*this, RecordedBody::Kind::Loop, body, span);
  guarded([&] { add_statement(*this, syntax::While{syntax_of(condition), std::move(statements)}, span); });
}

void Program::loop(const Over& domain, Loop kind, const Body& body) {
  const syntax::Reduction& clause = domain.state().clause;
  const ir::Span& span = clause.variable.span;
  syntax::Block statements = record(*this, RecordedBody::Kind::Loop, body, span);
  guarded([&] {
    if (clause.filter || clause.empty)
      ir::kernel_error(span, "'where' and 'if_empty' are for reductions; in a loop, use 'when'");
    add_statement(
        *this, syntax::Loop{clause.variable, clause.domain, kLoops[kind].kind, std::move(statements)}, span);
  });
}

void Program::when(const Operand& condition, const Body& then_body, const Body& else_body) {
  const ir::Span span = guarded([&] { return span_of(condition.where); });
  syntax::Branch branch = {{},
                           record(*this, RecordedBody::Kind::Branch, then_body, span),
                           record(*this, RecordedBody::Kind::Branch, else_body, span)};
  guarded([&] {
    branch.condition = syntax_of(condition);
    add_statement(*this, std::move(branch), span);
  });
}

void Program::sync_warp(Location where) {
  guarded([&] { add_statement(*this, syntax::Sync{ir::kWarpWidth}, span_of(where)); });
}

void Program::sync_block(Location where) {
  guarded([&] { add_statement(*this, syntax::Sync{ir::kBlockWidth}, span_of(where)); });
}

void Program::schedule(Target target, std::string_view rewrites, Location where) {
  guarded([&] {
    ir::Schedule parsed = lang::parse_schedule(
        std::string(rewrites), fmt::format("{}:{}: schedule", where.file_name(), where.line()));
    (target.kind == Target::Kind::cpu ? edit(*this).cpu_schedule : edit(*this).cuda_schedule) =
        std::move(parsed);
  });
}

// NOLINTBEGIN(misc-unconventional-assign-operator)
void Element::operator=(const Operand& value) && {
  assign(program_, *this, filter_, ir::StoreOp::Assign, value);
}
void Element::operator=(const Element& value) && {
  assign(program_, *this, filter_, ir::StoreOp::Assign, value);
}
// NOLINTEND(misc-unconventional-assign-operator)
void Element::operator+=(const Operand& value) && {
  assign(program_, *this, filter_, ir::StoreOp::Add, value);
}
void Element::operator-=(const Operand& value) && {
  assign(program_, *this, filter_, ir::StoreOp::Add, value, /*subtracts=*/true);
}
void Element::operator*=(const Operand& value) && {
  assign(program_, *this, filter_, ir::StoreOp::Mul, value);
}
Element Element::where(const Operand& condition) && {
  Element filtered = *this;
  return guarded([&] {
    filtered.filter_.emplace(filter_ ? *filter_ && condition : condition.expr);
    return filtered;
  });
}
void Element::max_assign(const Operand& value) && {
  assign(program_, *this, filter_, ir::StoreOp::Max, value);
}
void Element::min_assign(const Operand& value) && {
  assign(program_, *this, filter_, ir::StoreOp::Min, value);
}

Tensor::Tensor(const Program& program, const State& state)
    : program_(program), state_(std::make_shared<const State>(state)) {}

const std::string& Tensor::name() const { return state_->name.text; }

Expr Tensor::row(const Operand& index) const { return line(1, index); }
Expr Tensor::column(const Operand& index) const { return line(0, index); }

Expr Tensor::line(int axis, const Operand& fixed) const {
  return guarded([&] {
    watch_.note_use();
    syntax::Access access = {name(), std::vector(2, syntax_of(fixed)), state_->name.origin};
    access.indices[axis] = syntax::make_expr(syntax::Slice{}, span_of(fixed.where));
    return dsl::make(std::move(access), fixed.where);
  });
}

Element Tensor::element(std::initializer_list<Operand> indices, Location where) const {
  return guarded([&] {
    watch_.note_use();
    syntax::Access access = {name(), {}, state_->name.origin};
    for (const Operand& index : indices) access.indices.push_back(syntax_of(index));
    return Element(program_, dsl::make(std::move(access), where));
  });
}

}  // namespace sparloom
