#include "passes/gradient/variables.h"

#include <ranges>
#include <utility>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/extents.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes::gradient {

using namespace ir;

Var Variables::over(const Domain& domain, const std::string& name, const Context& context) {
  Var found;
  for (const Frame& frame : known_) {
    if (loop_of(context, frame.var) != nullptr || !same_domain(frame.domain, domain)) continue;
    if (!found || (frame.var->name == name && found->name != name)) found = frame.var;
  }
  return found ? found : known_.emplace_back(make_var(name), domain).var;
}

std::pair<Context, std::vector<Expr>> Variables::cells_of(const Buffer& tensor) {
  const Buffer pattern = pattern_of(tensor);
  const bool by_column = pattern && kFormats[std::get<Sparse>(pattern->storage).format].levels[0].axis == 1;
  Context context;
  std::vector<Expr> indices(tensor->shape.size());
  for (size_t depth = 0; depth < indices.size(); ++depth) {
    const size_t axis = by_column && depth < 2 ? 1 - depth : depth;
    const Domain domain = pattern && depth == 1
                              ? Domain(Walk{pattern, static_cast<int>(axis), indices[1 - axis]})
                              : Domain(range(integer(0), extent_of(tensor, axis, indices[0])));
    context.push_back({over(domain, std::string(1, static_cast<char>('i' + axis)), context), domain});
    indices[axis] = ref(context.back().var);
  }
  return {context, indices};
}

Formula Variables::fill(const Buffer& tensor,
                        const std::function<Expr(const std::vector<Expr>&)>& value_for) {
  const auto [context, indices] = cells_of(tensor);
  return {context, {tensor, indices, cast(tensor->type, value_for(indices))}};
}

Formula Variables::copy(const Buffer& target, const Buffer& source) {
  return fill(target, [&](const std::vector<Expr>& indices) { return value_at(source, indices); });
}

Expr reduction(ReduceOp op, const Frame& loop, const Expr& filter, const Expr& value) {
  const Var own = make_var(loop.var->name);
  const auto inside = [&](const Expr& expr) {
    return expr ? substitute(expr, {{loop.var, ref(own)}}) : expr;
  };
  return make_expr(Reduce{op, own, loop.domain, inside(filter), inside(value)},
                   gives_place(op) ? Type::I64 : value->type);
}

Expr reduction(ReduceOp op, const Context& frames, Expr value) {
  Expr filter;
  for (const Frame& frame : std::views::reverse(frames)) {
    if (frame.var) {
      value = reduction(op, frame, std::exchange(filter, {}), value);
    } else {
      filter = filter ? both(frame.condition, filter) : frame.condition;
    }
  }
  return filter ? select(filter, value, identity_of(op, value->type)) : value;
}

Expr count_of(const Context& frames) {
  const auto* bounds = frames.size() == 1 && frames[0].var ? std::get_if<Range>(&frames[0].domain) : nullptr;
  if (bounds == nullptr) return reduction(ReduceOp::Sum, frames, integer(1));
  const Expr length = bounds->end - bounds->begin;
  return as_var(length) && as_var(length)->range.low == 0 ? length : maximum(length, integer(0));
}

}  // namespace sparloom::passes::gradient
