#include "passes/barriers/sharing.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/reducers.h"
#include "passes/barriers/conflicts.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

constexpr const char* kAdvice = "let one of them store, or combine their values with +=, max= or min=";

bool assigns(const Access& access) {
  return access.writes && access.op == StoreOp::Assign && access.sharing == Sharing::Unknown;
}

bool combines(const Access& access) { return access.writes && access.op != StoreOp::Assign; }

// The cell in the first block and iteration. An index that the data decide is shown as `_`.
std::string cell_name(const Access& access, int thread) {
  std::string indices;
  for (const Value& index : access.indices) {
    int64_t value = index.table->at(thread);
    bool known = true;
    for (const auto& [symbol, coefficient] : index.terms) {
      if (!symbol->cycle.empty()) value = static_cast<int64_t>(value + Wide{coefficient} * symbol->cycle[0]);
      known = known && (symbol->is_counter || symbol->is_block || !symbol->cycle.empty());
    }
    indices += (indices.empty() ? "" : ", ") + (known ? std::to_string(value) : "_");
  }
  return fmt::format("{}[{}]", access.buffer->name, indices);
}

void refuse_racing_threads(const Launch& launch, const Outline& outline) {
  for (const Access& access : outline.accesses) {
    if (!assigns(access)) continue;
    const Guard& guard = outline.arm_of(access.node).guard;
    const auto race = certain_conflict(access, guard, access, guard, /*different_blocks=*/false);
    if (!race) continue;
    kernel_error(access.span, fmt::format("threads {} and {} both store to {}, which is a race; {}",
                                          thread_name(launch, race->first), thread_name(launch, race->second),
                                          cell_name(access, race->first), kAdvice));
  }
}

// Whether one access assigns, and the other writes to the same global buffer.
bool may_overwrite(const Access& first, const Access& second) {
  return first.buffer == second.buffer && first.buffer->space == Space::Global && first.writes &&
         second.writes && (assigns(first) || assigns(second));
}

// Works the launch out for blocks 0 and 1 of one axis, and compares them.
void refuse_racing_blocks(const Launch& launch, OutlineRequest request, size_t axis) {
  Values values(launch.threads());
  request.only_block[axis] = 0;
  const Outline zero = outline_of(launch, request, values);
  request.only_block[axis] = 1;
  const Outline one = outline_of(launch, request, values);
  for (const Access& first : zero.accesses) {
    for (const Access& second : one.accesses) {
      const Guard& first_guard = zero.arm_of(first.node).guard;
      const Guard& second_guard = one.arm_of(second.node).guard;
      if (!may_overwrite(first, second) || second_guard.block[axis].constant() != 1) continue;
      const auto race = certain_conflict(first, first_guard, second, second_guard, /*different_blocks=*/true);
      if (!race) continue;
      std::vector<Note> notes;
      if (first.node != second.node) notes.push_back({first.span, "block 0 stores to it here"});
      kernel_error(
          second.span,
          fmt::format("blocks 0 and 1 along block.{} both store to {}, in their threads {} and {}, which "
                      "is a race; {}",
                      "xyz"[axis], cell_name(first, race->first), thread_name(launch, race->first),
                      thread_name(launch, race->second), kAdvice),
          std::move(notes));
    }
  }
}

bool blocks_may_overwrite(const Outline& outline) {
  return std::ranges::any_of(outline.accesses, [&](const Access& first) {
    return std::ranges::any_of(outline.accesses, [&](const Access& second) {
      return may_overwrite(first, second) && blocks_may_conflict(outline, first, second);
    });
  });
}

// "threads", "blocks", or null if the store has its cell to itself.
const char* rivals_of(const Outline& outline, const Access& update) {
  const Timing at_once{.same_depth = outline.arm_of(update.node).depth};
  if (widest_conflict(update, update, at_once).width > 1) return "threads";
  const bool contested = std::ranges::any_of(outline.accesses, [&](const Access& other) {
    return update.buffer->space == Space::Global && other.buffer == update.buffer && combines(other) &&
           blocks_may_conflict(outline, update, other);
  });
  return contested ? "blocks" : nullptr;
}

// A fetch's turns are also in no order from one iteration of a loop to the next.
const char* rivals_of_fetch(const Outline& outline, const Access& fetch) {
  int depth = 0;
  for (const int node : outline.chain_to(fetch.node)) {
    const Node& around = outline.nodes[node];
    for (int distance = 1; around.is_loop() && distance <= 2 && distance < around.trips.high; ++distance) {
      if (widest_conflict(fetch, fetch, {depth, distance, around.trips.high}).width > 1) return "threads";
    }
    depth += around.is_loop() ? 1 : 0;
  }
  return rivals_of(outline, fetch);
}

}  // namespace

void refuse_certain_races(const Launch& launch, const Outline& outline, const OutlineRequest& request) {
  refuse_racing_threads(launch, outline);
  if (!blocks_may_overwrite(outline)) return;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (launch.block_vars[axis]) refuse_racing_blocks(launch, request, axis);
  }
}

Stmt make_shared_updates_atomic(const Outline& outline, bool deterministic, std::vector<Note>& remarks) {
  std::set<int> shared;
  for (const Access& update : outline.accesses) {
    if (const char* rivals = update.fetches && deterministic ? rivals_of_fetch(outline, update) : nullptr) {
      kernel_error(update.span,
                   fmt::format("several {} may fetch from one cell of '{}' here, in an order that is not "
                               "deterministic; a prefix sum of their counts gives each its place",
                               rivals, update.buffer->name));
    }
    const char* rivals =
        combines(update) && update.sharing == Sharing::Unknown ? rivals_of(outline, update) : nullptr;
    if (rivals == nullptr) continue;
    const std::string cause =
        fmt::format("several {} may update one cell of '{}' here", rivals, update.buffer->name);
    const bool rounds = accumulates(update.op) && is_float(update.buffer->type);
    if (rounds && deterministic) {
      kernel_error(update.span, cause +
                                    ", and an atomic sum of floats is not deterministic; give each a cell of "
                                    "its own, and add those up in one thread");
    }
    remarks.push_back({update.span, cause + ", so the update is atomic" +
                                        (rounds ? " and its rounding may change from run to run" : "")});
    shared.insert(update.node);
  }
  if (shared.empty()) return {};
  return rebuild(outline, [&](int node, const Stmt& stmt) {
    if (!shared.contains(node)) return stmt;
    Store update = *stmt.as<Store>();
    update.sharing = Sharing::Atomic;
    return make_stmt(std::move(update), stmt->span);
  });
}

}  // namespace sparloom::passes::barriers
