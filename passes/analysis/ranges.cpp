#include "passes/analysis/ranges.h"

#include <algorithm>
#include <list>
#include <numeric>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/intervals.h"
#include "passes/analysis/linear.h"

namespace sparloom::passes {
namespace {

using namespace ir;

constexpr int64_t kLargestDivisor = 1 << 20;
constexpr int kProofSteps = 64;
constexpr int kProofDepth = 4;
constexpr size_t kMostTerms = 12;

// Wrapping keeps only the powers of two among a value's divisors.
int64_t power_of_two_part(int64_t divisor) { return divisor & -divisor; }

// A divisor of `divisor` that is small enough to be multiplied by another.
int64_t bounded(int64_t divisor) {
  return divisor >= 0 && divisor <= kLargestDivisor ? divisor
                                                    : std::gcd(divisor % kLargestDivisor, kLargestDivisor);
}

// larger - smaller - gap
Linear difference(Linear larger, const Linear& smaller, int64_t gap = 0) {
  larger.add(smaller, -1);
  larger.add({.constant = -gap});
  return larger;
}

}  // namespace

// A fact is a linear form that is known not to be negative.
struct Ranges::Knowledge {
  struct Variable {
    Interval interval;
    int64_t divisor = 1;
    std::optional<Linear> value;
    std::vector<Linear> facts;
  };
  struct Assumed {
    Linear fact;
    Var var;  // if not null, its interval was narrowed from `before`
    Interval before;
  };

  std::map<Var, Variable> variables;
  std::vector<Assumed> assumed;
  std::list<std::pair<Expr, std::vector<Linear>>> of_operators;  // those that one proof has met

  Variable& variable(const Var& var) {
    const auto [found, added] = variables.try_emplace(var);
    if (added) found->second = {intersect(range_of(var->type), var->range), var->multiple_of};
    return found->second;
  }

  Interval interval(const Expr& expr) {
    if (is_float(expr->type)) return {};
    const Interval all = range_of(expr->type);
    return match(
        expr, [](const IntConst& node) { return Interval{node.value, node.value}; },
        [&](const VarRef& node) { return variable(node.var).interval; },
        [&](const Load& node) { return intersect(all, node.buffer->values); },
        [&](const Binary& node) {
          if (is_predicate(node.op)) return all;
          return bound_operator(node.op, interval(node.left), interval(node.right), expr->type).value_or(all);
        },
        [&](const Cast& node) {
          const Interval inner = interval(node.operand);
          return all.contains(inner) ? inner : all;
        },
        [&](const Select& node) { return hull(interval(node.if_true), interval(node.if_false)); },
        [&](const Check& node) {
          const Interval begin = interval(node.begin);
          const int64_t end = interval(node.end).high;
          return Interval{begin.low, end > begin.high ? end - 1 : begin.high};
        },
        [&](const auto&) { return all; });
  }

  int64_t divisor(const Expr& expr) {
    if (const auto value = as_integer(expr))
      return *value == range_of(Type::I64).low ? 1 : bounded(std::abs(*value));
    if (const Var var = as_var(expr)) return variable(var).divisor;
    if (const auto* node = expr.as<Load>()) return node->buffer->multiple_of;
    if (const auto* node = expr.as<Cast>();
        node != nullptr && is_integer(node->operand->type) && is_integer(expr->type)) {
      const int64_t inner = divisor(node->operand);
      return size_in_bytes(expr->type) >= 4 ? power_of_two_part(inner) : 1;
    }
    const auto* node = expr.as<Binary>();
    if (node == nullptr || !is_integer(expr->type) || size_in_bytes(expr->type) < 4) return 1;
    int64_t result = 1;
    if (node->op == BinaryOp::Mul) {
      result = bounded(divisor(node->left) * divisor(node->right));
    } else if (node->op == BinaryOp::Add || node->op == BinaryOp::Sub || node->op == BinaryOp::Mod ||
               node->op == BinaryOp::Min || node->op == BinaryOp::Max) {
      result = std::gcd(divisor(node->left), divisor(node->right));
    }
    return node->may_wrap ? power_of_two_part(result) : result;
  }

  bool cannot_wrap(const Binary& node, Type type) {
    return bound_operator(node.op, interval(node.left), interval(node.right), type).has_value();
  }

  // The linear form with `let` variables replaced by their values.
  Linear expand(const Expr& expr) {
    const Linear form = linear_form(expr);
    Linear result = {.constant = form.constant, .overflowed = form.overflowed};
    for (const Linear::Term& term : form.terms) {
      const Var var = as_var(term.atom);
      const auto* node = term.atom.as<Binary>();
      if (var && variable(var).value) {
        result.add(*variable(var).value, term.factor);
      } else if (node != nullptr && node->may_wrap && is_ring(node->op) &&
                 cannot_wrap(*node, term.atom->type)) {
        result.add(expand(binary(node->op, node->left, node->right)), term.factor);
      } else {
        result.add({.terms = {term}});
      }
    }
    return result;
  }

  std::vector<Linear> facts_about_operator(const Binary& node, const Linear& self) {
    if (node.op == BinaryOp::Min)
      return {difference(expand(node.left), self), difference(expand(node.right), self)};
    if (node.op == BinaryOp::Max)
      return {difference(self, expand(node.left)), difference(self, expand(node.right))};
    if (node.op == BinaryOp::Mod && interval(node.right).low > 0)
      return {difference(expand(node.right), self, 1)};
    const int64_t by = as_integer(node.right).value_or(0);
    if (node.op != BinaryOp::Div || by <= 0) return {};
    Linear scaled;
    scaled.add(self, by);
    const int64_t largest_rest = by - std::gcd(by, divisor(node.left));
    return {difference(expand(node.left), scaled), difference(scaled, expand(node.left), -largest_rest)};
  }

  // The pointers last until the next proof begins.
  std::vector<const Linear*> facts_about(const Expr& atom) {
    const std::vector<Linear>* own = nullptr;
    if (const Var var = as_var(atom)) own = &variable(var).facts;
    if (const auto* node = atom.as<Binary>()) {
      auto known =
          std::ranges::find_if(of_operators, [&](const auto& entry) { return entry.first.same_as(atom); });
      if (known == of_operators.end())
        known = of_operators.emplace(known, atom, facts_about_operator(*node, {.terms = {{atom}}}));
      own = &known->second;
    }
    std::vector<const Linear*> facts;
    for (size_t at = 0; own != nullptr && at < own->size(); ++at) facts.push_back(&(*own)[at]);
    for (const Assumed& entry : assumed) facts.push_back(&entry.fact);
    return facts;
  }

  std::optional<int64_t> lowest(const Linear& form) {
    std::optional<Interval> sum = Interval{form.constant, form.constant};
    for (const Linear::Term& term : form.terms) {
      const Interval values = interval(term.atom);
      const int64_t worst = term.factor > 0 ? values.low : values.high;
      const auto part = bound_operator(BinaryOp::Mul, {worst, worst}, {term.factor, term.factor}, Type::I64);
      sum = part ? bound_operator(BinaryOp::Add, *sum, *part, Type::I64) : std::nullopt;
      if (!sum) return std::nullopt;
    }
    return sum->low;
  }

  // Cancels one atom at a time against a fact, within a budget of steps.
  bool prove(const Linear& goal, int& steps, int depth) {
    if (goal.overflowed || goal.terms.size() > kMostTerms || --steps < 0) return false;
    if (lowest(goal).value_or(-1) >= 0) return true;
    if (depth == 0) return false;
    for (const Linear::Term& term : goal.terms) {
      if (contains_expr<Load>(term.atom)) continue;
      for (const Linear* held : facts_about(term.atom)) {
        const Linear& fact = *held;
        const auto known =
            std::ranges::find_if(fact.terms, [&](const auto& own) { return same_expr(own.atom, term.atom); });
        if (known == fact.terms.end() || (known->factor > 0) != (term.factor > 0)) continue;
        const int64_t common = std::gcd(known->factor, term.factor);
        const int64_t scale = std::abs(known->factor / common);
        // An integer's multiple that is above -scale is not negative.
        Linear rest = {.constant = scale - 1};
        rest.terms.reserve(goal.terms.size() + fact.terms.size());
        rest.add(goal, scale);
        rest.add(fact, -std::abs(term.factor / common));
        if (prove(rest, steps, depth - 1)) return true;
      }
    }
    return false;
  }

  bool proves(const Expr& smaller, const Expr& larger, int64_t gap) {
    if (!is_integer(smaller->type)) return false;
    const Interval low = interval(smaller);
    const Interval high = interval(larger);
    if (gap == 0 ? low.high <= high.low : low.high < high.low) return true;
    if (low.low > high.high) return false;
    // No fact is kept of what loads, but a remainder or a clamp has its bound whatever it reads.
    if (const auto* node = smaller.as<Binary>(); node != nullptr && contains_expr<Load>(smaller)) {
      const auto is_below = [&](const Expr& operand) { return proves(operand, larger, gap); };
      if (node->op == BinaryOp::Mod) return interval(node->right).low > 0 && proves(node->right, larger, 0);
      if (node->op == BinaryOp::Min) return is_below(node->right) || is_below(node->left);
      if (node->op == BinaryOp::Max) return is_below(node->right) && is_below(node->left);
    }
    int steps = kProofSteps;
    of_operators.clear();
    return prove(difference(expand(larger), expand(smaller), gap), steps, kProofDepth);
  }

  void narrow(const Expr& side, Interval bounds) {
    const auto* widened = side.as<Cast>();
    const Var var = as_var(widened != nullptr && side->type == Type::I64 ? widened->operand : side);
    if (!var || is_float(var->type)) return;
    assumed.push_back({{}, var, variable(var).interval});
    variable(var).interval = intersect(variable(var).interval, bounds);
  }

  void assume_order(const Expr& smaller, const Expr& larger, bool strict) {
    const int64_t step = std::max<int64_t>(std::gcd(divisor(smaller), divisor(larger)), 1);
    const int64_t gap = strict ? step : 0;
    assumed.push_back({difference(expand(larger), expand(smaller), gap)});
    Interval below;
    Interval above;
    if (const int64_t top = interval(larger).high; top > below.low + gap) below.high = top - gap;
    if (const int64_t bottom = interval(smaller).low; bottom < above.high - gap) above.low = bottom + gap;
    narrow(smaller, below);
    narrow(larger, above);
  }

  void assume(const Expr& condition, bool truth) {
    if (const auto* node = condition.as<Unary>(); node != nullptr && node->op == UnaryOp::Not)
      assume(node->operand, !truth);
    const auto* node = condition.as<Binary>();
    if (node == nullptr) return;
    if (node->op == (truth ? BinaryOp::And : BinaryOp::Or)) {
      assume(node->left, truth);
      assume(node->right, truth);
    }
    if (!is_integer(node->left->type)) return;
    if (node->op == BinaryOp::Less || node->op == BinaryOp::LessEqual) {
      assume_order(truth ? node->left : node->right, truth ? node->right : node->left,
                   (node->op == BinaryOp::Less) == truth);
    } else if (node->op == (truth ? BinaryOp::Equal : BinaryOp::NotEqual)) {
      assume_order(node->left, node->right, false);
      assume_order(node->right, node->left, false);
    }
  }
};

Ranges::Knowledge& Ranges::knowledge() const {
  if (!knowledge_) {
    knowledge_ = std::make_shared<Knowledge>();
  } else if (knowledge_.use_count() > 1) {
    knowledge_ = std::make_shared<Knowledge>(*knowledge_);
  }
  return *knowledge_;
}

Ranges::Ranges(const Launch& launch) {
  for (size_t axis = 0; axis < 3; ++axis) {
    if (launch.block_vars[axis]) define(launch.block_vars[axis], range(integer(0), launch.grid[axis]));
    if (launch.thread_vars[axis])
      define(launch.thread_vars[axis], range(integer(0), integer(launch.block[axis])));
  }
}

void Ranges::define(const Var& var, const Expr& value) {
  if (!is_integer(var->type)) return;
  Knowledge& known = knowledge();
  Knowledge::Variable variable = {known.interval(value), known.divisor(value)};
  if (const auto* check = value.as<Check>(); check != nullptr && known.proves(check->begin, check->end, 1)) {
    const Linear self = linear_form(ref(var));
    variable.facts = {difference(self, known.expand(check->begin)),
                      difference(known.expand(check->end), self, 1)};
  } else if (!contains_expr<Load>(value) && !contains_expr<Shuffle>(value) && !contains_expr<Vote>(value)) {
    if (Linear form = known.expand(value); form.terms.size() <= kMostTerms) variable.value = std::move(form);
  }
  known.variables[var] = std::move(variable);
}

void Ranges::define(const Var& var, const Domain& domain) {
  if (const auto* walk = std::get_if<Walk>(&domain)) {
    define(var, range(integer(0), walk->pattern->shape[walk->axis]));
    return;
  }
  Knowledge& known = knowledge();
  const auto& bounds = std::get<Range>(domain);
  Knowledge::Variable variable = {.divisor =
                                      std::gcd(known.divisor(bounds.begin), known.divisor(bounds.step))};
  const int64_t gap = std::max<int64_t>(std::gcd(variable.divisor, known.divisor(bounds.end)), 1);
  const int64_t first = known.interval(bounds.begin).low;
  const int64_t end = known.interval(bounds.end).high;
  int64_t last = end > first ? end - 1 : first;
  if (first >= 0 && variable.divisor > 1) last -= last % variable.divisor;
  variable.interval = {first, std::max(first, last)};
  const Linear self = linear_form(ref(var));
  variable.facts = {difference(known.expand(bounds.end), self, gap),
                    difference(self, known.expand(bounds.begin))};
  known.variables[var] = std::move(variable);
}

Ranges::Assumption::Assumption(Ranges& ranges, const Expr& condition, bool truth)
    : ranges_(ranges), depth_(ranges.knowledge().assumed.size()) {
  ranges.knowledge().assume(condition, truth);
}

Ranges::Assumption::~Assumption() {
  Knowledge& known = ranges_.knowledge();
  for (; known.assumed.size() > depth_; known.assumed.pop_back()) {
    if (const auto& entry = known.assumed.back(); entry.var)
      known.variable(entry.var).interval = entry.before;
  }
}

Interval Ranges::interval(const Expr& expr) const { return knowledge().interval(expr); }
int64_t Ranges::divisor(const Expr& expr) const { return knowledge().divisor(expr); }
bool Ranges::proves_less_equal(const Expr& left, const Expr& right) const {
  return knowledge().proves(left, right, 0);
}
bool Ranges::proves_less(const Expr& left, const Expr& right) const {
  return knowledge().proves(left, right, 1);
}

bool Ranges::is_plain(const Binary& binary, Type type) const {
  if (!is_division(binary.op)) return knowledge().cannot_wrap(binary, type);
  return interval(binary.right).low >= 0 && proves_less_equal(integer(0, type), binary.left);
}

}  // namespace sparloom::passes
