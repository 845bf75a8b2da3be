#include "passes/coiteration/candidates.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/coiteration/simple_reductions.h"
#include "passes/coiteration/slices.h"
#include "passes/coiteration/statements.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

Query present_points(const Nest& nest, const Known& known) {
  Query points = nest.points(known);
  points.require(presence_of(nest.store.value, points.with_entries(known)), known);
  return points;
}

Stmt places_of(const Nest& nest, const Query& points, Joiner& joiner, const Scope& scope,
               bool in_stored_order) {
  // A product keeps the places that it finds, and adds none.
  if (nest.store.op == StoreOp::Mul) return {};
  const Place written = place_of(nest.store.buffer, nest.store.indices, nest.span).value();
  Goal goal = {
      Goal::Kind::Any, binary(BinaryOp::BitOr, written.indices[0], written.indices[1]), {}, in_stored_order};
  for (const For& outer : nest.loops) goal.outputs.push_back(outer.var);
  return joiner.loops(points, goal, scope, [&](const Scope& inside) {
    Place place = written;
    for (size_t axis = 0; axis < 2; ++axis) {
      place.indices[axis] = joiner.value(place.indices[axis], inside);
      place.indices[axis] = joiner.checked(place, axis, inside);
    }
    return make_stmt(Store{place.pattern, place.indices, integer(0)}, nest.span);
  });
}

// Whether it walks nothing but lines as they are stored, so that a run of its own lines needs no tables.
bool follows_stored_lines(const Stmt& root) {
  bool follows = true;
  visit_domains(root, [&](const Domain& domain) {
    const auto* walk = std::get_if<Walk>(&domain);
    follows = follows && (walk == nullptr || has_lines_along(walk->pattern, walk->axis));
  });
  return follows;
}

bool has_list(const Stmt& stmt) { return std::ranges::any_of(tensors_in(stmt), has_coordinate_list); }

}  // namespace

Candidates::Candidates(Buffer matrix, const std::vector<Stmt>& statements, const std::set<Buffer>& others,
                       Joiner& joiner)
    : matrix_(std::move(matrix)), axis_(stored_axis(matrix_)) {
  if (!find_by_lines(statements, joiner)) find_in_any_order(statements, others, joiner);
}

bool Candidates::find_by_lines(const std::vector<Stmt>& statements, Joiner& joiner) {
  const Known known = {.decides_pattern = true};
  const Expr& lines = matrix_->shape[axis_across(axis_)];
  const Var line = make_var("line");
  std::vector<Nest> nests;
  for (const Stmt& stmt : statements) {
    const std::optional<Nest> nest = as_nest(stmt, known);
    const For* outer = nest ? nest->loop_of(as_var(nest->store.indices[axis_across(axis_)])) : nullptr;
    if (outer == nullptr || nest->store.buffer != matrix_ || !covers(outer->domain, lines) || has_list(stmt))
      return false;
    nests.push_back(*nest);
  }
  std::vector<Stmt> parts;
  for (const Nest& nest : nests) {
    const Var own = as_var(nest.store.indices[axis_across(axis_)]);
    Query points = present_points(nest, known);
    points.remove(own);
    // To turn a lone operand first would be to do the whole job twice.
    const bool may_turn = nests.size() > 1 || !points.conditions.empty() || points.atoms.size() > 1;
    const Scope scope = Scope{known}.inside(own, range(integer(0), lines));
    parts.push_back(substitute(places_of(nest, points, joiner, scope, may_turn), {{own, ref(line)}}));
  }
  places_ = sequence(parts);
  if (follows_stored_lines(places_)) line_ = line;
  return comes_by_lines();
}

void Candidates::find_in_any_order(const std::vector<Stmt>& statements, const std::set<Buffer>& others,
                                   Joiner& joiner) {
  const NewStores stores = {
      others, [&](const Nest& nest, Scope scope) {
        if (nest.store.buffer != matrix_) return sequence({});
        scope.known.decides_pattern = true;
        return sequence({places_of(nest, present_points(nest, scope.known), joiner, scope, false)});
      }};
  std::vector<Stmt> parts;
  for (const Stmt& stmt : statements) {
    const Stmt places = slice_for(lower_statement(stmt, joiner, stores), {matrix_});
    const std::set<Buffer> own = allocated_in(places);
    for (const Buffer& written : effects_of(places).writes) {
      if (written == matrix_ || own.contains(written)) continue;
      kernel_error(stmt->span,
                   fmt::format("the places of '{}' depend on '{}', which the same statement writes; "
                               "compute '{}' before it, or declare it inside as a 'local'",
                               matrix_->name, written->name, written->name));
    }
    parts.push_back(places);
  }
  places_ = sequence(parts);
}

Stmt Candidates::at_each_place(const std::function<Stmt(const Expr&, const Expr&)>& body) const {
  return fresh_copy(rewrite_stmts(places_, [&](const Stmt& stmt) {
    const auto* node = stmt.as<Store>();
    if (node == nullptr || node->buffer != matrix_) return stmt;
    return body(node->indices[axis_across(axis_)], node->indices[axis_]);
  }));
}

Stmt Candidates::count(const Buffer& counts) const {
  if (!comes_by_lines()) {
    return at_each_place([&](const Expr& line, const Expr&) {
      return make_stmt(Store{counts, {line}, integer(1), StoreOp::Add}, matrix_->span);
    });
  }
  const Stmt ones = at_each_place([](const Expr&, const Expr&) { return counted_once(); });
  return loop(line_, range(integer(0), counts->shape[0]), LoopKind::Free,
              store(counts, {ref(line_)}, count_of(ones), matrix_->span));
}

Stmt Candidates::list_in_order(const Buffer& keys, const Buffer& ends, const Range& lines,
                               const Expr& enough) const {
  const Buffer listed = make_buffer(
      {.name = "listed", .type = Type::I64, .space = Space::Local, .values = {0, int64_t{1} << 62}});
  const Stmt places = at_each_place([&](const Expr&, const Expr& coordinate) {
    // With no room left, the last cell takes them all, so that no branch is needed.
    const Expr slot = minimum(load(listed), keys->shape[0] - 1);
    return sequence({store(keys, {slot}, cast(keys->type, coordinate), matrix_->span),
                     store(listed, {}, load(listed) + 1)});
  });
  const Stmt each_line = sequence({branch(less(load(listed), enough), places),
                                   store(ends, {ref(line_) - lines.begin}, load(listed), matrix_->span)});
  // A loop of one turn keeps the counter out of a workspace.
  return loop(
      make_var("once"), range(integer(0), integer(1)), LoopKind::Serial,
      sequence({allocate(listed, true), loop(line_, lines, LoopKind::Rolled, each_line, matrix_->span)}));
}

Stmt Candidates::list_at_cursors(const Buffer& keys, const Buffer& cursors, const Expr& first) const {
  const Var number = make_var("line_number");
  const Span& span = matrix_->span;
  const std::function<Stmt(const Stmt&)> list = [&](const Stmt& stmt) {
    // A loop with no condition takes the slots for all its turns at once.
    const auto* run = stmt.as<For>();
    const auto* node = (run != nullptr ? run->body : stmt).as<Store>();
    if (node == nullptr || node->buffer != matrix_ ||
        (run != nullptr && (!comes_by_lines() || !is_unmapped(run->kind))))
      return map_children(stmt, [](const Expr& expr) { return expr; }, list);
    const auto around = [&](const Stmt& body) {
      return run != nullptr ? loop(run->var, run->domain, LoopKind::Serial, body, span) : body;
    };
    const Expr count = count_of(around(counted_once()));
    const Expr owner = comes_by_lines() ? ref(number) : node->indices[axis_across(axis_)];
    const Buffer slot = make_buffer("slot", cursors->type, Space::Local);
    const Stmt stores = store(keys, {load(slot)}, cast(keys->type, node->indices[axis_]), span);
    return sequence({allocate(slot), make_stmt(FetchAdd{slot, {}, cursors, {owner}, count}, span),
                     around(sequence({branch(less(load(slot), keys->shape[0]), stores),
                                      run != nullptr ? store(slot, {}, load(slot) + 1) : Stmt()}))});
  };
  Stmt places = fresh_copy(list(places_));
  if (!comes_by_lines()) return places;
  return loop(number, range(integer(0), cursors->shape[0]), LoopKind::Serial,
              substitute(places, {{line_, first + ref(number)}}), matrix_->span);
}

std::vector<Buffer> Candidates::united_patterns(Sources& sources) const {
  std::vector<Buffer> patterns;
  for (const Stmt& part : statements_of(comes_by_lines() ? places_ : Stmt())) {
    const auto* outer = part.as<For>();
    const auto* walk = outer != nullptr ? std::get_if<Walk>(&outer->domain) : nullptr;
    const auto* node = walk != nullptr ? outer->body.as<Store>() : nullptr;
    if (node == nullptr || as_var(node->indices[axis_]) != outer->var || as_var(walk->fixed) != line_ ||
        !same_expr(walk->pattern->shape[walk->fixed_axis()], matrix_->shape[axis_across(axis_)]))
      return {};
    if (std::ranges::count(patterns, walk->pattern) == 0) patterns.push_back(walk->pattern);
  }
  const auto is_sorted = [&](const Buffer& pattern) { return sources.is_sorted(pattern); };
  return std::ranges::all_of(patterns, is_sorted) ? patterns : std::vector<Buffer>();
}

std::optional<SweptLine> Candidates::as_swept_line() const {
  return comes_by_lines() ? as_sweeps(matrix_, line_, places_) : std::nullopt;
}

}  // namespace sparloom::passes::coiteration
