#include "passes/gradient/formulas.h"

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/extents.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/products.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

bool same_frame(const Frame& left, const Frame& right) {
  if (left.var != right.var) return false;
  return left.var ? same_domain(left.domain, right.domain) : same_expr(left.condition, right.condition);
}

std::vector<Expr> exprs_in(const Frame& frame) {
  return frame.var ? exprs_of(frame.domain) : std::vector{frame.condition};
}

bool is_made_of_sizes(const Expr& expr, const Context& context) {
  if (const Var var = as_var(expr)) return var->range.low == 0 && loop_of(context, var) == nullptr;
  const auto* node = expr.as<Binary>();
  if (node == nullptr) return as_integer(expr).has_value();
  const bool is_safe = is_division(node->op) ? as_integer(node->right).value_or(0) > 0
                                             : is_ring(node->op) || family_of(node->op) == Family::Extremum;
  return is_safe && is_made_of_sizes(node->left, context) && is_made_of_sizes(node->right, context);
}

// As `base + offset`. A constant has no base.
std::pair<Expr, int64_t> as_shifted(const Expr& expr) {
  if (const auto value = as_integer(expr)) return {{}, *value};
  const auto* sum = expr.as<Binary>();
  const auto offset = sum != nullptr && sum->op == BinaryOp::Add ? as_integer(sum->right) : std::nullopt;
  return offset ? std::pair(sum->left, *offset) : std::pair(expr, int64_t{0});
}

bool is_within(const Expr& index, const Expr& extent, const Context& context) {
  const auto [base, offset] = as_shifted(index);
  if (offset < 0) return false;
  if (!base) return offset < as_integer(extent).value_or(0);
  const Frame* frame = loop_of(context, as_var(base));
  if (frame == nullptr) return false;
  const auto* walk = std::get_if<Walk>(&frame->domain);
  const auto* bounds = std::get_if<Range>(&frame->domain);
  if (bounds != nullptr && as_integer(bounds->begin).value_or(-1) < 0) return false;
  const auto [end, past_end] = as_shifted(walk != nullptr ? walk->pattern->shape[walk->axis] : bounds->end);
  const auto [limit, past_limit] = as_shifted(extent);
  int64_t room = 0;
  return same_expr(end, limit) && !__builtin_sub_overflow(past_limit, past_end, &room) && offset <= room;
}

}  // namespace

std::string name_of(const Expr& expr, const Names& names) {
  const auto found = names.find({expr->span.line, expr->span.column});
  return found != names.end() ? found->second : std::string();
}

Context with_loop(Context context, const Var& var, Domain domain) {
  context.push_back({var, std::move(domain)});
  return context;
}

Context with_condition(Context context, const Expr& condition) {
  if (condition && as_integer(condition) != 1) context.push_back({.condition = condition});
  return context;
}

const Frame* loop_of(const Context& context, const Var& var) {
  const auto found = std::ranges::find(context, var, &Frame::var);
  return var && found != context.end() ? &*found : nullptr;
}

const Walk* walk_of(const Frame& frame) { return frame.var ? std::get_if<Walk>(&frame.domain) : nullptr; }

std::set<Var> vars_used_by(const Frame& frame) {
  std::set<Var> used;
  for (const Expr& expr : exprs_in(frame)) used.merge(free_vars(expr));
  return used;
}

Frame map_exprs(Frame frame, const std::function<Expr(const Expr&)>& on_expr) {
  if (!frame.var) {
    frame.condition = on_expr(frame.condition);
  } else if (auto* walk = std::get_if<Walk>(&frame.domain)) {
    walk->fixed = on_expr(walk->fixed);
  } else {
    const Range& bounds = std::get<Range>(frame.domain);
    const Expr begin = on_expr(bounds.begin);
    frame.domain = range(begin, on_expr(bounds.end));
  }
  return frame;
}

bool same_context(const Context& left, const Context& right) {
  return std::ranges::is_permutation(left, right, same_frame);
}

bool are_opposites(const Expr& left, const Expr& right) {
  return same_expr(negation(left), right) || same_expr(left, negation(right));
}

bool is_rectangular(const Frame& frame, const Context& context) {
  const auto* bounds = frame.var ? std::get_if<Range>(&frame.domain) : nullptr;
  return bounds != nullptr && as_integer(bounds->begin).value_or(-1) >= 0 &&
         is_made_of_sizes(bounds->end, context);
}

bool may_fault_in(const Expr& expr, const Context& context) {
  if (expr.as<Check>() != nullptr) return true;
  if (const auto* node = expr.as<Binary>(); node != nullptr && is_integer(expr->type)) {
    if ((is_division(node->op) || is_shift(node->op)) && as_integer(node->right).value_or(0) <= 0)
      return true;
  }
  if (const auto* node = expr.as<Load>()) {
    for (size_t axis = 0; axis < node->indices.size(); ++axis) {
      if (!is_within(node->indices[axis], extent_of(node->buffer, axis, node->indices[0]), context))
        return true;
    }
  }
  const auto* reduce = expr.as<Reduce>();
  if (reduce != nullptr && may_fault_in(Frame{reduce->var, reduce->domain}, context)) return true;
  const Context inner = reduce != nullptr ? with_loop(context, reduce->var, reduce->domain) : Context();
  bool found = false;
  for_each_child(expr, [&](const Expr& child) {
    found = found || may_fault_in(child, reduce != nullptr ? inner : context);
  });
  return found;
}

bool may_fault_in(const Frame& frame, const Context& context) {
  if (const Walk* walk = walk_of(frame))
    return !is_within(walk->fixed, walk->pattern->shape[walk->fixed_axis()], context);
  return std::ranges::any_of(exprs_in(frame), [&](const Expr& expr) { return may_fault_in(expr, context); });
}

Stmt as_loops(const Context& context, Stmt body) {
  for (const Frame& frame : std::views::reverse(context))
    body = frame.var ? loop(frame.var, frame.domain, LoopKind::Serial, body) : branch(frame.condition, body);
  return body;
}

std::set<Buffer> read_by(const Formula& formula) {
  std::set<Buffer> reads = effects_of(as_loops(formula.context, make_stmt(formula.store))).reads;
  reads.erase(formula.store.buffer);
  return reads;
}

Ranges ranges_of(const Stmt& root) {
  Ranges ranges;
  for (const Var& var : free_vars(root)) {
    if (var->range.low == 0) ranges.define(var, range(integer(0), integer(range_of(Type::I32).high)));
  }
  return ranges_within(root, ranges);
}

bool tells_cells_apart(const Formula& formula, size_t depth) {
  Context loops;
  std::ranges::copy_if(formula.context, std::back_inserter(loops),
                       [](const Frame& frame) { return !!frame.var; });
  const Store& node = formula.store;
  const Stmt whole = as_loops(loops, store(node.buffer, node.indices, number(0, node.buffer->type)));
  const For* tested = whole.as<For>();
  while (tested->var != formula.context[depth].var) tested = tested->body.as<For>();
  return has_independent_iterations(*tested, ranges_of(whole));
}

bool stores_each_cell_once(const Formula& formula) {
  for (size_t depth = 0; depth < formula.context.size(); ++depth) {
    if (formula.context[depth].var && !tells_cells_apart(formula, depth)) return false;
  }
  return true;
}

bool stores_every_cell_once(const Formula& formula) {
  const auto& [tensor, indices, value, op, sharing] = formula.store;
  if (formula.context.size() != indices.size()) return false;
  std::set<Var> seen;
  int walks = 0;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Frame* frame = loop_of(formula.context, as_var(indices[axis]));
    if (frame == nullptr || !seen.insert(frame->var).second) return false;
    if (std::holds_alternative<Walk>(frame->domain) && axis < 2) {
      ++walks;
    } else if (!covers(frame->domain, extent_of(tensor, axis, indices[0]))) {
      return false;
    }
  }
  return walks == (pattern_of(tensor) ? 1 : 0);
}

Buffer source_of_copy(const Formula& formula) {
  const Store& node = formula.store;
  const Expr half = half_in(node.value);
  const auto* read = (half ? half : node.value).as<Load>();
  if (read == nullptr || !same_exprs(read->indices, node.indices) || !stores_every_cell_once(formula))
    return {};
  const Buffer& source = read->buffer;
  const bool is_ragged = std::holds_alternative<Ragged>(node.buffer->storage);
  const bool is_alike = is_ragged ? have_same_blocks(*source, *node.buffer)
                                  : same_exprs(source->shape, node.buffer->shape) &&
                                        pattern_of(source) == pattern_of(node.buffer);
  return is_alike && compute_type(source->type) == node.buffer->type ? source : Buffer();
}

Expr value_at(const Buffer& tensor, std::vector<Expr> indices) {
  return cast(compute_type(tensor->type), load(tensor, std::move(indices)));
}

Buffer tensor_like(const Buffer& model, std::string name, Type type) {
  BufferNode node = {.name = std::move(name), .type = type, .shape = model->shape, .storage = model->storage};
  if (const Buffer pattern = pattern_of(model)) node.storage = Like{pattern};
  return make_buffer(std::move(node));
}

}  // namespace sparloom::passes::gradient
