#include "runtime/sim/reports.h"

#include <fmt/format.h>

#include "ir/build.h"

namespace sparloom::sim {
namespace {

using Triple = std::array<int64_t, 3>;

Triple position_in(const Triple& extents, int64_t linear) {
  return {linear % extents[0], linear / extents[0] % extents[1], linear / extents[0] / extents[1]};
}

std::string position_text(const Triple& extents, int64_t linear) {
  const auto [x, y, z] = position_in(extents, linear);
  if (extents[2] > 1) return fmt::format("({}, {}, {})", x, y, z);
  return extents[1] > 1 ? fmt::format("({}, {})", x, y) : std::to_string(x);
}

// Indices where the shape is known and row-major, else the offset.
std::string cell_text(const ir::Buffer& buffer, int64_t offset) {
  std::string indices;
  int64_t rest = offset;
  for (size_t axis = buffer->shape.size(); axis > 1; --axis) {
    const int64_t extent = ir::as_integer(buffer->shape[axis - 1]).value_or(0);
    if (extent <= 0 || !buffer->strides.empty()) return fmt::format("{} at offset {}", buffer->name, offset);
    indices.insert(0, fmt::format(", {}", rest % extent));
    rest /= extent;
  }
  return buffer->shape.empty() ? buffer->name : fmt::format("{}[{}{}]", buffer->name, rest, indices);
}

std::string line_text(const ir::Span& span) {
  return span.line > 0 ? fmt::format(" on line {}", span.line) : "";
}

}  // namespace

Triple Reporter::block_position(int64_t block) const { return position_in(grid_, block); }
Triple Reporter::thread_position(int thread) const { return position_in(block_, thread); }

std::string Reporter::name_of(const ThreadId& who) const {
  return fmt::format("thread {} of block {}", position_text(block_, who.thread),
                     position_text(grid_, who.block));
}

ir::UserError Reporter::race(const ir::Buffer& buffer, int64_t offset, const Witness& earlier,
                             const Witness& later) const {
  const std::string cell = cell_text(buffer, offset);
  const std::string_view why =
      earlier.who.block == later.who.block ? "no barrier orders them" : "blocks run in any order";
  return {
      ir::ErrorKind::Kernel,
      later.span,
      fmt::format("race on {}: {} {} it{}, {} {} it{}, and {}", cell, name_of(later.who), later.verb,
                  line_text(later.span), name_of(earlier.who), earlier.verb, line_text(earlier.span), why),
      {{earlier.span, fmt::format("{} {} {} here", name_of(earlier.who), earlier.verb, cell)}}};
}

ir::UserError Reporter::out_of_bounds(const ir::Buffer& buffer, int64_t offset, const ir::Interval& bounds,
                                      const Witness& access) const {
  const std::string valid = bounds.low > bounds.high
                                ? "it is empty"
                                : fmt::format("its offsets run from {} to {}", bounds.low, bounds.high);
  return {ir::ErrorKind::Data, access.span,
          fmt::format("out of bounds: {} {} {} at offset {}, but {}", name_of(access.who), access.verb,
                      buffer->name, offset, valid)};
}

ir::UserError Reporter::unwritten(const ir::Buffer& buffer, int64_t offset, const Witness& read) const {
  return {ir::ErrorKind::Kernel, read.span,
          fmt::format("uninitialised read: {} {} {}, which nothing has written", name_of(read.who), read.verb,
                      cell_text(buffer, offset))};
}

ir::UserError Reporter::unawaited(const ir::Buffer& buffer, int64_t offset, const Witness& access) const {
  return {ir::ErrorKind::Kernel, access.span,
          fmt::format("race: {} {} {}, on which an asynchronous copy or product may still be at work",
                      name_of(access.who), access.verb, cell_text(buffer, offset))};
}

ir::UserError Reporter::divergent(std::string_view what, int width, const Witness& waiting,
                                  const Witness& absent) const {
  const std::string group = width > ir::kWarpWidth ? "its block" : fmt::format("its group of {}", width);
  std::vector<ir::Note> notes;
  if (absent.span.source) notes.push_back({absent.span, fmt::format("{} is here", name_of(absent.who))});
  return {ir::ErrorKind::Kernel, waiting.span,
          fmt::format("divergent {}: {} waits for {}, but {} {}", what, name_of(waiting.who), group,
                      name_of(absent.who), absent.verb),
          std::move(notes)};
}

ir::UserError Reporter::endless(const ir::Span& loop) {
  return {ir::ErrorKind::Kernel, loop,
          fmt::format("the simulator gave up on this loop: one block ran {} of its iterations",
                      kMostWhileIterations)};
}

}  // namespace sparloom::sim
