#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/extents.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/places.h"
#include "passes/analysis/ranks.h"
#include "passes/graph/steps.h"
#include "passes/sparse/entry_groups.h"
#include "passes/sparse/level_arrays.h"
#include "passes/sparse/sparse.h"
#include "passes/sparse/windows.h"

namespace sparloom::passes {
namespace {

using namespace ir;

Var position_for(const Var& coordinate) { return make_var({.name = "p", .label = coordinate->name}); }

// A walk that the lowering is inside of.
struct OpenWalk {
  Buffer pattern;
  int axis = 1;
  Var coordinate;
  Expr position;
  Level level;
};

class FormatLowering {
 public:
  FormatLowering(Module& module, const Options& options) : module_(module), options_(options) {}

  // What a run must do first.
  const std::vector<Step>& groupings() const { return groupings_; }

  Stmt lower(const Nest& nest) {
    nest_ = &nest;
    return lower(nest.body);
  }

 private:
  Stmt lower(const Stmt& stmt) {
    if (const auto* outer = stmt.as<For>()) {
      if (is_loop_over_coordinate_list(*outer)) return lower_coordinate_list(*outer, stmt->span);
      if (std::holds_alternative<Walk>(outer->domain)) return lower_walk(*outer, stmt->span);
    }
    Stmt result = map_children(
        stmt, [&](const Expr& expr) { return lower(expr); }, [&](const Stmt& child) { return lower(child); });
    return with_places_changed(result,
                               [&](Buffer& buffer, std::vector<Expr>& indices) { locate(buffer, indices); });
  }

  Expr lower(const Expr& root) {
    return rewrite_exprs(root, [&](const Expr& expr) {
      if (const auto* length = expr.as<Reduce>()) {
        const auto& walk = std::get<Walk>(length->domain);
        const Expr begin = line_begin(lines_of(walk), walk.pattern, walk.fixed);
        return line_end(lines_of(walk), walk.pattern, walk.fixed, begin) - begin;
      }
      if (expr.as<Load>() == nullptr) return expr;
      Load node = *expr.as<Load>();
      locate(node.buffer, node.indices);
      return node.buffer == expr.as<Load>()->buffer ? expr : load(node.buffer, node.indices, expr->span);
    });
  }

  // Changes an access into one of the dense array that holds the element.
  void locate(Buffer& buffer, std::vector<Expr>& indices) {
    if (std::holds_alternative<Dense>(buffer->storage)) return;

    if (const auto* ragged = std::get_if<Ragged>(&buffer->storage)) {
      Expr offset = integer(0);
      for (size_t axis = 1; axis < indices.size(); ++axis) {
        offset = offset * extent_of(buffer, axis, indices[0]) + indices[axis];
      }
      offset = cast(Type::I64, load(ragged->blocks->offsets, {indices[0]})) + offset;
      // After a failed check the block may have no element 0.
      if (std::ranges::any_of(indices, may_fault)) offset = minimum(offset, ragged->blocks->entries - 1);
      indices = {offset};
      buffer = Buffer(buffer->elements);
      return;
    }
    const auto open = std::find_if(walks_.rbegin(), walks_.rend(), [&](const OpenWalk& walk) {
      return walk.pattern == pattern_of(buffer) && as_var(indices[walk.axis]) == walk.coordinate;
    });
    if (open == walks_.rend())
      throw InternalError(fmt::format("'{}' is used outside a walk of its entries", buffer->name));
    indices.erase(indices.begin());
    const Buffer& stored_at = open->level->stored_at;
    const bool regroups = stored_at && buffer->constant;
    indices[0] = stored_at && !regroups ? wide_load(stored_at, {open->position}) : open->position;
    buffer = regroups ? regrouped(buffer->elements, open->level) : Buffer(buffer->elements);
  }

  // A constant's values in the level's order, which the plan copies once.
  Buffer regrouped(const Buffer& values, const Level& level) {
    Buffer& copy = regrouped_[{values, level}];
    if (copy) return copy;
    BufferNode node = *values;
    node.name += level->axis == 0 ? "_by_column" : "_by_row";
    copy = add_workspace(module_.setup, std::move(node));
    const Stmt body = for_each_element(copy->shape, [&](const std::vector<Expr>& indices) {
      std::vector<Expr> stored = indices;
      stored[0] = wide_load(level->stored_at, {indices[0]});
      const Expr is_entry = less(indices[0], load(level->offsets, {level->lines}));
      return branch(is_entry, own_store(copy, indices, load(values, stored)));
    });
    module_.setup.emplace_back(
        helper_nest(copy->name, body, fmt::format("{} in the order of its walk", values->name), nest_->span));
    return copy;
  }

  // The walk's level, with tables from an inspection or from launches if it has no offsets of its own.
  const Level& lines_of(const Walk& walk) {
    const Level& declared = level_of(walk.pattern, walk.axis);
    if (declared->offsets) return declared;
    Level& grouped = grouped_[declared];
    if (grouped) return grouped;
    if (!module_.planned && builds_tables_on_device(options_)) {
      grouped = group_entries_on_device(walk, module_, groupings_, options_);
      return grouped;
    }
    std::string name = walk.pattern->name;
    if (!is_native(walk)) name += walk.axis == 0 ? "_column" : "_row";
    LevelNode node = *declared;
    node.offsets = make_table(name + "_offsets", {node.lines + 1}, node.entries);
    node.coordinates = make_table(name + "_indices", {node.entries}, node.extent - 1);
    if (!is_native(walk)) node.stored_at = make_table(name + "_positions", {node.entries}, node.entries);
    node.trust = Trust::Inspected;
    module_.setup.emplace_back(
        GroupEntries{node.parameter, node.axis, node.offsets, node.coordinates, node.stored_at});
    grouped = make_level(std::move(node));
    return grouped;
  }

  Stmt lower_inside(OpenWalk walk, const Stmt& body) {
    walks_.push_back(std::move(walk));
    Stmt result = lower(body);
    walks_.pop_back();
    return result;
  }

  Stmt lower_walk(For outer, const Span& span) {
    const Walk walk = std::get<Walk>(outer.domain);
    const Level level = lines_of(walk);
    Expr line = lower(walk.fixed);
    Stmt name_line;
    if (!as_var(line)) {
      const Var var = make_var("line");
      name_line = let(var, std::exchange(line, ref(var)), span);
    }
    const Var begin = make_var("begin");
    const Var end = make_var("end");
    const Var coordinate = outer.var;
    const Var position = position_for(coordinate);
    const Expr index = coordinate_at(level, walk.pattern, ref(position));
    std::optional<Window> window = window_of(outer);
    for (Expr* bound : {window ? &window->lowest : nullptr, window ? &window->beyond : nullptr}) {
      if (bound != nullptr && *bound) *bound = lower(*bound);
    }
    const std::optional<RankedEntry> ranked = as_ranked_entry(outer);
    if (ranked) outer.body = ranked->body;
    outer.body =
        sequence({let(coordinate, index, span),
                  lower_inside({walk.pattern, walk.axis, coordinate, ref(position), level}, outer.body)});
    outer.var = position;
    outer.domain = Range{ref(begin), ref(end), integer(1), level, line};
    return sequence({name_line, let(begin, line_begin(level, walk.pattern, line), span),
                     let(end, line_end(level, walk.pattern, line, ref(begin)), span),
                     ranked   ? without_loop(outer, ranked->countdown, span)
                     : window ? within_window(outer, *window, span)
                              : make_stmt(outer, span)});
  }

  // With no plan, all the lines of a COO matrix can still be walked at once, in stored order.
  bool is_loop_over_coordinate_list(const For& outer) const {
    const auto* inner = outer.body.as<For>();
    const auto* walk = inner != nullptr ? std::get_if<Walk>(&inner->domain) : nullptr;
    return walk != nullptr && !module_.planned && nest_->any_order &&
           kFormats[std::get<Sparse>(walk->pattern->storage).format].kind_of(walk->axis) ==
               LevelKind::Singleton &&
           as_var(walk->fixed) == outer.var &&
           covers(outer.domain, walk->pattern->shape[walk->fixed_axis()]) && inner->kind == outer.kind &&
           inner->accumulators.empty() && outer.accumulators.empty();
  }

  Stmt lower_coordinate_list(const For& outer, const Span& span) {
    const For& inner = *outer.body.as<For>();
    const auto& walk = std::get<Walk>(inner.domain);
    const Level& level = level_of(walk.pattern, walk.axis);
    const Var position = position_for(inner.var);
    const auto coordinate = [&](int axis) {
      return coordinate_at(level_of(walk.pattern, axis), walk.pattern, ref(position));
    };
    const Stmt body = sequence(
        {let(outer.var, coordinate(walk.fixed_axis()), span), let(inner.var, coordinate(walk.axis), span),
         lower_inside({walk.pattern, walk.axis, inner.var, ref(position), level}, inner.body)});
    return loop(position, range(integer(0), level->entries), outer.kind, body, span);
  }

  Module& module_;
  const Options& options_;
  std::vector<Step> groupings_;
  const Nest* nest_ = nullptr;
  std::map<Level, Level> grouped_;
  std::map<std::pair<Buffer, Level>, Buffer> regrouped_;
  std::vector<OpenWalk> walks_;
};

}  // namespace

void lower_formats(Module& module, const Options& options) {
  FormatLowering lowering(module, options);
  // A nest of the setup comes after the inspections that lowering it adds.
  for (Step& step : std::exchange(module.setup, {})) {
    if (auto* nest = std::get_if<Nest>(&step)) nest->body = lowering.lower(*nest);
    module.setup.push_back(std::move(step));
  }
  std::vector<Step> run = module.run;  // a grouping looks at all the walks as they were
  for (Nest& nest : steps_of<Nest>(run)) nest.body = lowering.lower(nest);
  module.run = lowering.groupings();
  module.run.insert(module.run.end(), run.begin(), run.end());
}

}  // namespace sparloom::passes
