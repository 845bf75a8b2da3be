#include "ir/effects.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::ir {
namespace {

void add_access(const Expr& expr, std::vector<Access>& accesses) {
  if (const auto* load = expr.as<Load>()) accesses.push_back({load->buffer, load->indices, true, false});
}

void add_accesses(const Stmt& stmt, std::vector<Access>& accesses) {
  match(
      stmt, [](const Let&) {}, [](const Allocate&) {}, [](const Prefetch&) {}, [](const For&) {},
      [](const While&) {}, [](const If&) {}, [](const Block&) {}, [](const Barrier&) {}, [](const Async&) {},
      [](const Await&) {},
      [&](const Multiply& product) {
        for (const Tile* tile : {&product.left, &product.right, &product.sums})
          accesses.push_back({tile->buffer, tile->indices, true, tile == &product.sums});
      },
      [&](const Store& store) {
        accesses.push_back({store.buffer, store.indices, store.op != StoreOp::Assign, true});
      },
      [&](const Copy& copy) {
        accesses.push_back({copy.source, copy.source_indices, true, false});
        accesses.push_back({copy.target, copy.target_indices, copy.sharing == Sharing::Atomic, true});
      },
      [&](const FetchAdd& fetch) {
        accesses.push_back({fetch.counter, fetch.indices, true, true});
        accesses.push_back({fetch.target, fetch.target_indices, false, true});
      },
      [&](const Arrive& arrive) { accesses.push_back({arrive.counter, arrive.indices, true, true}); });
}

void add_purity(const Expr& expr, Purity& purity) {
  match(
      expr, [](const IntConst&) {}, [](const FloatConst&) {}, [](const VarRef&) {}, [](const Unary&) {},
      [](const Cast&) {}, [](const Select&) {}, [](const Reduce&) {},
      [&](const Binary& node) {
        if (is_integer(expr->type) && (is_division(node.op) || is_shift(node.op)) &&
            as_integer(node.right).value_or(0) <= 0)
          purity.is_partial = true;
      },
      [&](const Load& node) {
        purity.loads = true;
        if (node.buffer->space != Space::Local || !node.buffer->shape.empty()) purity.loads_elements = true;
      },
      [&](const Check&) { purity.may_fault = true; }, [&](const Shuffle&) { purity.collective = true; },
      [&](const Vote&) { purity.collective = true; });
}

Effects effects_in(const std::vector<Access>& accesses) {
  Effects effects;
  for (const Access& access : accesses) {
    if (access.reads) effects.reads.insert(access.buffer);
    if (access.writes) effects.writes.insert(access.buffer);
  }
  return effects;
}

}  // namespace

std::vector<Access> accesses_of(const Expr& root) {
  std::vector<Access> accesses;
  visit_exprs(root, [&](const Expr& expr) { add_access(expr, accesses); });
  return accesses;
}

std::vector<Access> accesses_of(const Stmt& root) {
  std::vector<Access> accesses;
  visit_exprs(root, [&](const Expr& expr) { add_access(expr, accesses); });
  visit_stmts(root, [&](const Stmt& stmt) { add_accesses(stmt, accesses); });
  return accesses;
}

Purity purity_of(const Expr& root) {
  Purity purity;
  visit_exprs(root, [&](const Expr& expr) { add_purity(expr, purity); });
  return purity;
}

Purity purity_of(const Stmt& root) {
  Purity purity;
  visit_stmts(root, [&](const Stmt& stmt) {
    purity.collective = purity.collective || stmt.as<Barrier>() != nullptr || stmt.as<Multiply>() != nullptr;
  });
  visit_exprs(root, [&](const Expr& expr) { add_purity(expr, purity); });
  return purity;
}

Effects effects_of(const Expr& root) { return effects_in(accesses_of(root)); }
Effects effects_of(const Stmt& root) { return effects_in(accesses_of(root)); }

bool loads_any(const Expr& root, const std::set<Buffer>& buffers) {
  return std::ranges::any_of(accesses_of(root),
                             [&](const Access& read) { return buffers.contains(read.buffer); });
}

}  // namespace sparloom::ir
