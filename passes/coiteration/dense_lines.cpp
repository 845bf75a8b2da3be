#include "passes/coiteration/dense_lines.h"

#include <algorithm>

#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/coiteration/joins.h"
#include "passes/coiteration/nests.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

//   sum(f(A[i, at]) for at in A[i, :] if at == k)    select(A_has[k], f(A_line[k]), 0)
class LineSpreader {
 public:
  // With no workers, it only finds what it would spread.
  LineSpreader(Var line, const Stmt& body, Workbench& bench, Workers* workers)
      : line_(std::move(line)), written_(effects_of(body).writes), bench_(bench), workers_(workers) {}

  int count() const { return count_; }
  int most_workers() const { return most_workers_; }

  Stmt spread(const Stmt& body) {
    const Stmt inside = rewrite(body, false);
    std::vector<Stmt> steps;
    steps.reserve(2 * lines_.size() + 1);
    for (const auto& [pattern, line] : lines_) steps.push_back(set(pattern, line, true));
    steps.push_back(inside);
    for (const auto& [pattern, line] : lines_) steps.push_back(set(pattern, line, false));
    return sequence(steps);
  }

 private:
  struct Line {
    Buffer marks;
    std::map<Buffer, Buffer> values;  // by the tensor that they are of
  };

  Stmt set(const Buffer& pattern, const Line& line, bool is_entering) const {
    const Var var = make_var("entry");
    const Walk walk = {pattern, stored_axis(pattern), ref(line_)};
    std::vector<Stmt> stores = {store(line.marks, workers_->cell(ref(var)), boolean(is_entering))};
    for (const auto& [tensor, values] : is_entering ? line.values : std::map<Buffer, Buffer>())
      stores.push_back(
          store(values, workers_->cell(ref(var)), load(tensor, place_in(walk, ref(var)).indices)));
    return loop(var, walk, LoopKind::Rolled, sequence(stores), pattern->span);
  }

  // The coordinate that is sought, if this is a search of the line which an array can answer.
  template <class Body>
  Expr key_of(const Var& var, const Domain& domain, const Expr& filter, const Body& body) {
    const auto* walk = std::get_if<Walk>(&domain);
    const Var key = filter ? as_var(value_given_to(var, filter)) : Var();
    if (walk == nullptr || !key || as_var(walk->fixed) != line_ ||
        !has_lines_along(walk->pattern, walk->axis) ||
        !same_expr(extents_[key], walk->pattern->shape[walk->axis]) || !bench_.is_sorted(walk->pattern))
      return {};
    for (const Access& access : accesses_of(body)) {
      const bool is_entry =
          pattern_of(access.buffer) == walk->pattern && as_var(access.indices[walk->axis]) == var;
      if (is_entry && (access.indices.size() != 2 || written_.contains(access.buffer))) return {};
    }
    const int workers = bench_.dense_lines(walk->pattern->shape[walk->axis]);
    if (workers == 0) return {};
    most_workers_ = workers;
    ++count_;
    return workers_ != nullptr ? ref(key) : Expr();
  }

  Buffer array_for(Buffer& known, const Walk& walk, const std::string& hint, Type type) {
    if (!known)
      known = workers_->add_array(hint, type, walk.pattern->shape[walk.axis], type == Type::Bool,
                                  walk.pattern->span);
    return known;
  }

  Expr is_marked(const Walk& walk, const Expr& key) {
    return load(array_for(lines_[walk.pattern].marks, walk, walk.pattern->name + "_has", Type::Bool),
                workers_->cell(key));
  }

  template <class Body>
  Body from_arrays(const Body& body, const Var& var, const Walk& walk, const Expr& key) {
    return substitute(rewrite_exprs(body,
                                    [&](const Expr& expr) {
                                      const std::optional<Place> place = place_read_by(expr);
                                      if (!place || !same_place(*place, place_in(walk, ref(var))))
                                        return expr;
                                      const Buffer& tensor = expr.as<Load>()->buffer;
                                      return load(array_for(lines_[walk.pattern].values[tensor], walk,
                                                            tensor->name + "_line", tensor->type),
                                                  workers_->cell(key), expr->span);
                                    }),
                      {{var, key}});
  }

  // A choice of the shorter line now favours the arm that has no search left.
  template <class Arm>
  void rewrite_choice(Expr& condition, Arm& first, Arm& second, bool in_loop) {
    // What halving takes, in steps of a walk.
    constexpr int64_t kSearchSteps = 8;
    std::array<bool, 2> spreads = {};
    for (Arm* arm : {&first, &second}) {
      const int before = count_;
      if (*arm) *arm = rewrite(*arm, in_loop);
      spreads[arm == &first ? 0 : 1] = count_ > before;
    }
    const auto* lengths = condition.as<Binary>();
    if (!is_choice_of_lines(condition)) {
      condition = rewrite(condition, in_loop);
    } else if (spreads[0] != spreads[1]) {
      condition = less_equal(lengths->left * (spreads[0] ? 1 : kSearchSteps),
                             lengths->right * (spreads[0] ? kSearchSteps : 1));
    }
  }

  void note_extent(const Var& var, const Domain& domain) {
    if (const auto* walk = std::get_if<Walk>(&domain)) extents_[var] = walk->pattern->shape[walk->axis];
  }

  Expr rewrite(const Expr& expr, bool in_loop) {
    if (expr.as<Select>() != nullptr) {
      Select node = *expr.as<Select>();
      rewrite_choice(node.condition, node.if_true, node.if_false, in_loop);
      return make_expr(std::move(node), expr->type, expr->span);
    }
    const auto* node = expr.as<Reduce>();
    const bool is_simple = node != nullptr && store_for(node->op) && !node->empty;
    if (const Expr key =
            in_loop && is_simple ? key_of(node->var, node->domain, node->filter, node->value) : Expr()) {
      const auto& walk = std::get<Walk>(node->domain);
      return select(is_marked(walk, key), from_arrays(rewrite(node->value, true), node->var, walk, key),
                    identity_of(node->op, expr->type));
    }
    if (node != nullptr) note_extent(node->var, node->domain);
    return map_children(expr, [&](const Expr& child) { return rewrite(child, in_loop || node != nullptr); });
  }

  Stmt rewrite(const Stmt& stmt, bool in_loop) {
    if (stmt.as<If>() != nullptr) {
      If node = *stmt.as<If>();
      rewrite_choice(node.condition, node.then_body, node.else_body, in_loop);
      return make_stmt(std::move(node), stmt->span);
    }
    const auto* outer = stmt.as<For>();
    const auto* found = outer != nullptr ? outer->body.as<If>() : nullptr;
    if (const Expr key = in_loop && found != nullptr && !found->else_body
                             ? key_of(outer->var, outer->domain, found->condition, found->then_body)
                             : Expr()) {
      const auto& walk = std::get<Walk>(outer->domain);
      return branch(is_marked(walk, key),
                    from_arrays(rewrite(found->then_body, true), outer->var, walk, key));
    }
    if (outer != nullptr) note_extent(outer->var, outer->domain);
    const auto inner = [&](const auto& child) { return rewrite(child, in_loop || outer != nullptr); };
    return map_children(stmt, inner, inner);
  }

  Var line_;
  std::set<Buffer> written_;
  Workbench& bench_;
  Workers* workers_;
  std::map<Buffer, Line> lines_;
  std::map<Var, Expr> extents_;  // of the walks' variables
  int count_ = 0;
  int most_workers_ = 0;
};

// Null if nothing is searched.
Stmt on_workers(const For& outer, const Span& span, Workbench& bench) {
  const auto* bounds = std::get_if<Range>(&outer.domain);
  if (bounds == nullptr || !is_whole_axis(*bounds) || !is_unmapped(outer.kind) ||
      has_bound_loops(outer.body) || contains_stmt<FetchAdd>(outer.body))
    return {};
  LineSpreader trial(outer.var, outer.body, bench, nullptr);
  trial.spread(outer.body);
  if (trial.count() == 0 || !has_independent_iterations(outer, ranges_within(make_stmt(outer)))) return {};
  return Workers(trial.most_workers(), bench).for_each_line(outer.var, bounds->end, outer.body, span);
}

// The terms of an outermost sum are stored first, so that its lines are independent.
Stmt with_terms_stored(const Stmt& stmt, Workbench& bench) {
  std::vector<Stmt> steps;
  const ExprMap store_terms = [&](const Expr& expr) {
    const auto* node = expr.as<Reduce>();
    if (node == nullptr) return is_lazy(expr) ? expr : map_children(expr, store_terms);
    const auto* bounds = std::get_if<Range>(&node->domain);
    if (bounds == nullptr || node->filter) return expr;
    const Buffer terms = make_buffer({.name = bench.new_name("terms"),
                                      .type = node->value->type,
                                      .shape = {bounds->end},
                                      .span = stmt->span});
    const Stmt fill = on_workers(
        {node->var, node->domain, LoopKind::Free, store(terms, {ref(node->var)}, node->value, stmt->span)},
        stmt->span, bench);
    if (!fill) return expr;
    steps.insert(steps.end(), {allocate(terms), fill});
    Reduce rest = *node;
    rest.value = load(terms, {ref(rest.var)});
    return fresh_copy(make_expr(std::move(rest), expr->type, expr->span));
  };
  const Stmt last = map_children(stmt, store_terms, [](const Stmt& child) { return child; });
  steps.push_back(last);
  return sequence(steps);
}

}  // namespace

Buffer Workers::add_array(const std::string& hint, Type type, const Expr& extent, bool zeroed,
                          const Span& span) {
  const Buffer array = make_buffer(
      {.name = bench_.new_name(hint), .type = type, .shape = {integer(count_), extent}, .span = span});
  arrays_.push_back(allocate(array, zeroed));
  return array;
}

std::vector<Expr> Workers::cell(const Expr& coordinate) const { return {ref(worker_), coordinate}; }

Stmt Workers::for_each_line(const Var& line, const Expr& lines, const Stmt& body, const Span& span) && {
  // Threads take runs of this many lines in turn, which evens out long ones.
  constexpr int64_t kRun = 32;
  const Stmt own = rewrite_stmts(LineSpreader(line, body, bench_, this).spread(body), [](const Stmt& stmt) {
    if (stmt.as<Store>() == nullptr) return stmt;
    Store node = *stmt.as<Store>();
    node.sharing = Sharing::Disjoint;
    return make_stmt(std::move(node), stmt->span);
  });
  const Var round = make_var("round");
  const Var step = make_var("step");
  // Other statements may have the same variable for their lines.
  const Var taken = make_var(*line);
  const Stmt run = loop(step, range(integer(0), integer(kRun)), LoopKind::Rolled,
                        sequence({let(taken, (ref(round) * count_ + ref(worker_)) * kRun + ref(step)),
                                  branch(less(ref(taken), lines), substitute(own, {{line, ref(taken)}}))}),
                        span);
  const Stmt rounds =
      loop(round, range(integer(0), ceil_div(lines, kRun * count_)), LoopKind::Rolled, run, span);
  arrays_.push_back(loop(worker_, range(integer(0), integer(count_)), LoopKind::Free, rounds, span));
  return sequence(arrays_);
}

Stmt with_searched_lines_dense(const Stmt& stmt, Workbench& bench) {
  std::vector<Stmt> parts = statements_of(stmt);
  for (Stmt& part : parts) {
    if (part.as<Store>() != nullptr || part.as<Let>() != nullptr) {
      part = with_terms_stored(part, bench);
    } else if (const Stmt shared =
                   part.as<For>() != nullptr ? on_workers(*part.as<For>(), part->span, bench) : Stmt()) {
      part = shared;
    }
  }
  return sequence(parts);
}

}  // namespace sparloom::passes::coiteration
