#include "ir/launch.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::ir {

void collect_arguments(Launch& launch) {
  const Effects effects = effects_of(launch.body);
  std::set<Buffer> touched = effects.reads;
  touched.insert(effects.writes.begin(), effects.writes.end());
  visit_stmts(launch.body, [&](const Stmt& stmt) {
    if (const auto* hint = stmt.as<Prefetch>()) touched.insert(hint->buffer);
  });
  std::vector<LaunchBuffer> buffers;
  for (const Buffer& buffer : touched) {
    if (buffer->space != Space::Global) continue;
    const auto known = std::ranges::find(launch.buffers, buffer, &LaunchBuffer::buffer);
    buffers.push_back(
        {buffer, effects.writes.contains(buffer), known != launch.buffers.end() && known->streamed});
  }
  launch.buffers = std::move(buffers);

  std::set<Var> scalars = free_vars(launch.body);
  for (const Var& var : launch.block_vars) scalars.erase(var);
  for (const Var& var : launch.thread_vars) scalars.erase(var);
  launch.scalars.assign(scalars.begin(), scalars.end());
}

CheckSites check_sites(const Launch& launch) {
  CheckSites sites;
  std::map<std::tuple<const Source*, int, int, std::string_view>, int> known;
  visit_exprs(launch.body, [&](const Expr& expr) {
    const auto* check = expr.as<Check>();
    if (check == nullptr) return;
    const Span& span = expr->span;
    const auto [site, is_new] = known.try_emplace({span.source.get(), span.line, span.column, check->message},
                                                  static_cast<int>(known.size()));
    if (is_new) sites.checks.push_back(expr);
    sites.numbers[expr.get()] = site->second;
  });
  return sites;
}

int64_t shared_bytes(const Launch& launch, int64_t alignment) {
  // Far beyond any memory, and far below overflow.
  constexpr int64_t kMostElements = int64_t{1} << 40;
  const auto round_up = [](int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; };
  int64_t total = 0;
  visit_stmts(launch.body, [&](const Stmt& stmt) {
    const auto* memory = stmt.as<Allocate>();
    if (memory == nullptr || memory->buffer->space != Space::Shared) return;
    const int64_t bytes =
        std::min(element_count(memory->buffer), kMostElements) * size_in_bytes(memory->buffer->type);
    total = round_up(total, memory->buffer->alignment) + round_up(bytes, alignment);
  });
  return total;
}

}  // namespace sparloom::ir
