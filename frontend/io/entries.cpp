#include "frontend/io/entries.h"

namespace sparloom::io {

Entries::Entries(const Input& input, const ReadOptions& options, Type own_type, size_t axes)
    : input_(input), listing_{.name = input.name(), .values = Values(input.name(), options, own_type)} {
  if (axes == 0) input.fail("a sparse tensor needs an axis, and this is one number");
  if (options.symmetric && axes != 2) input.fail_at(0, "the option symmetric is only for matrices");
  if (options.symmetric) set_symmetry(Symmetry::symmetric);
  while (listing_.axes.size() < axes) listing_.axes.emplace_back(Type::i32);
}

void Entries::expect(int64_t count) {
  if (listing_.symmetry != Symmetry::general) count *= 2;
  for (Column& axis : listing_.axes) axis.expect(count);
  listing_.values.words().expect(count);
}

void Entries::add(std::span<const int64_t> place, Number value) {
  for (size_t axis = 0; axis < place.size(); ++axis) listing_.axes[axis].append_index(place[axis]);
  listing_.values.append(input_, value);
  if (listing_.symmetry == Symmetry::general || place[0] == place[1]) return;
  listing_.axes[0].append_index(place[1]);
  listing_.axes[1].append_index(place[0]);
  listing_.values.append(input_, listing_.symmetry == Symmetry::skew ? value.negated() : value);
}

Listing Entries::finish(const Extents& shape) && {
  listing_.shape = shape;
  return std::move(listing_);
}

Listing Entries::finish_nonzeros(const Extents& shape) && {
  listing_.is_list = false;
  return std::move(*this).finish(shape);
}

}  // namespace sparloom::io
