#include "frontend/lang/snapshots.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::lang {
namespace {

using ir::Expr;

ir::Stmt copying_nest(const ir::Buffer& copy, const ir::Buffer& original, const ir::Span& span) {
  return nest_over(copy, span,
                   [&](const std::vector<Expr>& indices) { return ir::load(original, indices, span); });
}

// Of this one node. A walk reads a pattern that statements can change.
ir::Buffer tensor_read_by(const Expr& node) {
  if (const auto* load = node.as<ir::Load>()) return load->buffer;
  const auto* reduce = node.as<ir::Reduce>();
  const auto* walk = reduce != nullptr ? std::get_if<ir::Walk>(&reduce->domain) : nullptr;
  return walk != nullptr && ir::has_new_pattern(walk->pattern) ? walk->pattern : ir::Buffer();
}

// Whether `index` is `var` plus or minus something that stays the same throughout the nest.
bool tells_apart(const Expr& index, const ir::Var& var, const std::vector<Binder>& binders) {
  const auto* binary = index.as<ir::Binary>();
  if (binary == nullptr) return ir::as_var(index) == var;
  if (binary->op != ir::BinaryOp::Add && binary->op != ir::BinaryOp::Sub) return false;
  const auto invariant = [&](const Expr& expr) {
    return std::ranges::none_of(binders, [&](const Binder& binder) { return ir::uses(expr, binder.var); });
  };
  if (invariant(binary->right)) return tells_apart(binary->left, var, binders);
  return invariant(binary->left) && tells_apart(binary->right, var, binders);
}

// Whether a read can meet the store only in its own iteration, or never.
bool meets_only_itself(const ir::Load& read, const ir::Store& store, const std::vector<Binder>& binders) {
  for (size_t axis = 0; axis < read.indices.size(); ++axis) {
    const auto read_at = ir::as_integer(read.indices[axis]);
    const auto stored_at = ir::as_integer(store.indices[axis]);
    if (read_at && stored_at && *read_at != *stored_at) return true;
  }
  return std::ranges::all_of(binders, [&](const Binder& binder) {
    for (size_t axis = 0; axis < read.indices.size(); ++axis) {
      const Expr& index = store.indices[axis];
      if (ir::same_expr(read.indices[axis], index) && tells_apart(index, binder.var, binders)) return true;
    }
    return false;
  });
}

}  // namespace

Expr Snapshot::read(const Expr& expr, const Writes& writes) {
  return ir::rewrite_exprs(expr, [&](const Expr& node) {
    const ir::Buffer tensor = tensor_read_by(node);
    return tensor && writes.since(time_, tensor) ? read_copy(node) : node;
  });
}

ir::Stmt Snapshot::read(const ir::Stmt& stmt, const ir::Buffer& tensor) {
  return ir::rewrite_exprs(
      stmt, [&](const Expr& node) { return tensor_read_by(node) == tensor ? read_copy(node) : node; });
}

Expr Snapshot::read_copy(const Expr& read) {
  const ir::Buffer tensor = tensor_read_by(read);
  ir::Buffer& copy = copies_[tensor];
  if (!copy) copy = make_copy(tensor);
  if (const auto* load = read.as<ir::Load>()) return ir::load(copy, load->indices, read->span);
  return ir::replace_buffers(read, {{tensor, copy}});
}

ir::Buffer Snapshot::make_copy(const ir::Buffer& tensor) const {
  if (place_.concurrent && tensor->space != ir::Space::Local) {
    ir::kernel_error(
        span_, fmt::format(
                   "this line needs a copy of '{}' as it is before being overwritten, which is not "
                   "supported inside a bound, parallel or vector loop; put the old values in a 'local' first",
                   tensor->name));
  }
  ir::BufferNode node = *tensor;
  node.name += "_old";
  node.span = span_;
  if (const ir::Buffer pattern = pattern_of(tensor); pattern && !ir::has_new_pattern(tensor))
    node.storage = ir::Like{pattern};
  ir::Buffer copy = ir::make_buffer(std::move(node));
  (copy->space == ir::Space::Global ? place_.top_level : place_.here)->push_back(ir::allocate(copy));
  place_.here->push_back(copying_nest(copy, tensor, span_));
  return copy;
}

bool reads_what_it_overwrites(const ir::Stmt& nest, const std::vector<Binder>& binders,
                              const ir::Store& store) {
  bool found = false;
  ir::visit_exprs(nest, [&](const Expr& expr) {
    const auto* load = expr.as<ir::Load>();
    found = found || (tensor_read_by(expr) == store.buffer &&
                      (load == nullptr || !meets_only_itself(*load, store, binders)));
  });
  return found;
}

}  // namespace sparloom::lang
