#include "runtime/sim/weaken.h"

#include <algorithm>
#include <bit>

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::sim {

int count_barriers(const ir::Launch& launch) {
  int count = 0;
  ir::visit_stmts(launch.body,
                  [&](const ir::Stmt& stmt) { count += stmt.as<ir::Barrier>() != nullptr ? 1 : 0; });
  return count;
}

ir::Launch weaken_barrier(ir::Launch launch, int number) {
  const auto widest = static_cast<int>(std::bit_ceil(static_cast<unsigned>(launch.threads())));
  launch.body = ir::rewrite_stmts(launch.body, [&](const ir::Stmt& stmt) {
    const auto* barrier = stmt.as<ir::Barrier>();
    if (barrier == nullptr || number-- != 0) return stmt;
    const int width = std::min(std::min(barrier->width, widest) / 2, ir::kWarpWidth);
    return width > 1 ? ir::make_stmt(ir::Barrier{width, barrier->reason}, stmt->span)
                     : ir::make_stmt(ir::Block{});
  });
  return launch;
}

}  // namespace sparloom::sim
