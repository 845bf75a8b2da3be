#include <fmt/format.h>

#include <cmath>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/contraction.h"
#include "passes/analysis/products.h"
#include "passes/analysis/simplify.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Adds an entry to its cell. A half cannot hold every sum of repeated entries; it then gets NaN, for which
// the line is redone.
Stmt add_entry(const Buffer& dense, const std::vector<Expr>& cell, const Expr& value) {
  if (!is_half(dense->type))
    return make_stmt(Store{dense, cell, cast(dense->type, value), StoreOp::Add, Sharing::Disjoint});
  const Var sum = make_var("sum", Type::F32);
  const Expr is_exact = equal(cast(Type::F32, cast(dense->type, ref(sum))), ref(sum));
  return sequence({let(sum, cast(Type::F32, load(dense, cell)) + cast(Type::F32, value)),
                   own_store(dense, cell, select(is_exact, ref(sum), number(NAN, Type::F32)))});
}

// Repeated entries are added up. A narrow copy has the values' own type, and each line contiguous.
class DenseCopy {
 public:
  DenseCopy(const Level& level, const LinearWalk& linear, bool is_narrow, Draft& draft)
      : is_narrow_(is_narrow) {
    constexpr int64_t kRowAlignment = 8;
    const Buffer& values = linear.values;
    std::vector<Expr> shape = cell(level->lines, level->extent);
    shape[1] = simplify(ceil_div(shape[1], kRowAlignment) * kRowAlignment);
    buffer_ = add_workspace(draft.setup, {.name = values->name + "_dense",
                                          .type = is_narrow ? values->type : linear.entry->type,
                                          .shape = shape});
    if (is_narrow) draft.dense_copies[buffer_] = level->entries;
    draft.clear_in_setup(buffer_);
    const Var line = make_var("line");
    const Var position = make_var("p");
    const Stmt spread = add_entry(buffer_, cell(ref(line), wide_load(level->coordinates, {ref(position)})),
                                  load(values, {ref(position)}));
    draft.add_nest(buffer_->name + "_entries",
                   loop(line, range(integer(0), level->lines), LoopKind::Free,
                        loop(position, positions_of(level, ref(line)), LoopKind::Serial, spread)),
                   fmt::format("{} with zeros for its absent entries", values->name), Draft::When::Setup);
  }

  Expr at(const Expr& line, const Expr& coordinate) const { return load(buffer_, cell(line, coordinate)); }

 private:
  std::vector<Expr> cell(const Expr& line, const Expr& coordinate) const {
    return is_narrow_ ? std::vector{line, coordinate} : std::vector{coordinate, line};
  }

  bool is_narrow_;
  Buffer buffer_;
};

}  // namespace

// An absent entry must add nothing, but the zero in its place times an infinity is NaN. So a sum that comes
// out as anything but a finite number is redone over the stored entries.
void carry_out(const rewrite::Densify& how, Draft& draft) {
  const Stmt target = draft.plain_loop(how.reduction);
  const For& fold = *target.as<For>();
  const auto linear = as_linear_walk(fold);
  if (!linear)
    refuse(
        "it must be one sum over a plan's constant matrix, with that matrix's value as a factor of each "
        "term");
  const auto& walk = std::get<Range>(fold.domain);
  const DenseCopy dense(walk.level, *linear, how.is_narrow, draft);

  const Accumulator& sum = fold.accumulators[0];
  // Bounds that were loaded before the dense loop would hold registers all through it.
  const Stmt exact = fresh_copy(
      make_stmt(For{fold.var, positions_of(walk.level, walk.line), fold.kind, fold.body, fold.accumulators},
                target->span));
  const Expr term = rewrite_exprs(linear->term, [&](const Expr& expr) {
    return expr.same_as(linear->entry) ? cast(expr->type, dense.at(walk.line, ref(linear->coordinate)))
                                       : expr;
  });
  const For whole = {linear->coordinate, range(integer(0), walk.level->extent), LoopKind::Serial,
                     merge_into(sum, {term}), fold.accumulators};
  draft.names[whole.var] = draft.name_of(fold.var);
  draft.replace(target,
                sequence({make_stmt(whole, target->span),
                          branch(negation(is_finite(load(sum.state[0]))), sequence({reset(sum), exact}))}));
}

}  // namespace sparloom::passes
