#include <algorithm>

#include "ir/build.h"
#include "ir/tiles.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/places.h"
#include "passes/loops/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A stride of a buffer with small offsets: a product of sizes, each part of which fits.
Expr narrow_stride(const Expr& stride) {
  const auto* product = stride.as<Binary>();
  if (product == nullptr || product->op != BinaryOp::Mul) return cast(Type::I32, stride);
  return narrow_stride(product->left) * narrow_stride(product->right);
}

// The place in its line of an element of a swizzled buffer.
Expr swizzled(const Buffer& buffer, const Expr& line, const Expr& place) {
  const Type type = place->type;
  // Lines that are a whole pattern apart share the arithmetic.
  Linear within = linear_form(line);
  std::erase_if(within.terms, [](const Linear::Term& term) {
    return term.factor > 0 && term.factor % kSwizzledLines == 0;
  });
  const bool is_simple =
      !within.overflowed && within.constant == 0 && within.terms.size() == 1 && within.terms[0].factor == 1;
  const Expr turn = cast(type, is_simple ? within.terms[0].atom : line) /
                    integer(kLongestLineBytes / buffer->swizzle, type) %
                    integer(buffer->swizzle / kSwizzleBytes, type);
  return binary(BinaryOp::BitXor, place, turn * integer(kSwizzleBytes / size_in_bytes(buffer->type), type));
}

// The x of the indices x / n and x % n, where n is the second one's constant extent. Otherwise null.
Expr joined(const Expr& first, const Expr& second, const Expr& extent) {
  const auto divided_by = [&](const Expr& index, BinaryOp op) {
    const auto* node = index.as<Binary>();
    return node != nullptr && node->op == op && as_integer(extent) &&
                   as_integer(node->right) == as_integer(extent)
               ? node->left
               : Expr();
  };
  const Expr whole = divided_by(first, BinaryOp::Div);
  const Expr same = divided_by(second, BinaryOp::Mod);
  return whole && same && same_expr(whole, same) ? whole : Expr();
}

std::vector<Expr> offset_of(const Buffer& buffer, const std::vector<Expr>& indices, bool in_range = true) {
  const bool small = in_range && has_small_offsets(buffer) &&
                     std::ranges::all_of(indices, [](const Expr& index) { return index->type == Type::I32; });
  const Type type = small ? Type::I32 : Type::I64;
  const std::vector<Expr> strides = strides_of(buffer);
  Expr offset = integer(0, type);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    Expr index = indices[axis];
    if (const Expr whole = buffer->strides.empty() && axis + 1 < indices.size()
                               ? joined(index, indices[axis + 1], buffer->shape[axis + 1])
                               : Expr()) {
      index = whole;
      ++axis;
    }
    offset = offset + cast(type, index) * (small ? narrow_stride(strides[axis]) : cast(type, strides[axis]));
  }
  return {offset};
}

std::vector<Expr> stored_offset(const Buffer& buffer, const std::vector<Expr>& indices,
                                bool in_range = true) {
  if (buffer->swizzle == 0) return offset_of(buffer, indices, in_range);
  std::vector<Expr> stored = indices;
  stored.back() = swizzled(buffer, indices[indices.size() - 2], indices.back());
  return offset_of(buffer, stored, in_range);
}

}  // namespace

Launch flatten_accesses(Launch launch) {
  launch.body = rewrite_exprs(launch.body, [](const Expr& expr) {
    const auto* node = expr.as<Load>();
    return node != nullptr ? load(node->buffer, stored_offset(node->buffer, node->indices), expr->span)
                           : expr;
  });
  launch.body = rewrite_stmts(launch.body, [](const Stmt& stmt) {
    return with_places_changed(stmt, [&](const Buffer& buffer, std::vector<Expr>& indices) {
      // Tensor cores swizzle for themselves.
      indices = stmt.as<Multiply>() != nullptr
                    ? offset_of(buffer, indices)
                    : stored_offset(buffer, indices, stmt.as<Prefetch>() == nullptr);
    });
  });
  return launch;
}

}  // namespace sparloom::passes
