#include "passes/tiles/folds.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/simplify.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes::tiles {
namespace {

using namespace ir;

constexpr int kLargestInlined = 4000;

bool is_cell(const Buffer& buffer) { return buffer->space == Space::Local && buffer->shape.empty(); }

bool reads_locals(const Expr& expr) {
  return std::ranges::any_of(effects_of(expr).reads,
                             [](const Buffer& read) { return read->space != Space::Global; });
}

bool is_identity(const Expr& value, ReduceOp op) {
  return value && same_expr(value, identity_of(op, value->type));
}

// What the lets and the scalar locals hold, in terms of loops' variables and global memory.
struct Known {
  std::map<Var, Expr> vars;
  std::map<Buffer, Expr> cells;  // null until one is set

  Expr inlined(const Expr& root) const {
    Expr result = rewrite_exprs(root, [&](const Expr& expr) {
      if (const auto found = vars.find(as_var(expr)); found != vars.end()) return found->second;
      const auto found = expr.as<Load>() != nullptr ? cells.find(expr.as<Load>()->buffer) : cells.end();
      return found != cells.end() && found->second ? found->second : expr;
    });
    if (node_count(result) > kLargestInlined) refuse("its terms are too long");
    return result;
  }
};

struct Update {
  Buffer cell;
  ReduceOp op = ReduceOp::Sum;
  Expr filter;  // may be null
  Expr value;
};

// Turns the statements of a loop into what they fold into the cells from outside.
class Raiser {
 public:
  explicit Raiser(Known known) : known_(std::move(known)) {}

  std::vector<Update> updates_by(const For& fold) const {
    const auto& bounds = std::get<Range>(fold.domain);
    if (fold.accumulators.empty() || !is_unmapped(fold.kind) || as_integer(bounds.step) != 1)
      refuse(fmt::format("'{}' must be a reduction that is not yet split or spread", fold.var->name));
    Raiser inner(known_);
    for (const Buffer& written : effects_of(fold.body).writes) inner.known_.cells.erase(written);
    inner.add(fold.body);
    for (Update& update : inner.updates_) {
      Range whole = range(known_.inlined(bounds.begin), known_.inlined(bounds.end));
      // A ragged extent has no range of its own, and would make every step count in 64 bits.
      if (bounds.level && bounds.level->is_sound() && as_integer(whole.begin) == 0)
        whole.end = maximum(minimum(whole.end, bounds.level->entries), integer(0));
      update.value =
          make_expr(Reduce{update.op, fold.var, whole, std::exchange(update.filter, {}), update.value},
                    update.value->type);
    }
    return inner.updates_;
  }

 private:
  void add(const Stmt& body) {
    for (const Stmt& stmt : statements_of(body)) {
      match(
          stmt, [&](const Let& node) { known_.vars[node.var] = known_.inlined(node.value); },
          [&](const Allocate& node) {
            own_.insert(node.buffer);
            if (node.zeroed) known_.cells[node.buffer] = number(0, node.buffer->type);
          },
          [&](const Store& node) { add_store(node); }, [&](const If& node) { add_branch(node); },
          [&](const For& node) {
            std::ranges::for_each(updates_by(node), [&](const Update& each) { fold_in(each); });
          },
          [](const auto&) { refuse("its reductions must only fold terms"); });
    }
  }

  void add_store(const Store& node) {
    if (!is_cell(node.buffer) || (node.op == StoreOp::Assign && !own_.contains(node.buffer)))
      refuse("its reductions must be plain sums, or a maximum");
    const Expr value = known_.inlined(node.value);
    if (node.op != StoreOp::Assign) return fold_in({node.buffer, reduction_for(node.op), {}, value});
    known_.cells[node.buffer] = value;
  }

  void add_branch(const If& choice) {
    const Expr condition = known_.inlined(choice.condition);
    std::array<Raiser, 2> arms = {Raiser(known_), Raiser(known_)};
    for (const bool truth : {true, false}) {
      Raiser& arm = arms[truth ? 0 : 1];
      arm.own_ = own_;
      arm.add(truth ? choice.then_body : choice.else_body);
      const Expr taken = truth ? condition : negation(condition);
      for (Update& update : arm.updates_) {
        update.filter = update.filter ? both(taken, update.filter) : taken;
        updates_.push_back(std::move(update));
      }
    }
    for (const Buffer& cell : own_) {
      const Expr if_true = arms[0].known_.cells[cell];
      const Expr if_false = arms[1].known_.cells[cell];
      if (!if_true.same_as(if_false))
        known_.cells[cell] = if_true && if_false ? select(condition, if_true, if_false) : Expr();
    }
  }

  void fold_in(const Update& update) {
    if (!own_.contains(update.cell)) return updates_.push_back(update);
    Expr& held = known_.cells[update.cell];
    if (!held) refuse("a reduction starts from no value");
    held = is_identity(held, update.op) ? update.value : combine(*store_for(update.op), held, update.value);
  }

  Known known_;
  std::set<Buffer> own_;
  std::vector<Update> updates_;
};

// Takes the nested reductions of one operator apart. Factors between them go to the term, and a mask around a
// whole product to the filters.
void unnest(Expr value, const FoldedBody& body, Folded& folded) {
  std::vector<Factor> between;
  const auto add_filters = [&](const Expr& condition) {
    for (const Expr& filter : conjuncts_of(condition)) {
      // It may fault or be infinite, which counts even where the filter leaves no term.
      if (std::ranges::any_of(between, [](const Factor& factor) { return sign_of(factor.value) == 0; }))
        refuse("a factor between two sums must stand inside their filters");
      folded.filters.push_back(filter);
    }
  };
  for (const Reduce* node = nullptr; (node = value.as<Reduce>()) != nullptr && node->op == folded.op;) {
    const auto& bounds = std::get<Range>(node->domain);
    folded.folds.push_back({node->var, bounds.begin, bounds.end});
    add_filters(node->filter);
    value = Expr(node->value);
    if (folded.op != ReduceOp::Sum || !is_float(value->type)) continue;
    if (const auto masked = as_masked(value);
        masked && uses(masked->value, body.row) && uses(masked->value, body.column)) {
      add_filters(masked->mask);
      value = masked->value;
    }
    std::vector<Factor> factors = factors_of(value);
    const auto inner = std::ranges::find_if(factors, [](const Factor& factor) {
      return !factor.divides && factor.value.as<Reduce>() != nullptr &&
             factor.value.as<Reduce>()->op == ReduceOp::Sum;
    });
    if (inner == factors.end()) continue;
    value = inner->value;
    factors.erase(inner);
    between.insert(between.end(), factors.begin(), factors.end());
  }
  folded.term = multiply(value, between, value->type);
}

// The one half type that every use of the variable rounds it to, or its own.
Type type_of_uses(const Var& var, const std::vector<Expr>& exprs) {
  int uses = 0;
  std::map<Type, int> casts;
  for (const Expr& root : exprs) {
    visit_exprs(root, [&](const Expr& expr) {
      uses += as_var(expr) == var ? 1 : 0;
      if (expr.as<Cast>() != nullptr && as_var(expr.as<Cast>()->operand) == var) ++casts[expr->type];
    });
  }
  const bool is_rounded = casts.size() == 1 && casts.begin()->second == uses && is_half(casts.begin()->first);
  return is_rounded && is_float(var->type) ? casts.begin()->first : var->type;
}

class Reader {
 public:
  Reader(const Stmt& root, const Var& row, const Var& column, const Ranges& ranges)
      : ranges_(ranges), written_(effects_of(root).writes), body_{row, column} {
    const Versions versions = read(root);
    body_.rest = with_results_in_place(versions.rest);
    body_.exact = versions.exact;
    if (body_.folded.empty()) refuse("there is no reduction inside the two loops");
    for (Folded& folded : body_.folded) folded.used_as = type_of_uses(folded.result, later_);
  }

  FoldedBody finish() && { return std::move(body_); }

 private:
  struct Versions {
    Stmt rest, exact;
  };

  // Uses a result itself for each name of it. Its cell is then most often dead.
  Stmt with_results_in_place(const Stmt& rest) const {
    std::map<Var, Expr> names = known_.vars;
    std::erase_if(names, [&](const auto& name) {
      return std::ranges::count(body_.folded, as_var(name.second), &Folded::result) == 0;
    });
    return simplify(substitute(rest, names));
  }

  Expr inlined(const Expr& expr) const { return simplify(known_.inlined(expr), ranges_); }

  bool is_settled(const Expr& expr) const { return !reads_locals(expr) && !loads_any(expr, written_); }

  bool joins_preface(const Expr& value) const {
    return is_settled(value) && !uses_any(value, varying_) &&
           std::ranges::all_of(body_.guards, &Guard::is_tail);
  }

  Versions read(const Stmt& body) {
    std::vector<Stmt> rest;
    std::vector<Stmt> exact;
    const std::vector<Stmt> statements = statements_of(body);
    for (size_t at = 0; at < statements.size(); ++at) {
      const Stmt& stmt = statements[at];
      const auto* inner = stmt.as<For>();
      const auto* choice = stmt.as<If>();
      const bool leads_on = at + 1 == statements.size() && body_.folded.empty() && !has_effects_;
      Versions made = {stmt, stmt};
      if (leads_on && inner != nullptr && inner->kind == LoopKind::Free) {
        made = read(inner->body);
      } else if (leads_on && choice != nullptr && !choice->else_body) {
        made = read_guard(*choice, stmt->span);
      } else if (inner != nullptr && !inner->accumulators.empty()) {
        made.rest = read_fold(*inner);
        if (at + 1 < statements.size() && redoes(statements[at + 1], *inner)) {
          body_.wants_finite = true;
          made.exact = statements[++at].as<If>()->then_body;
        }
      } else if (!read_plain(stmt)) {
        made = {};
      }
      rest.push_back(made.rest);
      exact.push_back(made.exact);
    }
    return {sequence(rest), sequence(exact)};
  }

  static bool redoes(const Stmt& stmt, const For& fold) {
    const auto* choice = stmt.as<If>();
    const Buffer& cell = fold.accumulators[0].state[0];
    return choice != nullptr && !choice->else_body && fold.accumulators.size() == 1 && is_float(cell->type) &&
           same_expr(choice->condition, negation(is_finite(load(cell)))) &&
           statements_of(choice->then_body).size() > 1 &&
           statements_of(choice->then_body)[0].as<Store>() != nullptr &&
           is_identity(statements_of(choice->then_body)[0].as<Store>()->value, ReduceOp::Sum);
  }

  Versions read_guard(const If& choice, const Span& span) {
    const Expr condition = inlined(choice.condition);
    if (joins_preface(condition)) {
      body_.preface.push_back(make_stmt(If{condition, sequence({})}, span));
      return read(choice.then_body);
    }
    if (!is_settled(condition)) refuse("a condition around the reduction reads what the nest writes");
    for (const Expr& part : conjuncts_of(condition))
      body_.guards.push_back({part, choice.tail != Tail::None});
    const Versions inside = read(choice.then_body);
    return {branch(choice.condition, inside.rest, {}, span),
            branch(choice.condition, inside.exact, {}, span)};
  }

  // Gives false for a statement that has gone to the preface.
  bool read_plain(const Stmt& stmt) {
    if (const auto* binding = stmt.as<Let>()) return read_let(*binding, stmt->span);
    if (const auto* memory = stmt.as<Allocate>(); memory != nullptr && is_cell(memory->buffer)) {
      known_.cells[memory->buffer] = memory->zeroed ? number(0, memory->buffer->type) : Expr();
      return true;
    }
    if (const auto* node = stmt.as<Store>(); node != nullptr && known_.cells.contains(node->buffer)) {
      const Expr value = known_.inlined(node->value);
      Expr& held = known_.cells[node->buffer];
      later_.push_back(value);
      if (node->op != StoreOp::Assign && held) later_.push_back(held);
      held = node->op == StoreOp::Assign ? value : Expr();
      return true;
    }
    read_effects(stmt);
    return true;
  }

  bool read_let(const Let& binding, const Span& span) {
    const Expr value = inlined(binding.value);
    if (!joins_preface(value)) {
      known_.vars[binding.var] = value;
      return true;
    }
    const auto same = std::ranges::find_if(body_.preface, [&](const Stmt& earlier) {
      return earlier.as<Let>() != nullptr && same_expr(earlier.as<Let>()->value, value);
    });
    if (same != body_.preface.end()) known_.vars[binding.var] = ref(same->as<Let>()->var);
    body_.preface.push_back(
        let(binding.var, same != body_.preface.end() ? known_.vars[binding.var] : value, span));
    return false;
  }

  void read_effects(const Stmt& root) {
    constexpr int64_t kShortLoop = 8;
    has_effects_ = true;
    for (const Buffer& written : effects_of(root).writes) {
      const auto cell = known_.cells.find(written);
      if (cell != known_.cells.end() && cell->second) later_.push_back(std::exchange(cell->second, {}));
    }
    visit_stmts(root, [&](const Stmt& stmt) {
      const auto* inner = stmt.as<For>();
      if (stmt.as<While>() != nullptr || stmt.as<Arrive>() != nullptr || stmt.as<FetchAdd>() != nullptr ||
          (inner != nullptr &&
           (is_bound_loop(inner->kind) || constant_extent(*inner).value_or(kShortLoop + 1) > kShortLoop)))
        refuse("each point of the tile has more to do than to fold and store");
      for_each_child(
          stmt, [&](const Expr& expr) { later_.push_back(known_.inlined(expr)); }, [](const Stmt&) {});
      if (const auto* node = stmt.as<Store>(); node != nullptr && node->buffer->space == Space::Global) {
        body_.stores.push_back(*node);
        for (Expr& index : body_.stores.back().indices) index = inlined(index);
      }
    });
  }

  // Gives the statement that puts the results in their cells.
  Stmt read_fold(const For& fold) {
    std::vector<Stmt> stores;
    for (const Update& update : Raiser(known_).updates_by(fold)) {
      const Expr value = simplify(update.value, ranges_);
      if (!is_settled(value) || value.as<Reduce>() == nullptr)
        refuse("a reduction reads what the nest writes");
      Folded& folded =
          body_.folded.emplace_back(Folded{make_var(update.cell->name + "_value", value->type), update.op});
      unnest(value, body_, folded);
      varying_.insert(folded.result);
      Expr& held = known_.cells[update.cell];
      const bool is_fresh = is_identity(held, update.op);
      stores.push_back(make_stmt(
          Store{update.cell, {}, ref(folded.result), is_fresh ? StoreOp::Assign : *store_for(update.op)}));
      if (!is_fresh) later_.insert(later_.end(), {ref(folded.result), held ? held : ref(folded.result)});
      held = is_fresh ? ref(folded.result) : Expr();
    }
    return sequence(stores);
  }

  const Ranges& ranges_;
  std::set<Buffer> written_;
  FoldedBody body_;
  std::set<Var> varying_ = {body_.row, body_.column};
  Known known_;
  std::vector<Expr> later_;  // all that the rest evaluates
  bool has_effects_ = false;
};

}  // namespace

Stmt FoldedBody::after_preface(const Stmt& body) const {
  Stmt whole = body;
  for (auto step = preface.rbegin(); step != preface.rend(); ++step) {
    const auto* guard = step->as<If>();
    whole = guard != nullptr ? branch(guard->condition, whole, {}, (*step)->span) : sequence({*step, whole});
  }
  return whole;
}

FoldedBody read_folds(const Stmt& root, const Var& row, const Var& column, const Ranges& ranges) {
  return Reader(root, row, column, ranges).finish();
}

std::optional<Masked> as_masked(const Expr& expr) {
  const auto* choice = expr.as<Select>();
  if (choice == nullptr) return std::nullopt;
  const Expr zero = number(0, expr->type);
  if (same_expr(choice->if_false, zero)) return Masked{choice->condition, choice->if_true};
  if (same_expr(choice->if_true, zero)) return Masked{negation(choice->condition), choice->if_false};
  return std::nullopt;
}

std::vector<Expr> conjuncts_of(const Expr& condition) {
  std::vector<Expr> parts = operands_of(BinaryOp::And, condition);
  std::erase_if(parts, [](const Expr& part) { return !part || as_integer(part) == 1; });
  return parts;
}

Expr all_hold(const std::vector<Guard>& guards) {
  Expr all = boolean(true);
  for (const Guard& guard : guards) all = both(all, guard.condition);
  return all;
}

bool reads_global(const Expr& expr) {
  return std::ranges::any_of(effects_of(expr).reads,
                             [](const Buffer& read) { return read->space == Space::Global; });
}

}  // namespace sparloom::passes::tiles
