// Whether the iterations of a loop touch different cells.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/simplify.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// Decides whether an index takes different values in different iterations of one loop.
class IndexTest {
 public:
  IndexTest(const For& tested, const Ranges& ranges)
      : loop_(tested), ranges_(ranges), written_(effects_of(tested.body).writes) {
    constexpr size_t kMostInlinedLets = 16;
    const std::set<Var> outer = free_vars(tested.body);
    visit_exprs(tested.body, [&](const Expr& expr) {
      if (const Var var = as_var(expr); var && !outer.contains(var)) inner_.insert(var);
    });
    visit_stmts(tested.body, [&](const Stmt& stmt) {
      const auto* binding = stmt.as<Let>();
      if (binding != nullptr && is_integer(binding->var->type) && !contains_expr<Load>(binding->value) &&
          lets_.size() < kMostInlinedLets) {
        lets_[binding->var] = plain(binding->value);
      }
    });
  }

  // Without its checks, and with the lets of the loop inlined.
  Expr plain(const Expr& index) const { return substitute(rewrite_exprs(index, without_check), lets_); }

  // A walk may meet one coordinate twice, but never one entry.
  bool is_own_entry(const Access& access, const Walk& walk) const {
    return pattern_of(access.buffer) == walk.pattern &&
           as_var(plain(access.indices[walk.axis])) == loop_.var &&
           same_expr(plain(access.indices[walk.fixed_axis()]), plain(walk.fixed));
  }

  bool distinguishes(const Expr& index) const {
    if (std::holds_alternative<Walk>(loop_.domain)) return false;
    if (as_var(index) == loop_.var) return true;
    const Linear form = linear_form(simplify(index, ranges_));
    Expr stride;
    Linear rest;
    for (const Linear::Term& term : form.terms) {
      if (uses(term.atom, loop_.var)) {
        if (stride || !stride_in(term.atom)) return false;
        stride = stride_in(term.atom) * std::abs(term.factor);
      } else if (!is_invariant(term.atom)) {
        rest.terms.push_back(term);
      }
    }
    if (!stride || form.overflowed) return false;
    const Expr offset = rest.to_expr();
    const int64_t lowest = ranges_.interval(offset).low;
    return lowest > range_of(Type::I32).low && ranges_.proves_less(offset, stride + lowest);
  }

  // Whether two indices differ in any two iterations, as 2 * i and 2 * i + 1 do.
  bool never_meet(const Expr& first, const Expr& second) const {
    Linear difference;
    int64_t spacing = 0;
    for (const auto& [index, sign] : {std::pair(first, 1), std::pair(second, -1)}) {
      Linear form = linear_form(simplify(index, ranges_));
      std::erase_if(form.terms, [&](const Linear::Term& term) {
        if (!is_invariant(term.atom)) spacing = std::gcd(spacing, term.factor);
        return !is_invariant(term.atom);
      });
      difference.add(form, sign);
      if (form.overflowed || difference.overflowed) return false;
    }
    for (const Linear::Term& term : difference.terms) spacing = std::gcd(spacing, term.factor);
    return (spacing == 0 ? difference.constant : difference.constant % spacing) != 0;
  }

  // Whether two accesses touch different cells when they are in different iterations.
  bool keeps_apart(const Access& first, const Access& second) const {
    const auto* walk = std::get_if<Walk>(&loop_.domain);
    if (walk != nullptr && is_own_entry(first, *walk) && is_own_entry(second, *walk)) return true;
    for (size_t axis = 0; axis < first.indices.size(); ++axis) {
      const Expr ours = plain(first.indices[axis]);
      const Expr theirs = plain(second.indices[axis]);
      if (same_expr(ours, theirs) ? distinguishes(ours) : never_meet(ours, theirs)) return true;
    }
    return false;
  }

 private:
  bool is_invariant(const Expr& expr) const {
    return !uses(expr, loop_.var) && !uses_any(expr, inner_) && !loads_any(expr, written_);
  }

  // What `atom` multiplies the loop's variable by, or null.
  Expr stride_in(const Expr& atom) const {
    if (as_var(atom) == loop_.var) return integer(1);
    const auto* product = atom.as<Binary>();
    if (product == nullptr || product->op != BinaryOp::Mul || product->may_wrap) return {};
    if (as_var(product->left) == loop_.var && is_invariant(product->right)) return product->right;
    return as_var(product->right) == loop_.var && is_invariant(product->left) ? product->left : Expr();
  }

  const For& loop_;
  const Ranges& ranges_;
  std::set<Buffer> written_;
  std::set<Var> inner_;
  std::map<Var, Expr> lets_;
};

}  // namespace

bool has_independent_iterations(const For& loop, const Ranges& ranges) {
  const Effects effects = effects_of(loop.body);
  if (purity_of(loop.body).collective) return false;
  const std::set<Buffer> private_buffers = allocated_in(loop.body);
  std::map<Buffer, std::vector<Access>> accesses;
  for (const Access& access : accesses_of(loop.body)) {
    if (!effects.writes.contains(access.buffer) || private_buffers.contains(access.buffer)) continue;
    std::vector<Access>& known = accesses[access.buffer];
    const auto covers_it = [&](const Access& other) {
      return (other.writes || !access.writes) && std::ranges::equal(other.indices, access.indices, same_expr);
    };
    if (std::ranges::none_of(known, covers_it)) known.push_back(access);
  }

  const IndexTest test(loop, ranges);
  for (const auto& [buffer, all] : accesses) {
    for (const Access& write : all | std::views::filter(&Access::writes)) {
      if (!std::ranges::all_of(all, [&](const Access& other) { return test.keeps_apart(write, other); }))
        return false;
    }
  }
  return true;
}

bool never_meet(const Access& first, const Access& second, const For& loop, const Ranges& ranges) {
  const IndexTest test(loop, ranges);
  for (size_t axis = 0; axis < first.indices.size(); ++axis) {
    if (test.never_meet(test.plain(first.indices[axis]), test.plain(second.indices[axis]))) return true;
  }
  return false;
}

bool stores_once_per_cell(const Stmt& root, const Buffer& buffer) {
  const Stmt stores_alone = rewrite_stmts(root, [&](const Stmt& stmt) {
    const auto* node = stmt.as<Store>();
    if (node != nullptr && node->buffer == buffer)
      return store(buffer, node->indices, number(0, buffer->type));
    if (const auto* repeated = stmt.as<While>())
      return loop(make_var("turn"), range(integer(0), integer(2)), LoopKind::Serial, repeated->body);
    const bool is_other_effect =
        node != nullptr || stmt.as<Barrier>() != nullptr || stmt.as<FetchAdd>() != nullptr;
    return is_other_effect ? sequence({}) : stmt;
  });
  const Ranges ranges = ranges_within(root);
  bool once = true;
  visit_stmts(stores_alone, [&](const Stmt& stmt) {
    once = once && (stmt.as<For>() == nullptr || has_independent_iterations(*stmt.as<For>(), ranges));
  });
  return once;
}

}  // namespace sparloom::passes
