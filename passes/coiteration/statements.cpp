#include "passes/coiteration/statements.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

// Whether taking the term's entries in turn beats seeking them for each cell: it confines two of the loops.
bool is_better_spread(const Term& term, const Query& cells) {
  const auto confined = std::ranges::count_if(cells.variables, [&](const Variable& variable) {
    return term.points.confines(variable.var) && !cells.confines(variable.var);
  });
  return confined >= (term.points.has_list() ? 1 : 2);
}

// Places whose lines hold every value of `var` for which the condition can hold. Empty if there are none.
std::vector<Place> covering_places(const Expr& condition, const Var& var) {
  if (const auto place = as_stored_test(condition)) {
    const auto is_fixed = [&](const Expr& index) { return !uses(index, var) && !contains_expr<Load>(index); };
    const bool is_line = !place->is_list() && std::ranges::count(place->indices, var, as_var) == 1 &&
                         std::ranges::any_of(place->indices, is_fixed);
    return is_line ? std::vector{*place} : std::vector<Place>();
  }
  const auto* node = condition.as<Binary>();
  if (node == nullptr || !is_logical(node->op)) {
    const Expr presence = presence_of(condition, {});
    return is_true(presence) || as_anywhere_test(presence) != nullptr ? std::vector<Place>()
                                                                      : covering_places(presence, var);
  }
  std::vector<Place> left = covering_places(node->left, var);
  std::vector<Place> right = covering_places(node->right, var);
  if (node->op == BinaryOp::And)
    return left.empty() || (!right.empty() && right.size() < left.size()) ? right : left;
  if (left.empty() || right.empty()) return {};
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

class Lowering {
 public:
  Lowering(Joiner& joiner, const NewStores& stores) : joiner_(joiner), stores_(stores) {}

  Stmt lower(const Stmt& stmt, const Scope& scope) {
    if (const std::optional<Nest> nest = as_nest(stmt, scope.known)) {
      if (stores_.matrices.contains(nest->store.buffer)) return stores_.lower(*nest, scope);
      if (Stmt joined = join_nest(*nest, scope)) return joined;
    }
    if (const auto* node = stmt.as<Store>()) return lower_store(*node, stmt->span, scope);
    if (const auto* outer = stmt.as<For>()) return lower_loop(*outer, stmt->span, scope);
    if (const auto* fetch = stmt.as<FetchAdd>()) {
      FetchAdd node = *fetch;
      const Expr cell = written_cell(node.counter, node.indices, stmt->span, scope);
      node.indices = cell.as<Load>()->indices;
      node.amount = joiner_.value(node.amount, scope);
      return make_stmt(std::move(node), stmt->span);
    }
    return map_children(
        stmt, [&](const Expr& expr) { return joiner_.value(expr, scope); },
        [&](const Stmt& child) { return lower(child, scope); });
  }

 private:
  Expr written_cell(const Buffer& tensor, const std::vector<Expr>& indices, const Span& span,
                    const Scope& scope) {
    Expr cell = joiner_.element(tensor, indices, scope, span);
    if (cell) return cell;
    kernel_error(span,
                 fmt::format("'{}' is written elsewhere than at its entries; use index notation, with a "
                             "variable for each of its axes",
                             tensor->name));
  }

  Stmt lower_store(Store node, const Span& span, const Scope& scope) {
    const Expr cell = written_cell(node.buffer, node.indices, span, scope);
    node.buffer = cell.as<Load>()->buffer;
    node.indices = cell.as<Load>()->indices;
    node.value = joiner_.value(node.value, scope);
    return make_stmt(std::move(node), span);
  }

  // Null if the nest's own loops are as good as any.
  Stmt join_nest(const Nest& nest, const Scope& scope) {
    const Query cells = nest.points(scope.known);
    const Store& store = nest.store;
    const Known around = cells.with_entries(scope.known);
    std::vector<Term> spread;
    Expr rest;
    const bool adds = store.op == StoreOp::Add || (store.op == StoreOp::Assign && nest.is_direct());
    if (adds && store.buffer->type != Type::Bool && !nest.reads_target()) {
      for (const Expr& summand : summands_of(nest.unconverted_value())) {
        Term term = as_sum(summand, around);
        if (is_better_spread(term, cells)) {
          spread.push_back(std::move(term));
        } else {
          rest = rest ? binary(BinaryOp::Add, rest, summand, is_integer(rest->type)) : summand;
        }
      }
    }
    const bool has_sparse_condition = std::ranges::any_of(
        nest.conditions, [&](const Expr& condition) { return co_iterates(condition, around.stored); });
    if (spread.empty() && !has_sparse_condition && !has_coordinate_list(store.buffer)) return {};

    std::vector<Var> outputs;
    outputs.reserve(cells.variables.size());
    for (const Variable& variable : cells.variables) outputs.push_back(variable.var);
    const auto stores = [&](const Query& points, const Goal& goal, const Store& node) {
      return joiner_.loops(points, goal, scope,
                           [&](const Scope& inside) { return lower_store(node, nest.span, inside); });
    };
    std::vector<Stmt> parts;
    if (spread.empty() || rest || store.op == StoreOp::Assign) {
      Store first = store;
      if (!spread.empty()) first.value = rest ? cast(store.value->type, rest) : number(0, store.value->type);
      parts.push_back(stores(cells, {.outputs = outputs}, first));
    }
    for (const Term& term : spread) {
      Query points = cells;
      points.append(term.points);
      parts.push_back(
          stores(points, {Goal::Kind::Sum, term.value, outputs},
                 {store.buffer, store.indices, as_addend(term.value, store.buffer), StoreOp::Add}));
    }
    return sequence(parts);
  }

  Stmt lower_loop(For outer, const Span& span, const Scope& scope) {
    if (Stmt confined = over_stored_coordinates(outer, span, scope)) return confined;
    const Domain written = std::exchange(outer.domain, joiner_.domain(outer.domain, scope));
    outer.body = lower(outer.body, scope.inside_loop(outer.var, written, outer.domain));
    return make_stmt(std::move(outer), span);
  }

  // The same iterations in the same order, but for those whose condition cannot hold. Null if there are none.
  Stmt over_stored_coordinates(const For& outer, const Span& span, const Scope& scope) {
    constexpr size_t kMostLines = 4;
    const auto* choice = outer.body.as<If>();
    const auto* bounds = std::get_if<Range>(&outer.domain);
    if (choice == nullptr || choice->else_body || bounds == nullptr || is_bound_loop(outer.kind) ||
        outer.kind == LoopKind::Unroll)
      return {};
    const std::vector<Place> places = covering_places(choice->condition, outer.var);
    if (places.empty() || places.size() > kMostLines) return {};
    const Var before = make_var(outer.var->name + "_before");
    const Var end = make_var(outer.var->name + "_end");
    return sequence({let(before, joiner_.value(bounds->begin, scope) - 1),
                     let(end, joiner_.value(bounds->end, scope)),
                     merged(outer, places, ref(before), ref(end), span, scope)});
  }

  // Takes the lines' coordinates between two bounds in rising order. The other lines fill the first one's
  // gaps.
  Stmt merged(const For& outer, std::span<const Place> places, const Expr& before, const Expr& end,
              const Span& span, const Scope& scope) {
    const Place& place = places[0];
    const int axis = as_var(place.indices[0]) == outer.var ? 0 : 1;
    const auto line =
        std::get<Walk>(joiner_.domain(place.line_in(joiner_.sorted(place.pattern, axis), axis), scope));
    Scope inside = scope.inside(outer.var, line);
    inside.reach({place, line.pattern, place_in(line, ref(outer.var)).indices});
    const auto walk = [&](const Stmt& body) {
      const Expr is_between = both(less(before, ref(outer.var)), less(ref(outer.var), end));
      return fresh_copy(loop(outer.var, line, LoopKind::Serial, make_stmt(If{is_between, body}), span));
    };
    if (places.size() == 1) return walk(lower(outer.body, inside));

    const Buffer last = make_buffer(outer.var->name + "_last", Type::I64, Space::Local);
    const auto gap_before = [&](const Expr& coordinate) {
      const Var from = make_var(outer.var->name + "_before");
      const Var to = make_var(outer.var->name + "_end");
      return sequence({let(from, load(last)), let(to, coordinate),
                       merged(outer, places.subspan(1), ref(from), ref(to), span, scope)});
    };
    return sequence({allocate(last), store(last, {}, before),
                     walk(sequence({gap_before(ref(outer.var)), lower(outer.body, inside),
                                    store(last, {}, ref(outer.var))})),
                     gap_before(end)});
  }

  Joiner& joiner_;
  const NewStores& stores_;
};

}  // namespace

Stmt lower_statement(const Stmt& root, Joiner& joiner, const NewStores& stores) {
  return Lowering(joiner, stores).lower(root, {});
}

}  // namespace sparloom::passes::coiteration
