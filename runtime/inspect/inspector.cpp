#include "runtime/inspect/inspector.h"

#include <fmt/format.h>

#include "ir/build.h"
#include "ir/text/print.h"
#include "ir/traverse.h"
#include "runtime/inspect/bands.h"

namespace sparloom::inspect {
namespace {

std::shared_ptr<const Table> table(const Integers& elements) {
  return std::make_shared<Table>(Table{elements.type(), elements.size(), elements});
}

template <class Map>
const typename Map::mapped_type& earlier_table(const Map& earlier, const ir::Buffer& buffer) {
  const auto found = earlier.find(buffer);
  if (found == earlier.end()) throw ir::InternalError("no earlier inspection makes '" + buffer->name + "'");
  return found->second;
}

// The same text for expressions that differ only in the identities of `vars`.
std::string canonical_text(const std::vector<ir::Expr>& exprs, const std::vector<ir::Var>& vars) {
  std::map<ir::Var, ir::Expr> renamed;
  for (const ir::Var& var : vars) {
    renamed.emplace(var, ir::ref(ir::make_var(fmt::format("inspected_{}", renamed.size()), var->type)));
  }
  std::string text = std::to_string(vars.size());
  for (const ir::Expr& expr : exprs) text += ";" + ir::print(ir::substitute(expr, renamed));
  return text;
}

std::vector<ir::Expr> joined(std::initializer_list<std::vector<ir::Expr>> lists) {
  std::vector<ir::Expr> all;
  for (const std::vector<ir::Expr>& list : lists) all.insert(all.end(), list.begin(), list.end());
  std::erase_if(all, [](const ir::Expr& expr) { return !expr; });
  return all;
}

}  // namespace

std::vector<ir::Buffer> tables_of(const ir::Inspection& inspection) {
  using Buffers = std::vector<ir::Buffer>;
  return std::visit(
      ir::Overloaded{[](const ir::GroupEntries& it) { return Buffers{it.offsets, it.indices, it.positions}; },
                     [](const ir::GroupTargets& it) { return Buffers{it.offsets, it.iterations}; },
                     [](const ir::SumExtents& it) { return Buffers{it.offsets}; },
                     [](const ir::CutLines& it) { return Buffers{it.pieces, it.slots}; },
                     [](const ir::ExpandLines& it) { return Buffers{it.lines}; },
                     [](const ir::MergeLines& it) {
                       return Buffers{it.band_offsets, it.band_coordinates, it.members, it.cells};
                     },
                     [](const ir::ListPoints& it) { return Buffers{it.points}; }},
      inspection);
}

std::vector<ir::Var> counts_of(const ir::Inspection& inspection) {
  if (const auto* cut = std::get_if<ir::CutLines>(&inspection)) return {cut->piece_count, cut->slot_count};
  if (const auto* list = std::get_if<ir::ListPoints>(&inspection)) return {list->count};
  if (const auto* merge = std::get_if<ir::MergeLines>(&inspection)) return {merge->step_count};
  return {};
}

std::vector<ir::Expr> exprs_of(const ir::Inspection& inspection) {
  if (const auto* it = std::get_if<ir::GroupTargets>(&inspection)) {
    return joined({it->extents, it->targets, it->target_extents});
  }
  if (const auto* it = std::get_if<ir::SumExtents>(&inspection)) return joined({{it->groups}, it->extents});
  if (const auto* it = std::get_if<ir::ListPoints>(&inspection)) return joined({it->extents, {it->cost}});
  return {};
}

std::string Inspector::key_of(const ir::Inspection& inspection, const EarlierTables& earlier) {
  const std::vector<ir::Expr> exprs = exprs_of(inspection);
  std::string key = std::visit(
      ir::Overloaded{[](const ir::GroupEntries& it) { return fmt::format("{} {}", it.parameter, it.axis); },
                     [&](const ir::GroupTargets& it) { return canonical_text(exprs, it.vars); },
                     [&](const ir::SumExtents& it) { return canonical_text(exprs, {it.group}); },
                     [&](const ir::CutLines& it) {
                       return fmt::format("{} {} {} {}", earlier_table(earlier, it.offsets).key, it.limit,
                                          it.sort_window, it.lane_terms);
                     },
                     [&](const ir::ExpandLines& it) { return earlier_table(earlier, it.offsets).key; },
                     [&](const ir::MergeLines& it) {
                       return fmt::format("{} {}", earlier_table(earlier, it.coordinates).key, it.height);
                     },
                     [&](const ir::ListPoints& it) { return canonical_text(exprs, it.vars); }},
      inspection);
  for (const ir::Buffer& buffer : tables_of(inspection)) {
    key += fmt::format(" {}", buffer ? ir::name_of(buffer->type) : "-");
  }
  return fmt::format("{}({})", inspection.index(), key);
}

Inspector::Result Inspector::group(const ir::GroupEntries& request) {
  Pattern& pattern = subject_.pattern(request.parameter);
  const ir::Type index_type = subject_.index_type(request.parameter);
  const int64_t length = pattern.description().length;
  const GroupedEntries grouped = group_entries(request, pattern, index_type);
  Result result = {{table(grouped.offsets), table(grouped.indices), table(grouped.positions)}, {}, length};
  if (pattern.is_native(request.axis) && request.indices && request.indices->type == index_type) {
    result.tables[1] = std::make_shared<Table>(Table{index_type, length, {}, request.parameter});
  }
  return result;
}

Inspector::Result Inspector::merge(const ir::MergeLines& request, const EarlierTables& earlier) {
  const Table& coordinates = *earlier_table(earlier, request.coordinates).table;
  const Bands bands = merge_lines(
      request, earlier_table(earlier, request.offsets).table->elements,
      coordinates.indices_of ? subject_.pattern(*coordinates.indices_of).indices() : coordinates.elements);
  const int64_t steps = bands.coordinates.size();
  return {{table(bands.offsets), table(bands.coordinates), table(bands.members), table(bands.cells)},
          {steps},
          steps};
}

Inspector::Result Inspector::inspect(const ir::Inspection& inspection, const EarlierTables& earlier,
                                     const ir::Environment& environment) {
  return std::visit(
      ir::Overloaded{
          [&](const ir::GroupEntries& request) { return group(request); },
          [&](const ir::GroupTargets& request) {
            const GroupedTargets grouped = group_targets(request, environment, [&](const ir::Buffer& tensor) {
              return subject_.flat_elements(tensor);
            });
            return Result{{table(grouped.offsets), table(grouped.iterations)}, {}, grouped.iterations.size()};
          },
          [&](const ir::SumExtents& request) {
            const Integers offsets =
                sum_extents(request, environment, request.offsets ? request.offsets->name : "", {}).offsets;
            return Result{{table(offsets)}, {}, offsets[offsets.size() - 1]};
          },
          [&](const ir::CutLines& request) {
            const Pieces cut = cut_lines(request, earlier_table(earlier, request.offsets).table->elements);
            return Result{{table(cut.pieces), table(cut.slots)}, {cut.piece_count, cut.slot_count}};
          },
          [&](const ir::ExpandLines& request) {
            const Earlier& offsets = earlier_table(earlier, request.offsets);
            return Result{{table(expand_lines(request, offsets.table->elements, offsets.length))}};
          },
          [&](const ir::MergeLines& request) { return merge(request, earlier); },
          [&](const ir::ListPoints& request) {
            const Points listed = list_points(request, environment);
            return Result{{table(listed.points)}, {listed.count}};
          }},
      inspection);
}

std::vector<Finding> Inspector::run(const std::vector<ir::Step>& steps, ir::Environment& environment) {
  std::vector<Finding> findings;
  EarlierTables earlier;
  for (const ir::Inspection& inspection : ir::steps_of<ir::Inspection>(steps)) {
    const std::string key = key_of(inspection, earlier);
    auto known = results_.find(key);
    if (known == results_.end())
      known = results_.emplace(key, inspect(inspection, earlier, environment)).first;
    const Result& result = known->second;

    const std::vector<ir::Buffer> buffers = tables_of(inspection);
    for (size_t at = 0; at < buffers.size(); ++at) {
      if (!buffers[at]) continue;
      earlier[buffers[at]] = {fmt::format("{}.{}", key, at), result.tables[at], result.length};
      findings.push_back({buffers[at], result.tables[at]});
    }
    const std::vector<ir::Var> counts = counts_of(inspection);
    for (size_t at = 0; at < counts.size(); ++at) {
      if (counts[at]) environment.values[counts[at]] = result.counts[at];
    }
  }
  return findings;
}

}  // namespace sparloom::inspect
