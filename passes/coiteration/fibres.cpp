#include "passes/coiteration/fibres.h"

#include <bit>

#include "ir/build.h"

namespace sparloom::passes::coiteration {

using namespace ir;

Buffer make_fibres(std::string name, int64_t entries, const Span& span) {
  return make_buffer({.name = std::move(name),
                      .shape = {integer(2 * entries), integer(2 * entries)},
                      .storage = Sparse{.has_values = false, .is_sorted = true},
                      .span = span});
}

Stmt fill_fibres(const Buffer& fibres, const Buffer& list, const std::vector<size_t>& axes,
                 Sources& sources) {
  const Var entry = make_var("entry");
  std::vector<Expr> coordinates;
  coordinates.reserve(axes.size());
  for (const size_t axis : axes) coordinates.push_back(sources.coordinate_of(list, axis, ref(entry)));
  const Store member = {
      fibres, {fibre_at(fibres, coordinates).fixed, ref(entry)}, number(0, fibres->type), StoreOp::Add};
  return loop(entry, range(integer(0), sources.entries_of(list)), LoopKind::Free,
              make_stmt(member, list->span), list->span);
}

Walk fibre_at(const Buffer& fibres, const std::vector<Expr>& coordinates) {
  // Fibonacci hashing: the high bits of a product with 2^64 over the golden ratio.
  constexpr auto kMultiplier = static_cast<int64_t>(0x9E3779B97F4A7C15);
  const auto wrapping = [](BinaryOp op, const Expr& left, const Expr& right) {
    return binary(op, left, right, /*may_wrap=*/true);
  };
  Expr hash = integer(0);
  for (const Expr& coordinate : coordinates) {
    hash = wrapping(BinaryOp::Mul, wrapping(BinaryOp::Add, hash, cast(Type::I64, coordinate)),
                    integer(kMultiplier));
  }
  const int64_t rows = as_integer(fibres->shape[0]).value();
  const Expr high =
      wrapping(BinaryOp::ShiftRight, hash, integer(64 - std::countr_zero(static_cast<uint64_t>(rows))));
  return {fibres, 1, binary(BinaryOp::BitAnd, high, integer(rows - 1))};
}

}  // namespace sparloom::passes::coiteration
