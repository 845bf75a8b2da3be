#include "frontend/driver/call/sizes.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/driver/call/layout.h"
#include "ir/build.h"
#include "ir/text/print.h"
#include "ir/traverse.h"
#include "runtime/inspect/tables.h"

namespace sparloom::driver {
namespace {

// A declared extent, and what the argument has there.
struct Equation {
  const ir::Expr* declared = nullptr;
  int64_t actual = 0;
  int parameter = 0;
  size_t axis = 0;
};

// A view of values starts with an axis for the entries, and two more if those are blocks.
size_t entry_axes(const Parameter& parameter) {
  return parameter.kind == Parameter::Kind::dense ? 0 : 1 + parameter.block.size();
}

// The declared axis that a later axis of the view stands for.
size_t declared_axis(const Signature& signature, int parameter, size_t axis) {
  const int pattern = signature.pattern_of[parameter];
  return pattern >= 0
             ? axis + signature.parameters[pattern].axes - entry_axes(signature.parameters[parameter])
             : axis;
}

std::vector<Equation> equations_of(const Signature& signature, const Binding& binding) {
  std::vector<Equation> equations;
  equations.reserve(2 * binding.parameters.size());
  for (int at = 0; at < signature.count(); ++at) {
    const Bound& bound = binding.parameters[at];
    const Parameter::Kind kind = signature.parameters[at].kind;
    if (!bound.given || kind == Parameter::Kind::scalar || kind == Parameter::Kind::ragged) continue;
    const std::vector<ir::Expr>& shape = signature.program.parameters[at].tensor->shape;
    if (signature.is_matrix(at)) {
      for (size_t axis = 0; axis < bound.shape.size(); ++axis)
        equations.push_back({&shape[axis], bound.shape[axis], at, axis});
      continue;
    }
    for (size_t axis = entry_axes(signature.parameters[at]); axis < bound.values.shape.size(); ++axis) {
      equations.push_back({&shape[declared_axis(signature, at, axis)], bound.values.shape[axis], at, axis});
    }
  }
  return equations;
}

class Solver {
 public:
  Solver(const Signature& signature, Binding& binding)
      : signature_(signature),
        binding_(binding),
        equations_(equations_of(signature, binding)),
        origins_(binding.sizes.size()) {}

  void solve() {
    for (size_t at = 0; at < binding_.sizes.size(); ++at) {
      if (binding_.sizes[at]) values()[signature_.program.sizes[at]] = *binding_.sizes[at];
    }
    for (const Equation& equation : equations_) {
      const int size = open_size(ir::as_var(*equation.declared));
      if (size >= 0) fix(size, equation.actual, equation);
    }
    while (!is_solved() &&
           std::ranges::any_of(equations_, [&](const Equation& equation) { return invert(equation); })) {
    }
    for (const Equation& equation : equations_) check(equation);
  }

 private:
  std::map<ir::Var, int64_t>& values() { return binding_.environment.values; }
  bool is_solved() const { return std::ranges::count(binding_.sizes, std::optional<int64_t>()) == 0; }

  int size_number(const ir::Var& var) const {
    const std::vector<ir::Var>& sizes = signature_.program.sizes;
    const auto found = std::ranges::find(sizes, var);
    return found == sizes.end() ? -1 : static_cast<int>(found - sizes.begin());
  }
  int open_size(const ir::Var& var) const {
    const int size = size_number(var);
    return size >= 0 && !binding_.sizes[size] ? size : -1;
  }

  void fix(int size, int64_t value, const Equation& origin) {
    binding_.sizes[size] = value;
    values()[signature_.program.sizes[size]] = value;
    origins_[size] = &origin;
  }

  // Solves for the one open size of an extent such as `M + 1`.
  bool invert(const Equation& equation) {
    std::set<ir::Var> open = ir::free_vars(*equation.declared);
    std::erase_if(open, [&](const ir::Var& var) { return values().contains(var); });
    if (open.size() != 1) return false;
    const ir::Var& var = *open.begin();
    if (open_size(var) < 0 || !is_linear(*equation.declared, var)) return false;

    ir::Environment trial = binding_.environment;
    const std::optional<int64_t> value =
        solve_linear(signature_, equation.parameter, equation.axis, equation.actual, size_number(var), trial);
    if (value) fix(size_number(var), *value, equation);
    return value.has_value();
  }

  std::string origin_of(const ir::Var& var) const {
    const int size = size_number(var);
    const Equation* origin = size >= 0 ? origins_[size] : nullptr;
    if (origin == nullptr) return "as given";
    return fmt::format("from axis {} of '{}'", origin->axis, signature_.parameters[origin->parameter].name);
  }

  void check(const Equation& equation) {
    const ir::Expr& declared = *equation.declared;
    if (!is_known(declared, binding_.environment)) return;
    const std::optional<int64_t> expected = inspect::evaluate_exactly(declared, binding_.environment);
    if (expected == equation.actual) return;

    std::string fault = fmt::format("has extent {} on axis {}, but ", equation.actual, equation.axis);
    const std::string text = ir::print(declared);
    if (const ir::Var var = ir::as_var(declared)) {
      fault += fmt::format("{} is {}, {}", var->name, values()[var], origin_of(var));
    } else if (ir::as_integer(declared)) {
      fault += fmt::format("it is declared as {}", text);
    } else {
      fault += expected ? fmt::format("{} is {}", text, *expected) : text + " overflows";
      for (const ir::Var& used : ir::free_vars(declared)) {
        fault += fmt::format("; {} is {}, {}", used->name, values()[used], origin_of(used));
      }
    }
    signature_.refuse(equation.parameter, fault);
  }

  const Signature& signature_;
  Binding& binding_;
  std::vector<Equation> equations_;
  std::vector<const Equation*> origins_;
};

void check_entry_counts(const Signature& signature, const Binding& binding) {
  for (int at = 0; at < signature.count(); ++at) {
    const int pattern = signature.pattern_of[at];
    if (pattern < 0 || !binding.parameters[at].given || !binding.parameters[pattern].given) continue;
    const int64_t length = binding.parameters[at].values.shape[0];
    const int64_t entries = binding.parameters[pattern].indices.shape[0];
    if (length != entries) {
      signature.refuse(at, fmt::format("has extent {} on axis 0, but it is like '{}', which has {} entries",
                                       length, signature.parameters[pattern].name, entries));
    }
  }
}

int64_t extent_of(const Signature& signature, const Binding& binding, int parameter,
                  const ir::Expr& declared) {
  for (const ir::Var& var : ir::free_vars(declared)) {
    if (!binding.environment.values.contains(var)) refuse_open_size(signature, var);
  }
  const std::optional<int64_t> extent = inspect::evaluate_exactly(declared, binding.environment);
  if (!extent) signature.refuse(parameter, fmt::format("is too large: {} overflows", ir::print(declared)));
  return *extent;
}

}  // namespace

void solve_sizes(const Signature& signature, Binding& binding) {
  Solver(signature, binding).solve();
  check_entry_counts(signature, binding);
}

bool is_linear(const ir::Expr& expr, const ir::Var& var) {
  if (!ir::uses(expr, var) || ir::as_var(expr) == var) return true;
  if (const auto* unary = expr.as<ir::Unary>()) {
    return unary->op == ir::UnaryOp::Negate && is_linear(unary->operand, var);
  }
  const auto* node = expr.as<ir::Binary>();
  if (node == nullptr || !is_linear(node->left, var) || !is_linear(node->right, var)) return false;
  return node->op == ir::BinaryOp::Add || node->op == ir::BinaryOp::Sub ||
         (node->op == ir::BinaryOp::Mul && !(ir::uses(node->left, var) && ir::uses(node->right, var)));
}

const ir::Expr& declared_extent(const Signature& signature, int parameter, size_t axis) {
  return signature.program.parameters[parameter].tensor->shape[declared_axis(signature, parameter, axis)];
}

std::optional<int64_t> solve_linear(const Signature& signature, int parameter, size_t axis, int64_t extent,
                                    int size, ir::Environment& environment) {
  const ir::Expr& declared = declared_extent(signature, parameter, axis);
  const ir::Var& var = signature.program.sizes[size];
  if (declared.as<ir::VarRef>() != nullptr) return extent;
  environment.values[var] = 0;
  const std::optional<int64_t> base = inspect::evaluate_exactly(declared, environment);
  environment.values[var] = 1;
  const std::optional<int64_t> next = inspect::evaluate_exactly(declared, environment);
  if (!base || !next || *base == *next) return {};
  const __int128 slope = static_cast<__int128>(*next) - *base;
  const __int128 rise = static_cast<__int128>(extent) - *base;
  if (rise % slope != 0 || rise / slope < 0 || rise / slope > kLargestCount) {
    signature.refuse(parameter, fmt::format("has extent {} on axis {}, and no size {} makes {} equal to that",
                                            extent, axis, var->name, ir::print(declared)));
  }
  return static_cast<int64_t>(rise / slope);
}

bool is_known(const ir::Expr& expr, const ir::Environment& environment) {
  if (const auto* plain = expr.as<ir::VarRef>()) return environment.values.contains(plain->var);
  return std::ranges::all_of(ir::free_vars(expr),
                             [&](const ir::Var& var) { return environment.values.contains(var); });
}

Extents view_shape(const Signature& signature, const Binding& binding, int parameter) {
  const Parameter& declared = signature.parameters[parameter];
  DenseView view = {.type = declared.type};
  if (const int pattern = signature.is_matrix(parameter) ? parameter : signature.pattern_of[parameter];
      pattern >= 0) {
    if (signature.is_new(pattern))
      signature.refuse(pattern, "gets a new pattern, so only a call or a plan can tell its entries");
    if (!binding.parameters[pattern].given) signature.refuse(pattern, "has no argument");
    view.shape.push_back(binding.parameters[pattern].indices.shape[0]);
    for (const int64_t side : declared.block) view.shape.push_back(side);
  }
  const std::vector<ir::Expr>& shape = signature.program.parameters[parameter].tensor->shape;
  while (std::ssize(view.shape) < declared.rank) {
    const ir::Expr& extent = shape[declared_axis(signature, parameter, view.shape.size())];
    view.shape.push_back(extent_of(signature, binding, parameter, extent));
  }
  if (const std::string fault = layout_fault(view); !fault.empty()) signature.refuse(parameter, fault);
  return view.shape;
}

Extents declared_shape(const Signature& signature, const Binding& binding, int parameter) {
  Extents shape;
  for (const ir::Expr& declared : signature.program.parameters[parameter].tensor->shape) {
    const int64_t extent = extent_of(signature, binding, parameter, declared);
    if (extent < 0) signature.refuse(parameter, fmt::format("would have the negative extent {}", extent));
    shape.push_back(extent);
  }
  return shape;
}

void refuse_open_size(const Signature& signature, const ir::Var& var) {
  if (const int parameter = signature.find_parameter(var->name); parameter >= 0) {
    signature.refuse(parameter, "has no argument, and a shape depends on it");
  }
  throw ir::UserError(
      ir::ErrorKind::Argument, signature.program.span,
      fmt::format("no argument fixes the size {0}; pass a tensor that has it, or {0} itself", var->name));
}

}  // namespace sparloom::driver
