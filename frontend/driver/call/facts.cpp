#include "frontend/driver/call/facts.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "frontend/driver/call/layout.h"
#include "ir/build.h"
#include "runtime/inspect/bands.h"

namespace sparloom::driver {
namespace {

constexpr int64_t kLargestExactSize = 4096;
constexpr int64_t kSmallSize = 256;

constexpr ir::CountFacts kTypicalSparseDimension = {{1, 1 << 24}, 1, 65536};
constexpr ir::CountFacts kTypicalSize = {{1, 1 << 24}, 1, 128};
constexpr int64_t kTypicalLine = 16;
constexpr ir::LineStatistics kTypicalLines = {.longest = 1024, .empty = 0, .deviation = 16};

enum class Detail : uint8_t { Coarse, Exact };

int64_t range_ceiling(int64_t count) {
  for (const int64_t high :
       {1L << 12, 1L << 16, 1L << 20, 1L << 24, 1L << 28, 1L << 30, (1L << 31) - 1, 1L << 40}) {
    if (count <= high) return high;
  }
  return int64_t{1} << 62;
}

// Up to a power of two, or of four if it is not small.
int64_t rounded_up(int64_t count) {
  if (count <= 1) return count;
  const int bits = std::bit_width(static_cast<uint64_t>(count - 1));
  return int64_t{1} << (count > kSmallSize ? bits + bits % 2 : bits);
}

// The power of two in the middle of the counts that round up alike.
int64_t typical_of(int64_t count) { return count > kSmallSize ? rounded_up(count) / 2 : rounded_up(count); }

// The largest power of two up to `most` that divides `value`.
int64_t power_of_two_in(int64_t value, int64_t most) {
  return int64_t{1} << std::countr_zero(static_cast<uint64_t>(value | most));
}

ir::CountFacts exactly(int64_t count) {
  return {{count, count}, count == 0 ? 1 : power_of_two_in(count, 4096), count};
}

// For a sparse dimension, or a number of entries.
ir::CountFacts irregular_count(int64_t count, Detail detail) {
  if (count <= 1) return exactly(count);
  // A plan's small counts are bounded closely, so that an axis of that extent can be staged whole.
  const bool is_close = detail == Detail::Exact && count <= 2 * kLargestExactSize;
  const int64_t high = is_close ? (count + 63) / 64 * 64 : range_ceiling(count);
  return {{1, high}, 1, detail == Detail::Exact ? count : std::min(typical_of(count), high)};
}

ir::CountFacts dense_size(int64_t size, Detail detail) {
  if (size <= 1 || (detail == Detail::Exact && size <= kLargestExactSize)) return exactly(size);
  ir::CountFacts facts = irregular_count(size, detail);
  facts.multiple_of = power_of_two_in(size, size <= kSmallSize ? kSmallSize : 8);
  return facts;
}

void add_layout(const DenseView& view, ir::TensorFacts& facts) {
  facts.small = facts.small && has_small_offsets(view);
  if (element_count(view.shape) > 0)
    facts.alignment = std::min(facts.alignment, alignment_of(view.data, view.type));
  if (is_row_major(view)) return;
  for (const int64_t stride : view.strides) {
    facts.strides.push_back({stride == 1, vector_multiple_in(stride, view.type)});
  }
}

class FactFinder {
 public:
  FactFinder(const Signature& signature, const Binding& binding, Detail detail, Survey* survey)
      : signature_(signature), binding_(binding), detail_(detail), survey_(survey) {}

  ir::Facts find() {
    facts_.planned = survey_ != nullptr;
    facts_.sizes.reserve(binding_.sizes.size());
    for (size_t at = 0; at < binding_.sizes.size(); ++at) facts_.sizes.push_back(size_facts(at));
    facts_.tensors.reserve(binding_.parameters.size());
    for (int at = 0; at < signature_.count(); ++at) facts_.tensors.push_back(tensor_facts(at));
    for (int at = 0; at < signature_.count(); ++at) {
      const int pattern = signature_.pattern_of[at];
      if (pattern >= 0) facts_.tensors[at].entries = facts_.tensors[pattern].entries;
    }
    return std::move(facts_);
  }

 private:
  ir::CountFacts size_facts(size_t size) const {
    const bool sparse = signature_.is_sparse_dimension[size];
    const std::optional<int64_t>& value = binding_.sizes[size];
    if (!value) return sparse ? kTypicalSparseDimension : kTypicalSize;
    if (!sparse) return dense_size(*value, detail_);
    ir::CountFacts facts = irregular_count(*value, detail_);
    // Tensor cores may multiply halves by a dense copy of a plan's matrix, whose rows are copied in chunks.
    if (detail_ == Detail::Exact && *value > 1 && has_halves())
      facts.multiple_of = power_of_two_in(*value, 8);
    return facts;
  }

  bool has_halves() const {
    for (int at = 0; at < signature_.count(); ++at) {
      if (signature_.has_values(at) && ir::is_half(ir_type(signature_.parameters[at].type))) return true;
    }
    return false;
  }

  int64_t estimate_of(const ir::Expr& extent, int64_t otherwise) const {
    const std::vector<ir::Var>& sizes = signature_.program.sizes;
    const auto found = std::ranges::find(sizes, ir::as_var(extent));
    if (found != sizes.end()) return facts_.sizes[found - sizes.begin()].estimate;
    return ir::as_integer(extent).value_or(otherwise);
  }

  static ir::CountFacts typical_entries(double estimate) {
    constexpr int64_t kMost = 1 << 28;
    return {{1, kMost}, 1, static_cast<int64_t>(std::clamp<double>(estimate, 1, kMost))};
  }

  ir::TensorFacts tensor_facts(int parameter) const {
    const Bound& bound = binding_.parameters[parameter];
    ir::TensorFacts facts = {.constant = bound.constant};
    if (bound.shaped && signature_.has_values(parameter)) add_layout(bound.values, facts);
    if (signature_.is_matrix(parameter)) add_pattern(parameter, facts);
    if (signature_.parameters[parameter].kind == Parameter::Kind::ragged) add_blocks(parameter, facts);
    return facts;
  }

  // Strategies go by the mean length of a row, which the ratio of two rounded counts could miss fourfold.
  void keep_mean_length(int parameter, ir::CountFacts& entries) const {
    const Bound& bound = binding_.parameters[parameter];
    if (bound.rows == 0 || entries.range.low == entries.range.high) return;
    const double mean = static_cast<double>(bound.indices.shape[0]) / static_cast<double>(bound.rows);
    const auto rows = static_cast<double>(
        estimate_of(signature_.program.parameters[parameter].tensor->shape[0], bound.rows));
    entries.estimate = std::llround(std::clamp(rows * std::exp2(std::round(std::log2(mean))), 1.0,
                                               static_cast<double>(entries.range.high)));
  }

  void add_pattern(int parameter, ir::TensorFacts& facts) const {
    const Bound& bound = binding_.parameters[parameter];
    if (bound.given) {
      facts.entries = irregular_count(bound.indices.shape[0], detail_);
      if (detail_ == Detail::Coarse) keep_mean_length(parameter, facts.entries);
      facts.offset_type = ir_type(bound.offsets.type);
      facts.index_type = ir_type(bound.indices.type);
      facts.small = facts.small && std::max(bound.offsets.shape[0], bound.indices.shape[0]) <= INT32_MAX;
    } else {
      const ir::Expr& rows = signature_.program.parameters[parameter].tensor->shape[0];
      facts.entries = typical_entries(
          static_cast<double>(estimate_of(rows, kTypicalSparseDimension.estimate)) * kTypicalLine);
    }
    if (survey_ == nullptr) {
      if (!bound.given) return;
      add_layout(bound.offsets, facts);
      add_layout(bound.indices, facts);
      return;
    }
    // A pattern is validated even if nothing walks it.
    inspect::Pattern* pattern = bound.given ? &survey_->pattern(parameter) : nullptr;
    for (const int axis : {0, 1}) {
      if (!signature_.walked_axes[parameter][axis]) continue;
      facts.lines[axis] = pattern != nullptr ? statistics_of(*pattern, axis) : kTypicalLines;
    }
  }

  void add_blocks(int parameter, ir::TensorFacts& facts) const {
    const std::vector<ir::Expr>& shape = signature_.program.parameters[parameter].tensor->shape;
    const Bound& bound = binding_.parameters[parameter];
    double typical = 1;
    for (const ir::Expr& extent : shape)
      typical *= static_cast<double>(estimate_of(extent, kTypicalSize.estimate));
    facts.entries = bound.shaped ? irregular_count(bound.values.shape[0], detail_) : typical_entries(typical);
    if (survey_ == nullptr) return;

    if (!survey_->knows_blocks(parameter)) {
      for (const ir::Expr& extent : shape)
        facts.largest_extents.push_back(estimate_of(extent, kTypicalSize.estimate));
      return;
    }
    const inspect::Blocks& blocks = survey_->blocks(parameter);
    facts.largest_extents.push_back(with_detail(blocks.offsets.size() - 1));
    for (const int64_t extent : blocks.largest_extents) facts.largest_extents.push_back(with_detail(extent));
  }

  int64_t with_detail(int64_t count) const {
    return detail_ == Detail::Exact || count > kLargestCount ? count : rounded_up(count);
  }
  ir::LineStatistics statistics_of(inspect::Pattern& pattern, int axis) const {
    ir::LineStatistics lines = pattern.statistics(axis);
    if (detail_ == Detail::Exact) {
      lines.reuse = inspect::sample_reuse(pattern, axis);
      return lines;
    }
    return {rounded_up(lines.longest), rounded_up(lines.empty),
            static_cast<double>(rounded_up(std::llround(lines.deviation)))};
  }

  const Signature& signature_;
  const Binding& binding_;
  Detail detail_;
  Survey* survey_;
  ir::Facts facts_;
};

}  // namespace

ir::Facts direct_facts(const Signature& signature, const Binding& binding) {
  return FactFinder(signature, binding, Detail::Coarse, nullptr).find();
}

ir::Facts one_call_facts(const Signature& signature, const Binding& binding, Survey& survey) {
  ir::Facts facts = FactFinder(signature, binding, Detail::Coarse, &survey).find();
  for (int at = 0; at < signature.count(); ++at) {
    const Parameter& parameter = signature.parameters[at];
    const bool plain = parameter.kind == Parameter::Kind::dense || parameter.kind == Parameter::Kind::scalar;
    facts.tensors[at].constant = plain && !signature.is_written(at) && !ir::is_float(ir_type(parameter.type));
  }
  return facts;
}

ir::Facts plan_facts(const Signature& signature, const Binding& binding, Survey& survey) {
  return FactFinder(signature, binding, Detail::Exact, &survey).find();
}

int alignment_of(const void* address, Type type) {
  return reinterpret_cast<uintptr_t>(address) % ir::kAccessBytes == 0 ? ir::kAccessBytes
                                                                      : size_in_bytes(type);
}

int64_t vector_multiple_in(int64_t count, Type type) {
  return power_of_two_in(count, ir::kAccessBytes / size_in_bytes(type));
}

bool has_small_offsets(const DenseView& view) {
  const ir::Interval offsets = offsets_of(view);
  return offsets.low > INT32_MIN && offsets.high < INT32_MAX;
}

size_t hash_of(const ir::Facts& facts) {
  size_t hash = facts.planned ? 1 : 0;
  const auto mix = [&](int64_t value) { hash = hash * 1099511628211U + static_cast<size_t>(value); };
  for (const ir::CountFacts& size : facts.sizes) mix(size.estimate + size.multiple_of);
  for (const ir::TensorFacts& tensor : facts.tensors) {
    mix(tensor.entries.estimate + tensor.alignment + std::ssize(tensor.strides));
  }
  return hash;
}

}  // namespace sparloom::driver
