#include "passes/coiteration/places.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

const Reduce* as_test(const Expr& expr, ReduceOp op) {
  const auto* node = expr.as<Reduce>();
  return node != nullptr && expr->type == Type::Bool && node->op == op ? node : nullptr;
}

}  // namespace

bool same_place(const Place& left, const Place& right) {
  return left.pattern == right.pattern && same_exprs(left.indices, right.indices);
}

bool is_among(const Place& place, const std::vector<Place>& places) {
  return std::ranges::any_of(places, [&](const Place& other) { return same_place(place, other); });
}

Place place_in(const Walk& line, const Expr& coordinate, const Span& span) {
  Place place = {line.pattern, {line.fixed, line.fixed}, span};
  place.indices[line.axis] = coordinate;
  return place;
}

std::optional<Place> place_of(const Buffer& tensor, const std::vector<Expr>& indices, const Span& span) {
  const Buffer pattern = pattern_of(tensor);
  if (!pattern) return std::nullopt;
  return Place{pattern, {indices.begin(), indices.begin() + std::ssize(pattern->shape)}, span};
}

std::optional<Place> place_read_by(const Expr& expr) {
  const auto* read = expr.as<Load>();
  return read != nullptr ? place_of(read->buffer, read->indices, expr->span) : std::nullopt;
}

std::vector<Place> with_entry(std::vector<Place> entries, const Var& var, const Domain& domain) {
  if (const auto* walk = std::get_if<Walk>(&domain)) entries.push_back(place_in(*walk, ref(var)));
  return entries;
}

int stored_axis(const Buffer& pattern) { return kFormats[sparse_of(pattern)->format].levels.back().axis; }

bool has_lines_along(const Buffer& pattern, int axis) {
  return kFormats[sparse_of(pattern)->format].has_lines_along(axis);
}

Expr is_stored(const Place& place) {
  const Reduce test = {.op = ReduceOp::Min,
                       .var = make_var("stored"),
                       .domain = range(integer(0), integer(1)),
                       .value = load(place.pattern, place.indices, place.span)};
  return make_expr(test, Type::Bool, place.span);
}

std::optional<Place> as_stored_test(const Expr& expr) {
  const Reduce* test = as_test(expr, ReduceOp::Min);
  return test != nullptr ? place_read_by(test->value) : std::nullopt;
}

Expr holds_anywhere(const Var& var, const Domain& domain, const Expr& condition) {
  return make_expr(Reduce{.op = ReduceOp::Max, .var = var, .domain = domain, .value = condition}, Type::Bool);
}

const Reduce* as_anywhere_test(const Expr& expr) { return as_test(expr, ReduceOp::Max); }

bool co_iterates(const Expr& root, const std::vector<Place>& entries) {
  if (const auto place = place_read_by(root); place && !is_among(*place, entries)) return true;
  const auto* reduce = root.as<Reduce>();
  if (reduce != nullptr && root->type == Type::Bool) return true;
  const std::vector<Place> inside =
      reduce != nullptr ? with_entry(entries, reduce->var, reduce->domain) : entries;
  bool found = false;
  for_each_child(root, [&](const Expr& child) { found = found || co_iterates(child, inside); });
  return found;
}

bool co_iterates(const Stmt& root, const std::vector<Place>& entries) {
  if (const auto* node = root.as<Store>()) {
    if (const auto place = place_of(node->buffer, node->indices); place && !is_among(*place, entries))
      return true;
  }
  const auto* outer = root.as<For>();
  const std::vector<Place> inside =
      outer != nullptr ? with_entry(entries, outer->var, outer->domain) : entries;
  bool found = false;
  const auto visit = [&](const auto& child) { found = found || co_iterates(child, inside); };
  for_each_child(root, visit, visit);
  return found;
}

}  // namespace sparloom::passes::coiteration
