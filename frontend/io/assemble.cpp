#include "frontend/io/assemble.h"

#include <fmt/ranges.h>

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
    file_error(listing.name, fmt::format("the file's tensor has {} axes, but the shape asked for has {}",
                                         listing.shape.size(), wanted.size()));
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
  return assemble(listing, options, compress);
}

}  // namespace sparloom::io
