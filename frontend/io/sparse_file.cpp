#include "frontend/errors/errors.h"
#include "frontend/io/formats.h"
#include "sparloom/tools.h"

namespace sparloom::tools {
namespace {

// With `shape` in place of its first axes.
Array reshaped(const Array& array, size_t axes, Extents shape) {
  const Array packed = array.view().strides.empty() ? array : convert(array, array.type());
  for (size_t axis = axes; axis < array.shape().size(); ++axis) shape.push_back(array.shape()[axis]);
  return {{.data = packed.data(), .type = packed.type(), .shape = shape}, std::make_shared<Array>(packed)};
}

}  // namespace

struct SparseFile::State {
  template <class Result>
  Result assemble(const Extents& shape, Result (*build)(io::Listing, const ReadOptions&)) {
    placement.reset();
    options.shape = shape;
    Result result = build(std::move(listing), options);
    changes = result;
    return result;
  }

  ReadOptions options;
  io::Listing listing;
  std::optional<io::Placement> placement;
  io::Changes changes;
};

SparseFile::SparseFile(const std::string& path, const ReadOptions& options, int axes)
    : state_(guarded([&] {
        return std::make_shared<State>(
            State{options, io::read_any_entries(io::Input::open(path, options), options, axes)});
      })) {}

bool SparseFile::states_shape() const { return !state_->listing.ids; }

Extents SparseFile::shape() const { return state_->listing.shape; }

Array SparseFile::in_stored_order(const Parameter& like, const Array& values) {
  return guarded([&] {
    const io::Listing& listing = state_->listing;
    const Extents& block = like.block;
    const Extents& shape = values.shape();
    const bool is_in_blocks = !block.empty() && std::ssize(shape) == like.rank;
    // The call reports a wrong shape.
    if (is_in_blocks ? listing.block != block || Extents{shape[1], shape[2]} != block
                     : std::ssize(shape) != like.rank - std::ssize(block)) {
      return values;
    }
    if (!state_->placement) state_->placement = io::place_entries(listing, state_->options);
    const Array by_entry = is_in_blocks ? reshaped(values, 3, {shape[0] * block[0] * block[1]}) : values;
    const Array stored = io::in_stored_order(listing, *state_->placement, like.name, by_entry);
    return block.empty()
               ? stored
               : reshaped(stored, 1, {stored.shape()[0] / (block[0] * block[1]), block[0], block[1]});
  });
}

SparseMatrix SparseFile::matrix(const Extents& shape) {
  return guarded([&] { return state_->assemble(shape, io::assemble_matrix).matrix; });
}

CooTensor SparseFile::tensor(const Extents& shape) {
  return guarded([&] { return state_->assemble(shape, io::assemble_tensor).tensor; });
}

bool SparseFile::rearranged() const { return state_->changes.rearranged; }

int64_t SparseFile::merged() const {
  return state_->options.repeats == Repeats::sum ? state_->changes.repeats : 0;
}

}  // namespace sparloom::tools
