#include "tests/frontend/random/generator.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <functional>
#include <random>
#include <vector>

namespace sparloom::testing {
namespace {

using fmt::format;
using Text = std::string;

struct Shape {
  int x, y;
};
constexpr std::array<Shape, 16> kShapes = {{{1, 1},
                                            {8, 1},
                                            {24, 1},
                                            {32, 1},
                                            {33, 1},
                                            {40, 1},
                                            {48, 1},
                                            {64, 1},
                                            {64, 1},
                                            {96, 1},
                                            {16, 8},
                                            {32, 4},
                                            {32, 2},
                                            {24, 3},
                                            {8, 4},
                                            {5, 7}}};

// What may be named at one place.
struct Scope {
  bool in_threads = false;
  int depth = 0;
  std::vector<Text> uniform;  // not negative, and equal in all threads that run a statement together
  std::vector<Text> values;   // i32
  std::vector<Text> locals;   // i32, and assignable
};

// A call's arguments are evaluated in no fixed order, so each draws at most one of them at random: a seed
// then gives the same kernel under every compiler.
class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed), shape_(one_of(kShapes)), threads_(shape_.x * shape_.y) {
    std::vector<int> groups = {1};
    for (int group = 2; group <= threads_; ++group) {
      const bool natural = std::has_single_bit(static_cast<unsigned>(group)) || group == shape_.x;
      if (natural && threads_ % group == 0) groups.insert(groups.end(), group >= 8 ? 3 : 1, group);
    }
    group_ = one_of(groups);
    far_percent_ = one_of(std::array{0, 0, 10, 40, 80});
    buffers_ = 1 + below(3);
    first_buffer_ = below(3);
    budget_ = 2 + below(11);
  }

  RandomKernel kernel() && {
    const Text cells = format("[B, {}]", threads_);
    line(format(
        "kernel random(data: i32{0}, pick: i64{0}, order: i32{0}, inout G: i32{0}, inout total: i32[{1}], "
        "inout out: i32[B, 4, {2}]) {{",
        cells, kTotals, threads_));
    ++indent_;
    braces("for b in 0..B bind block.x", [&] { block_body(); });
    --indent_;
    line("}");
    return {threads_, std::move(text_), std::move(text_without_syncs_)};
  }

 private:
  // ---- Chance

  int below(int limit) { return static_cast<int>(random_() % limit); }
  bool chance(int percent) { return below(100) < percent; }
  template <class Choices>
  typename Choices::value_type one_of(const Choices& choices) {
    return choices[below(static_cast<int>(choices.size()))];
  }
  Text one_of_these(std::initializer_list<Text> choices) { return one_of(std::vector(choices)); }

  // ---- Text

  void line(const Text& text, bool is_sync = false) {
    const Text indent(2 * indent_, ' ');
    text_ += indent + text + "\n";
    text_without_syncs_ += indent + (is_sync ? "# " : "") + text + "\n";
  }

  void indented(const std::function<void()>& body) {
    const Scope outer = scope_;
    ++indent_;
    body();
    --indent_;
    scope_ = outer;
  }

  void braces(const Text& head, const std::function<void()>& body) {
    line(head + " {");
    indented(body);
    line("}");
  }

  Text fresh(char letter) { return format("{}{}", letter, names_++); }

  // ---- Indices, each from 0 to below the number of threads

  Text uniform() {
    if (chance(45)) return std::to_string(below(threads_ + 1));
    return chance(20) ? "pick[b, 0]" : one_of(scope_.uniform);
  }

  Text group_start() const { return format("t / {0} * {0}", group_); }

  // No two threads that run a statement together give the same index.
  Text own_index() {
    if (chance(far_percent_)) {
      return one_of_these({format("{} - t", threads_ - 1), format("(t + {}) % {}", uniform(), threads_),
                           format("{} * {} + {}", x(), shape_.y, y()), "order[b, t]",
                           format("(t - {}) % {}", uniform(), threads_)});
    }
    if (group_ == 1 || chance(35)) return chance(70) ? "t" : format("{} * {} + {}", y(), shape_.x, x());
    const int aligned = group_ & -group_;
    return one_of_these({format("t ^ {}", below(aligned)), format("t ^ {}", aligned / 2),
                         format("{} + (t + {}) % {}", group_start(), uniform(), group_),
                         format("{} + {} - t % {}", group_start(), group_ - 1, group_),
                         format("{0} + (t + pick[b, {0}]) % {1}", group_start(), group_)});
  }

  Text any_index(int depth) {
    if (!scope_.in_threads) return format("{} % {}", uniform(), threads_);
    if (chance(55)) return own_index();
    const Text wild = depth > 0 && chance(30) ? value(depth - 1) : "pick[b, t]";
    if (chance(far_percent_)) {
      return one_of_these({format("{} % {}", wild, threads_), format("wrap({})", wild), "t / 2", x(),
                           format("{} % {}", uniform(), threads_), format("clamp(t + {})", below(9) - 4),
                           format("min(t + {}, {})", uniform(), threads_ - 1)});
    }
    return one_of_these({format("{} + {} % {}", group_start(), wild, group_),
                         format("{} + ({} & {})", group_start(), wild, (group_ & -group_) - 1),
                         format("{} + {} % {}", group_start(), uniform(), group_), group_start()});
  }

  static Text x() { return "x"; }
  Text y() const { return shape_.y > 1 ? "y" : "0"; }

  Text cell(const Text& index) {
    const int buffer = (first_buffer_ + below(buffers_)) % 3;
    if (buffer == 0) return format("S[{}]", index);
    return buffer == 1 ? format("D[{} % 2, {}]", uniform(), index) : format("G[b, {}]", index);
  }

  // ---- Expressions

  Text value(int depth) {
    const int kind = below(100);
    if (kind < 45) return cell(any_index(depth));
    if (kind < 65 && depth > 0) {
      const Text left = value(depth - 1);
      const Text op = one_of_these({"+", "-", "^", "* 3 +"});
      return format("({} {} {})", left, op, value(depth - 1));
    }
    if (kind < 70 && depth > 0) {
      const Text test = condition(depth - 1);
      const Text yes = value(depth - 1);
      return format("select({}, {}, {})", test, yes, value(depth - 1));
    }
    if (kind < 85 && !scope_.values.empty()) return one_of(scope_.values);
    if (!scope_.in_threads) return format("data[b, {}]", any_index(0));
    return chance(70) ? "data[b, t]" : format("i32(t + {})", uniform());
  }

  Text condition(int depth) {
    if (depth > 0 && chance(15)) {
      const Text left = condition(depth - 1);
      const Text op = one_of_these({"and", "or", "and not"});
      return format("({} {} {})", left, op, condition(depth - 1));
    }
    if (chance(20)) return format("({} & {}) != 0", value(depth > 0 ? 1 : 0), depth > 0 ? 3 : 1);
    if (!scope_.in_threads || chance(12)) return format("{} % 3 != 1", one_of(scope_.uniform));
    return one_of_these({format("t < {}", 1 + below(threads_)), format("t >= {}", below(threads_)),
                         format("t % {} != 0", 2 + below(3)), format("t / {} % 2 == 0", group_),
                         format("t < {}", group_ * (1 + below(2))), format("x < {}", 1 + below(shape_.x)),
                         format("{} != {}", shape_.y > 1 ? "y" : "t / 32", below(2)), "(data[b, t] & 1) == 0",
                         format("pick[b, {}] % 3 != 1", group_start()), format("t > {}", uniform())});
  }

  Text trip_count() {
    if (chance(12)) return format("({} & 3)", value(0));
    if (!scope_.in_threads || chance(40)) return one_of_these({"2", "3", "4", "pick[b, 0] % 4", "b + 1"});
    return one_of_these({"pick[b, t] % 4", "t % 3", format("pick[b, {}] % 4", group_start()),
                         format("t / {} % 3 + 1", group_), format("{} % 2 + 1", y())});
  }

  // ---- Statements

  void assign(const Text& target, const Text& op) { line(format("{} {} {}", target, op, value(2))); }

  void read() {
    const Text local = one_of(scope_.locals);
    line(format("{0} = {0} * 3 + {1}", local, chance(70) ? cell(any_index(1)) : value(2)));
  }

  void reduce() {
    if (chance(20)) return assign(format("total[({}) % {}]", scope_.in_threads ? "t" : "b", kTotals), "+=");
    const Text target = cell(any_index(1));
    assign(target, one_of_these({"+=", "+=", "-=", "*=", "max=", "min="}));
  }

  // The index alone would collide; the condition leaves each cell one thread.
  void guarded_store() {
    const std::array<std::array<Text, 2>, 5> forms = {{
        {"t % 2 == 0", "t / 2"},
        {format("{} == {}", y(), below(shape_.y)), "x"},
        {format("t % {} == {}", group_, below(group_)), group_start()},
        {format("t == {} % {}", uniform(), threads_), any_index(1)},
        {format("t / {} == {}", group_, below(threads_ / group_)), format("t % {}", group_)},
    }};
    const auto form = one_of(forms);
    braces("if " + form[0], [&] { assign(cell(form[1]), "="); });
  }

  void define() {
    const Text name = fresh('v');
    if (!scope_.in_threads || chance(60)) {
      line(format("let {} = {}", name, value(1)));
      scope_.values.push_back(name);
      return;
    }
    const bool array = chance(50);
    line(format("local {}: i32{}", name, array ? "[2]" : ""));
    const Text element = array ? format("{}[{} % 2]", name, uniform()) : name;
    assign(element, "+=");
    scope_.values.push_back(element);
    scope_.locals.push_back(element);
  }

  void nested() {
    ++scope_.depth;
    const int count = 1 + below(3);
    for (int k = 0; k < count; ++k) statement();
  }

  void branch() {
    line("if " + condition(1) + " {");
    indented([&] { nested(); });
    if (chance(35)) {
      line("} else {");
      indented([&] { nested(); });
    }
    line("}");
  }

  void loop() {
    const Text counter = fresh('i');
    const bool unrolled = chance(15);
    const bool staggered = !unrolled && scope_.in_threads && chance(15);
    const Text end = unrolled ? format("{} unroll", 2 + below(2)) : trip_count();
    braces(format("for {} in {}..{}", counter, staggered ? "t % 2" : "0", end), [&] {
      if (staggered) {
        scope_.values.push_back(format("i32({})", counter));
      } else {
        scope_.uniform.insert(scope_.uniform.end(), 3, counter);
      }
      nested();
    });
  }

  void while_loop() {
    const Text counter = fresh('w');
    line(format("local {}: i64", counter));
    const Text head = format("while {} < {}", counter, trip_count());
    braces(chance(50) ? head : format("{} and {}", head, condition(1)), [&] {
      line(counter + " += 1");
      scope_.uniform.insert(scope_.uniform.end(), 3, counter);
      nested();
    });
  }

  // Threads that share a cell get its values in any order, so only the sum of those is kept.
  void fetch() {
    const Text name = fresh('v');
    if (scope_.in_threads && chance(50)) {
      const Text counter = cell(any_index(0));
      line(format("let {} = fetch_add({}, {})", name, counter, 1 + below(3)));
      return line(format("total[{}] += {}", below(kTotals), name));
    }
    const Text counter =
        cell(scope_.in_threads ? one_of_these({"t", format("{} - t", threads_ - 1), "order[b, t]"})
                               : any_index(0));
    line(format("let {} = fetch_add({}, {})", name, counter, value(1)));
    scope_.values.push_back(name);
  }

  void statement() {
    const bool may_nest = --budget_ > 0 && scope_.depth < 3;
    if (may_nest && chance(40)) return chance(45) ? branch() : chance(65) ? loop() : while_loop();
    if (chance(7)) line(chance(50) ? "sync block" : "sync warp", true);
    if (chance(10)) define();
    if (chance(10)) fetch();
    if (!scope_.in_threads) {
      if (chance(55)) return thread_nest([&] { nested(); }, chance(40));
      return chance(70) ? assign(cell(any_index(0)), "=") : reduce();
    }
    const int kind = below(100);
    if (kind < 38) return read();
    if (kind < 75) return assign(cell(own_index()), "=");
    kind < 88 ? reduce() : guarded_store();
  }

  // A partial nest leaves some of the block's threads out.
  void thread_nest(const std::function<void()>& body, bool partial = false) {
    const int across = partial ? 1 + below(shape_.x) : shape_.x;
    const int down = partial ? 1 + below(shape_.y) : shape_.y;
    const auto row = [&] {
      braces(format("for x in 0..{} bind thread.x", across), [&] {
        line(shape_.y > 1 ? format("let t = y * {} + x", shape_.x) : "let t = x");
        line("local r: i32");
        scope_.in_threads = true;
        scope_.values.emplace_back("r");
        scope_.locals.emplace_back("r");
        body();
        line("out[b, 0, t] = out[b, 0, t] * 5 + r");
      });
    };
    shape_.y > 1 ? braces(format("for y in 0..{} bind thread.y", down), row) : row();
  }

  void block_body() {
    scope_.uniform = {"b"};
    line(format("shared S: i32[{}]", threads_));
    line(format("shared D: i32[2, {}]", threads_));
    constexpr std::array kOwnCells = {"S[t]", "D[0, t]", "D[1, t]"};
    const auto fill = [&] {
      for (int k = 0; k < 3; ++k) line(format("{} = data[b, t] + {}", kOwnCells[k], k));
    };
    const auto work = [&] {
      while (budget_ > 0) statement();
    };
    const auto show = [&] {
      for (int k = 0; k < 3; ++k) line(format("out[b, {}, t] = {}", k + 1, kOwnCells[k]));
    };
    if (chance(25)) {
      thread_nest(fill);
      work();
      thread_nest(show);
      return;
    }
    thread_nest([&] {
      fill();
      work();
      show();
    });
  }

  std::mt19937_64 random_;
  Shape shape_;
  int threads_;
  int group_ = 1;        // most accesses stay within groups of this many threads
  int far_percent_ = 0;  // of the accesses that do not
  int buffers_ = 1;
  int first_buffer_ = 0;
  int budget_ = 0;  // of statements
  int names_ = 0;
  size_t indent_ = 0;
  Scope scope_;
  Text text_, text_without_syncs_;
};

}  // namespace

RandomKernel random_kernel(uint64_t seed) { return Generator(seed).kernel(); }

}  // namespace sparloom::testing
