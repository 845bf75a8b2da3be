#include "passes/gradient/narrowing.h"

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/gradient/variables.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

// The frames that must stay outside. One that may fault keeps there all that may have prevented it.
std::vector<bool> needed_frames(const Context& context, std::set<Var> needed) {
  std::vector<bool> is_needed(context.size());
  bool is_pinned = false;
  for (size_t at = context.size(); at-- > 0;) {
    const Frame& frame = context[at];
    is_needed[at] =
        (frame.var && needed.contains(frame.var)) || (is_pinned && !is_rectangular(frame, context));
    if (!is_needed[at]) continue;
    needed.merge(vars_used_by(frame));
    is_pinned = is_pinned || may_fault_in(frame, context);
  }
  return is_needed;
}

Context with_walks_turned(Context context, const std::set<Var>& needed) {
  for (size_t at = 0; at < context.size(); ++at) {
    const auto* walk = context[at].var ? std::get_if<Walk>(&context[at].domain) : nullptr;
    const Frame* lines = walk != nullptr ? loop_of(context, as_var(walk->fixed)) : nullptr;
    if (lines == nullptr || !covers(lines->domain, walk->pattern->shape[walk->fixed_axis()])) continue;
    const Frame across = {context[at].var, range(integer(0), walk->pattern->shape[walk->axis])};
    const Frame along = {lines->var, Walk{walk->pattern, walk->fixed_axis(), ref(across.var)}};
    const auto place = lines - context.data();
    Context turned = context;
    turned.erase(turned.begin() + static_cast<ptrdiff_t>(at));
    turned[place] = along;
    turned.insert(turned.begin() + place, across);
    const std::vector<bool> is_needed = needed_frames(turned, needed);
    if (is_needed[place] && !is_needed[place + 1]) context = std::move(turned);
  }
  return context;
}

// Whether the frame is the reduction's own loop or filter, but for the name of its variable.
bool is_repeated_by(const Expr& reduce, const Frame& frame, const Context& context) {
  const auto* own = reduce.as<Reduce>();
  if (own == nullptr || own->empty) return false;
  if (frame.var) return same_domain(frame.domain, own->domain);
  return own->filter && std::ranges::any_of(context, [&](const Frame& outer) {
           return outer.var && same_domain(outer.domain, own->domain) &&
                  same_expr(substitute(own->filter, {{own->var, ref(outer.var)}}), frame.condition);
         });
}

}  // namespace

Parted part_rectangular(const Context& context, const Expr& expr) {
  std::set<Var> needed = free_vars(expr);
  for (const Frame& frame : context) needed.merge(vars_used_by(frame));
  Parted parted;
  for (const Frame& frame : context)
    (is_rectangular(frame, context) && !needed.contains(frame.var) ? parted.inner : parted.outer)
        .push_back(frame);
  return parted;
}

Parted part_fully(const Context& context, const Expr& expr) {
  const std::set<Var> needed = free_vars(expr);
  const Context turned = with_walks_turned(context, needed);
  const std::vector<bool> is_needed = needed_frames(turned, needed);
  Parted parted;
  const auto can_leave = [&](const Frame& test) {
    const auto is_inner = [&](const Var& var) { return loop_of(parted.inner, var) != nullptr; };
    const auto is_whole = [&](const Frame& frame) { return is_rectangular(frame, turned); };
    return std::ranges::none_of(vars_used_by(test), is_inner) &&
           (std::ranges::all_of(parted.inner, is_whole) || !may_fault_in(test, turned));
  };
  for (size_t at = 0; at < turned.size(); ++at) {
    const Frame& frame = turned[at];
    (is_needed[at] || (!frame.var && can_leave(frame)) ? parted.outer : parted.inner).push_back(frame);
  }
  return parted;
}

Context where_visited(const Parted& parted, const Expr& reduce) {
  Context whole = parted.outer;
  whole.insert(whole.end(), parted.inner.begin(), parted.inner.end());
  Context deciding;
  std::set<Var> used;
  for (const Frame& frame : std::views::reverse(parted.inner)) {
    if ((is_rectangular(frame, whole) || is_repeated_by(reduce, frame, whole)) && !used.contains(frame.var))
      continue;
    deciding.push_back(frame);
    used.merge(vars_used_by(frame));
  }
  std::ranges::reverse(deciding);
  if (deciding.empty()) return parted.outer;
  if (deciding.size() == 1 && !deciding[0].var) return with_condition(parted.outer, deciding[0].condition);
  return with_condition(parted.outer, less(integer(0), count_of(deciding)));
}

}  // namespace sparloom::passes::gradient
