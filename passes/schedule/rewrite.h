// The rewrites of a schedule, as values. Each changes how a nest runs and never what it computes. A loop is
// known by its variable. docs/scheduling.md says what each does, and spelling.h how it is written.
#pragma once

#include "ir/nodes.h"

namespace sparloom::passes::rewrite {

// What multiplies tiles: threads, a warp's tensor cores, or a warpgroup's.
enum class Unit : uint8_t { Fma, Mma, Wgmma };
inline constexpr auto kUnits =
    ir::make_table<ir::Word<Unit>>({{Unit::Fma, "fma"}, {Unit::Mma, "mma"}, {Unit::Wgmma, "wgmma"}});

using ir::Buffer;
using ir::Var;

// clang-format off
struct Split      { Var loop; int64_t factor = 1; Var outer, inner; };
struct Fuse       { std::vector<Var> loops; Var fused; };
struct Reorder    { std::vector<Var> loops; };
struct Bind       { Var loop; ir::LoopKind axis = {}; };
struct Parallel   { Var loop; };
struct Unroll     { Var loop; };
struct Vector     { Var loop; };
struct Lanes      { Var reduction; int64_t count = 2; Var lane; };
struct Pieces     { Var reduction; int64_t limit = 1; Var piece; int64_t window = 0; };
struct Stage      { Buffer tensor; ir::Space space = {}; Var loop; };

// These are not stable.
struct Pack       { Buffer tensor; int64_t axis = 0; };
struct Align      { Var reduction; int64_t multiple = 2; };
struct FuseAcross { Var line, walk, fused; };
struct LanesY     { Var reduction; int64_t count = 2; Var lane; };
struct Gangs      { Var reduction; int64_t terms = 1, limit = 1; Var gang; };
struct Share      { Var reduction, lanes; };
struct Parts      { Var reduction; int64_t count = 2; Var part; };
struct Bands      { Var reduction; int64_t height = 4; Var band; };
struct Densify    { Var reduction; bool is_narrow = false; };
struct Tiles      { Var row, column; Unit unit = {}; int64_t row_groups = 1, column_groups = 1, depth = 16,
                    stages = 2, ahead = 1, copy_warps = 0; bool packs_left = false; };
struct Panels     { Buffer tensor; Var lanes; };
struct Strip      { Buffer tensor; Var loop, lanes; };
struct Blocks     { Var reduction; int64_t coordinates = 1, lines = 1; Var band; };
struct Slices     { Var reduction; int64_t count = 2, window = 1; Var slice; };
struct Prefetch   { Buffer tensor; Var loop; int64_t distance = 1; };
struct Stream     { Buffer tensor; };
struct Sink       { Var loop; };
struct Phases     { Var loop; };
struct Defer      { Var loop, stores; };
struct Owners     { Var loop; int64_t count = 2; };
// clang-format on

using Any = std::variant<Split, Fuse, Reorder, Bind, Parallel, Unroll, Vector, Lanes, Pieces, Stage, Pack,
                         Align, FuseAcross, LanesY, Gangs, Share, Parts, Bands, Densify, Tiles, Panels, Strip,
                         Blocks, Slices, Prefetch, Stream, Sink, Phases, Defer, Owners>;

}  // namespace sparloom::passes::rewrite
