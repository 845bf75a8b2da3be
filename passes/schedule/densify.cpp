#include <fmt/format.h>

#include <cmath>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/linear_walk.h"
#include "passes/analysis/loops.h"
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

// Adds a nest to the setup that runs `body` for each entry of the level, given its line, its coordinate and
// its position.
void for_each_entry(const Level& level, const std::string& name, const std::string& heading, Draft& draft,
                    const std::function<Stmt(const Expr&, const Expr&, const Expr&)>& body) {
  const Var line = make_var("line");
  const Var position = make_var("p");
  const Stmt entry = body(ref(line), wide_load(level->coordinates, {ref(position)}), ref(position));
  draft.add_nest(name + "_entries",
                 loop(line, range(integer(0), level->lines), LoopKind::Free,
                      loop(position, positions_of(level, ref(line)), LoopKind::Serial, entry)),
                 heading, Draft::When::Setup);
}

// Whether any line of the level has an entry at the coordinate.
Expr is_in_use(const Expr& coordinate, const Level& level, Draft& draft) {
  const Buffer used = add_workspace(
      draft.setup, {.name = level->name + "_used", .type = Type::I32, .shape = {level->extent}});
  draft.clear_in_setup(used);
  const Expr yes = integer(1, used->type);
  for_each_entry(level, used->name, "marks the coordinates that have an entry", draft,
                 [&](const Expr&, const Expr& own, const Expr&) {
                   return make_stmt(Store{used, {own}, yes, StoreOp::Max, Sharing::Atomic});
                 });
  return equal(load(used, {coordinate}), yes);
}

// Repeated entries are added up. A narrow copy has the values' own type, and each line contiguous.
class DenseCopy {
 public:
  DenseCopy(const For& fold, const LinearWalk& linear, bool is_narrow, Draft& draft) : is_narrow_(is_narrow) {
    constexpr int64_t kRowAlignment = 8;
    const Level& level = bounds_of(fold).level;
    const std::vector<Access> reads = accesses_of(linear.entry);
    const std::string& name = reads.empty() ? level->name : reads[0].buffer->name;
    std::vector<Expr> shape = cell(level->lines, level->extent);
    shape[1] = simplify(ceil_div(shape[1], kRowAlignment) * kRowAlignment);
    const Type type = is_narrow ? linear.entry->type : linear.term->type;
    buffer_ = add_workspace(draft.setup, {.name = name + "_dense", .type = type, .shape = shape});
    if (is_narrow) draft.dense_copies[buffer_] = level->entries;
    draft.clear_in_setup(buffer_);
    for_each_entry(level, buffer_->name, name + " with zeros for its absent entries", draft,
                   [&](const Expr& line, const Expr& coordinate, const Expr& position) {
                     return add_entry(buffer_, cell(line, coordinate),
                                      substitute(linear.entry, {{fold.var, position}}));
                   });
  }

  Expr at(const Expr& line, const Expr& coordinate) const { return load(buffer_, cell(line, coordinate)); }

 private:
  std::vector<Expr> cell(const Expr& line, const Expr& coordinate) const {
    return is_narrow_ ? std::vector{line, coordinate} : std::vector{coordinate, line};
  }

  bool is_narrow_;
  Buffer buffer_;
};

// The copy may be wider than the entry, and a sum of repeated entries must not be rounded on the way back.
Expr with_entry(const Expr& term, const Expr& entry, const Expr& copied) {
  Expr inner = term;
  while (!inner.same_as(entry) && inner.as<Cast>() != nullptr) inner = Expr(inner.as<Cast>()->operand);
  if (inner.same_as(entry)) return cast(term->type, copied);
  return map_children(term, [&](const Expr& child) { return with_entry(child, entry, copied); });
}

}  // namespace

// An absent entry must add nothing, but the zero in its place times an infinity is NaN. So a sum that comes
// out as anything but a finite number is redone over the stored entries.
void carry_out(const rewrite::Densify& how, Draft& draft) {
  const Stmt target = draft.plain_loop(how.reduction);
  const For& fold = *target.as<For>();
  const auto linear = as_linear_walk(fold, draft.nest.body);
  if (!linear)
    refuse(
        "it must be one sum over a plan's constant matrix, with that matrix's value as a factor of each "
        "term; if the term gathers, the matrix must have entries, and all its lines must gather alike");
  const Range& walk = bounds_of(fold);
  const DenseCopy dense(fold, *linear, how.is_narrow, draft);
  const Expr coordinate = ref(linear->coordinate);

  const Accumulator& sum = fold.accumulators[0];
  const Expr total = load(sum.state[0]);
  // Bounds that were loaded before the dense loop would hold registers all through it.
  const Range positions = positions_of(walk.level, walk.line);
  const Stmt step =
      sequence({statements_of(fold.body)[0], branch(linear->filter, merge_into(sum, {linear->term}))});
  const Stmt exact =
      fresh_copy(make_stmt(For{fold.var, positions, fold.kind, step, fold.accumulators}, target->span));

  Expr term = with_entry(linear->term, linear->entry, dense.at(walk.line, coordinate));
  Expr filter = linear->filter;
  if (linear->faults_by_coordinate) {
    const Expr is_used = is_in_use(coordinate, walk.level, draft);
    // A filter would also stand in the way of copying the matrix in chunks.
    std::vector<Factor> factors = factors_of(term);
    for (Factor& factor : factors) {
      if (may_fault(factor.value))
        factor.value = select(is_used, factor.value, number(factor.divides ? 1 : 0, term->type));
    }
    term = multiply({}, factors, term->type);
    if (may_fault(filter)) filter = both(is_used, filter);
  }
  const For whole = {linear->coordinate, range(integer(0), walk.level->extent), LoopKind::Serial,
                     branch(filter, merge_into(sum, {term})), fold.accumulators};
  draft.names[whole.var] = draft.name_of(fold.var);

  const Expr has_terms = both(less(positions.begin, positions.end), linear->filter);
  const Stmt scale =
      store(sum.state[0], {},
            select(has_terms, multiply(total, linear->scale, total->type), number(0, total->type)));
  draft.replace(target, sequence({make_stmt(whole, target->span),
                                  branch(negation(is_finite(total)), sequence({reset(sum), exact})),
                                  linear->scale.empty() ? Stmt() : fresh_copy(scale)}));
}

}  // namespace sparloom::passes
