#include "passes/sparse/iterations.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/places.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {

using namespace ir;

std::optional<Iterations> Iterations::of(const Scatter& scatter) {
  Iterations result;
  result.span_ = scatter.nest.store->span;
  for (const For& outer : scatter.colliding) {
    const auto* bounds = std::get_if<Range>(&outer.domain);
    const auto* walk = std::get_if<Walk>(&outer.domain);
    if (bounds != nullptr && is_static(*bounds)) {
      result.box_.push_back(outer);
      continue;
    }
    // Ranges of the user's own may overlap, so their positions number nothing.
    if (bounds != nullptr && !(bounds->level && bounds->level->is_sound())) return std::nullopt;
    const auto lines =
        std::ranges::find(result.box_, as_var(walk != nullptr ? walk->fixed : bounds->line), &For::var);
    if (result.entries_ || lines == result.box_.end()) return std::nullopt;
    result.entries_ = {*lines, outer, walk != nullptr ? level_of(walk->pattern, walk->axis) : bounds->level};
    result.box_.erase(lines);
  }
  return result;
}

std::vector<Expr> Iterations::extents_with(const std::vector<For>& box) const {
  std::vector<Expr> extents;
  if (entries_) extents.push_back(entries_->level->entries);
  for (const For& outer : box) extents.push_back(trip_count(bounds_of(outer)));
  return extents;
}

Expr Iterations::count() const { return product_of(extents_with(box_)); }

Expr Iterations::evaluated_at(const Expr& expr, const Expr& number, Module& module,
                              std::vector<Step>& steps) {
  const std::vector<Expr> turns = coordinates_of(number, extents_with(box_));
  std::map<Var, Expr> point;
  for (size_t at = 0; at < box_.size(); ++at) {
    const Range& bounds = bounds_of(box_[at]);
    point[box_[at].var] = bounds.begin + turns[at + (entries_ ? 1 : 0)] * bounds.step;
  }
  return substitute(entries_ ? with_entry_at(expr, turns[0], module, steps) : expr, point);
}

Expr Iterations::with_entry_at(Expr expr, const Expr& position, Module& module, std::vector<Step>& steps) {
  const Level& level = entries_->level;
  const Var& line = entries_->lines.var;
  const Var& along = entries_->along.var;
  const auto tabulated = [&](const Var& var, const Expr& extent, bool is_row) {
    const std::string name = (walk() != nullptr ? walk()->pattern->name : level->name) +
                             (is_row ? "_entry_rows" : "_entry_columns");
    const Buffer table = add_workspace(module.setup, *make_table(name, {level->entries}, extent - 1));
    store_each(table, {}, ref(var), steps);
    return wide_load(table, {position});
  };
  if (walk() == nullptr) {
    if (!uses_any(expr, {line, along})) return expr;
    const Expr block = tabulated(line, level->lines, true);
    return substitute(expr, {{line, block}, {along, position - wide_load(level->offsets, {block})}});
  }
  expr = rewrite_exprs(expr, [&](const Expr& part) {
    const auto* read = part.as<Load>();
    if (read == nullptr || pattern_of(read->buffer) != walk()->pattern ||
        as_var(read->indices[walk()->axis]) != along)
      return part;
    std::vector<Expr> indices(read->indices.begin() + 1, read->indices.end());
    indices[0] = position;
    return load(read->buffer->elements, std::move(indices), part->span);
  });
  std::map<Var, Expr> point;
  for (const auto& [var, axis] : {std::pair(line, walk()->fixed_axis()), std::pair(along, walk()->axis)}) {
    if (uses(expr, var)) point[var] = tabulated(var, walk()->pattern->shape[axis], axis == 0);
  }
  return substitute(expr, point);
}

Buffer Iterations::tabulate(const std::string& name, const Expr& value, const Expr& largest, Module& module,
                            std::vector<Step>& steps) const {
  const Buffer table = add_workspace(module.setup, *make_table(name, extents_with(box_), largest));
  if (entries_) {
    const Stmt fill = for_each_element(
        table->shape, [&](const std::vector<Expr>& indices) { return own_store(table, indices, largest); });
    steps.emplace_back(
        helper_nest("fill_" + name, fill, name + " for the positions that hold no entry", span_));
  }
  store_each(table, box_, value, steps);
  return table;
}

Expr Iterations::stored(const std::string& name, const Expr& value, const std::vector<For>& others,
                        Module& module) const {
  std::vector<For> box = box_;
  box.insert(box.end(), others.begin(), others.end());
  const Buffer table = add_workspace(
      module.setup, {.name = name, .type = value->type, .shape = extents_with(box), .span = value->span});
  return store_each(table, box, value, module.run);
}

Expr Iterations::store_each(const Buffer& table, const std::vector<For>& box, const Expr& value,
                            std::vector<Step>& steps) const {
  StoreNest nest;
  std::vector<Expr> indices;
  Buffer tensor = table;
  if (entries_) nest.loops = {entries_->lines, entries_->along};
  if (walk() != nullptr) {
    indices = {ref(entries_->lines.var), ref(entries_->along.var)};
    if (walk()->axis == 0) std::ranges::reverse(indices);
    std::vector<Expr> shape = walk()->pattern->shape;
    shape.insert(shape.end(), table->shape.begin() + 1, table->shape.end());
    tensor = make_buffer({.name = table->name,
                          .type = table->type,
                          .shape = shape,
                          .storage = Like{walk()->pattern},
                          .elements = table});
  } else if (entries_) {
    indices = {wide_load(entries_->level->offsets, {ref(entries_->lines.var)}) + ref(entries_->along.var)};
  }
  for (const For& outer : box) {
    nest.loops.push_back(outer);
    indices.push_back((ref(outer.var) - bounds_of(outer).begin) / bounds_of(outer).step);
  }
  nest.store = own_store(tensor, indices, value);
  steps.emplace_back(helper_nest(table->name, fresh_copy(nest.around(nest.store)),
                                 table->name + " of " + source_line(span_), span_));
  return load(tensor, indices, span_);
}

}  // namespace sparloom::passes
