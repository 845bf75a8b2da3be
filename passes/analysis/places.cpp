#include "passes/analysis/places.h"

#include "ir/build.h"

namespace sparloom::passes {

using namespace ir;

Stmt with_places_changed(const Stmt& stmt, const std::function<void(Buffer&, std::vector<Expr>&)>& change) {
  return match(
      stmt,
      [&](Store node) {
        change(node.buffer, node.indices);
        return make_stmt(std::move(node), stmt->span);
      },
      [&](Copy node) {
        change(node.target, node.target_indices);
        change(node.source, node.source_indices);
        return make_stmt(std::move(node), stmt->span);
      },
      [&](FetchAdd node) {
        change(node.target, node.target_indices);
        change(node.counter, node.indices);
        return make_stmt(std::move(node), stmt->span);
      },
      [&](Prefetch node) {
        change(node.buffer, node.indices);
        return make_stmt(std::move(node), stmt->span);
      },
      [&](Arrive node) {
        change(node.counter, node.indices);
        return make_stmt(std::move(node), stmt->span);
      },
      [&](Multiply node) {
        for (Tile* tile : {&node.sums, &node.left, &node.right}) change(tile->buffer, tile->indices);
        return make_stmt(std::move(node), stmt->span);
      },
      [&](const Async&) { return stmt; }, [&](const Await&) { return stmt; },
      [&](const Let&) { return stmt; }, [&](const Allocate&) { return stmt; },
      [&](const For&) { return stmt; }, [&](const While&) { return stmt; }, [&](const If&) { return stmt; },
      [&](const Block&) { return stmt; }, [&](const Barrier&) { return stmt; });
}

bool has_small_offsets(const Buffer& buffer) {
  return buffer->space != Space::Global || range_of(Type::I32).contains(buffer->offsets);
}

Expr offset_in(const Buffer& buffer, const std::vector<Expr>& indices) {
  const std::vector<Expr> strides = strides_of(buffer);
  Expr offset = integer(0);
  for (size_t axis = 0; axis < indices.size(); ++axis) offset = offset + indices[axis] * strides[axis];
  return offset;
}

const Level& level_of(const Buffer& pattern, int axis) {
  return std::get<Sparse>(pattern->storage).levels[axis];
}

bool is_native(const Walk& walk) {
  return kFormats[std::get<Sparse>(walk.pattern->storage).format].has_lines_along(walk.axis);
}

}  // namespace sparloom::passes
