#include "codegen/cuda/comparison.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {

using namespace ir;

std::optional<int64_t> unrolled_count(const For& loop) {
  const auto* range = std::get_if<Range>(&loop.domain);
  const bool counts = range != nullptr && loop.kind == LoopKind::Unroll && loop.var->type == Type::I32 &&
                      as_integer(range->begin) == 0 && as_integer(range->step) == 1;
  return counts ? as_integer(range->end) : std::nullopt;
}

void Comparison::rename(const Var& ours, const Var& theirs) { vars_[ours] = ref(theirs); }

bool Comparison::same(const Expr& ours, const Expr& theirs) const {
  return same_expr(replace_buffers(substitute(ours, vars_), locals_), theirs);
}

bool Comparison::same_access(const Buffer& ours, const std::vector<Expr>& our_indices, const Buffer& theirs,
                             const std::vector<Expr>& their_indices) const {
  return same(load(ours, our_indices), load(theirs, their_indices));
}

bool Comparison::same_loop(const Stmt& ours, const For& theirs) {
  const For& loop = *ours.as<For>();
  if (!unrolled_count(loop) || !unrolled_count(theirs)) return false;
  rename(loop.var, theirs.var);
  if (unrolled_count(loop) == unrolled_count(theirs)) return same(loop.body, theirs.body);
  return match_extents && same(loop.body, match_extents(ours, theirs));
}

// Ours may be the larger, since the same indices reach both.
bool Comparison::same_local(const Allocate& ours, const Allocate& theirs) {
  const Buffer &one = ours.buffer, &other = theirs.buffer;
  locals_[one] = other;
  if (theirs.cleared) cleared_.push_back(one);
  return one->space == Space::Local && other->space == Space::Local && one->type == other->type &&
         ours.zeroed == theirs.zeroed && element_count(one) >= element_count(other);
}

bool Comparison::same(const Stmt& ours, const Stmt& theirs) {
  if (!ours || !theirs) return !ours && !theirs;
  if (ours->node.index() != theirs->node.index()) return false;
  return match(
      ours,
      [&](const Let& node) {
        rename(node.var, theirs.as<Let>()->var);
        return same(node.value, theirs.as<Let>()->value);
      },
      [&](const Allocate& node) { return same_local(node, *theirs.as<Allocate>()); },
      [&](const Store& node) {
        const Store& other = *theirs.as<Store>();
        return node.op == other.op && node.sharing == other.sharing && same(node.value, other.value) &&
               same_access(node.buffer, node.indices, other.buffer, other.indices);
      },
      [&](const Copy& node) {
        const Copy& other = *theirs.as<Copy>();
        const bool same_condition = node.condition && other.condition ? same(node.condition, other.condition)
                                                                      : !node.condition && !other.condition;
        return node.count == other.count && node.sharing == other.sharing && same_condition &&
               same_access(node.target, node.target_indices, other.target, other.target_indices) &&
               same_access(node.source, node.source_indices, other.source, other.source_indices);
      },
      [&](const If& node) {
        const If& other = *theirs.as<If>();
        return same(node.condition, other.condition) && same(node.then_body, other.then_body) &&
               same(node.else_body, other.else_body);
      },
      [&](const For&) { return same_loop(ours, *theirs.as<For>()); },
      [&](const Block& node) {
        return std::ranges::equal(node.statements, theirs.as<Block>()->statements,
                                  [&](const Stmt& one, const Stmt& other) { return same(one, other); });
      },
      [](const auto&) { return false; });
}

}  // namespace sparloom::codegen::cuda
