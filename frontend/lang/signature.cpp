#include "frontend/lang/signature.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/lang/limits.h"
#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::lang {
namespace {

using ir::BinaryOp;
using ir::Expr;
using Kind = syntax::Parameter::Kind;

// `base + offset`. The base of a constant is null.
struct Shifted {
  Expr base;
  int64_t offset = 0;
};

Shifted as_shifted(const Expr& expr) {
  if (const auto value = ir::as_integer(expr)) return {{}, *value};
  const auto* sum = expr.as<ir::Binary>();
  const auto offset = sum != nullptr && sum->op == BinaryOp::Add ? ir::as_integer(sum->right) : std::nullopt;
  return offset ? Shifted{sum->left, *offset} : Shifted{expr, 0};
}

// One spelling for `1 + M` and `M + 1`. The host works extents out, so their sums need not wrap.
Expr normalise(const Expr& extent) {
  return ir::rewrite_exprs(extent, [](const Expr& expr) {
    const auto* node = expr.as<ir::Binary>();
    if (node == nullptr || !ir::is_ring(node->op) || expr->type != ir::Type::I64) return expr;
    const bool swap = node->op != BinaryOp::Sub && is_constant(node->left);
    return swap ? ir::binary(node->op, node->right, node->left)
                : ir::binary(node->op, node->left, node->right);
  });
}

class SignatureChecker {
 public:
  SignatureChecker(Context& context, ir::Program& program) : context_(context), program_(program) {}

  // `like` and ragged tensors come last, so that they may name any other parameter.
  void run(const std::vector<syntax::Parameter>& parameters) {
    for (const syntax::Parameter& parameter : parameters) {
      if (kinds_.emplace(parameter.name.text, parameter.kind).second) continue;
      const auto is_namesake = [&](const auto& other) { return other.name.text == parameter.name.text; };
      declared_twice(parameter.name, std::ranges::find_if(parameters, is_namesake)->name.span);
    }
    program_.parameters.resize(parameters.size());
    for (const bool dependent : {false, true}) {
      for (size_t at = 0; at < parameters.size(); ++at) {
        const syntax::Parameter& parameter = parameters[at];
        if ((parameter.kind == Kind::Like || parameter.kind == Kind::Ragged) != dependent) continue;
        program_.parameters[at] = parameter.kind == Kind::Scalar ? scalar(parameter) : tensor(parameter);
        context_.budget.end_statement(parameter.name.span);
      }
    }
  }

  ir::Buffer temporary(const syntax::Parameter& declared) {
    const auto& [name, span, origin] = declared.name;
    if (declared.kind == Kind::Scalar) {
      ir::kernel_error(span,
                       fmt::format("a 'temp' is a tensor; give '{0}' a shape, such as [] or [N], or write "
                                   "'local {0}'",
                                   name));
    }
    for (const ir::Parameter& parameter : program_.parameters) {
      const bool is_matrix =
          parameter.tensor && std::holds_alternative<ir::Sparse>(parameter.tensor->storage);
      kinds_[parameter.name] = is_matrix ? Kind::Sparse : Kind::Dense;
    }
    syntax::Parameter written = declared;
    written.role = ir::Role::Output;
    ir::Buffer buffer = make_tensor(written);
    const auto has_same_blocks = [&](const ir::Parameter& other) {
      return other.tensor && ir::have_same_blocks(*other.tensor, *buffer);
    };
    if (declared.kind == Kind::Ragged && std::ranges::none_of(program_.parameters, has_same_blocks))
      ir::kernel_error(span, fmt::format("ragged '{}' must have the extents of a ragged parameter", name));
    return buffer;
  }

 private:
  ir::Parameter scalar(const syntax::Parameter& parameter) {
    const auto& [name, span, origin] = parameter.name;
    const ir::Type type = context_.resolve(parameter.type);
    if (parameter.role != ir::Role::Input) {
      ir::kernel_error(span, fmt::format("'{}' is passed by value and cannot be written; declare it as {}[]",
                                         name, ir::name_of(type)));
    }
    // No variable is a half, so it arrives as f32 and is rounded where it is used.
    const ir::Var var = ir::make_var(name, ir::compute_type(type));
    context_.scopes.declare(parameter.name, typed(ir::cast(type, ir::ref(var)), span));
    return {.name = name, .scalar = var, .span = span};
  }

  ir::Parameter tensor(const syntax::Parameter& parameter) {
    const ir::Buffer buffer = make_tensor(parameter);
    context_.scopes.declare(parameter.name, Tensor{buffer, parameter.role != ir::Role::Input});
    return {.name = buffer->name, .role = parameter.role, .tensor = buffer, .span = buffer->span};
  }

  ir::Buffer make_tensor(const syntax::Parameter& parameter) {
    const auto& [name, span, origin] = parameter.name;
    ir::BufferNode node = {.name = name, .type = context_.resolve(parameter.type), .span = span};
    if (parameter.kind == Kind::Sparse) node.storage = sparse_storage(parameter);
    if (parameter.kind == Kind::Like) {
      const ir::Buffer pattern = pattern_named(parameter.related);
      node.storage = ir::Like{pattern};
      node.shape = pattern->shape;
      // Its array has an axis for the blocks, besides the two within one.
      if (ir::sparse_of(pattern)->format == ir::SparseFormat::Bsr)
        require_rank(parameter.name, 1 + node.shape.size() + parameter.shape.size());
    }
    require_rank(parameter.name, node.shape.size() + parameter.shape.size());
    if (parameter.kind == Kind::Ragged) {
      ragged_shape(parameter, node);
    } else {
      for (const syntax::Expr& expr : parameter.shape) node.shape.push_back(extent(expr, {}));
    }
    return ir::make_buffer(std::move(node));
  }

  static ir::Sparse sparse_storage(const syntax::Parameter& parameter) {
    const auto& [name, span, origin] = parameter.name;
    ir::Sparse sparse = parameter.sparse;
    sparse.is_new = parameter.role == ir::Role::Output;
    const bool takes_any_rank = sparse.format == ir::SparseFormat::Coo && !sparse.is_new;
    if (parameter.shape.empty() || (parameter.shape.size() != 2 && !takes_any_rank)) {
      ir::kernel_error(span, fmt::format("sparse '{}' must have 2 axes, not {}; only a coo input has 1 to {}",
                                         name, parameter.shape.size(), kMaxAxes));
    }
    if (parameter.shape.size() != 2 && !sparse.has_values) {
      ir::kernel_error(
          span, fmt::format("'{}' has no rows or columns to walk, so it needs values, as in coo<f32>", name));
    }
    if (parameter.role != ir::Role::Input && !sparse.has_values) {
      ir::kernel_error(
          span,
          fmt::format("'{}' is a pattern, which cannot be written; give it an element type, as in csr<bool>",
                      name));
    }
    if (sparse.format == ir::SparseFormat::Bsr && sparse.is_new)
      ir::kernel_error(span, fmt::format("a new pattern is csr, csc or coo, so '{}' cannot be bsr", name));
    if (std::ranges::min(sparse.block) < 1 || std::ranges::max(sparse.block) > kMaxBlockSide) {
      ir::kernel_error(span,
                       fmt::format("a block of '{}' has from 1 to {} rows and columns", name, kMaxBlockSide));
    }
    return sparse;
  }

  ir::Buffer pattern_named(const syntax::Name& name) const {
    const auto kind = kinds_.find(name.text);
    if (kind == kinds_.end()) find_symbol(context_.scopes, name);
    if (kind == kinds_.end() || kind->second != Kind::Sparse) {
      ir::kernel_error(name.span, fmt::format("'like' takes a sparse input, and '{}' is not one", name.text));
    }
    const ir::Buffer& pattern =
        std::ranges::find(program_.parameters, name.text, &ir::Parameter::name)->tensor;
    if (ir::has_new_pattern(pattern)) {
      ir::kernel_error(name.span,
                       fmt::format("'like' takes a sparse input, and the pattern of '{}' is new; declare a "
                                   "second sparse matrix",
                                   name.text));
    }
    return pattern;
  }

  // The variable of a ragged tensor's groups, and their number.
  struct Groups {
    syntax::Name name;
    ir::Var var;
    Expr count;
  };

  void ragged_shape(const syntax::Parameter& parameter, ir::BufferNode& node) {
    if (parameter.shape.size() < 2) {
      ir::kernel_error(
          node.span,
          fmt::format("ragged '{}' needs an axis after its groups, as in f32[g: G, m[g]]", node.name));
    }
    const Groups groups = {parameter.related, ir::make_var(parameter.related.text),
                           extent(parameter.shape[0], {})};
    node.storage = ir::Ragged{groups.var};
    node.shape = {groups.count};
    for (size_t axis = 1; axis < parameter.shape.size(); ++axis)
      node.shape.push_back(extent(parameter.shape[axis], groups));
  }

  Expr extent(const syntax::Expr& expr, const Groups& groups) {
    ExpressionChecker checker(context_);
    Expr result;
    {
      const Scopes::Inner scope(context_.scopes);
      if (groups.var) context_.scopes.declare(groups.name, Value{ir::ref(groups.var)});
      context_.in_signature = true;
      result = ir::substitute(as_index(checker.check(expr), "an extent"), context_.size_lets);
      context_.in_signature = false;
    }
    std::map<ir::Var, Expr> sizes;
    for (const Unbound& unbound : checker.take_variables())
      sizes[unbound.var] = ir::ref(declare_size(unbound));
    ir::visit_exprs(result, [&](const Expr& node) {
      if (!sizes.contains(ir::as_var(node))) require_allowed(node, groups);
    });
    result = normalise(ir::substitute(result, sizes));
    if (ir::as_integer(result).value_or(0) < 0) ir::kernel_error(expr->span, "an extent cannot be negative");
    return result;
  }

  [[noreturn]] static void parameter_as_size(const std::string& name, const ir::Span& span) {
    ir::kernel_error(
        span, fmt::format("'{}' is a parameter and cannot also be a size; a size needs no declaration, and "
                          "one that no tensor fixes is passed by its name",
                          name));
  }

  ir::Var declare_size(const Unbound& unbound) {
    const std::string& name = unbound.var->name;
    if (kinds_.contains(name)) parameter_as_size(name, unbound.span);
    // A `temp` in an earlier block may have named it.
    const auto known = std::ranges::find(program_.sizes, name, &ir::VarNode::name);
    const ir::Var size = known != program_.sizes.end()
                             ? *known
                             : program_.sizes.emplace_back(ir::make_var(
                                   {.name = name, .range = {0, std::numeric_limits<int64_t>::max()}}));
    context_.scopes.declare({name, unbound.span, unbound.origin}, Value{ir::ref(size)});
    context_.note_counter(size);
    return size;
  }

  // The host must be able to work an extent out, with no chance of a fault.
  void require_allowed(const Expr& node, const Groups& groups) const {
    if (const ir::Var var = ir::as_var(node)) {
      if (var == groups.var || std::ranges::count(program_.sizes, var) > 0) return;
      if (kinds_.contains(var->name)) parameter_as_size(var->name, node->span);
      ir::kernel_error(node->span,
                       fmt::format("'{}' is known only while the kernel runs, and an extent is made of "
                                   "sizes; give the most that it can be",
                                   var->name));
    } else if (const auto* load = node.as<ir::Load>()) {
      require_table(*load, groups, node->span);
    } else if (const auto* binary = node.as<ir::Binary>();
               binary != nullptr &&
               (ir::is_arithmetic(binary->op) || ir::family_of(binary->op) == ir::Family::Extremum)) {
      if (ir::is_division(binary->op) && ir::as_integer(binary->right).value_or(0) <= 0) {
        ir::kernel_error(node->span, "an extent may be divided only by a positive constant");
      }
    } else if (ir::is_float(node->type) || (!is_constant(node) && node.as<ir::Cast>() == nullptr)) {
      ir::kernel_error(node->span, "an extent is made of sizes, integers, + - * / %, min, max and ceil_div");
    }
  }

  void require_table(const ir::Load& load, const Groups& groups, const ir::Span& span) const {
    const ir::Buffer& table = load.buffer;
    if (!groups.var)
      ir::kernel_error(span, "only the later axes of a ragged tensor may read a tensor: f32[g: G, m[g]]");
    const auto parameter = std::ranges::find(program_.parameters, table, &ir::Parameter::tensor);
    if (parameter == program_.parameters.end() || parameter->role != ir::Role::Input ||
        !ir::is_integer(table->type) || !std::holds_alternative<ir::Dense>(table->storage) ||
        table->shape.size() != 1) {
      ir::kernel_error(span,
                       fmt::format("'{}' gives ragged extents, so it must be a dense integer input of rank 1",
                                   table->name));
    }
    const Shifted index = as_shifted(normalise(load.indices[0]));
    const Shifted count = as_shifted(groups.count);
    const Shifted length = as_shifted(table->shape[0]);
    int64_t spare = 0;
    if (ir::as_var(index.base) != groups.var || index.offset < 0 || !ir::same_expr(count.base, length.base) ||
        __builtin_sub_overflow(length.offset, count.offset, &spare) || index.offset > spare) {
      ir::kernel_error(
          span, fmt::format("'{0}' must have an element for each group: {0}[{1}] needs the groups' own "
                            "extent, and {0}[{1} + 1] one more",
                            table->name, groups.name.text));
    }
  }

  Context& context_;
  ir::Program& program_;
  std::unordered_map<std::string, Kind> kinds_;
};

}  // namespace

void check_signature(const std::vector<syntax::Parameter>& parameters, Context& context,
                     ir::Program& program) {
  SignatureChecker(context, program).run(parameters);
}

ir::Buffer check_temporary(const syntax::Parameter& tensor, Context& context, ir::Program& program) {
  return SignatureChecker(context, program).temporary(tensor);
}

void require_rank(const syntax::Name& tensor, size_t rank) {
  if (rank <= kMaxAxes) return;
  ir::kernel_error(tensor.span,
                   fmt::format("'{}' has {} axes, and the limit is {}", tensor.text, rank, kMaxAxes));
}

}  // namespace sparloom::lang
