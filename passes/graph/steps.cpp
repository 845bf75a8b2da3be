#include "passes/graph/steps.h"

#include <algorithm>
#include <span>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/ranges.h"

namespace sparloom::passes {

using namespace ir;

void replace_nests(Module& module, const std::function<void(Nest)>& pass) {
  for (Step& step : std::exchange(module.run, {})) {
    if (std::holds_alternative<Nest>(step)) {
      pass(std::get<Nest>(std::move(step)));
    } else {
      module.run.push_back(std::move(step));
    }
  }
}

void replace_nests_under_conditions(Module& module, const std::function<void(Nest)>& pass) {
  replace_nests(module, [&](Nest nest) {
    const Stmt whole = nest.body;
    const auto* choice = whole.as<If>();
    if (choice == nullptr || choice->else_body) return pass(std::move(nest));
    const size_t first = module.run.size();
    nest.body = choice->then_body;
    pass(std::move(nest));
    for (Step& step : std::span(module.run).subspan(first)) {
      if (auto* added = std::get_if<Nest>(&step))
        added->body = branch(choice->condition, added->body, {}, whole->span);
    }
  });
}

Nest helper_nest(std::string name, const Stmt& body, std::string heading, const Span& span) {
  return {.name = std::move(name),
          .span = span,
          .heading = {std::move(heading)},
          .origin = Nest::Origin::Pass,
          .any_order = true,
          .body = body};
}

Buffer add_workspace(std::vector<Step>& setup, BufferNode node, bool zeroed) {
  node.space = Space::Global;
  node.storage = Dense{};
  node.strides.clear();
  node.alignment = BufferNode().alignment;
  node.offsets = packed_offsets(node.shape);
  const Buffer buffer = make_buffer(std::move(node));
  setup.emplace_back(Workspace{buffer, zeroed});
  return buffer;
}

Nest zero_fill(const Buffer& array, const std::string& name) {
  const Stmt body = for_each_element(array->shape, [&](const std::vector<Expr>& indices) {
    return store(array, indices, number(0, array->type), array->span);
  });
  return helper_nest("zero_" + name, body, name + " starts as zeros", array->span);
}

bool is_zero_fill(const Step& step, const Buffer& array) {
  const auto* nest = std::get_if<Nest>(&step);
  const auto stores =
      nest != nullptr && nest->origin == Nest::Origin::Pass ? as_store_nest(nest->body) : std::nullopt;
  if (!stores || stores->loops.size() != array->shape.size()) return false;
  const Store& node = stores->node();
  for (size_t axis = 0; axis < stores->loops.size() && node.buffer == array; ++axis) {
    const For& outer = stores->loops[axis];
    if (as_var(node.indices[axis]) != outer.var || !covers(outer.domain, array->shape[axis])) return false;
  }
  return node.buffer == array && node.op == StoreOp::Assign && same_expr(node.value, number(0, array->type));
}

Var make_count(std::string name, const CountFacts& count, Backend backend) {
  const Type type =
      backend == Backend::Cuda && range_of(Type::I32).contains(count.range) ? Type::I32 : Type::I64;
  return make_var({.name = std::move(name),
                   .type = type,
                   .range = count.range,
                   .multiple_of = count.multiple_of,
                   .estimate = std::clamp(count.estimate, count.range.low, count.range.high),
                   .dynamic = count.dynamic});
}

Buffer make_table(std::string name, std::vector<Expr> shape, const Expr& largest, int64_t lowest) {
  const Interval values = {lowest, std::max<int64_t>(Ranges().interval(largest).high, 0)};
  const Interval offsets = packed_offsets(shape);
  return make_buffer({.name = std::move(name),
                      .type = range_of(Type::I32).contains(values) ? Type::I32 : Type::I64,
                      .shape = std::move(shape),
                      .offsets = offsets,
                      .values = values});
}

Interval packed_offsets(const std::vector<Expr>& shape) {
  Expr count = integer(1);
  for (const Expr& extent : shape) count = count * maximum(extent, integer(1));
  return {0, Ranges().interval(count).high};
}

Expr wide(const Var& var) { return cast(Type::I64, ref(var)); }

Expr wide_load(const Buffer& buffer, std::vector<Expr> indices) {
  return cast(Type::I64, load(buffer, std::move(indices)));
}

Stmt own_store(const Buffer& buffer, std::vector<Expr> indices, const Expr& value) {
  return make_stmt(
      Store{buffer, std::move(indices), cast(buffer->type, value), StoreOp::Assign, Sharing::Disjoint});
}

Stmt for_each_element(const std::vector<Expr>& shape,
                      const std::function<Stmt(const std::vector<Expr>&)>& body) {
  std::vector<Expr> indices;
  indices.reserve(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    indices.push_back(ref(make_var(std::string(1, static_cast<char>('i' + axis)))));
  Stmt nest = body(indices);
  for (size_t axis = shape.size(); axis-- > 0;) {
    nest = loop(as_var(indices[axis]), range(integer(0), shape[axis]), LoopKind::Free, nest, nest->span);
  }
  return nest;
}

Expr product_of(const std::vector<Expr>& extents) {
  Expr product = integer(1);
  for (const Expr& extent : extents) product = product * extent;
  return product;
}

std::vector<Expr> coordinates_of(Expr number, const std::vector<Expr>& extents) {
  std::vector<Expr> coordinates(extents.size());
  for (size_t axis = extents.size(); axis-- > 1;) {
    const Expr extent = maximum(extents[axis], integer(1));
    coordinates[axis] = number % extent;
    number = number / extent;
  }
  if (!extents.empty()) coordinates[0] = number;
  return coordinates;
}

}  // namespace sparloom::passes
