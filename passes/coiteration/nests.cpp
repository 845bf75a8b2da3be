#include "passes/coiteration/nests.h"

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

// The last statement with the lets before it in place, or null. A let is a number, so it is never absent.
Stmt with_lets_in_place(const Stmt& body, const Known& known) {
  constexpr int kMostNodes = 256;
  const std::vector<Stmt> statements = statements_of(body);
  std::map<Var, Expr> values;
  for (size_t at = 0; at + 1 < statements.size(); ++at) {
    const auto* binding = statements[at].as<Let>();
    if (binding == nullptr) return {};
    const Expr& value = values[binding->var] = substitute(binding->value, values);
    if (contains_expr<Reduce>(value) || node_count(value) > kMostNodes || co_iterates(value, known.stored))
      return {};
  }
  return statements.empty() ? Stmt() : substitute(statements.back(), values);
}

std::vector<Expr> exprs_in(const Nest& nest) {
  std::vector<Expr> exprs = nest.conditions;
  for (const For& outer : nest.loops) std::ranges::copy(exprs_of(outer.domain), std::back_inserter(exprs));
  std::ranges::copy(nest.store.indices, std::back_inserter(exprs));
  exprs.push_back(nest.store.value);
  return exprs;
}

bool reads_only_own_cell(const Nest& nest) {
  bool is_own = true;
  for (const Expr& root : exprs_in(nest)) {
    visit_exprs(root, [&](const Expr& expr) {
      const auto* read = expr.as<Load>();
      if (read != nullptr && read->buffer == nest.store.buffer)
        is_own = is_own && same_exprs(read->indices, nest.store.indices);
    });
  }
  return is_own;
}

}  // namespace

const For* Nest::loop_of(const Var& var) const {
  const auto found = std::ranges::find(loops, var, &For::var);
  return found == loops.end() ? nullptr : &*found;
}

Query Nest::points(const Known& known) const {
  Query query;
  for (const For& outer : loops) query.bind(outer.var, outer.domain, span);
  if (has_coordinate_list(store.buffer)) {
    const Place place = place_of(store.buffer, store.indices, span).value();
    if (!is_among(place, known.stored)) query.atoms.push_back({place, /*is_entry=*/true});
  }
  for (const Expr& condition : conditions) query.require(condition, known);
  return query;
}

bool Nest::is_direct() const {
  return std::ranges::all_of(loops, [&](const For& outer) {
    const auto* walk = std::get_if<Walk>(&outer.domain);
    return std::ranges::count(store.indices, outer.var, as_var) > 0 &&
           (walk == nullptr || walk->pattern == pattern_of(store.buffer));
  });
}

bool Nest::is_over_places() const {
  return loops.size() == 2 && store.indices.size() == 2 && is_direct() &&
         std::ranges::all_of(loops,
                             [](const For& outer) { return std::holds_alternative<Range>(outer.domain); });
}

bool Nest::covers_target() const {
  const auto covers_axis = [&](int axis) {
    return covers(loop_of(as_var(store.indices[axis]))->domain, store.buffer->shape[axis]);
  };
  return conditions.empty() && is_over_places() && covers_axis(0) && covers_axis(1);
}

bool Nest::reads_target() const {
  return std::ranges::any_of(exprs_in(*this),
                             [&](const Expr& expr) { return effects_of(expr).reads.contains(store.buffer); });
}

Expr Nest::unconverted_value() const {
  const auto* conversion = store.value.as<Cast>();
  if (conversion == nullptr) return store.value;
  const Type from = conversion->operand->type;
  const Type to = store.value->type;
  const bool narrows = (is_float(from) && is_float(to)) || (is_integer(from) && is_integer(to));
  return narrows && wider(from, to) == from ? conversion->operand : store.value;
}

Stmt Nest::as_stmt() const {
  Stmt stmt = make_stmt(store, span);
  for (const Expr& condition : std::views::reverse(conditions)) stmt = make_stmt(If{condition, stmt}, span);
  const bool is_free = conditions.empty() || has_new_pattern(store.buffer);
  for (const For& outer : std::views::reverse(loops))
    stmt = loop(outer.var, outer.domain, is_free ? outer.kind : LoopKind::Serial, stmt, span);
  return stmt;
}

std::optional<Nest> as_nest(const Stmt& root, const Known& known) {
  Nest nest;
  Known inside = known;
  for (Stmt stmt = root; !nest.store.buffer; stmt = with_lets_in_place(stmt, inside)) {
    const auto* outer = stmt.as<For>();
    const auto* choice = stmt.as<If>();
    if (const auto* node = stmt.as<Store>()) {
      nest.store = *node;
      nest.span = stmt->span;
    } else if (outer != nullptr && !is_bound_loop(outer->kind) && outer->kind != LoopKind::Unroll) {
      nest.loops.push_back({outer->var, outer->domain, outer->kind});
      inside.stored = with_entry(inside.stored, outer->var, outer->domain);
      stmt = Stmt(outer->body);
    } else if (choice != nullptr && !choice->else_body) {
      nest.conditions.push_back(choice->condition);
      stmt = Stmt(choice->then_body);
    } else {
      return std::nullopt;
    }
  }
  if (nest.is_direct() && (nest.loops.empty() || reads_only_own_cell(nest))) return nest;
  const bool is_notation =
      std::ranges::all_of(nest.loops, [](const For& outer) { return outer.kind == LoopKind::Free; });
  return is_notation || (nest.store.op != StoreOp::Assign && !nest.reads_target()) ? std::optional(nest)
                                                                                   : std::nullopt;
}

Stmt for_each_entry(const Buffer& pattern, const std::array<Var, 2>& vars, const Stmt& body,
                    const Span& span) {
  const int axis = stored_axis(pattern);
  const Var& line = vars[axis_across(axis)];
  return loop(line, range(integer(0), pattern->shape[axis_across(axis)]), LoopKind::Free,
              loop(vars[axis], Walk{pattern, axis, ref(line)}, LoopKind::Free, body, span), span);
}

bool is_whole_axis(const Range& bounds) {
  return covers(bounds, bounds.end) && purity_of(bounds.end).is_arithmetic() &&
         !purity_of(bounds.end).is_partial && !contains_expr<Reduce>(bounds.end) &&
         std::ranges::all_of(free_vars(bounds.end), is_size) && Ranges().interval(bounds.end).low >= 0;
}

bool may_round(const Expr& condition) {
  bool found = false;
  visit_exprs(condition, [&](const Expr& expr) {
    found = found || (is_float(expr->type) && (expr.as<Binary>() != nullptr || expr.as<Reduce>() != nullptr));
  });
  return found;
}

Expr as_addend(const Expr& value, const Buffer& tensor) {
  return value->type == Type::F64 && is_float(tensor->type) ? value : cast(compute_type(tensor->type), value);
}

}  // namespace sparloom::passes::coiteration
