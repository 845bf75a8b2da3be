#include "tests/frontend/census/job_size.h"

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::census {
namespace {

using namespace ir;

constexpr int kPoints = 32;

class JobCounter {
 public:
  JobCounter(const Call& call, Data data) : call_(call), point_(call, data) {}

  JobSize count() {
    JobSize job;
    for (const ir::Parameter& parameter : call_.signature.program.parameters) {
      if (!parameter.tensor) continue;
      job.steps = std::max(job.steps, call_.elements(parameter.tensor));
      job.bytes += call_.elements(parameter.tensor) * size_in_bytes(parameter.tensor->type);
    }
    for (int turn = 0; turn < kPoints; ++turn) visit(call_.signature.program.body);
    for (const auto& [store, terms] : stores_) {
      job.steps = std::max(job.steps, terms.as_written);
      job.reductions.push_back(terms);
    }
    for (const auto& [reduction, terms] : terms_) {
      job.steps = std::max(job.steps, terms.distinct);
      job.reductions.push_back(terms);
    }
    return job;
  }

 private:
  struct Loop {
    Var var;
    double trips = 0;
    double values = 0;      // that its variable takes, over all the times that it is entered
    std::set<Var> steered;  // the loops on which its domain depends
    std::set<Buffer> writes;
  };

  // Those of the open loops in whose iterations the expression may differ.
  std::set<Var> loops_of(const Expr& expr) const {
    std::set<Var> used;
    for (const Var& var : free_vars(expr)) {
      const auto named = lets_.find(var);
      if (named != lets_.end()) used.insert(named->second.begin(), named->second.end());
      if (std::ranges::count(loops_, var, &Loop::var) > 0) used.insert(var);
    }
    for (const Buffer& read : effects_of(expr).reads) {
      for (const Loop& loop : loops_) {
        if (loop.writes.contains(read)) used.insert(loop.var);
      }
    }
    return used;
  }

  double points() const {
    double count = 1;
    for (const Loop& loop : loops_) count *= loop.trips;
    return count;
  }

  // The lesser of two bounds. One takes a loop whose steering is not used over all its values, and the other
  // takes in the loops that steer it.
  double distinct_points(const std::set<Var>& used) const {
    std::set<Var> needed = used;
    double by_values = 1;
    double by_steering = 1;
    for (const Loop& loop : std::views::reverse(loops_)) {
      if (used.contains(loop.var))
        by_values *= std::ranges::includes(used, loop.steered) ? loop.trips : loop.values;
      if (!needed.contains(loop.var)) continue;
      by_steering *= loop.trips;
      needed.insert(loop.steered.begin(), loop.steered.end());
    }
    return std::min(by_values, by_steering);
  }

  // Gives whether it has any iterations.
  bool open(const Var& var, const Domain& domain, std::set<Buffer> writes) {
    Loop loop = {.var = var,
                 .trips = static_cast<double>(point_.enter(var, domain).number),
                 .writes = std::move(writes)};
    if (const auto* walk = std::get_if<Walk>(&domain)) {
      loop.values = static_cast<double>(call_.extent(walk->pattern->shape[walk->axis]));
      loop.steered = loops_of(walk->fixed);
    } else {
      const auto& bounds = std::get<Range>(domain);
      loop.values = std::max(static_cast<double>(point_.value_of(bounds.end).number), loop.trips);
      loop.steered = loops_of(bounds.begin);
      loop.steered.merge(loops_of(bounds.end));
    }
    loops_.push_back(std::move(loop));
    return loops_.back().trips > 0;
  }

  void visit(const Expr& expr) {
    const auto children = [&] { for_each_child(expr, [&](const Expr& child) { visit(child); }); };
    const auto* reduction = expr.as<Reduce>();
    if (reduction == nullptr) return children();
    Reduce terms_alone = *reduction;
    terms_alone.empty = {};
    const double distinct = distinct_points(loops_of(make_expr(terms_alone, expr->type)));
    if (open(reduction->var, reduction->domain, {})) {
      Terms& terms = terms_[expr.get()];
      terms.line = expr->span.line;
      terms.as_written += points() / kPoints;
      terms.distinct += distinct * loops_.back().trips / kPoints;
      children();
    }
    loops_.pop_back();
  }

  // The copy that the checker gives a statement which reads its own target is no part of the job.
  bool is_copy(const Buffer& buffer) const {
    return buffer->space == Space::Global && buffer->name.ends_with("_old") &&
           std::ranges::count(call_.signature.program.parameters, buffer, &ir::Parameter::tensor) == 0;
  }

  void visit(const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    const bool is_while = stmt.as<While>() != nullptr;
    if (is_while) open(make_var("turn"), range(integer(0), integer(kWhileTurns)), effects_of(stmt).writes);
    if (loop == nullptr || open(loop->var, loop->domain, effects_of(stmt).writes))
      for_each_child(
          stmt, [&](const Expr& child) { visit(child); }, [&](const Stmt& child) { visit(child); });
    if (loop != nullptr || is_while) loops_.pop_back();
    if (const auto* binding = stmt.as<Let>()) {
      point_.bind(binding->var, point_.value_of(binding->value));
      lets_[binding->var] = loops_of(binding->value);
    }
    const auto* store = stmt.as<Store>();
    if (store == nullptr || is_copy(store->buffer)) return;
    Terms& terms = stores_[stmt.get()];
    terms.line = stmt->span.line;
    terms.as_written += points() / kPoints;
    terms.distinct += (store->op == StoreOp::Assign ? points() : distinct_updates(*store)) / kPoints;
  }

  // An update may be read as a reduction over the innermost loop that does not choose its cell.
  double distinct_updates(const Store& update) const {
    std::set<Var> choosing;
    for (const Expr& index : update.indices) choosing.merge(loops_of(index));
    std::set<Var> used = loops_of(update.value);
    for (const Loop& loop : std::views::reverse(loops_)) {
      if (choosing.contains(loop.var)) continue;
      used.insert(loop.var);
      return distinct_points(used);
    }
    return points();
  }

  const Call& call_;
  Point point_;
  std::vector<Loop> loops_;
  std::map<Var, std::set<Var>> lets_;
  std::map<const ExprNode*, Terms> terms_;
  std::map<const StmtNode*, Terms> stores_;
};

}  // namespace

JobSize size_of_job(const Call& call, Data data) { return JobCounter(call, data).count(); }

}  // namespace sparloom::census
