#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/expansion.h"
#include "passes/loops/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// LLVM's time grows faster than the code beyond the first, and NVRTC's beyond the second.
constexpr double kCpuBudget = 8'000;
constexpr double kGpuBudget = 50'000;

// The largest share such that parts of these sizes, each cut down to it, add up to the budget.
double fair_share(std::vector<double> sizes, double budget) {
  std::ranges::sort(sizes);
  for (size_t at = 0; at < sizes.size(); ++at) {
    const double share = budget / static_cast<double>(sizes.size() - at);
    if (sizes[at] > share) return share;
    budget -= sizes[at];
  }
  return sizes.empty() ? 0 : sizes.back();
}

Stmt fit(const Stmt& stmt, double budget, std::vector<Stmt>& rolled) {
  if (expanded_size(stmt) <= budget) return stmt;
  if (is_expanded(stmt)) {
    For outer = *rolled.emplace_back(stmt).as<For>();
    outer.kind = LoopKind::Serial;
    outer.body = fit(outer.body, budget, rolled);
    return make_stmt(std::move(outer), stmt->span);
  }
  std::vector<double> sizes;
  for_each_child(stmt, [](const Expr&) {}, [&](const Stmt& child) { sizes.push_back(expanded_size(child)); });
  const double share = fair_share(sizes, budget);
  return map_children(
      stmt, [](const Expr& expr) { return expr; },
      [&](const Stmt& child) { return fit(child, share, rolled); });
}

}  // namespace

void check_expansion(const Stmt& root) {
  // Inner loops come first, so the error names the one at which the limit is passed.
  rewrite_stmts(root, [](const Stmt& stmt) {
    if (!is_expanded(stmt) || expanded_size(stmt) <= kMostUnrolledNodes) return stmt;
    kernel_error(stmt->span, fmt::format("unrolling '{}' would make more than {} operations",
                                         stmt.as<For>()->var->name, kMostUnrolledNodes));
  });
}

Launch limit_unrolling(Launch launch, Backend backend) {
  std::vector<Stmt> rolled;
  launch.body = fit(launch.body, backend == Backend::Cpu ? kCpuBudget : kGpuBudget, rolled);
  if (rolled.empty()) return launch;
  launch.remarks.push_back(
      {launch.span, fmt::format("unrolling every loop would make too much code, so '{}' stays a loop",
                                rolled.front().as<For>()->var->name)});
  return launch;
}

}  // namespace sparloom::passes
