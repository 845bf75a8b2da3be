// Carries out each rewrite, for `apply`. They throw a Refusal, and may then leave the draft half changed.
#pragma once

#include "passes/graph/steps.h"
#include "passes/schedule/draft.h"

namespace sparloom::passes {

void carry_out(const rewrite::Split& how, Draft& draft);
void carry_out(const rewrite::Fuse& how, Draft& draft);
void carry_out(const rewrite::Reorder& how, Draft& draft);
void carry_out(const rewrite::Bind& how, Draft& draft);
void carry_out(const rewrite::Parallel& how, Draft& draft);
void carry_out(const rewrite::Unroll& how, Draft& draft);
void carry_out(const rewrite::Vector& how, Draft& draft);
void carry_out(const rewrite::Lanes& how, Draft& draft);
void carry_out(const rewrite::Pieces& how, Draft& draft);
void carry_out(const rewrite::Stage& how, Draft& draft);
void carry_out(const rewrite::Pack& how, Draft& draft);
void carry_out(const rewrite::Align& how, Draft& draft);
void carry_out(const rewrite::FuseAcross& how, Draft& draft);
void carry_out(const rewrite::LanesY& how, Draft& draft);
void carry_out(const rewrite::Gangs& how, Draft& draft);
void carry_out(const rewrite::Share& how, Draft& draft);
void carry_out(const rewrite::Parts& how, Draft& draft);
void carry_out(const rewrite::Bands& how, Draft& draft);
void carry_out(const rewrite::Densify& how, Draft& draft);
void carry_out(const rewrite::Tiles& how, Draft& draft);  // in tiles/
void carry_out(const rewrite::Panels& how, Draft& draft);
void carry_out(const rewrite::Strip& how, Draft& draft);
void carry_out(const rewrite::Blocks& how, Draft& draft);
void carry_out(const rewrite::Slices& how, Draft& draft);
void carry_out(const rewrite::Prefetch& how, Draft& draft);
void carry_out(const rewrite::Stream& how, Draft& draft);
void carry_out(const rewrite::Sink& how, Draft& draft);
void carry_out(const rewrite::Phases& how, Draft& draft);
void carry_out(const rewrite::Defer& how, Draft& draft);
void carry_out(const rewrite::Owners& how, Draft& draft);

[[noreturn]] void refuse(const std::string& why);
// Refuses on a GPU, and in a nest that is bound by hand.
void require_cpu(const Draft& draft);
// Refuses if the loops that are now bound, parallel or vectorised cannot run that way.
void check_mapping(const Draft& draft);

bool holds_shared_memory(const ir::Stmt& root);
// The states of all of a reduction's accumulators.
std::vector<ir::Buffer> state_cells(const ir::For& fold);
// A line's positions, as a plain range that later rewrites do not take for a walk.
ir::Range positions_of(const ir::Level& level, const ir::Expr& line);

// Splits a loop into one over tiles and one within a tile. Its end is evaluated again in each iteration.
ir::Stmt split(const ir::Stmt& loop, int64_t factor, const ir::Var& outer, const ir::Var& inner,
               ir::LoopKind inner_kind);

}  // namespace sparloom::passes
