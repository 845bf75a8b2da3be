#include "tests/frontend/property/schedules.h"

#include <fmt/core.h>

namespace sparloom::property_testing {
namespace {

// A schedule so far, and the names that the next rewrite may use.
struct Draft {
  std::string rewrites;
  Nest nest;
  std::vector<std::string> tensors;
  int names = 0;

  std::string new_name() { return fmt::format("s{}", names++); }
};

std::string split(Draft& draft, std::vector<std::string>& loops, Dice& dice) {
  const auto at = loops.begin() + dice.between(0, std::ssize(loops) - 1);
  const std::string outer = draft.new_name();
  const std::string inner = draft.new_name();
  std::string text =
      fmt::format("split({}, {}, {}, {})", *at, dice.one_of<int>({1, 2, 3, 4, 5, 8, 12, 32}), outer, inner);
  *at = inner;
  loops.insert(at, outer);
  return text;
}

std::string fuse(Draft& draft, Dice& dice) {
  std::vector<std::string>& loops = draft.nest.loops;
  const auto at = loops.begin() + dice.between(0, std::ssize(loops) - 2);
  const std::string fused = draft.new_name();
  std::string text = fmt::format("fuse({}, {}, {})", at[0], at[1], fused);
  *loops.erase(at) = fused;
  return text;
}

std::string reorder(Draft& draft, Dice& dice) {
  std::vector<std::string>& loops = draft.nest.loops;
  dice.shuffle(loops);
  std::string list;
  for (const std::string& loop : loops) list += (list.empty() ? "" : ", ") + loop;
  return "reorder(" + list + ")";
}

std::string divide_reduction(Draft& draft, bool for_cpu, Dice& dice) {
  const std::string reduction = dice.one_of(draft.nest.reductions);
  const std::string part = draft.new_name();
  if (dice.chance(40)) {
    draft.nest.loops.insert(draft.nest.loops.begin(), part);
    return fmt::format("pieces({}, {}, {})", reduction, dice.one_of<int>({1, 3, 32, 100}), part);
  }
  const std::string lanes =
      fmt::format("lanes({}, {}, {})", reduction, dice.one_of<int>({2, 4, 8, 32, 64}), part);
  if (dice.chance(20)) return lanes;
  return lanes + (for_cpu ? "; vector(" + part + ")" : "; bind(" + part + ", thread.x)");
}

std::string annotate(const std::string& loop, bool for_cpu, Dice& dice) {
  if (dice.chance(25)) return fmt::format("unroll({})", loop);
  if (dice.chance(for_cpu ? 50 : 15)) return fmt::format("vector({})", loop);
  if (for_cpu) return fmt::format("parallel({})", loop);
  return fmt::format("bind({}, {})", loop,
                     dice.one_of<std::string>({"block.x", "block.x", "block.y", "block.z", "thread.x",
                                               "thread.x", "thread.y", "thread.z"}));
}

// Early rewrites mostly reshape the loops, and later ones map them to the machine.
std::string any_rewrite(Draft& draft, bool early, bool for_cpu, Dice& dice) {
  Nest& nest = draft.nest;
  std::vector<std::string>& some =
      nest.loops.empty() || (!nest.reductions.empty() && dice.chance(25)) ? nest.reductions : nest.loops;
  if (!nest.reductions.empty() && dice.chance(20)) return divide_reduction(draft, for_cpu, dice);
  if (dice.chance(early ? 80 : 10)) {
    if (nest.loops.size() < 2 || dice.chance(60)) return split(draft, some, dice);
    return dice.chance(40) ? fuse(draft, dice) : reorder(draft, dice);
  }
  const std::string loop = dice.one_of(some);
  if (dice.chance(85)) return annotate(loop, for_cpu, dice);
  const std::string tensor = dice.one_of(draft.tensors);
  return fmt::format("stage({}, {}, {})", tensor, !for_cpu && dice.chance(60) ? "shared" : "local", loop);
}

}  // namespace

RandomSchedule make_schedule(const Case& of, bool for_cpu, Dice& dice,
                             const std::function<bool(const std::string&)>& compiles) {
  RandomSchedule schedule;
  if (of.nests.empty()) return schedule;
  Draft draft = {.nest = dice.one_of(of.nests)};
  if (draft.nest.loops.empty() && draft.nest.reductions.empty()) return schedule;
  draft.rewrites = fmt::format("  nest({})\n", draft.nest.target);
  for (const Tensor& tensor : of.world->tensors) draft.tensors.push_back(tensor.name);
  for (const int64_t count = dice.between(2, 10); schedule.tried < count; ++schedule.tried) {
    Draft next = draft;
    next.rewrites += "  " + any_rewrite(next, 5L * schedule.tried < 2 * count, for_cpu, dice) + "\n";
    const std::string text = fmt::format("schedule {} {{\n{}}}\n", for_cpu ? "cpu" : "cuda", next.rewrites);
    if (!compiles(text)) continue;
    draft = std::move(next);
    schedule.text = text;
    ++schedule.legal;
  }
  return schedule;
}

}  // namespace sparloom::property_testing
