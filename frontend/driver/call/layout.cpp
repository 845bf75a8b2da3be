#include "frontend/driver/call/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

namespace sparloom::driver {
namespace {

// `step` times any number from 0 to `most`.
struct Term {
  int64_t step = 0;
  int64_t most = 0;
};

// Finds whether multiples of some terms add up to a total.
class SumSearch {
 public:
  void add(int64_t step, int64_t most) {
    if (step == 0 || most <= 0) return;
    Term* same =
        std::find_if(terms_.data(), terms_.data() + count_, [&](Term term) { return term.step == step; });
    if (same == terms_.data() + count_) ++count_;
    *same = {step, same->most + most};
    reach_ += step * most;
  }

  bool reaches(int64_t total) {
    std::ranges::sort(terms_, std::greater(), &Term::step);
    return search(0, total, reach_);
  }

 private:
  bool search(size_t at, int64_t total, int64_t reach) {
    if (at == count_) return total == 0;
    const auto [step, most] = terms_[at];
    const int64_t rest = reach - step * most;
    const int64_t fewest = total > rest ? (total - rest + step - 1) / step : 0;
    for (int64_t times = std::min(most, total / step); times >= fewest; --times) {
      if (--patience_ < 0 || search(at + 1, total - times * step, rest)) return true;
    }
    return false;
  }

  std::array<Term, 2 * kMaxRank + 2> terms_ = {};
  size_t count_ = 0;
  int64_t reach_ = 0;
  int patience_ = 4096;
};

Extents row_major_strides(const Extents& shape) {
  std::array<int64_t, kMaxRank> strides = {};
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return Extents(std::span(strides.data(), shape.size()));
}

}  // namespace

bool is_element_type(Type type) {
  return std::ranges::count(ir::kTypes, ir_type(type), &ir::TypeTraits::key) > 0;
}

std::string layout_fault(const DenseView& view) {
  if (!is_element_type(view.type)) return "has an unknown element type";
  if (!view.strides.empty() && view.strides.size() != view.shape.size()) {
    return fmt::format("has {} axes but {} strides", view.shape.size(), view.strides.size());
  }
  const int64_t limit = kLargestCount / size_in_bytes(view.type);
  int64_t count = 1;
  for (const int64_t extent : view.shape) {
    if (extent < 0) return fmt::format("has a negative extent: its shape is {}", to_text(view.shape));
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) || count > limit) {
      return fmt::format("is too large: its shape is {}", to_text(view.shape));
    }
  }
  int64_t reach = 0;
  for (size_t axis = 0; axis < view.strides.size() && element_count(view.shape) > 0; ++axis) {
    int64_t step = 0;
    if (__builtin_mul_overflow(view.shape[axis] - 1, view.strides[axis], &step) || step > limit ||
        step < -limit || (reach += std::abs(step)) > limit) {
      return fmt::format("reaches too far: its strides are {}", to_text(view.strides));
    }
  }
  return {};
}

int64_t element_count(const Extents& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

DenseView normalized(const DenseView& view) {
  const Extents strides = view.strides.empty() ? row_major_strides(view.shape) : view.strides;
  const bool empty = element_count(view.shape) == 0;
  DenseView result = view;
  result.strides = {};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    result.strides.push_back(empty || view.shape[axis] == 1 ? 0 : strides[axis]);
  }
  return result;
}

DenseView row_major(Type type, const Extents& shape, Device device, const void* data) {
  return normalized({.data = data, .type = type, .shape = shape, .device = device});
}

bool is_row_major(const DenseView& view) {
  if (element_count(view.shape) == 0) return true;
  int64_t stride = 1;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    if (view.shape[axis] > 1 && view.strides[axis] != stride) return false;
    stride *= view.shape[axis];
  }
  return true;
}

ir::Interval offsets_of(const DenseView& view) {
  if (element_count(view.shape) == 0) return {0, -1};
  ir::Interval offsets = {0, 0};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const int64_t reach = (view.shape[axis] - 1) * view.strides[axis];
    (reach < 0 ? offsets.low : offsets.high) += reach;
  }
  return offsets;
}

bool overlaps_itself(const DenseView& view) {
  if (element_count(view.shape) == 0) return false;
  std::array<Term, kMaxRank> axes = {};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    axes[axis] = {std::abs(view.strides[axis]), view.shape[axis] - 1};
  }
  std::ranges::sort(axes, {}, &Term::step);
  int64_t reach = 0;
  for (const auto [step, most] : axes) {
    if (most > 0 && step <= reach) return true;
    reach += step * most;
  }
  return false;
}

Footprint::Footprint(const DenseView& view)
    : element_bytes(size_in_bytes(view.type)), shape(view.shape), strides(view.strides) {
  const ir::Interval offsets = offsets_of(view);
  begin = offsets.low * element_bytes;
  end = (offsets.high + 1) * element_bytes;
}

// They share a byte if its distance from the start of `left` and its distance from the end of `right` add up
// to the distance between those two. Each distance is a sum of multiples of the strides.
bool shares_bytes(const Footprint& left, int64_t distance, const Footprint& right) {
  SumSearch search;
  for (const Footprint* side : {&left, &right}) {
    search.add(1, side->element_bytes - 1);
    for (size_t axis = 0; axis < side->shape.size(); ++axis) {
      search.add(std::abs(side->strides[axis]) * side->element_bytes, side->shape[axis] - 1);
    }
  }
  return search.reaches(distance + right.end - 1 - left.begin);
}

std::string to_text(const Extents& extents) { return fmt::format("[{}]", fmt::join(extents, ", ")); }

std::string to_text(Device device) {
  return device.is_host() ? "the host" : fmt::format("GPU {}", device.ordinal);
}

}  // namespace sparloom::driver
