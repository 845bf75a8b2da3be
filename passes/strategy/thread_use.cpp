#include "passes/strategy/thread_use.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/simplify.h"
#include "passes/analysis/variation.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Whether neighbouring threads along `lanes` step along an axis of the buffer other than its contiguous one,
// and no thread makes up for that by stepping along the contiguous one.
bool is_uncoalesced(const Buffer& buffer, std::span<const Expr> indices, const Var& lanes,
                    const Variation& variation) {
  const std::vector<Expr> strides = strides_of(buffer);
  bool across = false;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Expr index = variation.inlined(indices[axis]);
    if (!uses(index, lanes) || contains_expr<Load>(index)) continue;
    if (as_integer(strides[axis]) == 1) return false;
    across = true;
  }
  return across &&
         std::ranges::none_of(indices, [](const Expr& index) { return as_integer(index).has_value(); });
}

}  // namespace

void remark_on_thread_use(const Draft& draft, std::vector<Note>& remarks) {
  const Nest& nest = draft.nest;
  bool any_thread_loop = false;
  bool any_atomic = false;
  std::set<Buffer> uncoalesced;
  const Variation variation(nest.body);
  visit_stmts(nest.body, [&](const Stmt& stmt) {
    const auto* update = stmt.as<Store>();
    any_atomic = any_atomic || (stmt.as<FetchAdd>() != nullptr && nest.any_order) ||
                 (update != nullptr && update->sharing == Sharing::Atomic && is_float(update->buffer->type));
    const auto* lanes = stmt.as<For>();
    any_thread_loop = any_thread_loop || (lanes != nullptr && is_thread_loop(lanes->kind));
    if (lanes == nullptr || lanes->kind != LoopKind::ThreadX || draft.tile_blocks) return;
    for (const Access& access : accesses_of(lanes->body)) {
      if (access.buffer->space == Space::Global && !access.buffer->coherent &&
          is_uncoalesced(access.buffer, access.indices, lanes->var, variation))
        uncoalesced.insert(access.buffer);
    }
    visit_stmts(lanes->body, [&](const Stmt& inner) {
      const auto* node = inner.as<Store>();
      if (node == nullptr) return;
      // What a coalesced copy stages is read directly only on a rare path.
      const auto* source = node->value.as<Load>();
      if (source != nullptr && !draft.full_tiles.empty() && node->buffer->space == Space::Local &&
          !is_uncoalesced(source->buffer, source->indices, lanes->var, variation))
        uncoalesced.erase(source->buffer);
    });
  });
  if (!any_thread_loop && remarks.empty() && contains_stmt<For>(simplify(nest.body))) {
    remarks.push_back({nest.span, "no loop is bound to threads, so each block is one thread"});
  }
  if (any_atomic)
    remarks.push_back(
        {nest.span,
         "this uses atomics, so rounding may differ between runs; `deterministic` avoids them or "
         "says why it cannot, and a scatter whose index is a plan's constant needs none"});
  for (const Buffer& buffer : uncoalesced) {
    remarks.push_back(
        {nest.span,
         fmt::format("access to '{}' is uncoalesced: neighbouring threads step across its contiguous axis",
                     buffer->name)});
  }
}

}  // namespace sparloom::passes
