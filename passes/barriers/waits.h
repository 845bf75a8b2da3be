#pragma once

#include "ir/launch.h"

namespace sparloom::passes::barriers {

// Gives the body with an Await between each access of an engine and whatever may touch that cell next. Each
// leaves as many groups pending as it can. Other threads also need a barrier after it.
ir::Stmt place_waits(ir::Launch launch);

// Marks each barrier of the block that may be the last before a warpgroup's products.
ir::Stmt publish_tiles(const ir::Stmt& body);

}  // namespace sparloom::passes::barriers
