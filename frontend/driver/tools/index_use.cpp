// Follows a parameter's values through variables, arithmetic and scratch arrays to the axes that they index.
#include <algorithm>

#include "frontend/dsl/access.h"
#include "frontend/errors/errors.h"
#include "ir/traverse.h"
#include "sparloom/tools.h"

namespace sparloom::tools {
namespace {

// How an expression depends on the parameter.
struct Flow {
  bool as_value = false;
  bool as_loop_bound = false;  // it counts between values of the parameter

  bool any() const { return as_value || as_loop_bound; }
  void operator|=(const Flow& other) {
    as_value = as_value || other.as_value;
    as_loop_bound = as_loop_bound || other.as_loop_bound;
  }
};

class Tracer {
 public:
  Tracer(const ir::Program& program, std::string_view name) : program_(program) {
    for (const ir::Parameter& parameter : program.parameters) {
      if (parameter.name != name) continue;
      (parameter.tensor ? buffers_[parameter.tensor] : vars_[parameter.scalar]).as_value = true;
    }
  }

  IndexUse trace() && {
    follow(program_.body);
    return std::move(use_);
  }

 private:
  void follow(const ir::Stmt& stmt) {
    if (const auto* let = stmt.as<ir::Let>()) {
      vars_[let->var] = follow(let->value);
    } else if (const auto* store = stmt.as<ir::Store>()) {
      note_access(store->buffer, store->indices);
      buffers_[store->buffer] |= follow(store->value);
    } else {
      if (const auto* fetch = stmt.as<ir::FetchAdd>()) note_access(fetch->counter, fetch->indices);
      if (const auto* loop = stmt.as<ir::For>()) note_loop(loop->var, loop->domain);
      ir::for_each_child(
          stmt, [&](const ir::Expr& child) { follow(child); }, [&](const ir::Stmt& child) { follow(child); });
    }
  }

  Flow follow(const ir::Expr& expr) {
    if (const auto known = exprs_.find(expr.get()); known != exprs_.end()) return known->second;
    Flow flow;
    if (const auto* ref = expr.as<ir::VarRef>()) {
      flow = vars_[ref->var];
    } else if (const auto* load = expr.as<ir::Load>()) {
      note_access(load->buffer, load->indices);
      flow = buffers_[load->buffer];
    } else {
      if (const auto* reduce = expr.as<ir::Reduce>()) note_loop(reduce->var, reduce->domain);
      ir::for_each_child(expr, [&](const ir::Expr& child) { flow |= follow(child); });
    }
    return exprs_[expr.get()] = ir::is_integer(expr->type) ? flow : Flow();
  }

  void note_loop(const ir::Var& var, const ir::Domain& domain) {
    if (const auto* range = std::get_if<ir::Range>(&domain)) {
      vars_[var].as_loop_bound = follow(range->begin).any() || follow(range->end).any();
    } else if (const auto& walk = std::get<ir::Walk>(domain); follow(walk.fixed).any()) {
      note_axis(walk.pattern, walk.fixed_axis(), follow(walk.fixed));
    }
  }

  void note_access(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices) {
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const Flow flow = follow(indices[axis]);
      if (flow.any() && std::holds_alternative<ir::Dense>(buffer->storage)) {
        note_axis(buffer, static_cast<int>(axis), flow);
      }
    }
  }

  void note_axis(const ir::Buffer& buffer, int axis, const Flow& flow) {
    const auto parameter = std::ranges::find(program_.parameters, buffer, &ir::Parameter::tensor);
    if (parameter != program_.parameters.end()) {
      use_.axes.emplace_back(parameter->name, axis);
      use_.bounds_loops = use_.bounds_loops || flow.as_loop_bound;
    } else if (const auto* extent = buffer->shape[axis].as<ir::IntConst>();
               extent != nullptr && flow.as_value) {
      use_.fixed_extent = std::min(extent->value, use_.fixed_extent.value_or(extent->value));
    }
  }

  const ir::Program& program_;
  std::map<ir::Var, Flow> vars_;
  std::map<ir::Buffer, Flow> buffers_;
  std::map<const ir::ExprNode*, Flow> exprs_;
  IndexUse use_;
};

}  // namespace

IndexUse index_use(const Program& program, std::string_view parameter) {
  return guarded([&] {
    const ir::Program checked = checked_program(program);
    return Tracer(checked, parameter).trace();
  });
}

}  // namespace sparloom::tools
