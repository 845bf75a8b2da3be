// Values as the threads of one block see them: a function of the thread, plus multiples of symbols.
#pragma once

#include <bit>
#include <bitset>
#include <deque>
#include <functional>
#include <map>

#include "ir/nodes.h"
#include "passes/analysis/intervals.h"

namespace sparloom::passes::barriers {

// By linear id.
using Threads = std::bitset<ir::kBlockWidth>;

// The smallest aligned power-of-two group that holds both threads.
constexpr int width_between(int a, int b) { return 1 << std::bit_width(static_cast<unsigned>(a ^ b)); }

// What a value may change with, apart from the thread: block x, y and z, and anything else.
using Causes = std::bitset<4>;
constexpr Causes kAnyCause = 0b1111;

// Symbols such as `i % 2` repeat after this many iterations.
constexpr int kCycleLength = 24;

// A known function of the thread.
struct Table {
  std::vector<int64_t> values;  // only one if all are equal
  ir::Interval range;
  int width = ir::kBlockWidth;
  int id = 0;

  bool is_constant() const { return values.size() == 1; }
  int64_t at(int thread) const { return values[is_constant() ? 0 : thread]; }
};

// A value that is not known until the kernel runs.
struct Symbol {
  ir::Interval range;
  int width = ir::kBlockWidth;  // it is equal in the active threads of each such group
  int depth = 0;                // it changes with this many of the enclosing loops, outermost first
  Causes causes;
  bool is_counter = false;     // the number of the iteration, in the loop at `depth`
  bool is_block = false;       // the block's place on one axis
  std::vector<int64_t> cycle;  // if not empty, its value in each iteration of that loop
  Threads is_true, is_false;   // for a condition, the threads in which it is known
  int id = 0;
};

struct Term {
  const Symbol* symbol = nullptr;
  int64_t coefficient = 0;

  bool operator==(const Term&) const = default;
};

// The table plus the terms, modulo 2^64. Two equal Values are the same function of the same symbols.
struct Value {
  const Table* table = nullptr;
  std::vector<Term> terms;  // ordered by symbol

  bool operator==(const Value&) const = default;

  std::optional<int64_t> constant() const;
  // The value is equal in the active threads of each aligned group of this many.
  int width() const;
  // Nothing if the sum may wrap.
  std::optional<ir::Interval> range() const;
  ir::Interval range_in(int thread) const;
};

// The width over which all of them are equal.
int least_width(const std::vector<Value>& values);

// Makes Values, and owns what they point to.
class Values {
 public:
  // Tells one pure function from another.
  using Key = std::vector<int64_t>;
  enum Function : uint8_t { kVariable, kCounter, kLoad, kFloat, kUnary, kBinary, kCast, kSelect };

  explicit Values(int threads) : threads_(threads) {}
  Values(const Values&) = delete;
  Values& operator=(const Values&) = delete;

  Threads all_threads() const { return ~Threads() >> (ir::kBlockWidth - threads_); }
  // The threads in which a condition may have this truth.
  Threads where(const Value& condition, bool truth) const;

  Value constant(int64_t value);
  Value tabulate(const std::function<int64_t(int thread)>& value_in);
  // Unlike any other value.
  Value fresh(Symbol symbol);
  // The same Value whenever the key is the same.
  Value named(const Key& key, Symbol symbol);
  // A pure function of `operands`, of which only bounds are known.
  Value opaque(Key key, const std::vector<Value>& operands, ir::Type type,
               const std::function<ir::Interval(int thread)>& range_in = {});

  Value unary(ir::UnaryOp op, const Value& operand, ir::Type type);
  // `type` is that of the operands.
  Value binary(ir::BinaryOp op, const Value& left, const Value& right, ir::Type type = ir::Type::I64);
  Value cast(const Value& operand, ir::Type from, ir::Type to);
  Value select(const Value& condition, const Value& if_true, const Value& if_false, ir::Type type);

 private:
  const Table* intern(std::vector<int64_t> values);
  Value add_multiple(const Value& left, const Value& right, int64_t factor);
  std::optional<Value> linear(ir::BinaryOp op, const Value& left, const Value& right);
  std::optional<Value> divide(ir::BinaryOp op, const Value& left, int64_t divisor);
  std::optional<Value> compare(ir::BinaryOp op, const Value& left, const Value& right);
  std::optional<Value> cyclic(ir::BinaryOp op, const Value& left, const Value& right, ir::Type type);
  Value bounded(ir::BinaryOp op, const Value& left, const Value& right, ir::Type type);

  int threads_;
  std::map<std::vector<int64_t>, Table> tables_;
  std::deque<Symbol> symbols_;
  std::map<Key, Value> known_;
};

}  // namespace sparloom::passes::barriers
