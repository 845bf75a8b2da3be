#include "passes/gradient/sweep.h"

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/gradient/algebra.h"
#include "passes/gradient/idle.h"
#include "passes/gradient/line_sums.h"
#include "passes/gradient/narrowing.h"
#include "passes/gradient/versions.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

// Those that cover the tensor become one assignment, which comes first.
std::vector<Formula> joined(const std::vector<Formula>& additions) {
  std::optional<Formula> whole;
  std::vector<Formula> rest;
  for (const Formula& formula : additions) {
    if (!stores_every_cell_once(formula)) {
      rest.push_back(formula);
    } else if (!whole) {
      whole = formula;
    } else {
      std::map<Var, Expr> renamed;
      for (size_t axis = 0; axis < formula.store.indices.size(); ++axis)
        renamed[as_var(formula.store.indices[axis])] = whole->store.indices[axis];
      const Expr value = substitute(formula.store.value, renamed);
      const Type type = wider(value->type, whole->store.value->type);
      whole->store.value = plus(cast(type, whole->store.value), cast(type, value));
    }
  }
  if (!whole) return rest;
  whole->store.op = StoreOp::Assign;
  whole->store.value = cast(whole->store.buffer->type, whole->store.value);
  rest.insert(rest.begin(), *whole);
  return rest;
}

class Sweep {
 public:
  Sweep(const Ends& ends, const Active& active, const Names& names, Workshop& workshop)
      : ends_(ends), active_(active), names_(names), workshop_(workshop), forward_(workshop.versions) {
    for (const Version& version : forward_) places_.emplace(version.tensor, places_.size() + 1);
  }

  Swept run() && {
    for (const auto& [result, given] : ends_.given) {
      const auto [context, indices] = workshop_.variables.cells_of(result);
      add({load(result, indices), context, value_at(given, indices)});
    }
    for (const Version& version : std::views::reverse(forward_)) {
      pass_on(places_.at(version.tensor));
      if (!additions_.contains(version.tensor)) continue;
      span_ = version.formulas.empty() ? span_ : version.formulas[0].span;
      for (const Flow& flow : flows_to_sources(version, finished_adjoint(version.tensor), workshop_))
        add(flow);
    }
    pass_on(0);
    for (const auto& [input, gradient] : ends_.wanted) finish(gradient, additions_[input]);
    for (const auto& [scalar, gradient] : ends_.wanted_for_scalars) finish(gradient, additions_[gradient]);
    return std::move(swept_);
  }

 private:
  // A node comes after all that may flow into it: those that read later tensors, and larger ones.
  using Rank = std::pair<size_t, int>;

  Rank rank_of(const Expr& node) const {
    size_t latest = 0;
    for (const Access& access : accesses_of(node)) {
      if (const auto place = places_.find(access.buffer); place != places_.end())
        latest = std::max(latest, place->second);
    }
    return {latest, node_count(node)};
  }

  void add(Flow flow) {
    if (!active_.flows_through(flow.node)) return;
    require_modest(flow.weight, span_);
    const bool reduces = flow.node.as<Reduce>() != nullptr;
    const Parted parted = (reduces ? part_fully : part_rectangular)(flow.context, flow.node);
    if (!parted.inner.empty()) {
      flow = {flow.node, where_visited(parted, flow.node), summed(parted.outer, parted.inner, flow.weight)};
    }
    std::vector<Flow>& peers = waiting_[rank_of(flow.node)];
    for (auto peer = peers.begin(); peer != peers.end(); ++peer) {
      if (++steps_ > kMostSteps) refuse(span_, "the kernel is too large; split it into several");
      if (!same_expr(peer->node, flow.node)) continue;
      if (same_context(peer->context, flow.context)) {
        peer->weight = plus(peer->weight, flow.weight);
        return;
      }
      if (const std::optional<Flow> both_arms = from_both_arms(*peer, flow)) {
        peers.erase(peer);
        return add(*both_arms);
      }
    }
    peers.push_back(std::move(flow));
  }

  static std::optional<Flow> from_both_arms(const Flow& first, const Flow& second) {
    if (first.context.empty() || second.context.empty()) return std::nullopt;
    const Frame& ours = first.context.back();
    const Frame& theirs = second.context.back();
    const Context around(first.context.begin(), first.context.end() - 1);
    if (ours.var || theirs.var || !are_opposites(ours.condition, theirs.condition) ||
        !same_context(with_condition(around, theirs.condition), second.context))
      return std::nullopt;
    return Flow{first.node, around, either_of(ours.condition, first.weight, second.weight)};
  }

  // Follows every flow that could reach the tensor at this place.
  void pass_on(size_t place) {
    while (!waiting_.empty() && waiting_.rbegin()->first.first >= place) {
      for (const Flow& flow : std::vector(std::move(waiting_.extract(std::prev(waiting_.end())).mapped())))
        follow(flow);
    }
  }

  // Whether the weight of an entry reduces along an axis, and is about to part ways to a row and a column
  // that lack that axis. Each of their walks would gather all its terms again, to keep one number.
  bool is_worth_storing(const Flow& flow) const {
    const auto* node = flow.node.as<Binary>();
    if (node == nullptr || !active_.flows_through(node->left) || !active_.flows_through(node->right) ||
        contains_expr<Reduce>(flow.node) || free_vars(node->left) == free_vars(node->right) ||
        std::ranges::count_if(flow.context, walk_of) != 1)
      return false;
    const Var entry = std::ranges::find_if(flow.context, walk_of)->var;
    bool gathers = false;
    bool has_the_axis = false;
    visit_exprs(flow.weight, [&](const Expr& part) {
      const auto* reduce = part.as<Reduce>();
      if (reduce == nullptr || !uses(part, entry)) return;
      gathers = true;
      has_the_axis = has_the_axis || std::ranges::any_of(flow.context, [&](const Frame& frame) {
                       return frame.var && same_domain(frame.domain, reduce->domain);
                     });
    });
    return gathers && !has_the_axis;
  }

  // Where the ways part to a row and a column alone, the row's may need no walk. The column's then computes
  // the weight in a walk that the gathered tensor's gradient takes anyway.
  bool follow_with_line_sums(const Flow& flow) {
    const Frame& walk = *std::ranges::find_if(flow.context, walk_of);
    std::vector<Flow> flows = flows_to_operands(flow);
    if (flows.size() != 2) return false;
    const bool is_first_of_line = !uses(flows[0].node, walk.var);
    Flow& of_line = flows[is_first_of_line ? 0 : 1];
    if (uses(of_line.node, walk.var) || uses_any(flows[is_first_of_line ? 1 : 0].node, vars_used_by(walk)))
      return false;

    std::set<Buffer> backward;
    for (const auto& [result, given] : ends_.given) backward.insert(given);
    for (const Version& version : std::span(workshop_.versions).subspan(forward_.size()))
      backward.insert(version.tensor);
    const size_t first_new = workshop_.versions.size();
    const std::optional<Flow> summed = summed_in_forward_pass(of_line, backward, workshop_);
    const auto added = std::span(workshop_.versions).subspan(first_new);
    // The keeper may have found a part of a sum among what the backward pass stores.
    const auto reads_backward = [&](const Version& version) {
      return loads_any(version.formulas[0].store.value, backward);
    };
    if (!summed || std::ranges::any_of(added, reads_backward)) return false;
    for (const Version& version : added) swept_.early.insert(version.tensor);
    of_line = *summed;
    for (const Flow& next : flows) add(next);
    return true;
  }

  void follow(Flow flow) {
    if (const auto* read = flow.node.as<Load>()) return arrive(read->buffer, read->indices, flow);
    if (const Var scalar = as_var(flow.node)) return arrive(ends_.wanted_for_scalars.at(scalar), {}, flow);
    const std::string name = name_of(flow.node, names_);
    if (!name.empty()) swept_.named_values.emplace_back(flow.weight, "d_" + name);
    if (flow.node.as<Reduce>() != nullptr) {
      for (const Flow& next : flows_to_terms(flow, workshop_)) add(next);
      return;
    }
    if (is_worth_storing(flow)) {
      if (follow_with_line_sums(flow)) return;
      const Expr cell =
          workshop_.keeper.store(flow.weight, flow.context, name.empty() ? "slope" : "d_" + name);
      flow.weight = cell ? cell : flow.weight;
    }
    for (const Flow& next : flows_to_operands(flow)) add(next);
  }

  // A sum over all the entries of a matrix is one for each line, and then one of those, so that it is as
  // parallel and as well balanced as the other walks.
  Expr total_of(const Flow& flow, const Parted& parted) const {
    const auto& [outer, inner] = parted;
    const auto walk =
        std::ranges::find_if(inner, [&](const Frame& frame) { return !is_rectangular(frame, flow.context); });
    if (walk == inner.begin() || walk == inner.end() || !walk->var) return summed(outer, inner, flow.weight);
    Context around = outer;
    around.insert(around.end(), inner.begin(), walk);
    const Expr of_line = summed(around, {walk, inner.end()}, flow.weight);
    return summed(outer, {inner.begin(), walk}, workshop_.keeper.keep(of_line, flow.context, "of_line"));
  }

  void arrive(const Buffer& tensor, const std::vector<Expr>& indices, const Flow& flow) {
    const Parted parted = part_fully(flow.context, flow.node);
    const Store node = {tensor, indices, total_of(flow, parted), StoreOp::Add};
    const Context context = may_fault_in(flow.node, parted.outer) ? where_visited(parted, {}) : parted.outer;
    additions_[tensor].push_back(without_conditions({context, node, span_}));
  }

  void finish(const Buffer& gradient, std::vector<Formula> additions) {
    for (Formula& formula : additions) formula.store.buffer = gradient;
    workshop_.versions.push_back({.tensor = gradient, .formulas = joined(additions)});
  }

  Buffer finished_adjoint(const Buffer& tensor) {
    const Buffer adjoint = tensor_like(tensor, "d_" + tensor->name, compute_type(tensor->type));
    finish(adjoint, additions_.at(tensor));
    const std::vector<Formula>& formulas = workshop_.versions.back().formulas;
    const Buffer source = formulas.size() == 1 ? source_of_copy(formulas[0]) : Buffer();
    return source ? source : adjoint;
  }

  static constexpr int64_t kMostSteps = 4'000'000;

  const Ends& ends_;
  const Active& active_;
  const Names& names_;
  Workshop& workshop_;
  std::vector<Version> forward_;
  std::map<Buffer, size_t> places_;  // from 1; inputs come before them all
  std::map<Rank, std::vector<Flow>> waiting_;
  std::map<Buffer, std::vector<Formula>> additions_;  // to each tensor's gradient
  Swept swept_;
  Span span_;
  int64_t steps_ = 0;
};

}  // namespace

bool Active::flows_through(const Expr& expr) const {
  if (!is_float(expr->type) || is_marked_idle(expr)) return false;
  if (const auto* read = expr.as<Load>()) return tensors.contains(read->buffer);
  bool found = scalars.contains(as_var(expr));
  for_each_child(expr, [&](const Expr& child) { found = found || flows_through(child); });
  return found;
}

Swept sweep(const Ends& ends, const Active& active, const Names& names, Workshop& workshop) {
  return Sweep(ends, active, names, workshop).run();
}

}  // namespace sparloom::passes::gradient
