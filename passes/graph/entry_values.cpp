#include "passes/graph/entry_values.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/caches.h"
#include "passes/analysis/places.h"
#include "passes/graph/definitions.h"
#include "passes/graph/evaluation.h"
#include "passes/graph/steps.h"
#include "passes/graph/tiled_products.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A reduction directly inside a walk of each line of a matrix, which is called its row here.
struct EntryValue {
  Expr value;
  Binder entries;
  Var row;
  std::vector<For> loops;  // of the nest that it uses besides the row, such as one over heads

  const Walk& walk() const { return std::get<Walk>(entries.domain); }
  const Level& level() const { return level_of(walk().pattern, walk().axis); }
  std::vector<Expr> trailing_shape() const {
    std::vector<Expr> shape;
    shape.reserve(loops.size());
    for (const For& outer : loops) shape.push_back(std::get<Range>(outer.domain).end);
    return shape;
  }
};

std::optional<EntryValue> as_entry_value(const Definition& definition, const StoreNest& nest) {
  constexpr double kFewestTerms = 16;  // that cost far more than storing their result and loading it
  if (definition.lazy || definition.around.size() != nest.loops.size() + 1 ||
      estimated_trips(definition.node().domain) < kFewestTerms)
    return std::nullopt;
  const auto* walk = std::get_if<Walk>(&definition.around.back().domain);
  if (walk == nullptr || !uses(definition.value, definition.around.back().var)) return std::nullopt;
  EntryValue entry = {definition.value, definition.around.back(), as_var(walk->fixed)};
  bool covers_rows = false;
  for (const For& outer : nest.loops) {
    const auto* bounds = std::get_if<Range>(&outer.domain);
    if (outer.var == entry.row) {
      covers_rows = covers(outer.domain, walk->pattern->shape[walk->fixed_axis()]);
    } else if (same_domain(outer.domain, *walk) && !uses(entry.value, outer.var)) {
      continue;
    } else if (bounds == nullptr || !is_static(*bounds) || !covers(*bounds, bounds->end) ||
               !(is_never_empty(outer.domain) || uses(entry.value, outer.var))) {
      return std::nullopt;
    } else if (uses(entry.value, outer.var)) {
      entry.loops.push_back(outer);
    }
  }
  return covers_rows ? std::optional(entry) : std::nullopt;
}

// Puts `replacement(coordinate)` in the value's place in every walk of its row, the nest's own included.
Stmt replace_in_walks(const EntryValue& entry, const StoreNest& nest,
                      const std::function<Expr(const Var&)>& replacement) {
  std::vector<Var> coordinates;
  for (const For& outer : nest.loops) {
    if (same_domain(outer.domain, entry.walk())) coordinates.push_back(outer.var);
  }
  visit_exprs(nest.store, [&](const Expr& expr) {
    const auto* fold = expr.as<Reduce>();
    if (fold != nullptr && same_domain(fold->domain, entry.walk())) coordinates.push_back(fold->var);
  });
  return rewrite_exprs(nest.store, [&](const Expr& expr) {
    if (expr.as<Reduce>() == nullptr) return expr;
    const auto found = std::ranges::find_if(coordinates, [&](const Var& coordinate) {
      return same_expr(expr, substitute(entry.value, {{entry.entries.var, ref(coordinate)}}));
    });
    return found != coordinates.end() ? replacement(*found) : expr;
  });
}

double bytes_of(const std::vector<Expr>& shape, Type type) {
  const Expr count = product_of(shape);
  return is_static(count) ? estimated_count(count) * size_in_bytes(type) : 0;
}

// The tensors of which the walks of a row gather rows.
std::set<Buffer> gathered_by(const std::vector<Access>& accesses, const std::set<Var>& coordinates) {
  std::set<Buffer> gathered;
  for (const Access& access : accesses) {
    if (std::holds_alternative<Dense>(access.buffer->storage) &&
        std::ranges::any_of(access.indices,
                            [&](const Expr& index) { return coordinates.contains(as_var(index)); }))
      gathered.insert(access.buffer);
  }
  return gathered;
}

// Over all that have a value of their own, with the entries in the order in which they are stored.
std::vector<For> loops_that_fill(const EntryValue& entry) {
  const Walk across = {entry.walk().pattern, entry.walk().fixed_axis(), ref(entry.entries.var)};
  const bool turns = is_native(across);
  const Walk& walk = turns ? across : entry.walk();
  std::vector<For> loops = {
      {as_var(walk.fixed), range(integer(0), walk.pattern->shape[walk.fixed_axis()]), LoopKind::Free},
      {turns ? entry.row : entry.entries.var, walk, LoopKind::Free}};
  loops.insert(loops.end(), entry.loops.begin(), entry.loops.end());
  return loops;
}

// Whether tiles would run along the entries. A product that is the same in every row is stored for each
// coordinate instead.
bool repays_tiling(const EntryValue& entry, const Nest& nest) {
  const std::vector<For> loops = loops_that_fill(entry);
  Definition stored = {entry.value};
  for (const For& outer : loops) stored.around.push_back({outer.var, outer.domain});
  const auto is_of_entries = [&](const TileAxes& axes) { return axes.row.var == loops[1].var; };
  return uses(entry.value, entry.row) && std::ranges::any_of(tile_axes_if_large(stored), is_of_entries) &&
         may_store_product(points_of(loops), nest);
}

bool repays_storing(const EntryValue& entry, const StoreNest& nest, const CpuMachine& machine) {
  if (entry.walk().axis != 1 || !is_native(entry.walk())) return false;
  std::set<Var> coordinates;
  const Stmt rest = replace_in_walks(entry, nest, [&](const Var& coordinate) {
    coordinates.insert(coordinate);
    return number(0, entry.value->type);
  });
  const auto size_of = [](const Buffer& tensor) { return bytes_of(tensor->shape, tensor->type); };
  const std::set<Buffer> own = gathered_by(accesses_of(entry.value), {entry.entries.var});
  double own_bytes = 0;
  double other_bytes = 0;
  for (const Buffer& tensor : own) own_bytes += size_of(tensor);
  for (const Buffer& tensor : gathered_by(accesses_of(rest), coordinates)) {
    if (own.contains(tensor)) return false;
    other_bytes += size_of(tensor);
  }
  // The workspace stays within the size of what the kernel has been given.
  if (bytes_of(entry.trailing_shape(), entry.value->type) * estimated_count(entry.level()->entries) >
      own_bytes)
    return false;
  // A nest over the entries that also reduces over them cannot do both in one walk.
  const bool is_walked_again =
      std::ranges::any_of(nest.loops, [&](const For& outer) { return coordinates.contains(outer.var); });
  return is_walked_again || outgrows_caches(std::min(own_bytes, other_bytes), machine);
}

// Has the nest read the value from a workspace, and gives the nest that fills that.
Nest store_first(const EntryValue& entry, const StoreNest& stores, Nest& nest, Module& module) {
  const Span& span = entry.value->span;
  BufferNode node = {.name = nest.name + "_entries", .type = entry.value->type, .span = span};
  node.shape = entry.trailing_shape();
  node.shape.insert(node.shape.begin(), entry.level()->entries);
  node.elements = add_workspace(module.setup, node);
  node.storage = Like{entry.walk().pattern};
  const std::vector<Expr>& matrix = entry.walk().pattern->shape;
  node.shape[0] = matrix[1];
  node.shape.insert(node.shape.begin(), matrix[0]);
  const Buffer values = make_buffer(std::move(node));

  const auto place_of = [&](const Var& coordinate) {
    std::vector<Expr> indices = {ref(entry.row), ref(coordinate)};
    if (entry.walk().axis == 0) std::ranges::reverse(indices);
    for (const For& outer : entry.loops) indices.push_back(ref(outer.var));
    return indices;
  };
  nest.body = stores.around(replace_in_walks(
      entry, stores, [&](const Var& coordinate) { return load(values, place_of(coordinate), span); }));
  const StoreNest filling = {loops_that_fill(entry),
                             store(values, place_of(entry.entries.var), entry.value, span)};
  return helper_nest(values->name, fresh_copy(filling.around(filling.store)), source_line(span), span);
}

}  // namespace

void store_entry_values(Module& module, const Options& options) {
  move_definitions(
      module, options, [&](const Definition& definition, const std::vector<Definition>&, Nest& nest) {
        const StoreNest stores = *as_store_nest(nest.body);
        const std::optional<EntryValue> entry = as_entry_value(definition, stores);
        const bool repays =
            entry && (options.backend == Backend::Cpu ? repays_storing(*entry, stores, options.cpu)
                                                      : repays_tiling(*entry, nest));
        return repays ? std::vector{store_first(*entry, stores, nest, module)} : std::vector<Nest>();
      });
}

}  // namespace sparloom::passes
