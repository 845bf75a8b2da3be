#include "passes/gradient/keeper.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/gradient/narrowing.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

constexpr size_t kMostAxes = 8;

// The extent of an axis that the variable indexes wherever `expr` is evaluated, or null.
Expr extent_indexed_by(const Var& var, const Expr& expr) {
  if (!expr || is_lazy(expr) || expr.as<Reduce>() != nullptr) return {};
  if (const auto* read = expr.as<Load>();
      read != nullptr && std::holds_alternative<Dense>(read->buffer->storage)) {
    const auto found = std::ranges::find(read->indices, var, as_var);
    if (found != read->indices.end()) return read->buffer->shape[found - read->indices.begin()];
  }
  Expr extent;
  for_each_child(expr, [&](const Expr& child) { extent = extent ? extent : extent_indexed_by(var, child); });
  return extent;
}

Expr extent_for(const Frame& frame, const Context& context, const Expr& user) {
  if (const auto* walk = std::get_if<Walk>(&frame.domain)) return walk->pattern->shape[walk->axis];
  if (!is_rectangular(frame, context)) return extent_indexed_by(frame.var, user);
  const Expr& end = std::get<Range>(frame.domain).end;
  bool may_be_negative = false;
  visit_exprs(end, [&](const Expr& part) {
    const auto* node = part.as<Binary>();
    may_be_negative =
        may_be_negative || as_integer(part).value_or(0) < 0 || (node != nullptr && node->op == BinaryOp::Sub);
  });
  return may_be_negative ? maximum(end, integer(0)) : end;
}

// Whether a tensor of these extents has no more cells than `other`, give or take a small factor.
bool fits_in(const std::vector<Expr>& extents, std::vector<Expr> other) {
  constexpr double kSmallFactor = 4;
  double excess = 1;
  for (const Expr& extent : other) excess /= static_cast<double>(as_integer(extent).value_or(1));
  for (const Expr& extent : extents) {
    const auto same = std::ranges::find_if(other, [&](const Expr& each) { return same_expr(each, extent); });
    if (const auto constant = as_integer(extent)) {
      excess *= static_cast<double>(*constant);
    } else if (same == other.end()) {
      return false;
    } else {
      other.erase(same);
    }
  }
  return excess <= kSmallFactor;
}

}  // namespace

Expr cell_for(const std::string& name, Type type, const Context& loops, const Context& context,
              const Expr& user, const std::vector<Expr>& trailing) {
  BufferNode node = {.name = name, .type = type};
  std::vector<Expr> indices;
  const auto has_loop = [&](const Var& var) { return loop_of(loops, var) != nullptr; };
  const auto is_dependent = [&](const Frame& frame) {
    return std::ranges::any_of(vars_used_by(frame), has_loop);
  };
  if (const auto entry = std::ranges::find_if(loops, is_dependent); entry != loops.end()) {
    const auto* walk = std::get_if<Walk>(&entry->domain);
    const Frame* lines = walk != nullptr ? loop_of(loops, as_var(walk->fixed)) : nullptr;
    // A line that another walk gives may come twice.
    if (lines == nullptr || !is_rectangular(*lines, context)) return {};
    node.storage = Like{walk->pattern};
    node.shape = walk->pattern->shape;
    indices = {walk->fixed, walk->fixed};
    indices[walk->axis] = ref(entry->var);
  }
  for (const Frame& frame : loops) {
    if (std::ranges::count(indices, frame.var, as_var) > 0) continue;
    const bool may_repeat = !user && std::holds_alternative<Walk>(frame.domain);
    if (is_dependent(frame) || may_repeat || !node.shape.emplace_back(extent_for(frame, context, user)))
      return {};
    indices.push_back(ref(frame.var));
  }
  node.shape.insert(node.shape.end(), trailing.begin(), trailing.end());
  return node.shape.size() <= kMostAxes ? load(make_buffer(std::move(node)), indices) : Expr();
}

Expr Keeper::keep(const Expr& expr, const Context& context, const std::string& name) {
  Expr result = keep_parts(expr, context);
  const auto* reduce = result.as<Reduce>();
  if (reduce == nullptr || !is_cheap(part_fully(context, result).outer)) return result;
  std::string chosen = name_of(expr, names_);
  if (chosen.empty()) chosen = name.empty() ? kReduceOps[reduce->op].result : name;
  Expr cell = store(result, context, chosen);
  if (!cell) return result;
  kept_.insert(cell.as<Load>()->buffer);
  return cell;
}

Formula Keeper::keep(Formula formula) {
  Context context;
  for (const Frame& frame : formula.context)
    context.push_back(map_exprs(frame, [&](const Expr& expr) { return keep(expr, context); }));
  Store& node = formula.store;
  for (Expr& index : node.indices) index = keep(index, context);
  const bool is_stored = node.op == StoreOp::Assign && node.value.as<Reduce>() != nullptr &&
                         part_fully(context, node.value).inner.empty();
  node.value = is_stored ? keep_parts(node.value, context) : keep(node.value, context);
  formula.context = std::move(context);
  return formula;
}

Expr Keeper::store(const Expr& value, const Context& context, const std::string& name) {
  const Context where = where_visited(part_fully(context, value), value);
  for (const Stored& known : stored_) {
    if (same_expr(known.value, value) && same_context(known.context, where)) return known.cell;
  }
  Context loops = where;
  std::erase_if(loops, [&](const Frame& frame) {
    const auto is_its_line = [&](const Frame& other) {
      return other.var && uses(value, other.var) && std::holds_alternative<Walk>(other.domain) &&
             as_var(std::get<Walk>(other.domain).fixed) == frame.var;
    };
    return !frame.var || !(uses(value, frame.var) || std::ranges::any_of(where, is_its_line));
  });
  Expr cell = cell_for(name, value->type, loops, where, value);
  if (!cell) return {};
  const auto& [tensor, indices] = *cell.as<Load>();
  versions_.push_back({.tensor = tensor, .formulas = {{where, {tensor, indices, value}, value->span}}});
  stored_.push_back({value, where, cell});
  return cell;
}

Expr Keeper::value_in(const Expr& cell) const {
  const auto found =
      std::ranges::find_if(stored_, [&](const Stored& known) { return same_expr(known.cell, cell); });
  return found != stored_.end() ? found->value : Expr();
}

Expr Keeper::keep_parts(const Expr& expr, const Context& context) {
  if (const auto* node = expr.as<Reduce>()) {
    Frame own = map_exprs({node->var, node->domain}, [&](const Expr& bound) { return keep(bound, context); });
    own.var = variables_.over(own.domain, node->var->name, context);
    const Context inner = with_loop(context, own.var, own.domain);
    const std::map<Var, Expr> shared = {{node->var, ref(own.var)}};
    const Expr filter = node->filter ? keep(substitute(node->filter, shared), inner) : Expr();
    const Expr value = keep(substitute(node->value, shared), with_condition(inner, filter));
    const Var fresh = make_var(node->var->name);
    const std::map<Var, Expr> back = {{own.var, ref(fresh)}};
    return make_expr(Reduce{node->op, fresh, own.domain, filter ? substitute(filter, back) : filter,
                            substitute(value, back), node->empty},
                     expr->type, expr->span);
  }
  const auto* logical = expr.as<Binary>();
  Expr first;
  int place = 0;
  return map_children(expr, [&](const Expr& child) {
    if (place++ == 0) return first = keep(child, context);
    if (!is_lazy(expr)) return keep(child, context);
    const bool on_true = logical != nullptr ? logical->op == BinaryOp::And : place == 2;
    return keep(child, with_condition(context, on_true ? first : negation(first)));
  });
}

bool Keeper::is_cheap(const Context& context) const {
  std::vector<Expr> extents;
  for (const Frame& frame : context) {
    if (!frame.var) continue;
    if (!is_rectangular(frame, context)) return false;
    extents.push_back(std::get<Range>(frame.domain).end);
  }
  const auto holds_it = [&](const Parameter& parameter) {
    const Buffer& tensor = parameter.tensor;
    if (!tensor) return false;
    if (std::holds_alternative<Dense>(tensor->storage)) return fits_in(extents, tensor->shape);
    return fits_in(extents, {tensor->shape[0]}) ||
           (pattern_of(tensor) && fits_in(extents, {tensor->shape[1]}));
  };
  return std::ranges::any_of(program_.parameters, holds_it);
}

}  // namespace sparloom::passes::gradient
