// Has the nest read a copy of a tensor, in which another axis is the contiguous one.
#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
using namespace ir;

void carry_out(const rewrite::Pack& how, Draft& draft) {
  const Buffer& tensor = how.tensor;
  if (effects_of(draft.nest.body).writes.contains(tensor))
    refuse(fmt::format("the nest also writes '{}'", tensor->name));
  const int64_t axis = how.axis;
  const auto with_axis_last = [&](std::vector<Expr> list) {
    std::rotate(list.begin() + axis, list.begin() + axis + 1, list.end());
    return list;
  };
  const Buffer packed = add_workspace(draft.setup, {.name = tensor->name + "_packed",
                                                    .type = tensor->type,
                                                    .shape = with_axis_last(tensor->shape),
                                                    .values = tensor->values});
  const Stmt copy = for_each_element(tensor->shape, [&](const std::vector<Expr>& indices) {
    return own_store(packed, with_axis_last(indices), load(tensor, indices));
  });
  draft.add_nest(packed->name, copy, fmt::format("{} with axis {} contiguous", tensor->name, axis),
                 tensor->constant ? Draft::When::Setup : Draft::When::EachRun);
  draft.nest.body = rewrite_exprs(draft.nest.body, [&](const Expr& expr) {
    const auto* node = expr.as<Load>();
    return node != nullptr && node->buffer == tensor ? load(packed, with_axis_last(node->indices), expr->span)
                                                     : expr;
  });
}

}  // namespace sparloom::passes
