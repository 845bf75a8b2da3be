#include "frontend/errors/errors.h"
#include "frontend/io/formats.h"
#include "sparloom/tools.h"

namespace sparloom::tools {

struct SparseFile::State {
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

Array SparseFile::in_stored_order(const std::string& name, const Array& values) {
  return guarded([&] {
    if (!state_->placement) state_->placement = io::place_entries(state_->listing, state_->options);
    return io::in_stored_order(state_->listing, *state_->placement, name, values);
  });
}

SparseMatrix SparseFile::matrix(const Extents& shape) {
  return guarded([&] {
    state_->placement.reset();
    state_->options.shape = shape;
    const io::ReadMatrix result = io::assemble_matrix(std::move(state_->listing), state_->options);
    state_->changes = result;
    return result.matrix;
  });
}

bool SparseFile::rearranged() const { return state_->changes.rearranged; }

int64_t SparseFile::merged() const {
  return state_->options.repeats == Repeats::sum ? state_->changes.repeats : 0;
}

}  // namespace sparloom::tools
