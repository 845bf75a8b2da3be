#include "passes/loops/table_rows.h"

#include <bit>

#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::passes {
namespace {

using namespace ir;

Stmt with_whole_rows(const Stmt& stmt) {
  const auto field_of = [](const Stmt& part) -> const Load* {
    const auto* binding = part.as<Let>();
    if (binding == nullptr) return nullptr;
    const auto* widened = binding->value.as<Cast>();
    const auto* node = (widened != nullptr ? widened->operand : binding->value).as<Load>();
    return node != nullptr && node->buffer->space == Space::Global && node->buffer->strides.empty() &&
                   node->indices.size() == 2
               ? node
               : nullptr;
  };
  if (stmt.as<Block>() == nullptr) return stmt;
  std::vector<Stmt> parts = statements_of(stmt);
  for (size_t at = 0; at < parts.size(); ++at) {
    const Load* start = field_of(parts[at]);
    if (start == nullptr) continue;
    const Load first = *start;
    const auto count = static_cast<size_t>(as_integer(first.buffer->shape[1]).value_or(0));
    bool whole = count > 1 && std::has_single_bit(count) &&
                 count * size_in_bytes(first.buffer->type) <= static_cast<size_t>(first.buffer->alignment) &&
                 at + count <= parts.size();
    for (size_t field = 0; whole && field < count; ++field) {
      const Load* next = field_of(parts[at + field]);
      whole = next != nullptr && next->buffer == first.buffer &&
              same_exprs(next->indices, {first.indices[0], integer(static_cast<int64_t>(field))});
    }
    if (!whole) continue;
    const Buffer row = make_buffer({.name = first.buffer->name + "_row",
                                    .type = first.buffer->type,
                                    .space = Space::Local,
                                    .shape = {first.buffer->shape[1]},
                                    .values = first.buffer->values});
    for (size_t field = 0; field < count; ++field) {
      const Var var = parts[at + field].as<Let>()->var;
      parts[at + field] = let(var, cast(var->type, load(row, {integer(static_cast<int64_t>(field))})));
    }
    parts[at] =
        sequence({allocate(row),
                  make_stmt(Copy{row, {integer(0)}, first.buffer, first.indices, static_cast<int>(count)}),
                  parts[at]});
  }
  return sequence(parts);
}

}  // namespace

Stmt load_rows_at_once(const Stmt& root) { return rewrite_stmts(root, with_whole_rows); }

}  // namespace sparloom::passes
