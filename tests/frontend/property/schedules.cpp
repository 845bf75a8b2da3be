#include "tests/frontend/property/schedules.h"

#include <fmt/format.h>

#include <algorithm>

namespace sparloom::property_testing {
namespace {

using Names = std::vector<std::string>;
using ir::Rewrite;

// A schedule so far, and the names that the next rewrite may use.
class Draft {
 public:
  Draft(const Case& of, const ir::Schedule& start, bool for_cpu, Dice& dice)
      : rewrites(start), for_cpu_(for_cpu), dice_(&dice) {
    if (start.empty()) {
      nest_ = dice.one_of(of.nests);
      rewrites.push_back({"nest", {nest_.target}});
    } else {
      take_names(of);
    }
    for (const Tensor& tensor : of.world->tensors) {
      if (tensor.kind == Tensor::Kind::Sparse) tensors_.push_back(tensor.name + "_values");
      const bool is_matrix = tensor.kind == Tensor::Kind::Sparse || tensor.kind == Tensor::Kind::Pattern;
      if (tensor.kind != Tensor::Kind::Scalar)
        tensors_.push_back(tensor.name + (is_matrix ? "_indices" : ""));
    }
  }

  bool has_loops() const { return !nest_.loops.empty() || !nest_.reductions.empty(); }

  // Early rewrites mostly reshape the loops, and later ones map them to the machine.
  void add_any(bool early) { rewrites.push_back(any(early)); }

  ir::Schedule rewrites;

 private:
  // Follows a strategy's rewrites, to know which loops they leave.
  void take_names(const Case& of) {
    const auto found =
        std::ranges::find(of.nests, std::get<std::string>(rewrites[0].arguments[0]), &Nest::target);
    if (found != of.nests.end()) nest_ = *found;
    for (const Rewrite& rewrite : rewrites) {
      const auto word = [&](size_t at) { return std::get<std::string>(rewrite.arguments[at]); };
      if (rewrite.name == "split") {
        Names& names = std::erase(nest_.reductions, word(0)) > 0 ? nest_.reductions : nest_.loops;
        std::erase(names, word(0));
        names.insert(names.end(), {word(2), word(3)});
      } else if (rewrite.name == "fuse") {
        for (size_t at = 0; at + 1 < rewrite.arguments.size(); ++at) std::erase(nest_.loops, word(at));
        nest_.loops.push_back(word(rewrite.arguments.size() - 1));
      } else if (rewrite.name == "pieces") {
        nest_.loops.push_back(word(2));
      }
    }
  }

  std::string new_name() { return fmt::format("s{}", names_++); }
  int64_t one_of(const std::vector<int64_t>& numbers) { return dice_->one_of(numbers); }

  Rewrite split(Names& loops) {
    const auto at = loops.begin() + dice_->between(0, std::ssize(loops) - 1);
    const std::string outer = new_name();
    const std::string inner = new_name();
    Rewrite rewrite = {"split", {*at, one_of({1, 2, 3, 4, 5, 8, 12, 32}), outer, inner}};
    *at = inner;
    loops.insert(at, outer);
    return rewrite;
  }

  Rewrite fuse() {
    Names& loops = nest_.loops;
    const auto at = loops.begin() + dice_->between(0, std::ssize(loops) - 2);
    const std::string fused = new_name();
    Rewrite rewrite = {"fuse", {at[0], at[1], fused}};
    *loops.erase(at) = fused;
    return rewrite;
  }

  Rewrite reorder() {
    dice_->shuffle(nest_.loops);
    return {"reorder", {nest_.loops.begin(), nest_.loops.end()}};
  }

  Rewrite divide_reduction() {
    const std::string reduction = dice_->one_of(nest_.reductions);
    if (dice_->chance(55)) return {"lanes", {reduction, one_of({2, 4, 8, 32, 64}), new_name()}};
    nest_.loops.insert(nest_.loops.begin(), new_name());
    return {"pieces", {reduction, one_of({1, 3, 32, 100}), nest_.loops[0]}};
  }

  Rewrite annotate(const std::string& loop) {
    if (dice_->chance(25)) return {"unroll", {loop}};
    if (dice_->chance(for_cpu_ ? 50 : 15)) return {"vector", {loop}};
    if (for_cpu_) return {"parallel", {loop}};
    return {"bind",
            {loop, dice_->one_of<std::string>({"block.x", "block.x", "block.y", "block.z", "thread.x",
                                               "thread.x", "thread.y", "thread.z"})}};
  }

  Rewrite experimental(const std::string& loop, const std::string& tensor) {
    const std::string reduction = nest_.reductions.empty() ? loop : dice_->one_of(nest_.reductions);
    std::vector<Rewrite> choices = {{"experimental.pack", {tensor, one_of({0, 1})}},
                                    {"experimental.align", {reduction, one_of({2, 4})}},
                                    {"experimental.bands", {reduction, one_of({4, 8}), new_name()}},
                                    {"experimental.densify", {reduction}}};
    if (for_cpu_) {
      choices.insert(choices.end(),
                     {{"experimental.panels", {tensor, one_of({4, 16})}},
                      {"experimental.strip", {tensor, loop, one_of({4, 16})}},
                      {"experimental.blocks", {reduction, one_of({3, 16}), 4, one_of({4, 8})}},
                      {"experimental.slices", {reduction, one_of({4, 8}), one_of({8, 64}), new_name()}},
                      {"experimental.prefetch", {tensor, loop, one_of({1, 8})}},
                      {"experimental.stream", {tensor}},
                      {"experimental.sink", {loop}},
                      {"experimental.phases", {reduction}},
                      {"experimental.defer", {loop, new_name()}},
                      {"experimental.owners", {loop, one_of({2, 5})}}});
    }
    return dice_->one_of(choices);
  }

  Rewrite any(bool early) {
    const bool can_reduce = !nest_.reductions.empty();
    Names& some = nest_.loops.empty() || (can_reduce && dice_->chance(30)) ? nest_.reductions : nest_.loops;
    if (can_reduce && dice_->chance(20)) return divide_reduction();
    if (dice_->chance(early ? 75 : 10)) {
      if (nest_.loops.size() < 2 || dice_->chance(60)) return split(some);
      return dice_->chance(40) ? fuse() : reorder();
    }
    const std::string loop = dice_->one_of(some);
    if (dice_->chance(55)) return annotate(loop);
    const std::string tensor = dice_->one_of(tensors_);
    if (dice_->chance(early ? 70 : 20)) return experimental(loop, tensor);
    return {"stage", {tensor, dice_->chance(60) ? "shared" : "local", loop}};
  }

  bool for_cpu_;
  Dice* dice_;
  Nest nest_;
  Names tensors_;
  int names_ = 0;
};

}  // namespace

std::string schedule_block(const ir::Schedule& rewrites, bool for_cpu) {
  std::string lines;
  for (const Rewrite& rewrite : rewrites) lines += "  " + ir::to_text(rewrite) + "\n";
  return fmt::format("schedule {} {{\n{}}}\n", for_cpu ? "cpu" : "cuda", lines);
}

RandomSchedule make_schedule(const Case& of, const ir::Schedule& start, bool for_cpu, Dice& dice,
                             const std::function<bool(const std::string&)>& compiles) {
  RandomSchedule schedule;
  if (of.nests.empty()) return schedule;
  Draft draft(of, start, for_cpu, dice);
  if (!draft.has_loops()) return schedule;
  for (const int64_t count = dice.between(3, 14); schedule.tried < count; ++schedule.tried) {
    Draft next = draft;
    next.add_any(start.empty() && 5L * schedule.tried < 2 * count);
    const std::string text = schedule_block(next.rewrites, for_cpu);
    if (!compiles(text)) continue;
    draft = std::move(next);
    schedule.text = text;
    schedule.legal.push_back(draft.rewrites.back().name);
  }
  return schedule;
}

}  // namespace sparloom::property_testing
