// The structs that the IR's text holds as lists of attributes: `@axis(1) @offsets(A_offsets)`. Each lists its
// fields once, for the printer and the parser, and stops compiling when the struct gains one.
#pragma once

#include <concepts>
#include <string_view>

#include "ir/facts.h"
#include "ir/module.h"
#include "ir/program.h"

namespace sparloom::ir::text {

template <class Record>
struct Fields;

// Takes the first name off a list with commas.
constexpr std::string_view take_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(','));
  names.remove_prefix(std::min(name.size() + 2, names.size()));
  return name;
}

#define SPARLOOM_RECORD(Record, word, ...)                                     \
  template <>                                                                  \
  struct Fields<Record> {                                                      \
    static constexpr std::string_view kWord = word;                            \
    static void each(auto& record, const auto& visit) {                        \
      auto& [__VA_ARGS__] = record;                                            \
      std::string_view names = #__VA_ARGS__;                                   \
      [&](auto&... all) { (visit(take_name(names), all), ...); }(__VA_ARGS__); \
    }                                                                          \
  }

SPARLOOM_RECORD(Interval, "", low, high);
SPARLOOM_RECORD(Note, "", span, message);
SPARLOOM_RECORD(LineStatistics, "", longest, empty, deviation, cover_all, reuse);
SPARLOOM_RECORD(LevelNode, "level", name, lines, entries, offsets, coordinates, extent, stored_at, trust,
                statistics, parameter, axis, serial);
SPARLOOM_RECORD(BarrierDecision, "decision", outcome, width, buffer, source, sink, reason);

SPARLOOM_RECORD(Parameter, "parameter", name, role, tensor, scalar, span, is_structure);
SPARLOOM_RECORD(ArrayBinding, "array", buffer, parameter, part);
SPARLOOM_RECORD(ScalarBinding, "scalar", var, source, index, axis);
SPARLOOM_RECORD(NestSchedule, "scheduled", nest, rewrites, reason);

SPARLOOM_RECORD(Workspace, "workspace", buffer, zeroed);
SPARLOOM_RECORD(GroupEntries, "group_entries", parameter, axis, offsets, indices, positions);
SPARLOOM_RECORD(GroupTargets, "group_targets", vars, extents, targets, target_extents, offsets, iterations);
SPARLOOM_RECORD(SumExtents, "sum_extents", group, groups, extents, offsets, values);
SPARLOOM_RECORD(CutLines, "cut_lines", offsets, limit, sort_window, lane_terms, pieces, slots, piece_count,
                slot_count);
SPARLOOM_RECORD(ExpandLines, "expand_lines", offsets, lines);
SPARLOOM_RECORD(ListPoints, "list_points", vars, extents, cost, points, count);
SPARLOOM_RECORD(MergeLines, "merge_lines", offsets, coordinates, height, band_offsets, band_coordinates,
                members, cells, step_count);
SPARLOOM_RECORD(Repeat, "repeat", var, begin, end, step, flag);
SPARLOOM_RECORD(Nest, "nest", name, span, heading, origin, any_order, body);

SPARLOOM_RECORD(CountFacts, "", range, multiple_of, estimate, dynamic);
SPARLOOM_RECORD(StrideFacts, "", unit, multiple_of);
SPARLOOM_RECORD(TensorFacts, "", strides, alignment, small, constant, entries, offset_type, index_type, lines,
                largest_extents);
SPARLOOM_RECORD(Facts, "facts", planned, sizes, tensors);
SPARLOOM_RECORD(GpuRates, "", far_bytes, near_bytes, shared_bytes, tile_terms, tile_loads, slab_step_cycles,
                term_cycles, load_cycles, launch_cycles);
SPARLOOM_RECORD(GpuMachine, "", multiprocessors, shared_bytes, l2_bytes, architecture, name, resident_threads,
                rates);
SPARLOOM_RECORD(CpuMachine, "", vector_bytes, vector_registers, l1_bytes, l2_bytes);
SPARLOOM_RECORD(Options, "options", backend, barriers, checked, deterministic, tf32, reshapes_nests,
                groups_by_cost, verify_passes, gpu, cpu);

#undef SPARLOOM_RECORD

// A first field with one of these names stands bare, after the record's word.
constexpr bool is_title(std::string_view field) {
  return field == "name" || field == "buffer" || field == "var" || field == "nest";
}

constexpr auto words_of(Type) { return kTypes; }
constexpr auto words_of(Trust) {
  return make_table<Word<Trust>>({{Trust::Inspected, "inspected"},
                                  {Trust::Built, "built"},
                                  {Trust::Unchecked, "unchecked"},
                                  {Trust::Arbitrary, "arbitrary"},
                                  {Trust::Rising, "rising"}});
}
constexpr auto words_of(Role) {
  return make_table<Word<Role>>({{Role::Input, "input"}, {Role::Output, "output"}, {Role::InOut, "inout"}});
}
constexpr auto words_of(Backend) {
  return make_table<Word<Backend>>({{Backend::Cpu, "cpu"}, {Backend::Cuda, "cuda"}});
}
constexpr auto words_of(BarrierMode) {
  using enum BarrierMode;
  return make_table<Word<BarrierMode>>({{Auto, "auto"}, {BarrierMode::Block, "block"}, {Manual, "manual"}});
}
constexpr auto words_of(ArrayBinding::Part) {
  using enum ArrayBinding::Part;
  return make_table<Word<ArrayBinding::Part>>(
      {{Values, "values"}, {Offsets, "offsets"}, {Indices, "indices"}});
}
constexpr auto words_of(ScalarBinding::Source) {
  using enum ScalarBinding::Source;
  return make_table<Word<ScalarBinding::Source>>(
      {{Size, "size"}, {Scalar, "scalar"}, {Stride, "stride"}, {Entries, "entries"}});
}
constexpr auto words_of(BarrierDecision::Outcome) {
  using enum BarrierDecision::Outcome;
  return make_table<Word<BarrierDecision::Outcome>>(
      {{Placed, "placed"}, {Kept, "kept"}, {Narrowed, "narrowed"}, {Dropped, "dropped"}});
}
constexpr auto words_of(Nest::Origin) {
  using enum Nest::Origin;
  return make_table<Word<Nest::Origin>>(
      {{User, "user"}, {Pass, "pass"}, {Fallback, "fallback"}, {Nest::Origin::Rewrite, "rewrite"}});
}

template <class T>
concept Record = requires { Fields<T>::kWord; };
template <class T>
concept Optional = requires(const T& maybe) { maybe.has_value(); };
template <class T>
concept List = requires(const T& list) { list.front(); } && !std::same_as<T, std::string>;

}  // namespace sparloom::ir::text
