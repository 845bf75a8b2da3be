#include "passes/coiteration/expansion.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/coiteration/candidates.h"
#include "passes/coiteration/definitions.h"
#include "passes/coiteration/dense_lines.h"
#include "passes/coiteration/fibres.h"
#include "passes/coiteration/new_values.h"
#include "passes/coiteration/products.h"
#include "passes/coiteration/programs.h"
#include "passes/coiteration/slices.h"
#include "passes/coiteration/swept_lists.h"
#include "passes/coiteration/tiles.h"
#include "passes/graph/steps.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;
using Ask = Question::Kind;

bool has_new_patterns(const Program& program) {
  return std::ranges::any_of(tensors_in(program.body), has_new_pattern) ||
         std::ranges::any_of(program.parameters, [](const Parameter& each) {
           return each.tensor && has_new_pattern(each.tensor);
         });
}

// Loops over all of a tensor's entries, in stored order, around a store to the same place of another.
Stmt copy_of_entries(const Buffer& source, const Buffer& target, bool copies_values) {
  const Buffer pattern = pattern_of(source);
  const int axis = stored_axis(pattern);
  const Var line = make_var("line");
  const Var entry = make_var("entry");
  const std::array<Var, 2> vars = axis == 1 ? std::array{line, entry} : std::array{entry, line};
  const Stmt stores =
      for_each_element({source->shape.begin() + 2, source->shape.end()}, [&](std::vector<Expr> at) {
        at.insert(at.begin(), {ref(vars[0]), ref(vars[1])});
        const Expr value =
            copies_values ? as_addend(load(source, at), target) : number(0, compute_type(target->type));
        return make_stmt(Store{target, at, value, target->type == Type::Bool ? StoreOp::Max : StoreOp::Add},
                         source->span);
      });
  return for_each_entry(pattern, vars, stores, source->span);
}

// Tiled statements count as index notation too, since their sums are in order anyway.
bool is_index_notation(const Stmt& body) {
  return std::ranges::all_of(statements_of(body), [](const Stmt& stmt) {
    return stmt.as<Allocate>() != nullptr || as_store_nest(stmt) || is_tiled(stmt);
  });
}

class Expander final : Workbench {
 public:
  Expander(const Program& program, const Options& options, const Oracle& oracle)
      : checked_(program),
        options_(options),
        oracle_(oracle),
        names_(program),
        layouts_([this](const std::string& hint) { return new_name(hint); }),
        programs_(program, layouts_),
        joiner_(*this) {}

  Expansion run() && {
    add_lists();
    const Estimates estimates = {[&](const Buffer& pattern) {
                                   return static_cast<double>(ask({Ask::Entries, parameter_of(pattern)}));
                                 },
                                 [&](const Expr& extent) {
                                   return static_cast<double>(ask({.kind = Ask::Extent, .extent = extent}));
                                 }};
    const std::vector<Stmt> statements =
        with_products_stored(top_level_statements(checked_, names_, has_new_patterns(checked_)), estimates,
                             [&](const std::string& hint) { return new_name(hint); });
    for (const Group& group : group_by_definitions(statements, checked_, names_)) add(group);
    // Only now is it known which arguments are sorted.
    for (const std::function<Stage()>& make : stages_) result_.stages.push_back(make());
    result_.program = programs_.whole(sequence(done_), new_matrices_);
    std::ranges::copy(warnings_, std::back_inserter(result_.program.warnings));
    add_parts();
    result_.keeps_bits = has_warps() && !new_matrices_.empty() && is_index_notation(result_.program.body);
    return std::move(result_);
  }

 private:
  int64_t ask(const Question& question) {
    for (const auto& [asked, answer] : result_.answers) {
      if (asked.kind == question.kind && asked.parameter == question.parameter &&
          same_expr(asked.extent, question.extent))
        return answer;
    }
    return result_.answers.emplace_back(question, oracle_(question)).second;
  }

  int parameter_of(const Buffer& tensor) const {
    return static_cast<int>(std::ranges::find(checked_.parameters, tensor, &Parameter::tensor) -
                            checked_.parameters.begin());
  }

  bool is_given(const Buffer& pattern) const {
    return parameter_of(pattern) < std::ssize(checked_.parameters) && !has_new_pattern(pattern);
  }

  void add_lists() {
    for (const Parameter& parameter : checked_.parameters) {
      const Buffer& tensor = parameter.tensor;
      if (!tensor || pattern_of(tensor) != tensor || !has_coordinate_list(tensor)) continue;
      layouts_.add_list(tensor,
                        ask({Ask::HasWideCoordinates, parameter_of(tensor)}) != 0 ? Type::I64 : Type::I32);
      given_.insert(layouts_.list(tensor).coordinates.begin(), layouts_.list(tensor).coordinates.end());
    }
  }

  void add_parts() {
    for (const Parameter& parameter : checked_.parameters) {
      const Buffer& tensor = parameter.tensor;
      if (!tensor || pattern_of(tensor) != tensor || (!has_blocks(tensor) && !has_coordinate_list(tensor)))
        continue;
      const int at = parameter_of(tensor);
      result_.parts.push_back({parameter.name, at});
      if (has_blocks(tensor))
        result_.parts.push_back({layouts_.plain_pattern(tensor)->name, at, Part::Kind::BlockPattern});
      for (int axis = 0; has_coordinate_list(tensor) && axis < std::ssize(tensor->shape); ++axis)
        result_.parts.push_back(
            {layouts_.list(tensor).coordinates[axis]->name, at, Part::Kind::Coordinates, axis});
    }
  }

  void add(const Group& group) {
    const Stmt all = sequence(group.statements);
    written_ = effects_of(all).writes;
    std::erase_if(copied_values_, [&](const auto& entry) { return written_.contains(entry.first.second); });
    for (const Buffer& matrix : group.matrices) find_pattern(matrix, group.statements, group.matrices);
    new_matrices_.insert(group.matrices.begin(), group.matrices.end());
    const Stmt plain =
        !group.matrices.empty() ? values_of_new_patterns(group.matrices, group.statements, joiner_, *this)
        : co_iterates(all, {})  ? with_searched_lines_dense(lower_statement(all, joiner_), *this)
                                : all;
    done_.push_back(plain);
  }

  void find_pattern(const Buffer& matrix, const std::vector<Stmt>& statements,
                    const std::set<Buffer>& others) {
    const Candidates candidates(matrix, statements, others, joiner_);
    UnitePatterns united = {matrix};
    for (const Buffer& operand : candidates.united_patterns(*this)) united.operands.push_back(operand->name);
    if (united.operands.empty()) return list_candidates(matrix, candidates);
    stages_.emplace_back([=] { return Stage{matrix, {}, united}; });
  }

  void list_candidates(const Buffer& matrix, const Candidates& candidates) {
    const int axis = stored_axis(matrix);
    const auto array = [&](const char* suffix, Type type, const Expr& length) {
      return make_buffer(
          {.name = new_name(matrix->name + suffix), .type = type, .shape = {length}, .span = matrix->span});
    };
    const Expr& lines = matrix->shape[axis_across(axis)];
    const Expr capacity = ref(make_size(new_name(matrix->name + "_candidates")));
    const Buffer keys = array("_keys", coordinate_type(matrix->shape[axis]), capacity);
    const Expr first = ref(make_var(new_name("first_line")));
    const Expr run_length = ref(make_size(new_name(matrix->name + "_lines")));
    FindPattern work = {.matrix = matrix,
                        .by_lines = candidates.comes_by_lines(),
                        .keys = keys->name,
                        .first = as_var(first)->name};
    std::map<Buffer, Role> listed = {{keys, Role::InOut}};
    const auto written = [&](std::string& name, const Buffer& tensor) {
      name = tensor->name;
      return listed.emplace(tensor, Role::InOut).first->first;
    };
    Stmt list;
    Stmt count;
    Buffer counts;
    if (work.by_lines && options_.backend == Backend::Cpu) {
      const Range run = range(first, ref(make_var(work.end = new_name("end_line"))));
      list = candidates.list_in_order(keys, written(work.ends, array("_ends", Type::I64, run_length)), run,
                                      ref(make_var(work.enough = new_name("enough"))));
    } else {
      counts = array("_counts", Type::I64, lines);
      work.counts = counts->name;
      const Buffer cursors =
          written(work.cursors, array("_cursors", Type::I64, work.by_lines ? run_length : lines));
      if (const auto swept = options_.backend == Backend::Cuda ? candidates.as_swept_line() : std::nullopt) {
        const Buffer starts = array("_starts", Type::I64, run_length + 1);
        work.starts = starts->name;
        given_.insert(starts);
        count = count_points(*swept, counts);
        list = list_points(*swept, {keys, starts, cursors, first}, lanes_for(*swept, *this));
      } else {
        count = candidates.count(counts);
        list = candidates.list_at_cursors(keys, cursors, first);
      }
    }
    for (const auto& [tensor, role] : listed) given_.insert(tensor);
    stages_.emplace_back([=, this, earlier = sequence(done_)]() mutable {
      if (counts) work.count = programs_.stage("count_" + matrix->name, count, {{counts, Role::Output}});
      work.list = programs_.stage("list_" + matrix->name, list, listed);
      return Stage{matrix, programs_.prelude(earlier, list, given_), work};
    });
  }

  // ---- Sources

  bool is_sorted(const Buffer& pattern) override {
    if (sparse_of(pattern)->is_sorted) return true;
    const bool is_list = has_coordinate_list(pattern);
    if (has_blocks(pattern) || (!is_list && !has_lines_along(pattern, stored_axis(pattern)))) return false;
    const bool is_sorted = ask({Ask::IsSorted, parameter_of(pattern)}) != 0;
    if (is_sorted && !is_list) layouts_.mark_sorted(pattern);
    return is_sorted;
  }

  bool has_many_short_lines(const Buffer& pattern) override {
    return is_given(pattern) && ask({Ask::HasManyShortLines, parameter_of(pattern)}) != 0;
  }

  Buffer sorted_copy(const Buffer& pattern, int axis) override {
    if (const auto known = copies_.find({pattern, axis}); known != copies_.end()) return known->second;
    BufferNode node = *pattern;
    node.name = new_name(pattern->name + (axis == stored_axis(pattern) ? "_sorted" : "_turned"));
    node.type = Type::F32;
    node.storage = Sparse{
        .format = axis == 1 ? SparseFormat::Csr : SparseFormat::Csc, .has_values = false, .is_sorted = true};
    const Buffer copy = copies_[{pattern, axis}] = make_buffer(std::move(node));
    find_pattern(copy, {copy_of_entries(pattern, copy, false)}, {copy});
    return copy;
  }

  Buffer values_in(const Buffer& copy, const Buffer& tensor) override {
    if (written_.contains(tensor)) return {};
    if (const auto known = copied_values_.find({copy, tensor}); known != copied_values_.end())
      return known->second;
    BufferNode node = *tensor;
    node.name = new_name(tensor->name + "_merged");
    node.storage = Like{copy};
    const Buffer values = copied_values_[{copy, tensor}] = make_buffer(std::move(node));
    const Stmt fill = at_sought_places(copy_of_entries(tensor, values, true), values, true, *this);
    done_.push_back(sequence({allocate(values, true), fill}));
    return values;
  }

  bool affords(const Expr& extent) override { return ask({.kind = Ask::DenseLines, .extent = extent}) > 0; }

  Expr entries_of(const Buffer& list) override { return ref(layouts_.list(list).entries); }

  Expr coordinate_of(const Buffer& list, size_t axis, const Expr& position) override {
    const std::string message = fmt::format(
        "the coordinates of '{}' on axis {} hold {{value}} at position {{position}}, "
        "out of range for the extent {{end}}",
        list->name, axis);
    const Expr coordinate = wide_load(layouts_.list(list).coordinates[axis], {position});
    return make_expr(Check{coordinate, integer(0), list->shape[axis], position, message}, Type::I64,
                     list->span);
  }

  Buffer array_of(const Buffer& tensor) override { return layouts_.plain(tensor); }

  Buffer fibres_of(const Buffer& list, const std::vector<size_t>& axes) override {
    if (const auto known = fibres_.find({list, axes}); known != fibres_.end()) return known->second;
    const Buffer fibres = fibres_[{list, axes}] =
        make_fibres(new_name(fmt::format("{}_by{}", list->name, fmt::join(axes, ""))),
                    ask({Ask::Entries, parameter_of(list)}), list->span);
    find_pattern(fibres, {fill_fibres(fibres, list, axes, *this)}, {fibres});
    return fibres;
  }

  void warn(const Span& span, const std::string& message) override { warnings_.push_back({span, message}); }

  // ---- Workbench

  int dense_lines(const Expr& extent) override {
    return options_.backend == Backend::Cpu
               ? static_cast<int>(ask({.kind = Ask::DenseLines, .extent = extent}))
               : 0;
  }

  std::pair<Buffer, Expr> positions_of(const Buffer& pattern) override {
    if (const auto known = positions_.find(pattern); known != positions_.end()) return known->second;
    const Buffer positions = make_buffer({.name = new_name(pattern->name + "_positions"),
                                          .type = Type::I64,
                                          .shape = pattern->shape,
                                          .storage = Like{pattern},
                                          .span = pattern->span});
    const Var entries = make_size(new_name(pattern->name + "_entries"));
    given_.insert(positions);
    stages_.emplace_back(
        [=] { return Stage{pattern, {}, NumberEntries{pattern->name, positions->name, entries->name}}; });
    return positions_[pattern] = {positions, ref(entries)};
  }

  void add_table(const Buffer& table, const Buffer& pattern, const Stmt& fill) override {
    given_.insert(table);
    stages_.emplace_back([=, this, earlier = sequence(done_)] {
      return Stage{pattern, programs_.prelude(earlier, fill, given_),
                   FillTable{programs_.stage("fill_" + table->name, fill, {{table, Role::Output}})}};
    });
  }

  bool has_warps() const override {
    return options_.backend == Backend::Cuda && options_.barriers != BarrierMode::Manual &&
           !checked_.cuda_schedule;
  }

  int64_t shared_bytes() const override { return options_.gpu.shared_bytes; }

  int64_t mean_line_length(const Buffer& pattern) override {
    if (!is_given(pattern)) return 0;
    return ask({Ask::Entries, parameter_of(pattern)}) /
           ask({.kind = Ask::Extent, .extent = pattern->shape[axis_across(stored_axis(pattern))]});
  }

  Type coordinate_type(const Expr& extent) override {
    return ask({.kind = Ask::IsWide, .extent = extent}) != 0 ? Type::I64 : Type::I32;
  }

  void add_tiles(const Buffer& pattern, const TileTables& tables, const Stmt& list) override {
    ListTiles work = {.counts = tables.counts->name, .tile_entries = kTileEntries};
    std::map<Buffer, Role> roles = {{tables.counts, Role::InOut}};
    for (size_t at = 0; at < work.kinds.size(); ++at) {
      const auto& [table, count] = tables.kinds[at];
      work.kinds[at] = {table->name, count->name};
      roles[table] = Role::InOut;
      given_.insert(table);
    }
    stages_.emplace_back([=, this]() mutable {
      work.list = programs_.stage("tile_" + pattern->name, list, roles);
      return Stage{pattern, {}, work};
    });
  }

  std::string new_name(const std::string& hint) override { return names_.unused(hint); }

  const Program& checked_;
  const Options& options_;
  const Oracle& oracle_;
  Names names_;
  Layouts layouts_;
  Programs programs_;
  Joiner joiner_;
  Expansion result_;
  std::vector<Stmt> done_;
  std::vector<std::function<Stage()>> stages_;
  std::vector<Note> warnings_;
  std::set<Buffer> written_;  // by the statements at hand
  std::set<Buffer> given_;    // to a stage, though the checked program has no such parameter
  std::set<Buffer> new_matrices_;
  std::map<std::pair<Buffer, int>, Buffer> copies_;
  std::map<std::pair<Buffer, Buffer>, Buffer> copied_values_;
  std::map<std::pair<Buffer, std::vector<size_t>>, Buffer> fibres_;
  std::map<Buffer, std::pair<Buffer, Expr>> positions_;
};

}  // namespace

std::optional<Note> reason_to_expand(const Program& program) {
  std::set<Buffer> tensors = allocated_in(program.body);
  for (const Parameter& parameter : program.parameters) {
    if (parameter.tensor) tensors.insert(parameter.tensor);
  }
  for (const Buffer& tensor : tensors) {
    const char* kind = has_new_pattern(tensor)       ? "a new pattern"
                       : has_blocks(tensor)          ? "blocks"
                       : has_coordinate_list(tensor) ? "other than two axes"
                                                     : nullptr;
    if (kind != nullptr) return Note{tensor->span, fmt::format("sparse '{}' has {}", tensor->name, kind)};
  }
  for (const Stmt& stmt : statements_of(program.body)) {
    if (co_iterates(stmt, {}))
      return Note{stmt->span, "it reads a sparse tensor outside a walk of its entries"};
  }
  return std::nullopt;
}

Expansion expand(const Program& program, const Options& options, const Oracle& oracle) {
  return Expander(program, options, oracle).run();
}

}  // namespace sparloom::passes::coiteration
