#include "passes/barriers/hazards.h"

#include <algorithm>
#include <tuple>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

size_t common_length(const std::vector<int>& first, const std::vector<int>& second) {
  return std::ranges::mismatch(first, second).in1 - first.begin();
}

// Whether the condition holds in every iteration of the loop after one in which it does.
bool stays_true(const Expr& condition, const Stmt& loop) {
  const auto* test = condition.as<Binary>();
  if (test != nullptr && test->op == BinaryOp::And)
    return stays_true(test->left, loop) && stays_true(test->right, loop);
  if (purity_of(condition).is_arithmetic() && std::ranges::includes(free_vars(loop), free_vars(condition)))
    return true;
  return test != nullptr && (test->op == BinaryOp::Less || test->op == BinaryOp::LessEqual) &&
         as_integer(test->left) && as_var(test->right) == loop.as<For>()->var;
}

// The same for a branch that stands directly in a loop.
bool stays_taken(const Outline& outline, int node) {
  const auto* choice = outline.nodes[node].stmt.as<If>();
  const int owner = outline.arm_of(node).owner;
  return choice != nullptr && owner != kNone && outline.nodes[owner].stmt.as<For>() != nullptr &&
         stays_true(choice->condition, outline.nodes[owner].stmt);
}

}  // namespace

Stretch whole(const Outline& outline, int arm) {
  return {arm, 0, static_cast<int>(outline.arms[arm].nodes.size())};
}

Completion completion_on(const Outline& outline, const Hazard& hazard, std::vector<Stretch> path) {
  const int group = outline.accesses[hazard.source].group;
  const Engine engine = outline.nodes[group].stmt.as<Async>()->engine;
  // A pipeline's products start once it has filled, and from then on in each step.
  const Arm& own_arm = outline.arm_of(group);
  const bool recurs = own_arm.owner != kNone && stays_taken(outline, own_arm.owner) &&
                      outline.nodes[own_arm.owner].arms[0] == outline.nodes[group].arm &&
                      hazard.timing.same_depth + 1 == own_arm.depth;
  Completion found;
  for (; !path.empty(); path.erase(path.begin())) {
    for (Stretch& stretch = path.front(); stretch.begin < stretch.end;) {
      const int node = outline.arms[stretch.arm].nodes[stretch.begin++];
      const auto* async = outline.nodes[node].stmt.as<Async>();
      if ((async != nullptr && async->engine == engine) || (recurs && node == own_arm.owner))
        ++found.later_groups;
      const auto* wait = outline.nodes[node].stmt.as<Await>();
      if (wait != nullptr && wait->engine == engine && wait->pending <= found.later_groups)
        return {node, found.later_groups, std::move(path)};
    }
  }
  return found;
}

std::vector<Stretch> ordering_path_of(const Outline& outline, const Hazard& hazard) {
  std::vector<Stretch> path = path_of(outline, hazard);
  if (outline.accesses[hazard.source].group == kNone) return path;
  Completion completion = completion_on(outline, hazard, std::move(path));
  if (completion.wait == kNone) throw InternalError("nothing waits for an asynchronous access");
  return std::move(completion.rest);
}

std::vector<Stretch> path_of(const Outline& outline, const Hazard& hazard) {
  const std::vector<int> from = outline.chain_to(outline.accesses[hazard.source].node);
  const std::vector<int> to = outline.chain_to(outline.accesses[hazard.sink].node);
  // The path leaves the arms around the source up to this level, and enters those around the sink from it.
  size_t level = common_length(from, to);
  if (hazard.timing.distance > 0) {
    level = 0;
    while (outline.arm_of(from.at(level)).depth <= hazard.timing.same_depth) ++level;
  }
  const Node& top_source = outline.nodes[from.at(level)];
  const Node& top_sink = outline.nodes[to.at(level)];
  const bool direct = hazard.timing.distance == 0 && top_source.arm == top_sink.arm;
  if (direct) ++level;

  std::vector<Stretch> path;
  for (size_t i = from.size(); i-- > level;) {
    const Node& node = outline.nodes[from[i]];
    path.push_back({node.arm, node.position + 1, whole(outline, node.arm).end});
  }
  if (direct) path.push_back({top_source.arm, top_source.position + 1, top_sink.position});
  if (hazard.timing.distance > 1) path.insert(path.end(), hazard.laps, whole(outline, top_source.arm));
  for (size_t i = level; i < to.size(); ++i) {
    path.push_back({outline.nodes[to[i]].arm, 0, outline.nodes[to[i]].position});
  }
  return path;
}

bool order_matters(const Access& first, const Access& second) {
  if (first.buffer != second.buffer || !(first.writes || second.writes)) return false;
  if (first.buffer->space == Space::Local && first.group != kNone && second.group != kNone && first.writes &&
      second.writes)
    return false;
  if (first.sharing != second.sharing || first.sharing == Sharing::Unknown) return true;
  // The threads and iterations of one fetch take their turns in any order.
  const bool is_seen = (first.fetches || second.fetches) && first.node != second.node;
  return first.sharing == Sharing::Atomic && (first.op != second.op || is_seen);
}

Hazards::Hazards(const Outline& outline) : outline_(outline) {
  const int count = static_cast<int>(outline.accesses.size());
  for (int sink = 0; sink < count; ++sink) {
    for (int source = 0; source < count; ++source) {
      if (order_matters(outline.accesses[source], outline.accesses[sink])) add_pair(source, sink);
    }
  }
  const auto rank = [](const Hazard& hazard) {
    const Timing& timing = hazard.timing;
    const bool carried = timing.distance > 0;
    return std::tuple(carried, carried ? -timing.same_depth : 0, timing.distance, hazard.sink,
                      -hazard.source);
  };
  std::ranges::sort(hazards_, {}, rank);
  conflicts_.resize(hazards_.size());
}

void Hazards::add_pair(int source, int sink) {
  const Access& first = outline_.accesses[source];
  const Access& second = outline_.accesses[sink];
  const std::vector<int> from = outline_.chain_to(first.node);
  const std::vector<int> to = outline_.chain_to(second.node);
  const size_t common = common_length(from, to);
  int depth = 0;
  for (size_t level = 0; level < common; ++level) {
    const Node& node = outline_.nodes[from[level]];
    if (!node.is_loop()) continue;
    // Blocks are unordered, so all that one leaves to the next is its shared memory.
    const bool carries = first.buffer->space == Space::Shared || !strides_over_blocks(node.stmt);
    for (int distance = 1; carries && distance <= 2 && distance < node.trips.high; ++distance) {
      add({source, sink, {depth, distance, node.trips.high}});
    }
    ++depth;
  }
  if (first.node >= second.node) return;
  const bool one_arm = outline_.nodes[from.at(common)].arm == outline_.nodes[to.at(common)].arm;
  add({source, sink, {depth, 0, 0}, one_arm ? 1 : outline_.nodes[from[common - 1]].width});
}

// An engine's access needs a wait even within one thread, and may stay open for several iterations. So it
// matters how soon the two can meet.
void Hazards::add(Hazard hazard) {
  const Access& first = outline_.accesses[hazard.source];
  const Access& second = outline_.accesses[hazard.sink];
  if (first.group != kNone) {
    if (hazard.excluded == kBlockWidth || !may_meet(first, second, hazard.timing)) return;
    while (hazard.timing.distance > 1 && hazard.laps < kCycleLength &&
           !may_meet(first, second, {hazard.timing.same_depth, hazard.laps + 1, hazard.laps + 2}))
      ++hazard.laps;
  }
  hazards_.push_back(hazard);
}

const Conflict& Hazards::conflict(size_t index) const {
  std::optional<Conflict>& known = conflicts_[index];
  if (known) return *known;
  const Hazard& hazard = hazards_[index];
  return known.emplace(widest_conflict(outline_.accesses[hazard.source], outline_.accesses[hazard.sink],
                                       hazard.timing, hazard.excluded));
}

}  // namespace sparloom::passes::barriers
