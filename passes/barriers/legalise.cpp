// In an opened statement every thread runs the barriers, and a saved predicate says which run the rest:
//
//   if c { A; barrier; B }      let taken = c; if taken { A }; barrier; if taken { B }
//   for i in a..b { body }      while any(next < b) { let live = next < b; body, opened under live }
#include "passes/barriers/legalise.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

// Whether a thread that would not have got here can evaluate `root`. Its locals may be unset.
bool is_harmless(const Expr& root) {
  const Purity purity = purity_of(root);
  return purity.may_speculate() && !purity.loads;
}

// What was proved of the operators under a guard does not hold outside it.
Expr unguarded(const Expr& root) {
  return rewrite_exprs(root, [](const Expr& expr) {
    const auto* node = expr.as<Binary>();
    if (!node || node->may_wrap || !is_integer(expr->type)) return expr;
    return make_expr(Binary{node->op, node->left, node->right, true}, expr->type, expr->span);
  });
}

// A statement, and whether every thread runs it.
struct Piece {
  Stmt stmt;
  bool for_all = false;
};

// The variables and buffers that some statements use.
class Uses {
 public:
  void add(const Stmt& stmt) {
    vars_.merge(free_vars(stmt));
    Effects effects = effects_of(stmt);
    buffers_.merge(effects.reads);
    buffers_.merge(effects.writes);
  }

  bool needs(const Stmt& definition) const {
    if (const auto* binding = definition.as<Let>()) return vars_.contains(binding->var);
    const auto* allocation = definition.as<Allocate>();
    return allocation != nullptr && buffers_.contains(allocation->buffer);
  }

 private:
  std::set<Var> vars_;
  std::set<Buffer> buffers_;
};

class Legaliser {
 public:
  Legaliser(const Outline& outline, const Cover& cover, const std::map<int, Stmt>& barriers,
            std::vector<Note>& remarks)
      : outline_(outline), cover_(cover), barriers_(barriers), remarks_(remarks) {}

  // `live` is null where all the threads that get here run the arm.
  Stmt build_arm(int index, const Expr& live, const Stmt& ending = {}) {
    const Arm& arm = outline_.arms[index];
    std::vector<Piece> pieces;
    for (size_t position = 0; position <= arm.nodes.size(); ++position) {
      const auto barrier = barriers_.find(arm.first_gap + static_cast<int>(position));
      if (barrier != barriers_.end()) pieces.push_back({barrier->second, true});
      if (position == arm.nodes.size()) break;
      const int node = arm.nodes[position];
      if (outline_.nodes[node].stmt.as<Barrier>()) continue;
      pieces.push_back(cover_.is_opened(node) ? Piece{open(node, live), true}
                                              : Piece{keep(node, live), !live});
    }
    if (ending) pieces.push_back({ending, false});
    return guard_pieces(pieces, live);
  }

 private:
  Stmt keep(int index, const Expr& live) {
    const Node& node = outline_.nodes[index];
    if (const auto* binding = node.stmt.as<Let>(); binding && live && !is_same_for_all(binding->value)) {
      guarded_.insert(binding->var);
    }
    std::vector<Stmt> arms;
    arms.reserve(node.arms.size());
    for (const int arm : node.arms) arms.push_back(build_arm(arm, {}));
    return with_arms(node.stmt, arms);
  }

  // Whether threads that are not live compute what they would if they were.
  bool is_same_for_all(const Expr& expr) const {
    return is_harmless(expr) &&
           std::ranges::none_of(free_vars(expr), [&](const Var& var) { return guarded_.contains(var); });
  }

  static Expr when_live(const Expr& live, const Expr& value) {
    if (!live) return value;
    return is_harmless(value) ? unguarded(value) : select(live, value, number(0, value->type));
  }

  // Guards each run of pieces. A definition that a later run needs has to stand outside the guard.
  static Stmt guard_pieces(const std::vector<Piece>& pieces, const Expr& live) {
    std::vector<Stmt> reversed, run;
    Uses later;
    const auto emit = [&](const Stmt& stmt) {
      if (live) later.add(stmt);
      reversed.push_back(stmt);
    };
    const auto end_run = [&] {
      if (!run.empty()) emit(branch(live, sequence({run.rbegin(), run.rend()}), {}, run.back()->span));
      run.clear();
    };
    for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
      if (!piece->for_all && !later.needs(piece->stmt)) {
        run.push_back(piece->stmt);
        continue;
      }
      end_run();
      const auto* binding = piece->for_all ? nullptr : piece->stmt.as<Let>();
      emit(binding ? let(binding->var, when_live(live, binding->value), piece->stmt->span) : piece->stmt);
    }
    end_run();
    return sequence({reversed.rbegin(), reversed.rend()});
  }

  static Expr and_live(const Expr& live, const Expr& condition) {
    return live ? both(live, condition) : condition;
  }

  Stmt open(int node, const Expr& live) {
    const Stmt& stmt = outline_.nodes[node].stmt;
    if (const auto* branch = stmt.as<If>()) return open_branch(node, *branch, live);
    if (const auto* loop = stmt.as<For>()) return open_for(node, *loop, live);
    if (const auto* loop = stmt.as<While>()) return open_while(node, and_live(live, loop->condition), {}, {});
    throw InternalError("a barrier stands in a statement that cannot be opened");
  }

  Stmt open_branch(int index, const If& branch, const Expr& live) {
    const Node& node = outline_.nodes[index];
    if (node.width < cover_.widest_in(index)) {
      warn(index, "may disagree on this condition, so the branch is split and those that skip it wait too");
    }
    const Var taken = make_var("taken", Type::Bool);
    std::vector<Stmt> parts = {let(taken, and_live(live, branch.condition), node.stmt->span),
                               build_arm(node.arms[0], ref(taken))};
    if (node.arms.size() > 1) {
      const Var skipped = make_var("not_taken", Type::Bool);
      parts.push_back(let(skipped, and_live(live, negation(ref(taken))), node.stmt->span));
      parts.push_back(build_arm(node.arms[1], ref(skipped)));
    }
    return sequence(parts);
  }

  Stmt open_for(int index, const For& loop, const Expr& live) {
    const Node& node = outline_.nodes[index];
    const Span& span = node.stmt->span;
    const auto& [begin, end, step, level, line] = std::get<Range>(loop.domain);
    if (node.width >= cover_.widest_in(index) && is_same_for_all(begin) && is_same_for_all(end) &&
        as_integer(step) && is_short(node)) {
      const Range all{unguarded(begin), unguarded(end), step};
      return ir::loop(loop.var, all, loop.kind, build_arm(node.arms[0], live), span);
    }
    const std::string& name = loop.var->name;
    const Type type = loop.var->type;
    const Buffer next = make_buffer("next_" + name, type, Space::Local);
    const Var limit = make_var(name + "_end", type);
    const Var stride = make_var(name + "_step", type);
    std::vector<Stmt> parts = {allocate(next), store(next, {}, when_live(live, begin), span),
                               let(limit, when_live(live, end), span)};
    if (!as_integer(step)) parts.push_back(let(stride, when_live(live, step), span));
    guarded_.insert(loop.var);
    const Stmt advance = store(next, {}, ref(loop.var) + (as_integer(step) ? step : ref(stride)), span);
    parts.push_back(open_while(index, and_live(live, less(load(next), ref(limit))),
                               let(loop.var, load(next), span), advance));
    return sequence(parts);
  }

  // A loop that no thread enters must not run long for nothing: its guard may be there to prevent just that.
  static bool is_short(const Node& loop) {
    constexpr int64_t kMostIdleTrips = 1024;
    return loop.trips.high <= kMostIdleTrips;
  }

  // A thread that has left changes nothing that `condition` reads, so it stays out.
  Stmt open_while(int index, const Expr& condition, const Stmt& beginning, const Stmt& ending) {
    const Node& node = outline_.nodes[index];
    const Span& span = node.stmt->span;
    warn(index,
         "may not all run this loop equally often, so each iteration takes a vote and all wait for the last");
    const Var live = make_var("live", Type::Bool);
    const Stmt body =
        sequence({let(live, condition, span), beginning, build_arm(node.arms[0], ref(live), ending)});
    const Expr any_live = make_expr(Vote{condition, cover_.widest_in(index)}, Type::Bool, span);
    const auto* written = node.stmt.as<While>();
    return make_stmt(While{any_live, body, written != nullptr && written->may_not_end}, span);
  }

  void warn(int node, std::string_view consequence) {
    remarks_.push_back({outline_.nodes[node].stmt->span,
                        fmt::format("a barrier inside needs every thread of {}, but they {}",
                                    group_name(cover_.widest_in(node)), consequence)});
  }

  const Outline& outline_;
  const Cover& cover_;
  const std::map<int, Stmt>& barriers_;
  std::vector<Note>& remarks_;
  std::set<Var> guarded_;  // these have their values only in live threads
};

}  // namespace

Stmt legalise(const Outline& outline, const Cover& cover, const std::map<int, Stmt>& barriers,
              std::vector<Note>& remarks) {
  return Legaliser(outline, cover, barriers, remarks).build_arm(0, {});
}

}  // namespace sparloom::passes::barriers
