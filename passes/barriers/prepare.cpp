#include "passes/barriers/prepare.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/barriers/hazards.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

// Hazards grow with the square of this. A larger loop keeps its barriers inside.
constexpr int64_t kMostExpandedStatements = 512;

// Precedes `stmt` by a Let for each of its own expressions that reads one of `buffers`.
Stmt load_first(const Stmt& stmt, const std::set<Buffer>& buffers, const std::string& name) {
  std::vector<Stmt> parts;
  const auto name_value = [&](const Expr& expr) {
    if (!loads_any(expr, buffers)) return expr;
    const Var var = make_var(name, compute_type(expr->type));
    parts.push_back(let(var, cast(var->type, expr), stmt->span));
    return cast(expr->type, ref(var));
  };
  const Stmt rest = map_children(stmt, name_value, [](const Stmt& child) { return child; });
  parts.push_back(rest);
  return sequence(parts);
}

Stmt copy_through_local(const Copy& copy, const Span& span) {
  const Buffer held =
      make_buffer("old_" + copy.source->name, copy.source->type, Space::Local, {integer(copy.count)});
  const Stmt read = make_stmt(Copy{held, {integer(0)}, copy.source, copy.source_indices, copy.count}, span);
  const Stmt write =
      make_stmt(Copy{copy.target, copy.target_indices, held, {integer(0)}, copy.count, copy.sharing}, span);
  return sequence({allocate(held), read, load_first(write, {copy.target}, "index")});
}

// The Unroll loops that hold the whole of a hazard's path.
std::vector<int> unrolled_around(const Outline& outline, const Hazard& hazard) {
  const int depth = hazard.timing.same_depth + (hazard.timing.distance > 0 ? 1 : 0);
  std::vector<int> loops;
  for (const int node : outline.chain_to(outline.accesses[hazard.source].node)) {
    const auto* loop = outline.nodes[node].stmt.as<For>();
    if (loop && loop->kind == LoopKind::Unroll && outline.arm_of(node).depth < depth) loops.push_back(node);
  }
  return loops;
}

std::set<int> loops_to_expand(const Outline& outline) {
  std::set<int> loops;
  for (int node = 0; node < std::ssize(outline.nodes); ++node) {
    const auto* loop = outline.nodes[node].stmt.as<For>();
    if (loop && loop->kind == LoopKind::Unroll && contains_stmt<Barrier>(loop->body)) loops.insert(node);
  }
  const Hazards hazards(outline);
  for (size_t index = 0; index < hazards.size(); ++index) {
    const std::vector<int> around = unrolled_around(outline, hazards[index]);
    if (std::ranges::all_of(around, [&](int node) { return loops.contains(node); })) continue;
    if (hazards.conflict(index).width > 1) loops.insert(around.begin(), around.end());
  }
  return loops;
}

Stmt expand(const Stmt& stmt) {
  const For& loop = *stmt.as<For>();
  int64_t size = 0;
  visit_stmts(loop.body, [&](const Stmt&) { ++size; });
  const auto extent = constant_extent(loop);
  if (!extent || *extent > kMostExpandedStatements / size) return stmt;
  const auto& domain = std::get<Range>(loop.domain);
  std::vector<Stmt> copies;
  copies.reserve(*extent);
  for (int64_t iteration = 0; iteration < *extent; ++iteration) {
    copies.push_back(substitute(fresh_copy(loop.body), {{loop.var, domain.begin + domain.step * iteration}}));
  }
  return sequence(copies);
}

}  // namespace

Stmt separate_control_loads(const Stmt& body, const std::set<Buffer>& watched) {
  return rewrite_stmts(body, [&](const Stmt& stmt) {
    if (stmt.as<If>()) return load_first(stmt, watched, "condition");
    if (stmt.as<For>() || stmt.as<Arrive>()) return load_first(stmt, watched, "bound");
    const auto* loop = stmt.as<While>();
    if (!loop || !loads_any(loop->condition, watched)) return stmt;
    const Buffer again = make_buffer("again", Type::Bool, Space::Local);
    const Stmt test = store(again, {}, loop->condition, stmt->span);
    return sequence(
        {allocate(again), test,
         make_stmt(While{load(again), sequence({loop->body, test}), loop->may_not_end}, stmt->span)});
  });
}

Stmt expand_unrolled_hazards(const Outline& outline) {
  const std::set<int> loops = loops_to_expand(outline);
  if (loops.empty()) return {};
  return rebuild(outline,
                 [&](int node, const Stmt& stmt) { return loops.contains(node) ? expand(stmt) : stmt; });
}

Stmt separate_loads_from_stores(const Outline& outline) {
  std::map<int, Buffer> overwritten;
  for (const Access& write : outline.accesses) {
    if (!write.writes || is_plain(write.sharing)) continue;
    const Timing at_once{.same_depth = outline.arm_of(write.node).depth};
    for (const Access& read : outline.accesses) {
      if (read.writes || read.node != write.node || read.buffer != write.buffer) continue;
      if (widest_conflict(read, write, at_once).width > 1) overwritten[write.node] = write.buffer;
    }
  }
  if (overwritten.empty()) return {};
  return rebuild(outline, [&](int node, const Stmt& stmt) {
    const auto found = overwritten.find(node);
    if (found == overwritten.end()) return stmt;
    if (const auto* copy = stmt.as<Copy>()) return copy_through_local(*copy, stmt->span);
    return load_first(stmt, {found->second}, "from_" + found->second->name);
  });
}

}  // namespace sparloom::passes::barriers
