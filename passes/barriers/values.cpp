#include "passes/barriers/values.h"

#include <algorithm>
#include <numeric>

#include "passes/barriers/intervals.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

int64_t multiply_add(int64_t sum, int64_t a, int64_t b) { return static_cast<int64_t>(sum + Wide{a} * b); }

std::optional<Interval> add_terms(Interval sum, const std::vector<Term>& terms) {
  for (const auto& [symbol, coefficient] : terms) {
    const Wide a = Wide{coefficient} * symbol->range.low;
    const Wide b = Wide{coefficient} * symbol->range.high;
    const auto next = interval_of(sum.low + std::min(a, b), sum.high + std::max(a, b));
    if (!next) return std::nullopt;
    sum = *next;
  }
  return sum;
}

bool fits(const Value& value, Type type) {
  return type == Type::I64 || range_of(type).contains(value.range().value_or(Interval()));
}

Values::Key with_operands(Values::Key key, const std::vector<Value>& operands) {
  for (const Value& operand : operands) {
    key.insert(key.end(), {operand.table->id, static_cast<int64_t>(operand.terms.size())});
    for (const Term& term : operand.terms) key.insert(key.end(), {term.symbol->id, term.coefficient});
  }
  return key;
}

Values::Key key_of(BinaryOp op, Type type) {
  return {Values::kBinary, static_cast<int64_t>(op), static_cast<int64_t>(type)};
}

// A symbol that changes whenever an operand does.
Symbol function_of(const std::vector<Value>& operands) {
  Symbol symbol = {.width = least_width(operands)};
  for (const Value& operand : operands) {
    for (const Term& term : operand.terms) {
      symbol.depth = std::max(symbol.depth, term.symbol->depth);
      symbol.causes |= term.symbol->causes;
    }
  }
  return symbol;
}

// The value in one iteration, if it depends on nothing but the loop at `depth`.
std::optional<int64_t> in_iteration(const Value& value, int depth, int iteration, bool allow_counter) {
  if (!value.table->is_constant() || !value.range()) return std::nullopt;
  int64_t sum = value.table->at(0);
  for (const auto& [symbol, coefficient] : value.terms) {
    const bool known = symbol->is_counter ? allow_counter : !symbol->cycle.empty();
    if (!known || symbol->depth != depth) return std::nullopt;
    sum = multiply_add(sum, coefficient, symbol->is_counter ? iteration : symbol->cycle[iteration]);
  }
  return sum;
}

}  // namespace

std::optional<int64_t> Value::constant() const {
  return terms.empty() && table->is_constant() ? std::optional(table->at(0)) : std::nullopt;
}

int Value::width() const {
  int width = table->width;
  for (const Term& term : terms) width = std::min(width, term.symbol->width);
  return width;
}

std::optional<Interval> Value::range() const { return add_terms(table->range, terms); }

Interval Value::range_in(int thread) const {
  const int64_t own = table->at(thread);
  if (own == 0 && terms.size() == 1 && terms[0].coefficient == 1) {
    if (terms[0].symbol->is_true[thread]) return {1, 1};
    if (terms[0].symbol->is_false[thread]) return {0, 0};
  }
  return add_terms({own, own}, terms).value_or(Interval());
}

int least_width(const std::vector<Value>& values) {
  int width = kBlockWidth;
  for (const Value& value : values) width = std::min(width, value.width());
  return width;
}

Threads Values::where(const Value& condition, bool truth) const {
  Threads result;
  for (int thread = 0; thread < threads_; ++thread) {
    const Interval range = condition.range_in(thread);
    result[thread] = truth ? range.high > 0 : range.low <= 0;
  }
  return result;
}

const Table* Values::intern(std::vector<int64_t> values) {
  const auto [low, high] = std::ranges::minmax(values);
  if (low == high) values.resize(1);
  const auto [place, added] = tables_.try_emplace(values);
  Table& table = place->second;
  if (!added) return &table;
  table = {std::move(values), {low, high}, kBlockWidth, static_cast<int>(tables_.size())};
  // A change between two neighbours must fall on the edge of a group.
  for (int thread = 1; thread < std::ssize(table.values); ++thread) {
    if (table.at(thread) != table.at(thread - 1)) table.width = std::min(table.width, thread & -thread);
  }
  return &table;
}

Value Values::constant(int64_t value) { return {intern({value}), {}}; }

Value Values::tabulate(const std::function<int64_t(int)>& value_in) {
  std::vector<int64_t> values(threads_);
  for (int thread = 0; thread < threads_; ++thread) values[thread] = value_in(thread);
  return {intern(std::move(values)), {}};
}

Value Values::fresh(Symbol symbol) {
  if (symbol.range.low == symbol.range.high) return constant(symbol.range.low);
  symbol.id = static_cast<int>(symbols_.size());
  if (symbol.width >= threads_) symbol.width = kBlockWidth;
  return {intern({0}), {{&symbols_.emplace_back(std::move(symbol)), 1}}};
}

Value Values::named(const Key& key, Symbol symbol) {
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  return known_[key] = fresh(std::move(symbol));
}

Value Values::opaque(Key key, const std::vector<Value>& operands, Type type,
                     const std::function<Interval(int)>& range_in) {
  key = with_operands(std::move(key), operands);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  Symbol symbol = function_of(operands);
  if (!is_float(type)) symbol.range = range_of(type);
  if (!range_in) return named(key, std::move(symbol));

  const int group = std::min(symbol.width, threads_);
  std::vector<Interval> ranges(threads_);
  Wide spread = 0;
  int64_t highest_low = Interval().low;
  for (int thread = 0; thread < threads_; ++thread) {
    const Interval range = ranges[thread] = thread % group == 0 ? range_in(thread) : ranges[thread - 1];
    symbol.range = thread == 0 ? range : hull(symbol.range, range);
    spread = std::max(spread, Wide{range.high} - range.low);
    highest_low = std::max(highest_low, range.low);
    symbol.is_true[thread] = type == Type::Bool && range.low == 1;
    symbol.is_false[thread] = type == Type::Bool && range.high == 0;
  }
  // Each thread's own lower bound is kept if that does not widen the range as a whole.
  const bool narrow = spread < Wide{symbol.range.high} - symbol.range.low && spread <= Interval().high;
  if (!narrow || highest_low + spread > symbol.range.high) return named(key, std::move(symbol));
  symbol.range = {0, static_cast<int64_t>(spread)};
  const Value lows = tabulate([&](int thread) { return ranges[thread].low; });
  return known_[key] = add_multiple(lows, fresh(std::move(symbol)), 1);
}

Value Values::add_multiple(const Value& left, const Value& right, int64_t factor) {
  const auto sum_in = [&](int thread) {
    return multiply_add(left.table->at(thread), right.table->at(thread), factor);
  };
  const bool uniform = left.table->is_constant() && right.table->is_constant();
  Value sum = uniform ? constant(sum_in(0)) : tabulate(sum_in);
  sum.terms = left.terms;
  for (const Term& term : right.terms) {
    auto place =
        std::ranges::find_if(sum.terms, [&](const Term& own) { return own.symbol->id >= term.symbol->id; });
    if (place == sum.terms.end() || place->symbol != term.symbol)
      place = sum.terms.insert(place, {term.symbol, 0});
    place->coefficient = multiply_add(place->coefficient, term.coefficient, factor);
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
  return sum;
}

// The result in 64 bits, for the operators that keep the terms apart.
std::optional<Value> Values::linear(BinaryOp op, const Value& left, const Value& right) {
  if (op == BinaryOp::Add || op == BinaryOp::Sub)
    return add_multiple(left, right, op == BinaryOp::Add ? 1 : -1);
  if (op == BinaryOp::Less || op == BinaryOp::LessEqual) return compare(op, left, right);
  const auto operand = right.constant();
  if (!operand) {
    const bool commutes = op == BinaryOp::Mul || op == BinaryOp::BitAnd;
    return commutes && left.constant() ? linear(op, right, left) : std::nullopt;
  }
  if (op == BinaryOp::Mul) return add_multiple(constant(0), left, *operand);
  if (op == BinaryOp::Div || op == BinaryOp::Mod) return divide(op, left, *operand);
  if (op == BinaryOp::BitAnd && *operand >= 0 && std::has_single_bit(static_cast<uint64_t>(*operand) + 1)) {
    return *operand < Interval().high ? divide(BinaryOp::Mod, left, *operand + 1) : std::nullopt;
  }
  if (*operand < 0 || *operand > 62) return std::nullopt;
  if (op == BinaryOp::ShiftLeft) return add_multiple(constant(0), left, int64_t{1} << *operand);
  if (op == BinaryOp::ShiftRight) return divide(BinaryOp::Div, left, int64_t{1} << *operand);
  return std::nullopt;
}

// Terms that the divisor divides pass through, which shows that `(block * 256 + t) / 32` is equal in a warp.
std::optional<Value> Values::divide(BinaryOp op, const Value& left, int64_t divisor) {
  if (divisor <= 0) return std::nullopt;
  Value whole = constant(0);
  Value rest{left.table, {}};
  for (const Term& term : left.terms) {
    const bool divisible = term.coefficient % divisor == 0;
    (divisible ? whole : rest).terms.push_back({term.symbol, term.coefficient / (divisible ? divisor : 1)});
  }
  if (!left.range() || !rest.range()) return std::nullopt;
  const Value by = constant(divisor);
  const Value quotient = bounded(BinaryOp::Div, rest, by, Type::I64);
  if (op == BinaryOp::Div) return add_multiple(whole, quotient, 1);
  if (quotient.terms.empty()) return add_multiple(rest, quotient, -divisor);
  const auto repeating = cyclic(op, rest, by, Type::I64);
  return repeating ? repeating : bounded(op, rest, by, Type::I64);
}

// Compares the difference with zero, in units of its terms, which shows that `t < 32 * i` is equal in a warp.
std::optional<Value> Values::compare(BinaryOp op, const Value& left, const Value& right) {
  const Value limit = add_multiple(right, constant(op == BinaryOp::LessEqual ? 1 : 0), 1);
  const Value excess = add_multiple(left, limit, -1);
  if (!left.range() || !right.range() || !limit.range()) return std::nullopt;
  if (!interval_of(Wide{left.range()->low} - limit.range()->high,
                   Wide{left.range()->high} - limit.range()->low)) {
    return std::nullopt;
  }
  int64_t unit = 0;
  for (const Term& term : excess.terms) {
    if (term.coefficient == Interval().low) return std::nullopt;
    unit = std::gcd(unit, term.coefficient);
  }
  const auto units = unit > 1 ? divide(BinaryOp::Div, excess, unit) : std::nullopt;
  return bounded(BinaryOp::Less, units.value_or(excess), constant(0), Type::I64);
}

std::optional<Value> Values::cyclic(BinaryOp op, const Value& left, const Value& right, Type type) {
  Symbol symbol = function_of({left, right});
  if (symbol.depth == 0 || is_predicate(op)) return std::nullopt;
  const int64_t modulus = op == BinaryOp::Mod ? right.constant().value_or(0) : 0;
  for (int iteration = 0; iteration < kCycleLength; ++iteration) {
    const auto a = in_iteration(left, symbol.depth, iteration, modulus > 0 && kCycleLength % modulus == 0);
    const auto b = in_iteration(right, symbol.depth, iteration, false);
    if (!a || !b) return std::nullopt;
    const Interval result = bound(op, {*a, *a}, {*b, *b}, type);
    if (result.low != result.high) return std::nullopt;
    symbol.cycle.push_back(result.low);
    symbol.range = iteration == 0 ? result : hull(symbol.range, result);
  }
  return named(with_operands(key_of(op, type), {left, right}), std::move(symbol));
}

Value Values::bounded(BinaryOp op, const Value& left, const Value& right, Type type) {
  return opaque(key_of(op, type), {left, right}, is_predicate(op) ? Type::Bool : type,
                [&](int thread) { return bound(op, left.range_in(thread), right.range_in(thread), type); });
}

Value Values::binary(BinaryOp op, const Value& left, const Value& right, Type type) {
  const Type result = is_predicate(op) ? Type::Bool : type;
  if (is_float(type)) return opaque(key_of(op, type), {left, right}, result);
  if (!left.terms.empty() || !right.terms.empty()) {
    if (const auto sum = linear(op, left, right); sum && fits(*sum, result)) return *sum;
    if (const auto repeating = cyclic(op, left, right, type)) return *repeating;
  }
  return bounded(op, left, right, type);
}

Value Values::unary(UnaryOp op, const Value& operand, Type type) {
  if (is_float(type)) return opaque({kUnary, static_cast<int64_t>(op)}, {operand}, type);
  if (type == Type::Bool) return binary(BinaryOp::Equal, operand, constant(0), type);
  if (op == UnaryOp::Not) return binary(BinaryOp::Sub, constant(-1), operand, type);
  if (op == UnaryOp::Abs && is_unsigned(type)) return operand;
  const Value negative = binary(BinaryOp::Sub, constant(0), operand, type);
  return op == UnaryOp::Negate ? negative : binary(BinaryOp::Max, operand, negative, type);
}

Value Values::cast(const Value& operand, Type from, Type to) {
  const Key key = {kCast, static_cast<int64_t>(from), static_cast<int64_t>(to)};
  if (is_float(from) || is_float(to)) return opaque(key, {operand}, to);
  if (to == Type::Bool) return binary(BinaryOp::NotEqual, operand, constant(0), from);
  if (fits(operand, to)) return operand;
  if (!operand.terms.empty()) return opaque(key, {operand}, to);
  return tabulate([&](int thread) { return wrap_to(to, operand.table->at(thread)); });
}

Value Values::select(const Value& condition, const Value& if_true, const Value& if_false, Type type) {
  if (const auto known = condition.constant()) return *known != 0 ? if_true : if_false;
  const std::vector<Value> operands = {condition, if_true, if_false};
  const Key key = {kSelect, static_cast<int64_t>(type)};
  if (is_float(type)) return opaque(key, operands, type);
  return opaque(key, operands, type, [&](int thread) {
    const Interval truth = condition.range_in(thread);
    if (truth.low == truth.high) return (truth.low != 0 ? if_true : if_false).range_in(thread);
    return hull(if_true.range_in(thread), if_false.range_in(thread));
  });
}

}  // namespace sparloom::passes::barriers
