// Fuses a matrix's lines and their walks into one loop, which takes the entries in the other axis's order.
#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
using namespace ir;

void carry_out(const rewrite::FuseAcross& how, Draft& draft) {
  const Level level = std::get<Range>(draft.loop(how.walk).as<For>()->domain).level;
  if (!level || level->parameter < 0 || level->trust != Trust::Inspected || level->stored_at ||
      !level->statistics || !level->statistics->cover_all)
    refuse("it needs a plan, and a walk in stored order of a matrix whose arrays hold nothing but entries");

  carry_out(rewrite::Fuse{{how.line, how.walk}, how.fused}, draft);
  const Stmt target = draft.loop(how.fused);
  For entries = *target.as<For>();
  if (!covers(entries.domain, level->entries)) refuse("the outer loop must run over all the matrix's lines");
  // Both coordinates get tables in the new order, so that only the entry's own values are scattered.
  const Buffer lines = std::get<ExpandLines>(std::get<Inspection>(draft.setup.back())).lines;
  const auto table = [&](const std::string& suffix, const Expr& size, const Expr& largest) {
    return make_table(level->coordinates->name + "_across_" + suffix, {size}, largest);
  };
  const GroupEntries across = {level->parameter, axis_across(level->axis),
                               table("offsets", level->extent + 1, level->entries),
                               table("lines", level->entries, level->lines - 1),
                               table("positions", level->entries, level->entries - 1)};
  const Buffer coordinates = table("coordinates", level->entries, level->extent - 1);
  draft.setup.back() = across;
  draft.setup.emplace_back(ExpandLines{across.offsets, coordinates});
  const Var position = make_var("p");
  const Stmt body =
      rewrite_exprs(substitute(entries.body, {{entries.var, ref(position)}}), [&](const Expr& expr) {
        const auto* node = expr.as<Load>();
        if (node == nullptr || (node->buffer != lines && node->buffer != level->coordinates) ||
            as_var(node->indices[0]) != position)
          return expr;
        return cast(expr->type,
                    load(node->buffer == lines ? across.indices : coordinates, {ref(entries.var)}));
      });
  entries.body = sequence({let(position, cast(Type::I64, load(across.positions, {ref(entries.var)}))), body});
  draft.replace(target, make_stmt(std::move(entries), target->span));
}

}  // namespace sparloom::passes
