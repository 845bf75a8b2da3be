// Walks neighbouring lines of a matrix together, so that what their shared coordinates gather is loaded once.
// The plan merges the lines of each band into steps. A step is a coordinate, and the members that have it.
//
//   for band in 0..ceil(lines / 4) free {
//     for step in band_offsets[band]..band_offsets[band + 1] {
//       let B_shared = B[band_indices[step], k]
//       if members & 1 { sum_0 += A_0 * B_shared }, and so on for the other three
//     }
//   }
//
// If every term has an entry's value as a factor, the tests are left out, and absent members add zeros.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/products.h"
#include "passes/schedule/regrouping.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The level whose lines are the bands, and whose positions are their steps. Its statistics are estimates.
Level merge_lines(const Level& level, MergeLines& request, Draft& draft) {
  const int64_t height = request.height;
  const LineStatistics& lines = level->statistics.value();
  const double reuse = lines.reuse[std::ranges::find(kBandHeights, height) - kBandHeights.begin()];
  request.step_count = make_count(
      "step_count",
      {{0, Ranges().interval(level->entries).high}, 1, std::llround(estimated_count(level->entries) / reuse)},
      draft.options->backend);
  const Expr steps = wide(request.step_count);
  const Expr bands = ceil_div(level->lines, height);
  request.band_offsets = make_table("band_offsets", {bands + 1}, steps);
  request.band_coordinates = make_table("band_indices", {steps}, level->extent - 1);
  request.members = make_table("band_members", {steps}, integer(1 << height));
  request.cells = make_table("band_cells", {level->entries}, steps * height, -1);
  draft.setup.emplace_back(request);
  const double growth = static_cast<double>(height) / reuse;
  return make_level({.name = level->name + "_bands",
                     .lines = bands,
                     .entries = steps,
                     .offsets = request.band_offsets,
                     .coordinates = request.band_coordinates,
                     .extent = level->extent,
                     .trust = Trust::Inspected,
                     .statistics = {{.longest = std::llround(static_cast<double>(lines.longest) * growth),
                                     .deviation = lines.deviation * growth,
                                     .cover_all = true}}});
}

// The values that each entry has, such as the matrix's own, laid out with a cell for each member of a step.
class StepValues {
 public:
  StepValues(const LineReduction& reduction, const MergeLines& tables, const Var& step, Draft& draft)
      : reduction_(reduction), tables_(tables), step_(step), draft_(draft) {}

  // Gives the body with variables in place of those values. They are the first member's.
  Stmt taken_from(const Stmt& body) {
    return map_children(
        body, [&](const Expr& expr) { return taken_from(expr); },
        [&](const Stmt& stmt) { return taken_from(stmt); });
  }
  Stmt loads() const { return sequence(loads_); }
  std::map<Var, Expr> of_member(int64_t member) const {
    std::map<Var, Expr> values;
    for (const Value& value : values_) values[value.vars[0]] = ref(value.vars[member]);
    return values;
  }
  std::set<Var> vars() const {
    std::set<Var> vars;
    for (const Value& value : values_) vars.insert(value.vars[0]);
    return vars;
  }

 private:
  struct Value {
    Expr original;
    std::vector<Var> vars;  // by member
  };

  bool is_position(const Expr& index) const {
    const Level& level = reduction_.level;
    const Expr position = ref(reduction_.fold.var);
    return same_expr(index, position) ||
           (level->stored_at && same_expr(index, wide_load(level->stored_at, {position})));
  }

  Expr taken_from(const Expr& expr) {
    const auto* read = expr.as<Load>();
    if (read == nullptr || read->indices.size() != 1 || !is_position(read->indices[0]))
      return map_children(expr, [&](const Expr& child) { return taken_from(child); });
    if (read->buffer == reduction_.level->coordinates)
      return cast(expr->type, load(tables_.band_coordinates, {ref(step_)}));
    if (effects_of(draft_.nest.body).writes.contains(read->buffer)) return expr;
    const auto known =
        std::ranges::find_if(values_, [&](const Value& value) { return same_expr(value.original, expr); });
    return ref((known != values_.end() ? *known : add(expr)).vars[0]);
  }

  const Value& add(const Expr& original) {
    const Buffer& array = original.as<Load>()->buffer;
    const int64_t height = tables_.height;
    const int64_t width = std::min<int64_t>(height, kAccessBytes / size_in_bytes(array->type));
    const Buffer copy =
        add_workspace(draft_.setup, {.name = array->name + "_banded",
                                     .type = array->type,
                                     .shape = {wide(tables_.step_count) * (height / width), integer(width)},
                                     .values = array->values});
    fill(copy, original, width);
    Value& value = values_.emplace_back(Value{original});
    for (int64_t member = 0; member < height; ++member) {
      const Expr row = ref(step_) * (height / width) + member / width;
      loads_.push_back(
          let(value.vars.emplace_back(make_var(fmt::format("{}_{}", array->name, member), array->type)),
              load(copy, {row, integer(member % width)})));
    }
    return value;
  }

  void fill(const Buffer& copy, const Expr& original, int64_t width) {
    const Buffer& array = original.as<Load>()->buffer;
    draft_.clear_in_setup(copy);
    const Stmt spread = for_each_element({reduction_.level->entries}, [&](const std::vector<Expr>& position) {
      const Var cell = make_var("cell");
      const Expr value = substitute(original, {{reduction_.fold.var, position[0]}});
      return sequence({let(cell, wide_load(tables_.cells, position)),
                       branch(less_equal(integer(0), ref(cell)),
                              own_store(copy, {ref(cell) / width, ref(cell) % width}, value))});
    });
    draft_.add_nest(copy->name + "_entries", spread, array->name + " in the order of the bands",
                    array->constant ? Draft::When::Setup : Draft::When::EachRun);
  }

  const LineReduction& reduction_;
  const MergeLines& tables_;
  Var step_;
  Draft& draft_;
  std::vector<Value> values_;
  std::vector<Stmt> loads_;
};

// Divides a step's statements into what is the same for all its members, and the rest. Only what every entry
// would evaluate is shared, so nothing is read that the lines would not have read.
class DividedStep {
 public:
  DividedStep(const Stmt& body, std::set<Var> own_vars) : own_vars_(std::move(own_vars)) {
    for (const Stmt& stmt : statements_of(body)) {
      const auto* binding = stmt.as<Let>();
      if (binding != nullptr && is_common(binding->value)) {
        common_.push_back(stmt);
        continue;
      }
      if (binding != nullptr) own_vars_.insert(binding->var);
      const bool is_plain = binding != nullptr || stmt.as<Store>() != nullptr;
      own_.push_back(is_plain ? map_children(stmt, [&](const Expr& expr) { return shared(expr); }, {})
                              : stmt);
    }
  }

  Stmt common() const { return sequence(common_); }
  Stmt own() const { return sequence(own_); }

  // Whether an absent member may take part with zeros for its `values`. It must then add zero or NaN, and
  // read nothing that a present one would not.
  bool takes_zeros(const std::set<Var>& values) const {
    const auto is_value = [&](const Factor& factor) {
      const auto* widened = factor.value.as<Cast>();
      return !factor.divides && values.contains(as_var(widened != nullptr ? widened->operand : factor.value));
    };
    return std::ranges::all_of(own_, [&](const Stmt& stmt) {
      const auto* update = stmt.as<Store>();
      if (update == nullptr || update->op != StoreOp::Add || !is_float(update->buffer->type)) return false;
      const Purity purity = purity_of(update->value);
      return purity.may_drop() && !purity.is_partial && !reads_by_step(update->value, values) &&
             std::ranges::any_of(factors_of(update->value), is_value);
    });
  }

 private:
  // Whether it loads a local, or from a place that changes with the step.
  bool reads_by_step(const Expr& root, std::set<Var> stepping) const {
    for (const Stmt& stmt : common_) stepping.insert(stmt.as<Let>()->var);
    bool found = false;
    visit_exprs(root, [&](const Expr& expr) {
      const auto* read = expr.as<Load>();
      found =
          found || (read != nullptr && (read->buffer->space != Space::Global || uses_any(expr, stepping)));
    });
    return found;
  }

  bool is_common(const Expr& expr) const {
    return !uses_any(expr, own_vars_) && std::ranges::all_of(effects_of(expr).reads, [](const Buffer& read) {
      return read->space == Space::Global;
    });
  }

  // Moves the common parts that load, and are sure to be evaluated, into lets of their own.
  Expr shared(const Expr& expr) {
    const Effects effects = effects_of(expr);
    if (effects.reads.empty()) return expr;
    if (is_common(expr)) {
      const Var var = make_var((*effects.reads.begin())->name + "_shared", expr->type);
      common_.push_back(let(var, expr));
      return ref(var);
    }
    bool is_evaluated = true;
    return map_children(expr, [&](const Expr& child) {
      return std::exchange(is_evaluated, !is_lazy(expr)) ? shared(child) : child;
    });
  }

  std::set<Var> own_vars_;
  std::vector<Stmt> common_, own_;
};

// One line of a band, with variables and states of its own.
struct Member {
  Stmt before;
  For fold;
  Stmt after;
};

Member copy_of(const Member& member) {
  const std::vector<Stmt> statements =
      statements_of(fresh_copy(sequence({member.before, make_stmt(member.fold), member.after})));
  const auto fold = statements.begin() + std::ssize(statements_of(member.before));
  return {sequence({statements.begin(), fold}), *fold->as<For>(), sequence({fold + 1, statements.end()})};
}

// What each line does before its reduction, with what stands between the loops around that.
Stmt preparation_of(const LineReduction& reduction) {
  std::vector<Stmt> statements;
  for (const Layer& layer : reduction.between) {
    if (layer.loop() == nullptr || !is_unordered(*layer.loop()) ||
        !is_static(std::get<Range>(layer.loop()->domain)))
      refuse("the loops between the lines and their entries must be independent, and follow from the sizes");
    statements.push_back(sequence(layer.prefix));
  }
  return sequence({sequence(statements), reduction.before});
}

// A zero in place of an absent entry, times an infinity, is NaN. So a band whose sums are not all finite is
// walked again with its masks.
Stmt redo_unless_finite(const For& masked) {
  const auto& bounds = std::get<Range>(masked.domain);
  Expr total = number(0, Type::F32);
  Stmt resets;
  for (const Accumulator& sum : masked.accumulators) {
    const Type type = wider(total->type, sum.state[0]->type);
    total = cast(type, total) + cast(type, load(sum.state[0]));
    resets = sequence({resets, reset(sum)});
  }
  const Range steps = positions_of(bounds.level, bounds.line);
  return branch(negation(is_finite(total)),
                sequence({resets, fresh_copy(loop(masked.var, steps, LoopKind::Serial, masked.body))}));
}

}  // namespace

void carry_out(const rewrite::Bands& how, Draft& draft) {
  const LineReduction reduction = line_reduction_of(draft, how.reduction);
  const Level& level = reduction.level;
  if (std::ranges::count(kBandHeights, how.height) == 0)
    refuse(fmt::format("a band has {} or {} lines", kBandHeights[0], kBandHeights[1]));
  if (draft.hand_bound || level->parameter < 0 || !level->statistics ||
      has_bound_loops(reduction.lines.last) || reads_its_output_early(reduction.lines.last) ||
      as_integer(std::get<Range>(reduction.fold.domain).step) != 1)
    refuse(
        "it must be a matrix's own walk, not yet split or spread, that reads nothing which the nest writes");
  MergeLines tables = {level->offsets, level->coordinates, how.height};
  const Level bands = merge_lines(level, tables, draft);

  const Var step = make_var("step");
  const Var& line = reduction.lines.loop()->var;
  Member first = {preparation_of(reduction), reduction.fold, reduction.after};
  StepValues values(reduction, tables, step, draft);
  const Stmt body = values.taken_from(reduction.fold.body);
  if (free_vars(body).contains(reduction.fold.var))
    refuse("whatever it reads by an entry's position must have one value for each entry");
  std::set<Var> own_vars = values.vars();
  own_vars.insert(line);
  for (const Stmt& stmt : statements_of(first.before)) {
    if (const auto* binding = stmt.as<Let>()) own_vars.insert(binding->var);
  }
  const DividedStep divided(body, own_vars);
  first.fold.body = divided.own();

  const Expr band = ref(how.band);
  const Var members = make_var("members", tables.members->type);
  const Var begin = make_var("begin");
  const Var end = make_var("end");
  For walk = {step, Range{ref(begin), ref(end), integer(1), bands, band}, reduction.fold.kind,
              sequence({divided.common(), let(members, load(tables.members, {ref(step)})), values.loads()})};
  Stmt before = sequence(
      {let(begin, wide_load(bands->offsets, {band})), let(end, wide_load(bands->offsets, {band + 1}))});
  Stmt padded = sequence({divided.common(), values.loads()});
  Stmt after;
  for (int64_t at = 0; at < how.height; ++at) {
    const Member member = copy_of(first);
    const Var own_line = make_var(fmt::format("{}_{}", line->name, at));
    std::map<Var, Expr> own = values.of_member(at);
    own[line] = ref(own_line);
    const Expr wanted = band * how.height + at;
    const Expr bit = binary(BinaryOp::BitAnd, ref(members), integer(1 << at, members->type));
    before =
        sequence({before, let(own_line, minimum(wanted, level->lines - 1)), substitute(member.before, own)});
    walk.body = sequence({walk.body, branch(binary(BinaryOp::NotEqual, bit, integer(0, members->type)),
                                            substitute(member.fold.body, own))});
    padded = sequence({padded, substitute(member.fold.body, own)});
    std::ranges::copy(member.fold.accumulators, std::back_inserter(walk.accumulators));
    after = sequence({after, branch(less(wanted, level->lines), substitute(member.after, own))});
  }
  if (divided.takes_zeros(values.vars())) {
    after = sequence({redo_unless_finite(walk), after});
    walk.body = padded;
  }
  Stmt result = sequence({before, make_stmt(std::move(walk), reduction.span), after});
  for (Layer layer : std::views::reverse(reduction.between)) {
    layer.prefix.clear();
    result = layer.around(result);
  }
  draft.names[step] = draft.name_of(reduction.fold.var);
  draft.replace(reduction.lines.last,
                loop(how.band, range(integer(0), bands->lines), LoopKind::Free, result, reduction.span));
}

}  // namespace sparloom::passes
