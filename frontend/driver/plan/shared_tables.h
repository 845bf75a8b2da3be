// A plan inspects its arguments and runs its set-up once, for one variant. Another can use what that made.
#pragma once

#include "frontend/driver/run/launcher.h"

namespace sparloom::driver {

// The workspaces that runs use and the set-up does not. They hold nothing from one run to the next.
std::vector<ir::Workspace> scratch_of(const ir::Module& module);

// Throws an InternalError if what the set-up makes depends on a dynamic size.
void require_fixed_setup(const ir::Module& module);

// A variant for other facts whose set-up is that of `first`, under the same schedule if that suits them. Null
// if there is none.
std::shared_ptr<const Compiled> compile_for_same_tables(Compiler& compiler, const Compiled& first,
                                                        const ir::Facts& facts);

// The tables and counts that the runs of such a variant take, under the names that it gives them.
Resources tables_for(const ir::Module& other, const ir::Module& first, const Resources& resources);

}  // namespace sparloom::driver
