#include "passes/tiles/work.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/tiles.h"
#include "ir/traverse.h"
#include "passes/analysis/estimates.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/places.h"
#include "passes/analysis/simplify.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes::tiles {
namespace {

using namespace ir;

constexpr int64_t kLongestScore = 256;

bool never_falls(const Expr& expr, const Var& var) {
  if (const auto form = affine_in(expr, var)) return form->factor >= 0;
  const auto* node = expr.as<Binary>();
  if (node == nullptr) return false;
  if (node->op == BinaryOp::Min || node->op == BinaryOp::Max ||
      (node->op == BinaryOp::Add && !node->may_wrap))
    return never_falls(node->left, var) && never_falls(node->right, var);
  const bool scales = node->op == BinaryOp::Div || (node->op == BinaryOp::Mul && !node->may_wrap);
  return scales && as_integer(node->right).value_or(0) > 0 && never_falls(node->left, var);
}

// What a factor widens, or itself.
Expr narrowest(const Expr& factor) {
  if (const auto masked = as_masked(factor)) {
    const Expr value = narrowest(masked->value);
    return select(masked->mask, value, number(0, value->type));
  }
  const auto* conversion = factor.as<Cast>();
  const bool widens = conversion != nullptr && sum_type(conversion->operand->type) == factor->type;
  return widens ? conversion->operand : factor;
}

std::vector<Factor> any_factors_of(const Expr& term) {
  if (is_float(term->type)) return factors_of(term);
  const auto* node = term.as<Binary>();
  if (node == nullptr || node->op != BinaryOp::Mul) return {{term}};
  return {{node->left}, {node->right}};
}

std::string name_for(const Expr& value) {
  std::string name;
  visit_exprs(value, [&](const Expr& expr) {
    if (name.empty() && expr.as<Load>() != nullptr) name = expr.as<Load>()->buffer->name;
  });
  return name.empty() ? "weights" : name;
}

class Finder {
 public:
  Finder(const WorkRequest& request, Ranges ranges)
      : request_(request),
        row_(request.row),
        column_(request.column),
        ranges_(std::move(ranges)),
        work_{read_folds(request.root, row_, column_, ranges_)} {
    unify_folds();
    guards_ = work_.body.guards;
    for (const Guard& guard : guards_) require_one_sided(guard.condition);
    for (Fold& fold : work_.folds) widen(fold);
    bool is_settled = guards_.size() == work_.body.guards.size();
    for (const Expr& filter : work_.body.folded[0].filters) {
      is_settled = is_settled && !uses_any(filter, fold_vars_);
      if (is_settled) work_.point_filters.push_back({filter});
      require_one_sided(filter);
      guards_.push_back({filter});
      work_.redoes = work_.redoes || uses_any(filter, {row_, column_});
    }
    for (const Folded& folded : work_.body.folded) add(folded);
    if (work_.products.empty()) refuse("no sum multiplies an operand along each of the two loops");
    if (!work_.scores.empty()) finish_chain();
    work_.redoes = (work_.redoes || work_.body.wants_finite) && is_float(work_.type);
  }

  Work finish() && { return std::move(work_); }

 private:
  // ---- Folds

  void unify_folds() {
    const Folded& first = work_.body.folded[0];
    work_.folds = first.folds;
    for (const Fold& fold : first.folds) {
      fold_vars_.insert(fold.var);
      ranges_.define(fold.var, range(fold.begin, fold.end));
    }
    for (Folded& folded : work_.body.folded) {
      std::map<Var, Expr> renamed;
      bool is_alike = folded.folds.size() == first.folds.size();
      for (size_t at = 0; is_alike && at < first.folds.size(); ++at) {
        is_alike = same_expr(substitute(folded.folds[at].begin, renamed), first.folds[at].begin) &&
                   same_expr(substitute(folded.folds[at].end, renamed), first.folds[at].end);
        renamed[folded.folds[at].var] = ref(first.folds[at].var);
      }
      for (Expr& filter : folded.filters) filter = substitute(filter, renamed);
      if (!is_alike || !same_exprs(folded.filters, first.filters))
        refuse("its reductions must all run over the same terms");
      folded.term = substitute(folded.term, renamed);
      results_.insert(folded.result);
    }
  }

  void require_one_sided(const Expr& condition) const {
    if ((uses(condition, row_) && uses(condition, column_)) || contains_expr<Reduce>(condition) ||
        uses_any(condition, results_))
      refuse("a condition depends on both loops, or on a reduction");
  }

  // The last point of the tile along an axis that its tail guards let through.
  Expr last_along(const Var& axis) const {
    Expr last = integer((axis == row_ ? request_.rows : request_.columns) - 1);
    for (const Guard& guard : work_.body.guards) {
      const auto bound = upper_bound_on(axis, guard.condition);
      if (guard.is_tail && bound && bound->position.factor == 1)
        last = minimum(last, bound->limit - bound->position.base - 1);
    }
    return last;
  }

  // A bound that rises along an axis becomes a guard, within the bounds of the whole tile.
  void widen(Fold& fold) {
    const bool is_first =
        &fold == work_.folds.data() && std::ranges::all_of(work_.body.guards, &Guard::is_tail);
    for (const Expr& bound : {fold.begin, fold.end}) {
      require_one_sided(bound);
      if (uses_any(bound, fold_vars_) || (!is_first && !purity_of(bound).may_speculate()))
        refuse(fmt::format("the bounds of '{}' must be known before the tile starts", fold.var->name));
    }
    if (!uses_any(fold.begin, {row_, column_}) && !uses_any(fold.end, {row_, column_})) return;
    // The guards may have checked the bounds in place of each index, unless the range is empty.
    const auto* first = fold.begin.as<Select>();
    const auto* last = fold.end.as<Select>();
    const bool is_checked = first != nullptr && last != nullptr &&
                            same_expr(first->condition, last->condition) &&
                            same_expr(first->if_false, last->if_false);
    std::array bounds = {is_checked ? first->if_true : fold.begin, is_checked ? last->if_true : fold.end};
    if (is_checked &&
        !same_expr(first->condition, simplify(less(unchecked(bounds[0]), unchecked(bounds[1])), ranges_)))
      refuse(fmt::format("the bounds of '{}' differ within a tile", fold.var->name));
    for (Expr& bound : bounds) {
      if (!uses_any(bound, {row_, column_})) continue;
      const Var& axis = uses(bound, row_) ? row_ : column_;
      const Expr plain = unchecked(bound);
      if (!never_falls(plain, axis))
        refuse(fmt::format("the bounds of '{}' differ within a tile", fold.var->name));
      const bool is_begin = &bound == bounds.data();
      widened_.push_back(is_begin ? less_equal(plain, ref(fold.var)) : less(ref(fold.var), plain));
      guards_.push_back({widened_.back()});
      bound = substitute(bound, {{axis, is_begin ? integer(0) : last_along(axis)}});
    }
    const Expr has_terms = is_checked ? less(unchecked(bounds[0]), unchecked(bounds[1])) : boolean(true);
    fold = {fold.var, select(has_terms, bounds[0], integer(0)), select(has_terms, bounds[1], integer(0))};
    work_.redoes = true;
  }

  Expr unchecked(const Expr& root) const { return simplify(rewrite_exprs(root, without_check), ranges_); }

  // ---- Operands

  // Has the operand test the indices that only a guard of the other side kept in range.
  void keep_in_range(const Expr& root, bool may_check, std::vector<Guard>& guards) {
    const auto require = [&](const Expr& condition) {
      const Ranges::Assumption known(ranges_, all_hold(guards));
      if (as_integer(simplify(condition, ranges_)) != 1) guards.push_back({condition});
    };
    rewrite_exprs(root, [&](const Expr& expr) {
      const Purity purity = purity_of(expr);
      if ((is_lazy(expr) && purity.loads) || (purity.may_fault && !may_check) || purity.is_partial)
        refuse(fmt::format("'{}' may be read only under a condition on the other operand", name_for(root)));
      const auto* read = expr.as<Load>();
      for (size_t axis = 0; read != nullptr && axis < read->indices.size(); ++axis) {
        if (may_fault(read->indices[axis])) continue;
        const Expr index = cast(Type::I64, read->indices[axis]);
        require(less_equal(integer(0), index));
        require(less(index, read->buffer->shape[axis]));
      }
      return expr;
    });
  }

  // With the guards that use none of `others`. `is_chosen` says that it stands in an arm of a select.
  Operand operand_of(const Expr& value, const std::set<Var>& others, bool is_chosen = false) {
    Operand operand = {name_for(value), value};
    bool lacks_guard = false;
    bool may_check = true;  // every step within widened bounds is some point's
    for (const Guard& guard : guards_) {
      if (!uses_any(guard.condition, others)) {
        if (lacks_guard) keep_in_range(guard.condition, may_check, operand.guards);
        operand.guards.push_back(guard);
      } else if (!guard.is_tail) {
        lacks_guard = true;
        may_check = may_check && std::ranges::any_of(widened_, [&](const Expr& bound) {
                      return bound.same_as(guard.condition);
                    });
      }
    }
    const auto keep_safe = [&](const Expr& part) {
      if (lacks_guard || is_chosen) keep_in_range(part, may_check && !is_chosen, operand.guards);
    };
    // A mask that holds for whole lines of a tile is a guard of the copies.
    if (const auto masked = as_masked(value);
        masked && masked->value.as<Load>() != nullptr &&
        !(uses(masked->mask, work_.folds.back().var) && uses_any(masked->mask, {row_, column_}))) {
      for (const Expr& part : conjuncts_of(masked->mask)) {
        keep_safe(part);
        operand.guards.push_back({part});
      }
      operand.value = masked->value;
    }
    keep_safe(operand.value);
    return operand;
  }

  static size_t place_among(std::vector<Operand>& operands, const Operand& operand) {
    const auto same = std::ranges::find_if(operands, [&](const Operand& other) {
      return same_expr(other.value, operand.value) &&
             same_expr(all_hold(other.guards), all_hold(operand.guards));
    });
    if (same != operands.end()) return same - operands.begin();
    operands.push_back(operand);
    return operands.size() - 1;
  }

  struct Sides {
    Expr left, right;
    std::vector<Factor> scale;
  };

  // The right takes the factors that use any of `across`, which must not use the row.
  Sides sides_of(const Expr& term, const std::set<Var>& folded, const std::set<Var>& across) {
    Sides sides;
    std::array<std::vector<Factor>, 2> factors;
    for (const Factor& factor : any_factors_of(term)) {
      if (!uses_any(factor.value, folded)) {
        sides.scale.push_back(factor);
      } else {
        factors[uses_any(factor.value, across) ? 1 : 0].push_back(factor);
      }
    }
    if (factors[0].empty() || factors[1].empty() ||
        contains_expr<Reduce>(multiply({}, sides.scale, term->type)))
      refuse("a term must be a product of an operand along each of the two loops");
    sides.left = multiply({}, factors[0], term->type);
    sides.right = multiply({}, factors[1], term->type);
    if (uses(sides.right, row_) || contains_expr<Reduce>(sides.right) || uses_any(sides.right, results_))
      refuse("an operand changes along both loops");
    choose_type(sides);
    return sides;
  }

  void choose_type(Sides& sides) {
    const Type whole = sides.left->type;
    if (!is_float(whole) && !sides.scale.empty()) refuse("an integer term must have just two factors");
    const Type narrow = narrowest(sides.left)->type;
    if (request_.on_tensor_cores && narrow != whole && narrow == narrowest(sides.right)->type) {
      sides.left = narrowest(sides.left);
      sides.right = narrowest(sides.right);
    } else if (request_.on_tensor_cores && (whole != Type::F32 || !request_.tf32)) {
      refuse(
          "tensor cores multiply two operands of f16, of bf16 or of i8, and f32 only with the option tf32");
    } else if (!is_float(whole)) {
      refuse("threads multiply only tiles of floats");
    }
    if (type_ && type_ != sides.left->type) refuse("its products must all have operands of one type");
    work_.type = *(type_ = sides.left->type);
  }

  // An empty sum is 0 whatever its factor. A point knows whether it is empty only if no guard differs by
  // term.
  void check_scale(const std::vector<Factor>& scale) const {
    const bool is_filtered = guards_.size() > work_.body.guards.size() + work_.point_filters.size();
    for (const Factor& factor : scale) {
      if (is_filtered && sign_of(factor.value) == 0 &&
          (may_fault(factor.value) || !uses_any(factor.value, results_)))
        refuse("a factor that the reduction does not change must stand outside it");
    }
  }

  // ---- Results

  void add(const Folded& folded) {
    if (folded.op == ReduceOp::Max && !work_.peak && !uses(folded.term, column_) &&
        !uses_any(folded.term, results_)) {
      work_.peak = {folded.result, with_scores(folded.term), make_var("weight", folded.term->type)};
      return;
    }
    if (folded.op != ReduceOp::Sum)
      refuse("its reductions must be sums, and at most one maximum along a row");
    std::vector<Factor> scale;
    const Expr term = with_weight(with_scores(in_32_bits(folded.term)), scale);
    std::set<Var> changing = fold_vars_;
    for (const Score& score : work_.scores) changing.insert(score.value);
    if (work_.peak) changing.insert(work_.peak->weight);
    if (!uses(term, column_)) {
      work_.row_sums.push_back({folded.result, term, scale});
      return check_scale(scale);
    }
    const Sides sides = sides_of(term, changing, {column_});
    scale.insert(scale.end(), sides.scale.begin(), sides.scale.end());
    check_scale(scale);
    for (const Score& score : work_.scores) {
      if (uses(sides.right, score.value)) refuse("an operand changes along both loops");
    }
    const Operand left =
        work_.scores.empty() ? operand_of(sides.left, {column_}) : Operand{"weights", sides.left};
    work_.products.push_back({folded.result, place_among(work_.lefts, left),
                              place_among(work_.rights, operand_of(sides.right, {row_})), scale});
  }

  // Integers are summed in 64 bits, but so few products of bytes fit the 32 of tensor cores.
  Expr in_32_bits(const Expr& term) const {
    constexpr double kMostTerms = (1 << 17) - 1;
    if (term->type != Type::I64 || term.as<Cast>() == nullptr) return term;
    double terms = 1;
    for (const Fold& fold : work_.folds)
      terms *= static_cast<double>(ranges_.interval(trip_count(range(fold.begin, fold.end))).high);
    if (terms > kMostTerms) refuse("a sum of so many products might not fit in 32 bits");
    return term.as<Cast>()->operand;
  }

  // With a variable for each sum inside.
  Expr with_scores(const Expr& expr, bool is_chosen = false) {
    const auto* node = expr.as<Reduce>();
    if (node == nullptr)
      return map_children(expr,
                          [&](const Expr& child) { return with_scores(child, is_chosen || is_lazy(expr)); });
    for (const auto& [known, value] : scores_) {
      if (same_expr(known, expr)) return value;
    }
    const auto& bounds = std::get<Range>(node->domain);
    if (node->op != ReduceOp::Sum || node->filter || uses(expr, column_) ||
        contains_expr<Reduce>(node->value) || as_integer(bounds.begin) != 0 || !is_static(bounds.end))
      refuse("a reduction inside a term must be a plain sum of products, the same for every column");
    ranges_.define(node->var, bounds);
    const Sides sides = sides_of(node->value, {node->var}, fold_vars_);
    // A variant serves sizes up to its estimate at full speed.
    const int64_t most = ranges_.interval(bounds.end).high;
    const int64_t longest = most <= kLongestScore ? most : estimate(bounds.end);
    if (longest > kLongestScore)
      refuse(fmt::format("a sum inside a term may have {} terms at most", kLongestScore));
    std::set<Var> not_of_rows = fold_vars_;
    not_of_rows.insert(column_);
    work_.scores.push_back({make_var("score", expr->type),
                            {node->var, bounds.begin, bounds.end},
                            longest,
                            operand_of(sides.left, not_of_rows, is_chosen),
                            operand_of(sides.right, {row_, column_}, is_chosen)});
    return scores_.emplace_back(expr, multiply(ref(work_.scores.back().value), sides.scale, expr->type))
        .second;
  }

  // Puts the peak's weight for its exponential, and moves the factors that use other results to `scale`.
  Expr with_weight(const Expr& term, std::vector<Factor>& scale) {
    if (!uses_any(term, results_)) return term;
    int weights = 0;
    Expr result = weighted(term, scale, weights);
    if (weights > 1) refuse("a term may have one exponential of the maximum");
    return result;
  }

  Expr weighted(const Expr& term, std::vector<Factor>& scale, int& weights) {
    if (const auto* conversion = term.as<Cast>();
        conversion != nullptr && is_float(conversion->operand->type))
      return cast(term->type, weighted(conversion->operand, scale, weights));
    if (const auto* choice = term.as<Select>(); choice != nullptr && !uses_any(choice->condition, results_) &&
                                                same_expr(choice->if_false, number(0, term->type))) {
      // A factor that was moved out would also scale the zeros, and it may be infinite.
      std::vector<Factor> moved;
      const Expr chosen = weighted(choice->if_true, moved, weights);
      if (moved.empty()) return select(choice->condition, chosen, choice->if_false);
    }
    std::vector<Factor> kept;
    for (const Factor& factor : factors_of(term)) {
      if (!uses_any(factor.value, results_)) {
        kept.push_back(factor);
      } else if (std::ranges::includes(results_, free_vars(factor.value))) {
        scale.push_back(factor);
      } else if (!factor.divides && factor.value.as<Cast>() != nullptr &&
                 is_float(factor.value.as<Cast>()->operand->type)) {
        kept.push_back({weighted(factor.value, scale, weights)});
      } else if (!factor.divides && is_weight(factor.value)) {
        kept.push_back({ref(work_.peak->weight)});
        ++weights;
      } else {
        refuse("a term may use the maximum only as in a softmax");
      }
    }
    return multiply({}, kept, term->type);
  }

  bool is_weight(const Expr& expr) {
    const auto* exponential = expr.as<Unary>();
    if (!work_.peak || exponential == nullptr || exponential->op != UnaryOp::Exp || expr->type != Type::F32)
      return false;
    Peak& peak = *work_.peak;
    std::vector<Factor> factors = factors_of(exponential->operand);
    const auto gap = std::ranges::find_if(factors, [&](const Factor& factor) {
      const auto* node = factor.value.as<Binary>();
      return !factor.divides && node != nullptr && node->op == BinaryOp::Sub &&
             same_expr(node->left, peak.score) && as_var(node->right) == peak.result;
    });
    if (gap == factors.end()) return false;
    factors.erase(gap);
    const Expr rate = factors.empty() ? Expr() : multiply({}, factors, expr->type);
    const bool may_be_positive =
        !rate || sign_of(rate) > 0 ||
        (sign_of(rate) == 0 && !may_fault(rate) && !uses_any(rate, fold_vars_) && !uses_any(rate, results_) &&
         !uses_any(rate, {row_, column_}) &&
         std::ranges::none_of(work_.scores, [&](const Score& score) { return uses(rate, score.value); }));
    if (!may_be_positive || (std::exchange(has_rate_, true) && !same_expr(rate, peak.rate))) return false;
    peak.rate = rate;
    return true;
  }

  void finish_chain() {
    if (!is_half(work_.type)) refuse("a product of products must round its operand to f16 or bf16");
    for (const Guard& guard : guards_) {
      if (!uses(guard.condition, column_)) {
        work_.masks.push_back(guard);
      } else if (uses_any(guard.condition, fold_vars_)) {
        refuse("a filter of a product of products must be the same for every column");
      }
    }
    work_.redoes = true;
  }

  const WorkRequest& request_;
  Var row_, column_;
  Ranges ranges_;
  Work work_;
  std::set<Var> fold_vars_, results_;
  std::vector<Guard> guards_;  // of a term: the point's, then the folds'
  std::vector<Expr> widened_;  // those that were bounds
  std::vector<std::pair<Expr, Expr>> scores_;
  std::optional<Type> type_;
  bool has_rate_ = false;
};

}  // namespace

Work find_work(const WorkRequest& request, Ranges ranges) {
  Work work = Finder(request, std::move(ranges)).finish();
  if (work.scores.empty() && (work.peak || !work.row_sums.empty()))
    refuse("a reduction that is the same for every column must be stored first");
  return work;
}

bool runs_along(const Expr& value, const Var& var, const Var& other) {
  int votes = 0;
  for (const Access& access : accesses_of(value)) {
    const Expr offset = offset_in(access.buffer, {access.indices.begin(), access.indices.end()});
    if (!uses(offset, var) || !uses(offset, other)) continue;
    for (const Var& each : {var, other}) {
      if (const auto form = affine_in(offset, each); form && form->factor == 1) votes += each == var ? 1 : -1;
    }
  }
  return votes > 0;
}

}  // namespace sparloom::passes::tiles
