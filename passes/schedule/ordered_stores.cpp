// Rewrites for a loop that runs in order only because its stores may meet. Each cell still gets its updates
// in that order.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/variation.h"
#include "passes/schedule/fission.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The nest's one store to a tensor, which must read that tensor nowhere but in the cell that it writes.
Stmt only_update(const Stmt& nest) {
  std::vector<Stmt> stores;
  visit_stmts(nest, [&](const Stmt& stmt) {
    if (stmt.as<Store>() != nullptr && stmt.as<Store>()->buffer->space != Space::Local)
      stores.push_back(stmt);
  });
  if (stores.size() != 1) refuse("the nest must have one store to a tensor");
  const Store& update = *stores[0].as<Store>();
  const auto is_elsewhere = [&](const Access& access) {
    return access.buffer == update.buffer &&
           !same_exprs({access.indices.begin(), access.indices.end()}, update.indices);
  };
  if (effects_of(replace_stmt(nest, stores[0], sequence({}))).touches(update.buffer) ||
      std::ranges::any_of(accesses_of(stores[0]), is_elsewhere))
    refuse(fmt::format("'{}' is read at other cells than the one that is stored", update.buffer->name));
  return stores[0];
}

// The loops from `root` down to the statement, which may not be under a condition.
std::vector<For> loops_around(const Stmt& stmt, const Stmt& root) {
  std::vector<For> loops;
  for (Stmt body = root; is_empty(body) || !statements_of(body).back().same_as(stmt);
       body = loops.back().body) {
    if (is_empty(body) || statements_of(body).back().as<For>() == nullptr)
      refuse("the store must come last in it, and not under a condition; do this before any split");
    loops.push_back(*statements_of(body).back().as<For>());
  }
  return loops;
}

// An index as it can be evaluated before `body`, whose lets it may use. The owner still checks it.
Expr ahead_of(const Stmt& body, const Expr& index) {
  std::map<Var, Expr> values;
  visit_stmts(body, [&](const Stmt& stmt) {
    if (const auto* binding = stmt.as<Let>()) values[binding->var] = substitute(binding->value, values);
  });
  return without_check(substitute(index, values));
}

// Refuses unless the index tells whether `body` has anything to do. `inner` are its loops around the store.
void require_skippable(const Stmt& body, const std::vector<For>& inner, const Expr& index,
                       const Buffer& target) {
  for (const For& each : inner) {
    const auto& bounds = std::get<Range>(each.domain);
    if (!is_static(bounds) || !Ranges().proves_less(bounds.begin, bounds.end))
      refuse(fmt::format("the loop '{}' inside it may be empty", each.var->name));
  }
  const auto is_global = [](const Buffer& read) { return read->space == Space::Global; };
  if (!std::ranges::all_of(effects_of(index).reads, is_global)) refuse("its work decides where it stores");
  std::set<Buffer> own = allocated_in(body);
  own.insert(target);
  if (!std::ranges::includes(own, effects_of(body).writes))
    refuse("its iterations pass values on to each other");
}

// The coordinates that a run of tasks owns. The ends own all beyond them, so that a bad index is still
// checked.
class OwnedRange {
 public:
  OwnedRange(const Draft::TaskRun& run, const Expr& extent, const Expr& index)
      : index_(as_narrow_as_stored(index, extent + run.tasks)),
        low_(make_var("lowest_owned", index_->type)),
        high_(make_var("highest_owned", index_->type)) {
    const Type type = index_->type;
    const Expr size = ceil_div(extent, run.tasks);
    const Expr is_first = equal(ref(run.first), integer(0));
    const Expr is_last = equal(ref(run.last), integer(run.tasks - 1));
    const Expr first = cast(type, ref(run.first) * size);
    const Expr last = cast(type, (ref(run.last) + 1) * size - 1);
    definitions = sequence({let(low_, select(is_first, integer(range_of(type).low, type), first)),
                            let(high_, select(is_last, integer(range_of(type).high, type), last)),
                            let(is_whole, both(is_first, is_last))});
  }

  // With no branch between the two tests, since neither could be foreseen.
  Expr holds_index() const {
    return binary(BinaryOp::BitAnd, less_equal(ref(low_), fresh_copy(index_)),
                  less_equal(fresh_copy(index_), ref(high_)));
  }

  Stmt definitions;
  Var is_whole = make_var("owns_all", Type::Bool);

 private:
  // A vector tests twice as many 32-bit indices at once.
  static Expr as_narrow_as_stored(const Expr& index, const Expr& largest_bound) {
    const auto* widened = index.as<Cast>();
    const bool fits = widened != nullptr && widened->operand->type == Type::I32 &&
                      range_of(Type::I32).contains(Ranges().interval(largest_bound));
    return fits ? widened->operand : cast(Type::I64, index);
  }

  Expr index_;
  Var low_, high_;
};

// Runs `work` if the index is owned at any point of the loops.
Stmt if_any_is_owned(const OwnedRange& owned, const std::vector<For>& loops, const Stmt& work, Draft& draft) {
  const Accumulator any = {plain_reducer(ReduceOp::Max, Type::I32),
                           {make_buffer("owns_any", Type::I32, Space::Local)}};
  Stmt search = update(any, {cast(Type::I32, owned.holds_index())});
  for (const For& inner : std::views::reverse(loops)) {
    const Var each = make_var(*inner.var);
    draft.add_name(each, draft.name_of(inner.var) + "_owned");
    search = make_stmt(
        For{each, inner.domain, LoopKind::Serial, substitute(search, {{inner.var, ref(each)}}), {any}});
  }
  return sequence(
      {allocate(any.state[0]), reset(any), branch(negation(ref(owned.is_whole)), search),
       branch(either(ref(owned.is_whole), less(integer(0, Type::I32), load(any.state[0]))), work)});
}

}  // namespace

void carry_out(const rewrite::Defer& how, Draft& draft) {
  Fission fission(how.loop, draft);
  std::vector<Stmt> values = statements_of(fission.body());
  if (values.size() < 2) refuse("it has nothing to compute before its last statement");
  const Stmt stores = values.back();
  values.pop_back();
  const Effects before = effects_of(sequence(values));
  if (!fission.loop().accumulators.empty() ||
      !std::ranges::includes(allocated_in(sequence(values)), before.writes) ||
      std::ranges::any_of(effects_of(stores).writes, [&](const Buffer& to) { return before.touches(to); }))
    refuse("what comes before its last statement may depend on an earlier iteration");

  const Stmt arrays = fission.hand_over(values, stores);
  fission.finish(sequence({arrays, fission.copy_around(values, how.loop, LoopKind::Free),
                           fission.copy_around({stores}, how.stores, LoopKind::Serial)}));
}

void carry_out(const rewrite::Owners& how, Draft& draft) {
  require_cpu(draft);
  if (draft.task_run) refuse("the nest already has its tasks");
  const Stmt store = only_update(draft.nest.body);
  const Stmt site = draft.plain_loop(how.loop);
  For outer = *site.as<For>();
  std::vector<For> inner = loops_around(store, outer.body);

  const Store& node = *store.as<Store>();
  const Variation variation(draft.nest.body);
  const auto moves = [&](const Expr& index) { return variation.varies(index, how.loop); };
  const auto axis = static_cast<size_t>(std::ranges::find_if(node.indices, moves) - node.indices.begin());
  if (axis == node.indices.size() || !is_static(node.buffer->shape[axis]))
    refuse(fmt::format("no axis of '{}' with a known extent is indexed by it", node.buffer->name));
  const Expr index = ahead_of(outer.body, node.indices[axis]);
  require_skippable(outer.body, inner, index, node.buffer);
  std::erase_if(inner, [&](const For& each) { return !uses(index, each.var); });

  draft.task_run = {make_var("first_task"), make_var("last_task"), how.count};
  const OwnedRange owned(*draft.task_run, node.buffer->shape[axis], index);
  if (inner.empty()) {
    outer.body = branch(owned.holds_index(), outer.body);
  } else {
    const Stmt if_owned = branch(either(ref(owned.is_whole), owned.holds_index()), store);
    outer.body = if_any_is_owned(owned, inner, replace_stmt(outer.body, store, if_owned), draft);
  }
  draft.replace(site, make_stmt(std::move(outer), site->span));
  draft.nest.body = sequence({owned.definitions, draft.nest.body});
}

}  // namespace sparloom::passes
