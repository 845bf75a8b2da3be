#include "passes/schedule/cpu_rewrites.h"

#include "ir/traverse.h"
#include "passes/schedule/loop_tree.h"

namespace sparloom::passes {

void require_cpu(const RewriteCall& call) {
  if (call.compilation.on_gpu()) call.refuse("it is for the CPU");
  if (call.nest.hand_bound) call.refuse("the kernel's own bound loops stay as they are written");
}

void add_cpu_helper(const RewriteCall& call, const std::string& name, const ir::Stmt& body,
                    std::string heading, bool setup) {
  Nest helper = helper_nest(call.nest.name + "_" + name, body, std::move(heading), call.nest.span);
  helper.setup = setup;
  helper.made_by_rewrite = true;
  ir::visit_stmts(body, [&](const ir::Stmt& stmt) {
    if (const auto* inner = stmt.as<ir::For>()) name_loop(helper, inner->var->name, inner->var);
  });
  call.compilation.added_nests.push_back(std::move(helper));
}

}  // namespace sparloom::passes
