// The statements that work on tiles, and those that start an engine or wait for it.
#include <fmt/format.h>

#include <algorithm>

#include "codegen/cuda/statements.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/text/spelling.h"
#include "ir/tiles.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

Helper helper_of(ir::Engine engine) {
  return engine == ir::Engine::Copies ? Helper::AsyncCopy : Helper::Warpgroup;
}

// Moves the multiples of unrolled loops' variables from a sum to `constant`. Added to the pointer, they cost
// no instruction.
ir::Expr without_constants(const ir::Expr& sum, const std::set<ir::Var>& unrolled, ir::Expr& constant) {
  const auto* node = sum.as<ir::Binary>();
  if (node == nullptr || node->may_wrap) return sum;
  if (node->op == ir::BinaryOp::Add) {
    const ir::Expr left = without_constants(node->left, unrolled, constant);
    return left + without_constants(node->right, unrolled, constant);
  }
  if (node->op != ir::BinaryOp::Mul || !unrolled.contains(ir::as_var(node->left)) ||
      !ir::as_integer(node->right))
    return sum;
  constant = constant ? constant + sum : sum;
  return ir::integer(0, sum->type);
}

}  // namespace

void Statements::pin(const ir::Buffer& local) {
  const std::string call = fmt::format("{}({});", helpers_.use(Helper::Warpgroup), names_[local]);
  if (!lines_.text().ends_with(call + "\n")) lines_.add(call);
}

std::string Statements::tile(const ir::Tile& tile) {
  const std::string name = helpers_.use(Helper::Tile);
  const std::string first = expressions_.address(tile.buffer, tile.indices);
  if (tile.buffer->space == ir::Space::Local) return fmt::format("sl_local_tile({})", first);
  const std::string panel = tile.transposed ? fmt::format(", {}", ir::panel_bytes(tile.buffer)) : "";
  return fmt::format("{}<{}{}>({})", name, tile.buffer->swizzle, panel, first);
}

void Statements::write(const ir::Multiply& node) {
  const ir::Type type = node.right.buffer->type;
  const std::string function =
      node.width == ir::kWarpgroupWidth
          ? helpers_.use({true, type, node.columns, node.left.buffer->space == ir::Space::Local})
          : fmt::format("{}<{}, {}>", helpers_.use(ProductHelper{.type = type}), node.rows, node.columns);
  lines_.add_list(
      function + "(",
      {expressions_.address(node.sums.buffer, node.sums.indices), tile(node.left), tile(node.right)}, ");");
}

void Statements::write_async(const ir::Copy& node) {
  ir::Expr constant;
  const ir::Expr offset = node.source_indices[0];
  const ir::Expr rest = without_constants(
      offset.as<ir::Cast>() != nullptr ? offset.as<ir::Cast>()->operand : offset, unrolled_, constant);
  std::vector<std::string> arguments = {
      expressions_.address(node.target, node.target_indices),
      expressions_.address(node.source, {constant ? ir::cast(offset->type, rest) : offset})};
  if (constant) arguments[1] += " + " + expressions_.exact(constant).at(Level::Product);
  if (node.condition && ir::as_integer(node.condition) != 1) {
    const Text condition = expressions_.exact(node.condition);
    // Nothing is read from an address that is out of range, but its indices may need the condition.
    const auto needs_condition = [](const ir::Expr& index) {
      const ir::Purity purity = ir::purity_of(index);
      return purity.may_fault || purity.is_partial ||
             std::ranges::any_of(ir::effects_of(index).reads,
                                 [](const ir::Buffer& read) { return read->space != ir::Space::Local; });
    };
    if (needs_condition(node.source_indices[0]))
      arguments[1] = fmt::format("{} ? {} : {}", condition.at(Level::Or), arguments[1], names_[node.source]);
    arguments.push_back(condition.text);
  }
  lines_.add_list(fmt::format("{}<{}>(", helpers_.use(Helper::AsyncCopy),
                              node.count * ir::size_in_bytes(node.source->type)),
                  arguments, ");");
}

void Statements::write(const ir::Async& node) {
  helpers_.use(helper_of(node.engine));
  std::vector<ir::Buffer> locals;
  ir::visit_stmts(node.body, [&](const ir::Stmt& stmt) {
    const auto* product = stmt.as<ir::Multiply>();
    if (product == nullptr) return;
    for (const ir::Buffer& buffer : {product->sums.buffer, product->left.buffer}) {
      if (buffer->space == ir::Space::Local && std::ranges::count(locals, buffer) == 0)
        locals.push_back(buffer);
    }
  });
  for (const ir::Buffer& local : locals) pin(local);
  if (node.engine == ir::Engine::Products) lines_.add("sl_begin_products();");
  is_in_async_ = true;
  // No braces stand around it, so its names stay taken.
  write_statements(node.body, /*ends_kernel=*/false);
  is_in_async_ = false;
  lines_.add(fmt::format("sl_commit_{}();", ir::spelling::kEngines[node.engine].word));
}

void Statements::write(const ir::Await& node) {
  helpers_.use(helper_of(node.engine));
  const std::string call =
      fmt::format("sl_await_{}<{}>();", ir::spelling::kEngines[node.engine].word, node.pending);
  lines_.add(node.reason.empty() ? call : call + "  " + comment(node.reason));
  for (const ir::Buffer& local : node.sums) pin(local);
}

}  // namespace sparloom::codegen::cuda
