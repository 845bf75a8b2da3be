#include "frontend/lang/domains.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/extents.h"

namespace sparloom::lang {
namespace {

using ir::Expr;
using ir::Var;

// ---- Axes

// An axis that a variable indexes directly.
struct Axis {
  Var var;
  ir::Buffer tensor;
  size_t number = 0;
  Expr extent;
  ir::Span span;
};
using Axes = std::vector<Axis>;

bool is_among(const Var& var, const std::vector<Unbound>& variables) {
  return std::ranges::any_of(variables, [&](const Unbound& unbound) { return unbound.var == var; });
}

// The axes that this node indexes, but not those of its children.
void collect_own_axes(const Expr& expr, const std::vector<Unbound>& variables, Axes& axes) {
  const auto add = [&](const Expr& index, const ir::Buffer& tensor, size_t axis, const Expr& group) {
    const Var var = ir::as_var(index);
    if (is_among(var, variables))
      axes.push_back({var, tensor, axis, passes::extent_of(tensor, axis, group), expr->span});
  };
  if (const auto* load = expr.as<ir::Load>()) {
    for (size_t axis = 0; axis < load->indices.size(); ++axis)
      add(load->indices[axis], load->buffer, axis, load->indices[0]);
  } else if (const auto* reduce = expr.as<ir::Reduce>()) {
    if (const auto* walk = std::get_if<ir::Walk>(&reduce->domain))
      add(walk->fixed, walk->pattern, walk->fixed_axis(), {});
  }
}

Axes axes_in(const std::vector<Expr>& roots, const std::vector<Unbound>& variables) {
  Axes axes;
  for (const Expr& root : roots)
    ir::visit_exprs(root, [&](const Expr& expr) { collect_own_axes(expr, variables, axes); });
  return axes;
}

// As the signature spells it, near enough to be recognised.
std::string describe(const Expr& extent, bool nested = false) {
  if (const auto value = ir::as_integer(extent)) return std::to_string(*value);
  if (const Var var = ir::as_var(extent)) return var->name;
  if (const auto* cast = extent.as<ir::Cast>()) return describe(cast->operand, nested);
  if (const auto* load = extent.as<ir::Load>(); load != nullptr && load->indices.size() == 1) {
    return fmt::format("{}[{}]", load->buffer->name, describe(load->indices[0]));
  }
  const auto* binary = extent.as<ir::Binary>();
  if (binary == nullptr || !ir::is_arithmetic(binary->op)) return "...";
  const std::string text = fmt::format("{} {} {}", describe(binary->left, true),
                                       ir::kBinaryOps[binary->op].word, describe(binary->right, true));
  return nested ? "(" + text + ")" : text;
}

std::string describe(const Axis& axis) {
  return fmt::format("axis {} of '{}', of extent {}", axis.number, axis.tensor->name, describe(axis.extent));
}

// From the first group that has an axis for the variable. All of that group's must agree.
Axis agreed_axis(const Unbound& variable, const std::vector<Axes>& groups) {
  for (const Axes& axes : groups) {
    const Axis* first = nullptr;
    for (const Axis& axis : axes) {
      if (axis.var != variable.var) continue;
      if (first == nullptr) first = &axis;
      if (ir::same_expr(first->extent, axis.extent)) continue;
      ir::kernel_error(axis.span,
                       fmt::format("'{}' runs over {}, and over {}; declare them alike, or give '{}' a range",
                                   axis.var->name, describe(*first), describe(axis), axis.var->name));
    }
    if (first != nullptr) return *first;
  }
  const std::string& name = variable.var->name;
  if (name == "true" || name == "false") {
    ir::kernel_error(variable.span,
                     fmt::format("there is no '{}'; write bool({})", name, name == "true" ? 1 : 0));
  }
  if (!variable.suggestion) {
    ir::kernel_error(
        variable.span,
        fmt::format("'{0}' indexes no axis directly, so it needs a domain: for {0} in 0..N", name));
  }
  ir::kernel_error(variable.span,
                   fmt::format("unknown name '{}': nothing declares it, and it indexes no axis directly{}",
                               name, variable.suggestion()));
}

std::set<Var> reduced_in(const std::vector<Expr>& roots) {
  std::set<Var> inner;
  for (const Expr& root : roots) {
    ir::visit_exprs(root, [&](const Expr& expr) {
      if (const auto* reduce = expr.as<ir::Reduce>()) inner.insert(reduce->var);
    });
  }
  return inner;
}

// A ragged extent cannot be used outside the reduction that chooses its group.
void require_known_groups(const Axes& axes, const std::vector<Expr>& roots) {
  const std::set<Var> inner = reduced_in(roots);
  for (const Axis& axis : axes) {
    for (const Var& var : ir::free_vars(axis.extent)) {
      if (!inner.contains(var)) continue;
      ir::kernel_error(
          axis.span,
          fmt::format("'{}' runs over {}, but '{}' is chosen further in; reduce over '{}' outside '{}'",
                      axis.var->name, describe(axis), var->name, var->name, axis.var->name));
    }
  }
}

// ---- The order of the variables

// An access whose stored entries the variables run over.
struct Driver {
  ir::Buffer pattern;
  const ir::Load* access = nullptr;

  Var variable(int axis) const { return ir::as_var(access->indices[axis]); }
  int major_axis() const {
    return ir::kFormats[std::get<ir::Sparse>(pattern->storage).format].levels[0].axis;
  }
};

void add_if_sparse(const Expr& expr, std::vector<Driver>& drivers) {
  const auto* load = expr.as<ir::Load>();
  if (load != nullptr && pattern_of(load->buffer) && !ir::has_coordinate_list(load->buffer))
    drivers.push_back({pattern_of(load->buffer), load});
}

void collect_sparse_factors(const Expr& expr, std::vector<Driver>& drivers) {
  const auto* binary = expr.as<ir::Binary>();
  const auto* unary = expr.as<ir::Unary>();
  const bool product =
      (binary != nullptr && (binary->op == ir::BinaryOp::Mul || binary->op == ir::BinaryOp::Div)) ||
      (unary != nullptr && unary->op == ir::UnaryOp::Negate) || expr.as<ir::Cast>() != nullptr;
  if (product) ir::for_each_child(expr, [&](const Expr& factor) { collect_sparse_factors(factor, drivers); });
  add_if_sparse(expr, drivers);
}

// Binds variables one at a time, each as soon as all that its domain needs is bound.
class Ordering {
 public:
  Ordering(Axes axes, std::vector<Driver> drivers)
      : waiting_(std::move(axes)), drivers_(std::move(drivers)) {}

  std::vector<Binder> run() && {
    while (!waiting_.empty()) {
      if (bind_walk() || bind_major_axis() || bind_range(/*spare_coordinates=*/true) || bind_range(false))
        continue;
      const Axis& axis = waiting_.front();
      ir::kernel_error(axis.span,
                       fmt::format("'{}' runs over {}, which depends on '{}' in turn; write explicit loops",
                                   axis.var->name, describe(axis), axis.var->name));
    }
    return std::move(binders_);
  }

 private:
  const Axis* waiting(const Var& var) const {
    const auto found = std::ranges::find(waiting_, var, &Axis::var);
    return found == waiting_.end() ? nullptr : &*found;
  }

  bool is_known(const Expr& expr) const {
    return std::ranges::none_of(ir::free_vars(expr), [&](const Var& var) { return waiting(var) != nullptr; });
  }

  void bind(const Var& var, ir::Domain domain) {
    binders_.push_back({var, std::move(domain)});
    std::erase_if(waiting_, [&](const Axis& axis) { return axis.var == binders_.back().var; });
  }

  bool bind_whole(const Axis& axis) {
    if (!is_known(axis.extent)) return false;
    bind(axis.var, ir::range(ir::integer(0), axis.extent));
    return true;
  }

  bool bind_walk() {
    for (const Driver& driver : drivers_) {
      for (const int axis : {0, 1}) {
        const Expr& fixed = driver.access->indices[ir::axis_across(axis)];
        if (waiting(driver.variable(axis)) == nullptr || !is_known(fixed)) continue;
        bind(driver.variable(axis), ir::Walk{driver.pattern, axis, fixed});
        return true;
      }
    }
    return false;
  }

  bool bind_major_axis() {
    return std::ranges::any_of(drivers_, [&](const Driver& driver) {
      const bool both_wait = waiting(driver.variable(0)) != nullptr && waiting(driver.variable(1)) != nullptr;
      return both_wait && bind_whole(*waiting(driver.variable(driver.major_axis())));
    });
  }

  // A coordinate of a driver waits its turn if it can, as the `j` of A[rows[r], j] waits for `r`.
  bool bind_range(bool spare_coordinates) {
    for (const Axis& axis : waiting_) {
      const bool coordinate = std::ranges::any_of(drivers_, [&](const Driver& driver) {
        return driver.variable(0) == axis.var || driver.variable(1) == axis.var;
      });
      if (!(coordinate && spare_coordinates) && bind_whole(axis)) return true;
    }
    return false;
  }

  Axes waiting_;
  std::vector<Driver> drivers_;
  std::vector<Binder> binders_;
};

std::vector<Binder> bind_all(const std::vector<Unbound>& variables, const std::vector<Axes>& groups,
                             const std::vector<Expr>& roots, std::vector<Driver> drivers) {
  Axes axes;
  for (const Unbound& variable : variables) axes.push_back(agreed_axis(variable, groups));
  require_known_groups(axes, roots);
  return Ordering(std::move(axes), std::move(drivers)).run();
}

}  // namespace

std::vector<Binder> bind_left_side(const std::vector<Unbound>& variables, const Expr& target,
                                   const Expr& value) {
  if (variables.empty()) return {};
  Axes own;
  collect_own_axes(target, variables, own);
  std::vector<Driver> drivers;
  const std::set<Var> inner = reduced_in({target});
  ir::visit_exprs(target, [&](const Expr& expr) {
    // The entries that a reduction in an index reads are its own to walk.
    if (std::ranges::any_of(ir::free_vars(expr), [&](const Var& var) { return inner.contains(var); })) return;
    const bool is_new = expr.same_as(target) && ir::has_new_pattern(target.as<ir::Load>()->buffer);
    if (!is_new) add_if_sparse(expr, drivers);
  });
  return bind_all(variables, {own, axes_in({target}, variables), axes_in({value}, variables)},
                  {target, value}, std::move(drivers));
}

std::vector<Binder> bind_reduction(const std::vector<Unbound>& variables, ir::ReduceOp op, const Expr& value,
                                   const Expr& filter) {
  std::vector<Driver> drivers;
  if (op == ir::ReduceOp::Sum) collect_sparse_factors(value, drivers);
  return bind_all(variables, {axes_in({value, filter}, variables)}, {value, filter}, std::move(drivers));
}

ir::Stmt free_nest(const std::vector<Binder>& binders, const ir::Stmt& body) {
  // The passes accept free loops only directly around a store. So loops around a filter start as serial, and
  // a later pass frees them where it can. A new pattern's loops are replaced before that, and may stay free.
  const auto* filter = body.as<ir::If>();
  const bool is_serial = filter != nullptr && !ir::has_new_pattern(filter->then_body.as<ir::Store>()->buffer);
  const ir::LoopKind kind = is_serial ? ir::LoopKind::Serial : ir::LoopKind::Free;
  ir::Stmt nest = body;
  for (auto binder = binders.rbegin(); binder != binders.rend(); ++binder) {
    nest = ir::loop(binder->var, binder->domain, kind, nest, body->span);
  }
  return nest;
}

ir::Stmt nest_over(const ir::Buffer& tensor, const ir::Span& span,
                   const std::function<Expr(const std::vector<Expr>&)>& value_at) {
  std::vector<Unbound> variables;
  std::vector<Expr> indices;
  for (size_t axis = 0; axis < tensor->shape.size(); ++axis) {
    variables.push_back({ir::make_var(fmt::format("{}_{}", tensor->name, axis)), span});
    indices.push_back(ir::ref(variables.back().var));
  }
  const Expr element = ir::load(tensor, indices, span);
  return free_nest(bind_left_side(variables, element, element),
                   ir::store(tensor, indices, value_at(indices), span));
}

}  // namespace sparloom::lang
