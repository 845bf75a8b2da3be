#include "passes/graph/wide_updates.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/graph/graph.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// The buffers that are added to or multiplied in a type wider than their own, with the widest such type.
std::map<Buffer, Type> narrow_targets(const Stmt& root) {
  std::map<Buffer, Type> targets;
  visit_stmts(root, [&](const Stmt& stmt) {
    const auto* node = stmt.as<Store>();
    if (node == nullptr || !accumulates(node->op) || node->value->type == node->buffer->type) return;
    Type& widest = targets.try_emplace(node->buffer, node->value->type).first->second;
    if (size_in_bytes(node->value->type) > size_in_bytes(widest)) widest = node->value->type;
  });
  return targets;
}

// Keeps the elements of `narrow` in `wide`. What is read or assigned is still rounded to the narrow type.
Stmt redirect(const Stmt& root, const Buffer& narrow, const Buffer& wide) {
  const Stmt reads = rewrite_exprs(root, [&](const Expr& expr) {
    const auto* node = expr.as<Load>();
    if (node == nullptr || node->buffer != narrow) return expr;
    return cast(narrow->type, load(wide, node->indices, expr->span));
  });
  return rewrite_stmts(reads, [&](const Stmt& stmt) {
    if (const auto* memory = stmt.as<Allocate>(); memory != nullptr && memory->buffer == narrow)
      return allocate(wide, memory->zeroed);
    const auto* node = stmt.as<Store>();
    if (node == nullptr || node->buffer != narrow) return stmt;
    const Expr value =
        cast(wide->type, cast(accumulates(node->op) ? wide->type : compute_type(narrow->type), node->value));
    return make_stmt(Store{wide, node->indices, value, node->op, node->sharing}, stmt->span);
  });
}

Nest conversion(const Buffer& to, const Buffer& from, const Span& span) {
  const Stmt body = for_each_element(to->shape, [&](const std::vector<Expr>& indices) {
    return store(to, indices, cast(to->type, load(from, indices)), span);
  });
  return helper_nest(to->name, body, fmt::format("{} = {}({})", to->name, name_of(to->type), from->name),
                     span);
}

// Gives the nest that rounds the copy back.
Nest use_wide_copy(Nest& nest, const Buffer& narrow, Type type, Module& module) {
  const Buffer& values = elements_of(narrow);
  const std::string name = fmt::format("{}_{}", values->name, name_of(type));
  const Buffer wide_values =
      add_workspace(module.setup, {.name = name, .type = type, .shape = values->shape, .span = narrow->span});
  Buffer wide = wide_values;
  if (values != narrow) {
    const Buffer pattern = pattern_of(narrow);
    wide = make_buffer({.name = name,
                        .type = type,
                        .shape = narrow->shape,
                        .storage = pattern ? Like{pattern} : narrow->storage,
                        .elements = wide_values,
                        .span = narrow->span});
  }
  module.run.emplace_back(conversion(wide_values, values, nest.span));
  nest.body = redirect(nest.body, narrow, wide);
  return conversion(values, wide_values, nest.span);
}

void widen(Nest nest, Module& module) {
  const std::vector<Nest> roundings = use_wide_copies(nest, module);
  // `resolve_scatters` turns other updates into a load and a store. These stay, so they take their cell's
  // type.
  const bool adds_in_place = has_bound_loops(nest.body);
  nest.body = rewrite_stmts(nest.body, [&](const Stmt& stmt) {
    const auto* node = stmt.as<Store>();
    if (node == nullptr || !accumulates(node->op) || (node->buffer->space == Space::Global && !adds_in_place))
      return stmt;
    Store narrowed = *node;
    narrowed.value = cast(compute_type(node->buffer->type), node->value);
    return make_stmt(std::move(narrowed), stmt->span);
  });
  module.run.emplace_back(std::move(nest));
  module.run.insert(module.run.end(), roundings.begin(), roundings.end());
}

}  // namespace

std::vector<Nest> use_wide_copies(Nest& nest, Module& module) {
  std::vector<Nest> roundings;
  for (const auto& [buffer, type] : narrow_targets(nest.body)) {
    // Shared memory is scarce, so it stays as it is declared.
    if (buffer->space == Space::Shared || stores_once_per_cell(nest.body, buffer)) continue;
    if (buffer->space == Space::Global) {
      roundings.push_back(use_wide_copy(nest, buffer, type, module));
    } else {
      BufferNode node = *buffer;
      node.type = type;
      nest.body = redirect(nest.body, buffer, make_buffer(std::move(node)));
    }
  }
  return roundings;
}

void widen_repeated_updates(Module& module) {
  replace_nests(module, [&](Nest nest) { widen(std::move(nest), module); });
}

}  // namespace sparloom::passes
