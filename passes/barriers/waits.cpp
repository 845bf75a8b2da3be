#include "passes/barriers/waits.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/barriers/hazards.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

std::set<Buffer> touched_by_engines(const Stmt& body) {
  std::set<Buffer> touched;
  visit_stmts(body, [&](const Stmt& group) {
    visit_stmts(group.as<Async>() != nullptr ? group : Stmt(), [&](const Stmt& stmt) {
      if (const auto* copy = stmt.as<Copy>()) touched.insert(copy->target);
      if (const auto* product = stmt.as<Multiply>())
        touched.insert({product->sums.buffer, product->left.buffer, product->right.buffer});
    });
  });
  return touched;
}

// The path up to where the hazard's wait belongs. That is as late as the two accesses' common statement list
// allows, but a step of a pipeline waits for shared memory at its start, so that one barrier serves all.
std::vector<Stretch> path_to_wait(const Outline& outline, const Hazard& hazard) {
  std::vector<Stretch> path = path_of(outline, hazard);
  const Access& sink = outline.accesses[hazard.sink];
  const std::vector<int> around_source = outline.chain_to(outline.accesses[hazard.source].node);
  const auto is_common = [&](const Stretch& stretch) {
    const Arm& arm = outline.arms[stretch.arm];
    if (hazard.timing.distance > 0)
      return arm.depth <= hazard.timing.same_depth + 1 && outline.nodes[arm.owner].is_loop();
    return std::ranges::any_of(around_source,
                               [&](int node) { return outline.nodes[node].arm == stretch.arm; });
  };
  while (!path.empty() && !is_common(path.back())) path.pop_back();
  const int group = outline.accesses[hazard.source].group;
  if (path.empty() || std::ranges::count(outline.chain_to(outline.arms[path.back().arm].owner), group) > 0)
    throw InternalError(
        fmt::format("one asynchronous group touches a cell of '{}' twice", sink.buffer->name));
  if (hazard.timing.distance > 0 && sink.buffer->space == Space::Shared) path.back().end = path.back().begin;
  return path;
}

Stmt with_wait(const Outline& outline, const Hazard& hazard) {
  const Access& source = outline.accesses[hazard.source];
  const std::vector<Stretch> path = path_to_wait(outline, hazard);
  const Await wait = {outline.nodes[source.group].stmt.as<Async>()->engine,
                      completion_on(outline, hazard, path).later_groups,
                      {},
                      fmt::format("{} is {} next", source.buffer->name,
                                  outline.accesses[hazard.sink].writes ? "written" : "read")};
  const std::vector<int>& siblings = outline.arms[path.back().arm].nodes;
  // It takes the place of any there that waits for less.
  std::set<int> weaker;
  for (int position = path.back().end; outline.nodes[siblings[position]].stmt.as<Await>() != nullptr;
       ++position) {
    if (outline.nodes[siblings[position]].stmt.as<Await>()->engine == wait.engine)
      weaker.insert(siblings[position]);
  }
  return rebuild(outline, [&](int node, const Stmt& stmt) {
    return sequence({node == siblings[path.back().end] ? make_stmt(wait, stmt->span) : Stmt(),
                     weaker.contains(node) ? Stmt() : stmt});
  });
}

// These get their waits first, which may then serve the copies before their loop too.
bool is_prefetch(const Outline& outline, const Hazard& hazard) {
  return hazard.timing.distance > 0 &&
         outline.nodes[outline.accesses[hazard.source].node].stmt.as<Copy>() != nullptr;
}

bool is_in_scope(const Outline& outline, const Buffer& local, int at) {
  return std::ranges::any_of(outline.chain_to(at), [&](int node) {
    const std::vector<int>& siblings = outline.arm_of(node).nodes;
    return std::any_of(siblings.begin(), siblings.begin() + outline.nodes[node].position, [&](int earlier) {
      const auto* memory = outline.nodes[earlier].stmt.as<Allocate>();
      return memory != nullptr && memory->buffer == local;
    });
  });
}

Stmt with_completed_sums(const Outline& outline, const std::map<int, std::set<Buffer>>& completed) {
  return rebuild(outline, [&](int node, const Stmt& stmt) {
    if (!completed.contains(node)) return stmt;
    Await wait = *stmt.as<Await>();
    std::ranges::copy_if(completed.at(node), std::back_inserter(wait.sums),
                         [&](const Buffer& local) { return is_in_scope(outline, local, node); });
    return make_stmt(std::move(wait), stmt->span);
  });
}

// Goes backwards. `is_product_next` is whether a warpgroup's products may start before the block's next
// barrier.
Stmt with_publishing(const Stmt& stmt, bool& is_product_next) {
  if (const auto* barrier = stmt.as<Barrier>(); barrier != nullptr && barrier->width == kBlockWidth)
    return make_stmt(Barrier{barrier->width, barrier->reason, std::exchange(is_product_next, false)},
                     stmt->span);
  if (const auto* block = stmt.as<Block>()) {
    std::vector<Stmt> statements = block->statements;
    for (Stmt& each : std::views::reverse(statements)) each = with_publishing(each, is_product_next);
    return sequence(statements);
  }
  if (const auto* group = stmt.as<Async>(); group != nullptr && group->engine == Engine::Products)
    is_product_next = true;
  // Any other child may be skipped, and a loop's may be repeated.
  const bool is_next_after = is_product_next;
  const bool repeats = stmt.as<For>() != nullptr || stmt.as<While>() != nullptr;
  return map_children(stmt, std::identity(), [&](const Stmt& child) {
    bool is_next = is_next_after;
    Stmt result = with_publishing(child, is_next);
    if (repeats && is_next && !is_next_after) result = with_publishing(child, is_next);
    is_product_next = is_product_next || is_next;
    return result;
  });
}

}  // namespace

Stmt place_waits(Launch launch) {
  const OutlineRequest request = {.watched = touched_by_engines(launch.body)};
  while (!request.watched.empty()) {
    Values values(launch.threads());
    const Outline outline = outline_of(launch, request, values);
    const Hazards hazards(outline);
    std::map<int, std::set<Buffer>> completed;
    std::optional<Hazard> open;
    for (size_t index = 0; index < hazards.size(); ++index) {
      const Access& source = outline.accesses[hazards[index].source];
      if (source.group == kNone) continue;
      const int wait = completion_on(outline, hazards[index], path_of(outline, hazards[index])).wait;
      if (wait == kNone && (!open || (is_prefetch(outline, hazards[index]) && !is_prefetch(outline, *open))))
        open = hazards[index];
      if (source.writes && source.buffer->space == Space::Local) completed[wait].insert(source.buffer);
    }
    if (!open) return with_completed_sums(outline, completed);
    launch.body = with_wait(outline, *open);
  }
  return launch.body;
}

Stmt publish_tiles(const Stmt& body) {
  bool is_product_next = false;
  return with_publishing(body, is_product_next);
}

}  // namespace sparloom::passes::barriers
