#include "passes/gradient/versions.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/gradient/keeper.h"
#include "passes/graph/graph.h"
#include "passes/graph/shared_updates.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

// What the loop only writes, in a way whose result does not depend on how its statements are interleaved.
std::set<Buffer> only_written_in(const Stmt& loop) {
  std::map<Buffer, std::vector<StoreOp>> ops;
  visit_stmts(loop, [&](const Stmt& stmt) {
    if (const auto* node = stmt.as<Store>()) ops[node->buffer].push_back(node->op);
  });
  for (const Access& access : accesses_of(loop)) {
    if (!access.writes) ops.erase(access.buffer);
  }
  std::set<Buffer> found;
  for (const auto& [buffer, used] : ops) {
    const bool is_one_op = std::ranges::count(used, used[0]) == std::ssize(used);
    if (used[0] == StoreOp::Assign ? used.size() == 1 && buffer->space == Space::Global : is_one_op)
      found.insert(buffer);
  }
  return found;
}

bool never_meet(const Formula& left, const Formula& right) {
  for (size_t axis = 0; axis < left.store.indices.size(); ++axis) {
    const auto ours = as_integer(left.store.indices[axis]);
    const auto theirs = as_integer(right.store.indices[axis]);
    if (ours && theirs && *ours != *theirs) return true;
  }
  // The two arms of a branch.
  if (left.context.size() != right.context.size() || !same_exprs(left.store.indices, right.store.indices))
    return false;
  Context flipped = left.context;
  for (size_t at = 0; at < flipped.size(); ++at) {
    if (flipped[at].var || right.context[at].var ||
        !are_opposites(flipped[at].condition, right.context[at].condition))
      continue;
    flipped[at] = right.context[at];
    return same_context(flipped, right.context) && stores_each_cell_once(left);
  }
  return false;
}

bool can_join(const Version& version, const Formula& formula) {
  const auto all = [&](const auto& test) { return std::ranges::all_of(version.formulas, test); };
  const StoreOp op = formula.store.op;
  if (op == StoreOp::Assign)
    return all(
        [&](const Formula& earlier) { return earlier.store.op == op && never_meet(earlier, formula); });
  return all([&](const Formula& earlier) {
    return earlier.store.op == op || (op == StoreOp::Add && earlier.store.op == StoreOp::Assign);
  });
}

class Versioner {
 public:
  Versioner(const Program& program, Variables& variables, Names& names)
      : variables_(variables), names_(names), ranges_(ranges_of(program.body)) {
    for (const Parameter& parameter : program.parameters) {
      if (parameter.role == Role::Output) start(parameter.tensor, {});
      if (parameter.role != Role::Input) results_.push_back(parameter.tensor);
    }
  }

  Versions run(const Stmt& body) && {
    add(rewrite_stmts(body, [](const Stmt& stmt) {
      const auto* node = stmt.as<Store>();
      return node != nullptr && !is_half(node->buffer->type) ? make_stmt(as_update(*node), stmt->span) : stmt;
    }));
    Versions versions;
    for (const Buffer& result : results_) {
      if (!current_.contains(result)) start(result, result);
      versions.last[result] = current_.at(result);
    }
    versions.all = std::move(versions_);
    return versions;
  }

 private:
  // A scalar local, and how many frames were around its declaration.
  struct Scalar {
    Expr value;
    size_t depth = 0;
  };

  void add(const Stmt& stmt) {
    const Span& span = stmt->span;
    match(
        stmt, [&](const Let& node) { values_[node.var] = named(resolved(node.value, span), node.var->name); },
        [&](const Allocate& node) { declare(node.buffer, span); },
        [&](const Store& node) { write(node, span); }, [&](const For& node) { add_loop(node, stmt); },
        [&](const If& node) {
          const Expr condition = resolved(node.condition, span);
          add_inside({.condition = condition}, node.then_body);
          if (node.else_body) add_inside({.condition = negation(condition)}, node.else_body);
        },
        [&](const Block& node) {
          std::ranges::for_each(node.statements, [&](const Stmt& each) { add(each); });
        },
        [&](const While&) { refuse(span, "the number of turns of a 'while' is not known beforehand"); },
        [&](const FetchAdd&) {
          refuse(span, "what 'fetch_add' gives depends on the order of the iterations");
        },
        [](const auto& /*barrier*/) {});
  }

  void add_inside(const Frame& frame, const Stmt& body) {
    context_.push_back(frame);
    add(body);
    context_.pop_back();
  }

  void add_loop(const For& node, const Stmt& stmt) {
    visit_stmts(node.body, [&](const Stmt& inner) {
      const auto* memory = inner.as<Allocate>();
      if (inner.as<While>() != nullptr || inner.as<FetchAdd>() != nullptr ||
          (memory != nullptr && memory->buffer->space == Space::Shared))
        add(inner);  // each has a refusal of its own
    });
    if (node.kind != LoopKind::Free && !has_independent_iterations(node, ranges_) &&
        !freed_by_sharing(stmt, only_written_in(stmt), ranges_)) {
      refuse(stmt->span,
             fmt::format("an iteration of the loop over '{}' may use a cell that another writes; write "
                         "it as a reduction, or give each iteration cells of its own",
                         node.var->name));
    }
    Frame frame =
        map_exprs({node.var, node.domain}, [&](const Expr& expr) { return resolved(expr, stmt->span); });
    frame.var = variables_.over(frame.domain, node.var->name, context_);
    values_[node.var] = ref(frame.var);
    add_inside(frame, node.body);
  }

  void declare(const Buffer& buffer, const Span& span) {
    if (buffer->space == Space::Shared) refuse(span, "threads exchange values through a 'shared' array");
    if (buffer->space == Space::Global) {
      start(buffer, {});
    } else if (buffer->shape.empty()) {
      scalars_[buffer] = {number(0, buffer->type), context_.size()};
    } else {
      Context loops = context_;
      std::erase_if(loops, [](const Frame& frame) { return !frame.var; });
      const Expr cell = cell_for(buffer->name, buffer->type, loops, context_, {}, buffer->shape);
      if (!cell) {
        refuse(span,
               fmt::format("the local array '{}' would have to be kept for each iteration of loops whose "
                           "lengths come from data; use 'let {}[...]', or a 'temp'",
                           buffer->name, buffer->name));
      }
      arrays_[buffer] = *cell.as<Load>();
      start(cell.as<Load>()->buffer, {});
    }
  }

  // The tensor and the indices that stand for a cell.
  Load located(const Buffer& buffer, const std::vector<Expr>& indices) const {
    const auto array = arrays_.find(buffer);
    if (array == arrays_.end()) return {buffer, indices};
    Load cell = array->second;
    cell.indices.insert(cell.indices.end(), indices.begin(), indices.end());
    return cell;
  }

  Expr resolved(const Expr& root, const Span& span) {
    Expr result = rewrite_exprs(root, [&](const Expr& expr) {
      if (const auto value = values_.find(as_var(expr)); value != values_.end()) return value->second;
      const auto* read = expr.as<Load>();
      if (read == nullptr) return expr;
      if (const auto scalar = scalars_.find(read->buffer); scalar != scalars_.end())
        return scalar->second.value;
      Load cell = located(read->buffer, read->indices);
      if (const auto version = current_.find(cell.buffer); version != current_.end())
        cell.buffer = version->second;
      read_.insert(cell.buffer);
      return load(cell.buffer, cell.indices, expr->span);
    });
    require_modest(result, span);
    return result;
  }

  Expr named(const Expr& value, const std::string& name) {
    if (value->span.line > 0) names_.emplace(std::pair(value->span.line, value->span.column), name);
    return value;
  }

  void write_scalar(const Store& node, const Expr& value, const Span& span) {
    Scalar& scalar = scalars_.at(node.buffer);
    const Context inner(context_.begin() + static_cast<ptrdiff_t>(scalar.depth), context_.end());
    Expr result = value;
    if (node.op == StoreOp::Assign) {
      Expr condition = boolean(true);
      for (const Frame& frame : inner) {
        if (frame.var) refuse(span, fmt::format("each iteration overwrites '{}'", node.buffer->name));
        condition = both(condition, frame.condition);
      }
      result = select(condition, value, scalar.value);
    } else {
      const ReduceOp op = reduction_for(node.op);
      const Type type = is_float(value->type) ? value->type : Type::I64;
      const Expr before = cast(type, scalar.value);
      result = reduction(op, inner, cast(type, value));
      result = make_expr(result->node, type, span);
      if (!same_expr(before, identity_of(op, type)))
        result = binary(kStoreOps[node.op].combines, before, result, !is_float(type));
    }
    scalar.value = named(cast(node.buffer->type, result), node.buffer->name);
    require_modest(scalar.value, span);
  }

  void write(const Store& node, const Span& span) {
    const Expr value = resolved(node.value, span);
    if (scalars_.contains(node.buffer)) return write_scalar(node, value, span);
    std::vector<Expr> indices = node.indices;
    for (Expr& index : indices) index = resolved(index, span);
    const Load cell = located(node.buffer, indices);
    Formula formula = {context_, {cell.buffer, cell.indices, value, node.op}, span};
    const Buffer source = node.op == StoreOp::Assign ? source_of_copy(formula) : Buffer();
    if (source && source->type == cell.buffer->type && std::ranges::count(results_, cell.buffer) == 0) {
      current_[cell.buffer] = source;
      return;
    }
    Version& version = version_for(formula);
    formula.store.buffer = version.tensor;
    version.formulas.push_back(std::move(formula));
  }

  Version& version_for(const Formula& formula) {
    const Buffer& tensor = formula.store.buffer;
    const Buffer before = current_.contains(tensor) ? current_.at(tensor) : tensor;
    if (formula.store.op == StoreOp::Assign && stores_every_cell_once(formula)) return start(tensor, {});
    const auto found = std::ranges::find(versions_, before, &Version::tensor);
    if (found == versions_.end() || read_.contains(before) || !can_join(*found, formula))
      return start(tensor, before);
    // The formula may read versions that were started after it.
    std::rotate(found, found + 1, versions_.end());
    return versions_.back();
  }

  Version& start(const Buffer& tensor, const Buffer& base) {
    current_[tensor] = tensor_like(tensor, tensor->name, tensor->type);
    return versions_.emplace_back(current_[tensor], base);
  }

  Variables& variables_;
  Names& names_;
  Ranges ranges_;
  std::vector<Buffer> results_;
  Context context_;
  std::map<Var, Expr> values_;
  std::map<Buffer, Scalar> scalars_;
  std::map<Buffer, Load> arrays_;  // each local array's tensor, and the indices that come before its own
  std::map<Buffer, Buffer> current_;
  std::set<Buffer> read_;
  std::vector<Version> versions_;
};

}  // namespace

Versions versions_of(const Program& program, Variables& variables, Names& names) {
  return Versioner(program, variables, names).run(program.body);
}

void require_modest(const Expr& expr, const Span& span) {
  constexpr int kMostNodes = 20'000;
  constexpr int kMostDepth = 400;
  int nodes = 0;
  const std::function<void(const Expr&, int)> visit = [&](const Expr& node, int depth) {
    if (++nodes > kMostNodes || depth > kMostDepth)
      refuse(span,
             "with its lets written out, an expression grows too large; store a part of it in a 'temp'");
    for_each_child(node, [&](const Expr& child) { visit(child, depth + 1); });
  };
  visit(expr, 0);
}

void refuse(const Span& span, std::string_view reason) {
  kernel_error(span, fmt::format("this cannot be differentiated: {}", reason));
}

}  // namespace sparloom::passes::gradient
