#include "frontend/io/assemble.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/diagnostics.h"

namespace sparloom::io {
namespace {

void require_ids_within(const Listing& listing, const Ids& ids, size_t axis, int64_t extent) {
  const auto [index, line] = ids.largest[axis];
  if (index < extent) return;
  const bool may_start_from_one = index == extent && ids.base == 0 && !ids.uses_base;
  file_error(listing.name,
             fmt::format("the id {} is too large for axis {}, whose extent is {}{}", index + ids.base, axis,
                         extent, may_start_from_one ? "; if ids start from 1, use the option base=1" : ""),
             line);
}

void settle_shape(Listing& listing, const Extents& wanted) {
  if (!wanted.empty() && wanted.size() != listing.shape.size()) {
    throw ir::UserError(
        ir::ErrorKind::Argument, {},
        fmt::format("ReadOptions::shape must have {} extents, or none", listing.shape.size()));
  }
  Extents shape;
  for (size_t axis = 0; axis < listing.shape.size(); ++axis) {
    shape.push_back(wanted.empty() || wanted[axis] < 0 ? listing.shape[axis] : wanted[axis]);
    if (shape[axis] > kLargestSize) throw std::bad_alloc();
    if (listing.ids) require_ids_within(listing, *listing.ids, axis, shape[axis]);
  }
  if (!listing.ids && shape != listing.shape) {
    file_error(listing.name, fmt::format("the file's shape is {}, not {}", fmt::join(listing.shape, " x "),
                                         fmt::join(shape, " x ")));
  }
  if (listing.symmetry != Symmetry::general && shape[0] != shape[1])
    file_error(listing.name,
               fmt::format("a symmetric matrix must be square, not {} x {}", shape[0], shape[1]));
  listing.shape = shape;
}

ReadTensor sort_tensor(Listing& listing, ReadOptions options) {
  options.format = Format::coo;
  const Placement placement = place_entries(listing, options);
  const int64_t axes = std::ssize(listing.shape);
  Column coordinates(index_type(std::ranges::max(listing.shape) - 1), axes * placement.count);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Column ids = std::move(listing.axes[axis]);
    for (int64_t at = 0; at < ids.size(); ++at)
      coordinates.set_word(axis * placement.count + placement.places[at], ids.word(at));
  }
  listing.values.move_to(placement.places, placement.count);
  return {placement,
          {listing.shape, std::move(coordinates).release({axes, placement.count}),
           std::move(listing.values).release({placement.count})}};
}

template <class Build>
auto assemble(Listing& listing, const ReadOptions& options, const Build& build) {
  return naming_memory(listing.name, [&] {
    settle_shape(listing, options.shape);
    auto result = build(listing, options);
    if (result.repeats > 0 && listing.line_of_second_triangle > 0) {
      file_error(listing.name,
                 "a symmetric file lists both triangles, so entries would count twice; list one triangle, or "
                 "write 'general' in the banner",
                 listing.line_of_second_triangle);
    }
    return result;
  });
}

}  // namespace

ReadMatrix assemble_matrix(Listing listing, const ReadOptions& options) {
  return assemble(listing, options, options.format == Format::bsr ? compress_blocks : compress);
}

ReadTensor assemble_tensor(Listing listing, const ReadOptions& options) {
  return assemble(listing, options, sort_tensor);
}

}  // namespace sparloom::io
