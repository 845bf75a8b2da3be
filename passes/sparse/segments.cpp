// A loop over segments, each of which writes its own positions `at[g]..at[g + 1]`, has independent iterations
// if the offsets rise. A launch checks that. Then the loop runs in parallel if they do, and in order if not.
#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/graph/steps.h"
#include "passes/sparse/sparse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Applies `change` to the bounds of each loop and reduction that runs over one of the segments `line`.
Stmt change_segments(const Stmt& root, const Var& line,
                     const std::function<void(const Var&, Range&)>& change) {
  const auto changed = [&](auto node) {
    auto* bounds = std::get_if<Range>(&node.domain);
    if (bounds != nullptr && bounds->level && bounds->level->trust == Trust::Arbitrary &&
        as_var(bounds->line) == line)
      change(node.var, *bounds);
    return node;
  };
  const Stmt reductions_done = rewrite_exprs(root, [&](const Expr& expr) {
    return expr.as<Reduce>() != nullptr ? make_expr(changed(*expr.as<Reduce>()), expr->type, expr->span)
                                        : expr;
  });
  return rewrite_stmts(reductions_done, [&](const Stmt& stmt) {
    return stmt.as<For>() != nullptr ? make_stmt(changed(*stmt.as<For>()), stmt->span) : stmt;
  });
}

// Whether the loop's iterations are independent, given that no two of its segments share a position.
bool is_independent_if_offsets_rise(const Stmt& loop, const Ranges& ranges) {
  const Var& line = loop.as<For>()->var;
  // An index that is a position tells the iterations apart as the line does, but only from others of its
  // array.
  std::map<Buffer, Expr> of_array;
  std::map<Var, Expr> stand_ins;
  change_segments(loop, line, [&](const Var& position, Range& bounds) {
    const Expr shifted = ref(line) + ref(make_var(bounds.level->name));
    stand_ins[position] = of_array.try_emplace(bounds.level->offsets, shifted).first->second;
  });
  const auto replaced = [&](auto access) {
    for (Expr& index : access.indices) {
      const Expr plain = without_check(index);
      if (const auto found = stand_ins.find(as_var(plain)); found != stand_ins.end()) index = found->second;
    }
    return access;
  };
  const Stmt loads_done = rewrite_exprs(loop, [&](const Expr& expr) {
    return expr.as<Load>() != nullptr ? make_expr(replaced(*expr.as<Load>()), expr->type) : expr;
  });
  const Stmt all_done = rewrite_stmts(loads_done, [&](const Stmt& stmt) {
    return stmt.as<Store>() != nullptr ? make_stmt(replaced(*stmt.as<Store>())) : stmt;
  });
  return !stand_ins.empty() && has_independent_iterations(*all_done.as<For>(), ranges);
}

// 1 if any of the levels' offsets fall or leave their range, else 0.
Expr any_disorder(const std::map<Level, Level>& levels, const Domain& lines) {
  const Var line = make_var("line");
  Expr disorder = integer(0, Type::I32);
  std::vector<Level> tested;
  for (const auto& [level, rising] : levels) {
    const auto is_alike = [&](const Level& other) {
      return other->offsets == level->offsets && same_expr(other->entries, level->entries);
    };
    if (std::ranges::any_of(tested, is_alike)) continue;
    tested.push_back(level);
    const Expr begin = wide_load(level->offsets, {ref(line)});
    const Expr end = wide_load(level->offsets, {ref(line) + 1});
    // With no `or`, both offsets are loaded at once.
    for (const Expr& fault : {less(begin, integer(0)), less(end, begin), less(level->entries, end)})
      disorder = binary(BinaryOp::BitOr, disorder, cast(Type::I32, fault));
  }
  return make_expr(Reduce{ReduceOp::Max, line, lines, {}, disorder}, Type::I32);
}

// Offsets that rise are known to be in range. A clamp tells later passes so, and needs no branch.
Expr without_checks(const Expr& bound, const LevelNode& level) {
  const Expr& entries = level.entries;
  const bool narrows =
      level.offsets->type == Type::I64 && range_of(Type::I32).contains(Ranges().interval(entries));
  return rewrite_exprs(bound, [&](const Expr& expr) {
    const auto* check = expr.as<Check>();
    if (check == nullptr || as_integer(check->begin) != 0 || !same_expr(check->end, entries)) return expr;
    const Expr offset = narrows ? cast(expr->type, cast(Type::I32, check->value)) : check->value;
    return maximum(minimum(offset, entries - 1), integer(0));
  });
}

// The checks of positions cannot fail either. They stay, since they tell later passes the range, unless one
// is under a condition: that would keep its work from being done for a whole tile.
Stmt without_checks_of(const std::map<Var, Expr>& entries_of, const Stmt& root) {
  const auto is_idle = [&](const Expr& expr) {
    const auto* check = expr.as<Check>();
    const auto known = check != nullptr ? entries_of.find(as_var(check->value)) : entries_of.end();
    return known != entries_of.end() && as_integer(check->begin) == 0 && same_expr(check->end, known->second);
  };
  bool is_in_the_way = false;
  visit_exprs(root, [&](const Expr& expr) {
    const auto* fold = expr.as<Reduce>();
    if (expr.as<Select>() != nullptr ? !contains_expr<Reduce>(expr) : fold == nullptr || !fold->filter)
      return;
    visit_exprs(expr, [&](const Expr& part) { is_in_the_way = is_in_the_way || is_idle(part); });
  });
  if (!is_in_the_way) return root;
  return rewrite_exprs(root, [&](const Expr& expr) { return is_idle(expr) ? without_check(expr) : expr; });
}

// The outermost loop that runs in order, if only free ones are around it.
Stmt first_loop_in_order(const Stmt& root) {
  for (const Layer& layer : layers_of(root)) {
    if (layer.loop() != nullptr && layer.loop()->kind != LoopKind::Free)
      return layer.loop()->kind == LoopKind::Serial ? layer.last : Stmt();
  }
  return {};
}

void add_both_versions(Nest nest, const Stmt& segments, Module& module) {
  const For& serial = *segments.as<For>();
  std::map<Level, Level> rising;
  std::map<Var, Expr> entries_of;
  For freed = *change_segments(segments, serial.var, [&](const Var& position, Range& bounds) {
                 entries_of[position] = bounds.level->entries;
                 LevelNode node = *bounds.level;
                 node.trust = Trust::Rising;
                 bounds.begin = without_checks(bounds.begin, node);
                 bounds.end = without_checks(bounds.end, node);
                 bounds.level = rising.try_emplace(bounds.level, make_level(std::move(node))).first->second;
               }).as<For>();
  freed.kind = LoopKind::Free;
  freed.body = without_checks_of(entries_of, freed.body);
  const std::string offsets = rising.begin()->first->offsets->name;
  const Buffer disorder =
      add_workspace(module.setup, {.name = offsets + "_disorder", .type = Type::I32, .span = nest.span});
  const Expr rises = less(load(disorder), integer(1, Type::I32));
  module.run.emplace_back(helper_nest(disorder->name,
                                      store(disorder, {}, any_disorder(rising, serial.domain), nest.span),
                                      "checks that " + offsets + " rises", nest.span));
  Nest in_order = helper_nest(nest.name + "_in_order", branch(negation(rises), fresh_copy(nest.body)),
                              "the same in order, if " + offsets + " does not rise", nest.span);
  in_order.origin = Nest::Origin::Fallback;
  in_order.any_order = false;
  nest.body = branch(rises, replace_stmt(nest.body, segments, make_stmt(std::move(freed), segments->span)),
                     {}, nest.span);
  module.run.emplace_back(std::move(nest));
  module.run.emplace_back(std::move(in_order));
}

}  // namespace

void free_segment_loops(Module& module) {
  replace_nests_under_conditions(module, [&](Nest nest) {
    const bool is_plain = nest.origin == Nest::Origin::User && !has_bound_loops(nest.body);
    const Stmt segments = is_plain ? first_loop_in_order(nest.body) : Stmt();
    if (segments && is_independent_if_offsets_rise(segments, ranges_within(nest.body)))
      return add_both_versions(std::move(nest), segments, module);
    module.run.emplace_back(std::move(nest));
  });
}

}  // namespace sparloom::passes
