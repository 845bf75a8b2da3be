// Brings an operand's part for one step into shared memory.
#pragma once

#include "passes/schedule/draft.h"
#include "passes/tiles/team.h"

namespace sparloom::passes::tiles {

constexpr int kFewestAsyncBytes = 4;

// The variable counts from 0 within the tile.
struct TileAxis {
  ir::Var var;
  int64_t extent = 1;
};

struct StagingRequest {
  Operand operand;
  TileAxis own, depth;
  int64_t group_extent = 1;  // of the own axis, that one group multiplies
  int64_t stages = 1;
  ir::Expr stage;  // that is filled
  const Team* team = nullptr;
  const Steps* steps = nullptr;  // null if it is staged only once
  const Ranges* ranges = nullptr;
};

// From `look_ahead` on, these are in terms of a step.
struct Staging {
  SharedTile tile;
  ir::Stmt start;       // comes before the first step
  ir::Stmt locals;      // last for one step
  ir::Stmt look_ahead;  // loads what a step needs to find its operand, one step early
  ir::Stmt checks;      // finds the indices from that, and leaves them in the locals
  ir::Stmt copies;      // belong in an Async
  ir::Stmt stores;      // do not
};

Staging stage(const StagingRequest& request);

// The work's one operand along its rows, if that is a plan's dense copy of a matrix of halves. Otherwise
// null.
ir::Buffer packable_left(const Work& work, const Draft& draft);

// As `stage`, for that dense copy of a sparse matrix. The plan lists each tile's values that are not 0, with
// their places, and a step stores those over zeros.
Staging stage_packed(const StagingRequest& request, Draft& draft);

// In bytes: the narrowest of the loads that stage the work's operands, as far as their alignment and guards
// decide.
int narrowest_access(const Work& work, const Ranges& ranges);

// Its lines run along the depth, unless it is transposed.
SharedTile make_shared_tile(const StagingRequest& request, bool transposed);

}  // namespace sparloom::passes::tiles
