#include "passes/sparse/windows.h"

#include "ir/build.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Defines `found` as the last position from `begin` whose coordinate is at most `highest`, or else as
// `begin`. The line must not be empty. There is no branch to mispredict.
Stmt halve(const Var& found, const Range& line, const Expr& highest) {
  const Buffer low = make_buffer("low", Type::I64, Space::Local);
  const Buffer count = make_buffer("count", Type::I64, Space::Local);
  const Var half = make_var("half");
  const Var middle = make_var("middle");
  const Expr is_reached = less_equal(wide_load(line.level->coordinates, {ref(middle)}), highest);
  const Stmt step = sequence({let(half, binary(BinaryOp::ShiftRight, load(count), integer(1))),
                              let(middle, load(low) + ref(half)),
                              store(low, {}, select(is_reached, ref(middle), load(low))),
                              store(count, {}, load(count) - ref(half))});
  return sequence({allocate(low), allocate(count), store(low, {}, line.begin),
                   store(count, {}, line.end - line.begin),
                   make_stmt(While{less(integer(1), load(count)), step}), let(found, load(low))});
}

// Defines `found` as the first position whose coordinate is at least `lowest`.
Stmt find_first(const Var& found, const Range& line, const Expr& lowest) {
  const Var sought = make_var("sought");
  const Var near = make_var("near");
  const Expr is_below = less(wide_load(line.level->coordinates, {ref(near)}), ref(sought));
  return sequence({let(sought, lowest), halve(near, line, ref(sought)),
                   let(found, ref(near) + cast(Type::I64, is_below))});
}

}  // namespace

Stmt within_window(const For& loop, const Window& window, const Span& span) {
  const auto& line = std::get<Range>(loop.domain);
  Stmt found;
  if (window.is_one) {
    const Var sought = make_var("sought");
    found = sequence({let(sought, window.lowest, span), halve(loop.var, line, ref(sought)), loop.body});
  } else {
    const Var first = make_var("first");
    const Var past = make_var("past");
    For rest = loop;
    rest.domain = range(ref(first), ref(past));
    found = sequence({window.lowest ? find_first(first, line, window.lowest) : let(first, line.begin),
                      window.beyond ? find_first(past, line, window.beyond) : let(past, line.end),
                      make_stmt(std::move(rest), span)});
  }
  return branch(less(line.begin, line.end), found, {}, span);
}

}  // namespace sparloom::passes
