#include "frontend/driver/expand/helpers.h"

#include <algorithm>

#include "frontend/driver/run/direct_call.h"
#include "frontend/lang/checker.h"
#include "frontend/lang/parser.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::driver {
namespace {

// What a kernel with bound loops promises, which the language has no way to say. It spares barriers between
// stores, and registers for loads that are unrolled by hand already.
ir::Stmt with_promises(const ir::Stmt& root) {
  return ir::rewrite_stmts(root, [](const ir::Stmt& stmt) {
    if (const auto* found = stmt.as<ir::Store>(); found != nullptr && found->op == ir::StoreOp::Assign) {
      ir::Store node = *found;
      if (node.buffer->space == ir::Space::Global) node.sharing = ir::Sharing::Disjoint;
      if (node.buffer->space == ir::Space::Shared && same_expr(node.value, ir::boolean(true)))
        node.sharing = ir::Sharing::Contested;
      return ir::make_stmt(std::move(node), stmt->span);
    }
    if (const auto* outer = stmt.as<ir::While>())
      return ir::make_stmt(ir::While{outer->condition, outer->body, /*may_not_end=*/false}, stmt->span);
    const auto* outer = stmt.as<ir::For>();
    const auto is_global = [](const ir::Buffer& buffer) { return buffer->space == ir::Space::Global; };
    if (outer == nullptr || outer->kind != ir::LoopKind::Serial ||
        std::ranges::none_of(effects_of(outer->body).reads, is_global))
      return stmt;
    return ir::loop(outer->var, outer->domain, ir::LoopKind::Rolled, outer->body, stmt->span);
  });
}

}  // namespace

void run_helper(Compiler& compiler, std::string_view text, const std::map<std::string, Type>& types,
                Arguments arguments, Stream stream) {
  std::string name(text.substr(0, text.find(')')));
  lang::syntax::TypeArguments fixed;
  for (const auto& [parameter, type] : types) {
    name += name_of(type);
    fixed[parameter] = static_cast<ir::Type>(type);
  }
  const auto check = [&] {
    ir::Program program =
        lang::check_with_typical_types(lang::read_kernel({std::string(text), "<plan>"}), fixed);
    if (passes::has_bound_loops(program.body)) program.body = with_promises(program.body);
    return program;
  };
  // The simulator sees an access out of bounds in any case.
  call_directly(compiler.helper(name, check, /*unchecked=*/true), arguments, stream);
}

}  // namespace sparloom::driver
