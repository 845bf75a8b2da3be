#include <fmt/format.h>

#include <cmath>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/ranges.h"
#include "passes/analysis/simplify.h"
#include "passes/graph/graph.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;
using Part = ArrayBinding::Part;
using Source = ScalarBinding::Source;

class Specialiser {
 public:
  Specialiser(const Program& program, const Facts& facts, Backend backend)
      : program_(program),
        facts_(facts),
        backend_(backend),
        module_{.name = program.name, .planned = facts.planned, .warnings = program.warnings} {}

  Module run() {
    module_.asked =
        (backend_ == Backend::Cuda ? program_.cuda_schedule : program_.cpu_schedule).value_or(Schedule());
    for (size_t at = 0; at < program_.sizes.size(); ++at) {
      sizes_[program_.sizes[at]] =
          bind_count(program_.sizes[at]->name, facts_.sizes[at], Source::Size, static_cast<int>(at));
    }
    // Other kinds refer to dense tensors and to sparse ones, wherever those are declared.
    for (size_t kind = 0; kind < std::variant_size_v<Storage>; ++kind) {
      for (size_t at = 0; at < program_.parameters.size(); ++at) {
        const Buffer& tensor = program_.parameters[at].tensor;
        if (tensor && tensor->storage.index() == kind) bind_tensor(static_cast<int>(at));
      }
    }
    for (size_t at = 0; at < program_.parameters.size(); ++at) {
      if (const Var& scalar = program_.parameters[at].scalar)
        module_.scalars.push_back({scalar, Source::Scalar, static_cast<int>(at)});
    }
    const Stmt body = rewrite_stmts(program_.body, [&](const Stmt& stmt) {
      const auto* memory = stmt.as<Allocate>();
      if (memory == nullptr || memory->buffer->space != Space::Global) return stmt;
      add_temporary(memory->buffer, memory->zeroed);
      return sequence({});
    });
    module_.run.emplace_back(
        Nest{.body = rewrite_exprs(replace_buffers(substitute(body, sizes_), buffers_), fold_constants)});
    return std::move(module_);
  }

 private:
  Expr bind_count(const std::string& name, const CountFacts& count, Source source, int index, int axis = 0) {
    if (count.range.low == count.range.high) return integer(count.range.low);
    const Var var = make_count(name, count, backend_);
    module_.scalars.push_back({var, source, index, axis});
    return wide(var);
  }

  BufferNode specialised(const Buffer& buffer) const {
    BufferNode node = *buffer;
    for (Expr& extent : node.shape)
      extent = rewrite_exprs(replace_buffers(substitute(extent, sizes_), buffers_), fold_constants);
    if (auto* like = std::get_if<Like>(&node.storage)) like->pattern = buffers_.at(like->pattern);
    return node;
  }

  static BufferNode values_of(BufferNode node, const Expr& entries) {
    if (std::holds_alternative<Dense>(node.storage)) return node;
    if (std::holds_alternative<Sparse>(node.storage)) node.name += "_values";
    node.shape.erase(node.shape.begin(), std::holds_alternative<Ragged>(node.storage)
                                             ? node.shape.end()
                                             : node.shape.begin() + 2);
    node.shape.insert(node.shape.begin(), entries);
    node.storage = Dense{};
    return node;
  }

  Buffer bind_values(BufferNode node, int parameter) {
    const TensorFacts& facts = facts_.tensors[parameter];
    // A matrix's alignment is the least of its arrays', and its indices may be narrower than its values.
    node.alignment = std::max(facts.alignment, size_in_bytes(node.type));
    node.offsets = facts.small ? range_of(Type::I32) : Interval();
    for (size_t axis = 0; axis < facts.strides.size(); ++axis) {
      const StrideFacts& stride = facts.strides[axis];
      const CountFacts count = {stride.unit ? Interval{1, 1} : node.offsets, stride.multiple_of};
      node.strides.push_back(bind_count(fmt::format("{}_stride{}", node.name, axis), count, Source::Stride,
                                        parameter, static_cast<int>(axis)));
    }
    const Buffer buffer = make_buffer(std::move(node));
    module_.arrays.push_back({buffer, parameter, Part::Values});
    return buffer;
  }

  Buffer bind_pattern_array(std::string name, Type type, const Expr& length, int parameter, Part part) {
    const Buffer buffer = make_buffer({.name = std::move(name),
                                       .type = type,
                                       .shape = {length},
                                       .alignment = size_in_bytes(type),
                                       .offsets = packed_offsets({length})});
    module_.arrays.push_back({buffer, parameter, part});
    return buffer;
  }

  // Under a plan the levels have no arrays yet: its inspections make those that are walked.
  std::vector<Level> bind_levels(const BufferNode& node, const Expr& entries, int parameter) {
    const TensorFacts& facts = facts_.tensors[parameter];
    const FormatTraits& format = kFormats[std::get<Sparse>(node.storage).format];
    const bool is_valid = std::get<Sparse>(node.storage).is_sorted;
    std::vector<Level> levels(format.levels.size());
    for (const auto [kind, axis] : format.levels) {
      LevelNode level = {.name = node.name + (axis == 0 ? "_by_column" : "_by_row"),
                         .lines = node.shape[axis_across(axis)],
                         .entries = entries,
                         .extent = node.shape[axis],
                         .trust = is_valid ? Trust::Built : Trust::Unchecked,
                         .statistics = facts.lines[axis],
                         .parameter = parameter,
                         .axis = axis};
      const auto bind = [&](const char* suffix, const Expr& length, Part part) {
        return bind_pattern_array(node.name + suffix,
                                  part == Part::Offsets ? facts.offset_type : facts.index_type, length,
                                  parameter, part);
      };
      if (!facts_.planned && kind == LevelKind::Compressed) {
        level.offsets = bind("_offsets", level.lines + 1, Part::Offsets);
        level.coordinates = bind("_indices", entries, Part::Indices);
      } else if (!facts_.planned && kind == LevelKind::Singleton) {
        level.coordinates =
            axis == 0 ? bind("_rows", entries, Part::Offsets) : bind("_columns", entries, Part::Indices);
      }
      levels[axis] = make_level(std::move(level));
    }
    return levels;
  }

  Level bind_blocks(const BufferNode& node, const Expr& entries, const TensorFacts& facts) {
    BufferNode starts = *make_table(node.name + "_starts", {node.shape[0] + 1}, entries);
    starts.multiple_of =
        std::max<int64_t>(Ranges().divisor(product_of({node.shape.begin() + 1, node.shape.end()})), 1);
    LevelNode blocks = {.name = node.name + "_blocks",
                        .lines = node.shape[0],
                        .entries = entries,
                        .offsets = make_buffer(std::move(starts)),
                        .trust = facts_.planned ? Trust::Inspected : Trust::Built};
    // Only the longest block is known, so the blocks are taken to be uneven.
    if (facts.largest_extents.size() == 2)
      blocks.statistics = {.longest = facts.largest_extents[1],
                           .deviation = static_cast<double>(facts.largest_extents[1])};
    module_.setup.emplace_back(SumExtents{std::get<Ragged>(node.storage).group,
                                          node.shape[0],
                                          {node.shape.begin() + 1, node.shape.end()},
                                          blocks.offsets,
                                          node.elements});
    return make_level(std::move(blocks));
  }

  // Those of a ragged tensor whose blocks have the same extents as those of `node`.
  Level blocks_like(const BufferNode& node) const {
    for (const auto& [original, other] : buffers_) {
      if (have_same_blocks(*other, node)) return std::get<Ragged>(other->storage).blocks;
    }
    throw InternalError("a ragged temporary must copy a parameter");
  }

  static Expr entries_of(const Like& like) {
    return std::get<Sparse>(like.pattern->storage).levels[0]->entries;
  }

  // With no plan, the blocks are taken to be alike, and as long on each ragged axis.
  int64_t unseen_extent(const Buffer& tensor, const TensorFacts& facts) const {
    auto cells = static_cast<double>(facts.entries.estimate);
    double ragged_axes = 0;
    for (const Expr& declared : tensor->shape) {
      const Expr extent = substitute(declared, sizes_);
      if (is_static(extent)) cells /= estimated_count(extent);
      ragged_axes += is_static(extent) ? 0 : 1;
    }
    return std::max<int64_t>(std::llround(std::pow(cells, 1 / ragged_axes)), 1);
  }

  std::optional<int64_t> typical_extent_in(const Buffer& array) const {
    std::optional<int64_t> typical;
    for (size_t at = 0; at < program_.parameters.size(); ++at) {
      const Buffer& tensor = program_.parameters[at].tensor;
      if (!tensor || !std::holds_alternative<Ragged>(tensor->storage)) continue;
      const std::vector<int64_t>& largest = facts_.tensors[at].largest_extents;
      for (size_t axis = 1; axis < tensor->shape.size(); ++axis) {
        if (effects_of(tensor->shape[axis]).reads.contains(array))
          typical =
              axis < largest.size() ? (largest[axis] + 1) / 2 : unseen_extent(tensor, facts_.tensors[at]);
      }
    }
    return typical;
  }

  // A plan has seen every element of an array that gives a ragged axis its extents.
  Interval values_as_extents(const Buffer& array) const {
    const std::vector<Parameter>& parameters = program_.parameters;
    for (size_t at = 0; at < parameters.size(); ++at) {
      const Buffer& tensor = parameters[at].tensor;
      const auto* ragged = tensor ? std::get_if<Ragged>(&tensor->storage) : nullptr;
      const std::vector<int64_t>& largest = facts_.tensors[at].largest_extents;
      if (ragged == nullptr || !same_exprs(array->shape, {tensor->shape[0]})) continue;
      for (size_t axis = 1; axis < largest.size(); ++axis) {
        if (same_expr(tensor->shape[axis], cast(Type::I64, load(array, {ref(ragged->group)}))))
          return {0, largest[axis]};
      }
    }
    return array->values;
  }

  void bind_tensor(int index) {
    const Parameter& parameter = program_.parameters[index];
    const TensorFacts& facts = facts_.tensors[index];
    BufferNode node = specialised(parameter.tensor);
    node.values = values_as_extents(parameter.tensor);
    node.typical_extent = typical_extent_in(parameter.tensor);
    node.constant = facts.constant;
    auto* sparse = std::get_if<Sparse>(&node.storage);
    auto* ragged = std::get_if<Ragged>(&node.storage);
    Expr entries;
    if (sparse != nullptr || ragged != nullptr)
      entries = bind_count(node.name + "_entries", facts.entries, Source::Entries, index);
    if (const auto* like = std::get_if<Like>(&node.storage)) entries = entries_of(*like);
    if (sparse != nullptr) sparse->levels = bind_levels(node, entries, index);
    if (sparse == nullptr || sparse->has_values) node.elements = bind_values(values_of(node, entries), index);
    if (ragged != nullptr) ragged->blocks = bind_blocks(node, entries, facts);
    record(parameter.tensor, node, parameter.role == Role::Output);
  }

  void add_temporary(const Buffer& buffer, bool zeroed) {
    BufferNode node = specialised(buffer);
    Expr entries;
    if (const auto* like = std::get_if<Like>(&node.storage)) entries = entries_of(*like);
    if (auto* ragged = std::get_if<Ragged>(&node.storage)) {
      ragged->blocks = blocks_like(node);
      entries = ragged->blocks->entries;
    }
    node.elements = add_workspace(module_.setup, values_of(node, entries));
    record(buffer, node, zeroed);
  }

  void record(const Buffer& original, const BufferNode& node, bool zeroed) {
    buffers_[original] = std::holds_alternative<Dense>(node.storage) ? node.elements : make_buffer(node);
    if (zeroed) module_.zeros.push_back(node.elements);
  }

  const Program& program_;
  const Facts& facts_;
  Backend backend_;
  Module module_;
  std::map<Var, Expr> sizes_;
  std::map<Buffer, Buffer> buffers_;
};

}  // namespace

Module specialise(const Program& program, const Facts& facts, Backend backend) {
  return Specialiser(program, facts, backend).run();
}

}  // namespace sparloom::passes
