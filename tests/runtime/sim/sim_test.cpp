#include "runtime/sim/sim.h"

#include <gmock/gmock.h>

#include <bit>
#include <numeric>

#include "ir/build.h"
#include "runtime/sim/weaken.h"

namespace sparloom::sim {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

Span line(int number) { return {std::make_shared<Source>("k.loom"), number, 1}; }
Stmt sync(int width) { return make_stmt(Barrier{width}, line(9)); }
Stmt update(const Buffer& buffer, const Expr& at, const Expr& value, StoreOp op, Sharing sharing) {
  return make_stmt(Store{buffer, {at}, value, op, sharing});
}

// Launches over `b` and `t`, with 64 shared cells and the global arrays `out` and `arrivals`.
class Sim : public testing::Test {
 protected:
  static constexpr int64_t kCells = 256;

  Launch launch_of(int threads, const std::vector<Stmt>& body) const {
    Launch launch;
    launch.block[0] = threads;
    launch.block_vars[0] = as_var(b);
    launch.thread_vars[0] = as_var(t);
    launch.body = sequence({allocate(shared), sequence(body)});
    launch.buffers = {{out, true}, {arrivals, true}};
    return launch;
  }

  // The report, or nothing if the simulator accepts the launch and agrees with the lockstep reference.
  std::string report(const Launch& launch, int64_t blocks = 1) {
    const std::array arguments = {std::bit_cast<uint64_t>(cells.data()), std::bit_cast<uint64_t>(&count)};
    const std::array<Interval, 2> bounds = {{{0, kCells - 1}, {0, 0}}};
    const Invocation call{{blocks, 1, 1}, arguments, bounds};
    try {
      cells.fill(0);
      count = 0;
      Simulator(launch).run(call);
    } catch (const std::exception& error) {
      return error.what();
    }
    const auto simulated = std::exchange(cells, {});
    run_in_lockstep(launch, call);
    return cells == simulated ? "" : "the interpreters differ";
  }
  std::string report(int threads, const std::vector<Stmt>& body, int64_t blocks = 1) {
    return report(launch_of(threads, body), blocks);
  }

  Stmt fill() const { return store(shared, {t}, t + 100, line(1)); }
  Stmt fetch(const Expr& at) const { return store(out, {t}, load(shared, {at}), line(2)); }
  Stmt arrive(int64_t expected, const Stmt& last) const {
    return make_stmt(Arrive{arrivals, {integer(0)}, integer(expected), last});
  }
  Expr t_xor(int64_t distance) const { return binary(BinaryOp::BitXor, t, integer(distance)); }
  Expr below(int64_t limit) const { return less(t, integer(limit)); }

  Expr b = ref(make_var("b"));
  Expr t = ref(make_var("t"));
  Var i = make_var("i");
  Buffer shared = make_buffer("S", Type::I64, Space::Shared, {integer(64)});
  Buffer out = make_buffer("out", Type::I64, Space::Global, {integer(kCells)});
  Buffer arrivals = make_buffer("arrivals", Type::I32, Space::Global, {integer(1)});
  alignas(16) std::array<int64_t, kCells> cells = {};
  int32_t count = 0;
};

TEST_F(Sim, ARaceNamesTheCellBothThreadsAndBothLines) {
  EXPECT_THAT(report(64, {fill(), fetch(t_xor(1))}),
              AllOf(HasSubstr("k.loom:1:1: error: race on S[1]: thread 1 of block 0 writes it on line 1"),
                    HasSubstr("k.loom:2:1: note: thread 0 of block 0 reads S[1]")));
}

TEST_F(Sim, AnAsynchronousCopyNeedsAWaitAndThenABarrier) {
  const auto start = [&](int64_t first) {
    return make_stmt(Async{Engine::Copies, make_stmt(Copy{shared, {t + first}, out, {t + 64}}, line(1))});
  };
  const auto wait = [](int pending) { return make_stmt(Await{Engine::Copies, pending}); };
  const auto unawaited = HasSubstr("an asynchronous copy or product may still be at work");
  EXPECT_THAT(report(32, {start(0), sync(32), fetch(t)}), unawaited);
  EXPECT_THAT(report(32, {start(0), start(32), wait(1), fetch(t + 32)}), unawaited);
  EXPECT_EQ(report(32, {start(0), start(32), wait(1), fetch(t), wait(0)}), "");
  EXPECT_THAT(report(32, {start(0), wait(0), fetch(t_xor(1))}), HasSubstr("race"));
  EXPECT_THAT(report(32, {start(0), sync(32), wait(0), fetch(t_xor(1))}), HasSubstr("race"));
  EXPECT_EQ(report(32, {start(0), wait(0), sync(32), fetch(t_xor(1))}), "");
}

TEST_F(Sim, ABarrierOrdersItsOwnGroupAndNoMore) {
  for (const int distance : {1, 2, 4, 8, 16, 32}) {
    const int width = distance == 32 ? kBlockWidth : 2 * distance;
    const Launch launch = launch_of(64, {fill(), sync(width), fetch(t_xor(distance))});
    EXPECT_EQ(report(launch), "");
    EXPECT_EQ(cells[0], 100 + distance);
    EXPECT_EQ(count_barriers(launch), 1);
    EXPECT_THAT(report(weaken_barrier(launch, 0)), HasSubstr("race on S"));
  }
  EXPECT_EQ(report(40, {fill(), sync(32), fetch(t_xor(1))}), "");
}

TEST_F(Sim, AWriteRacesWithAnyOneOfManyReaders) {
  for (const int64_t far : {32, 45, 63}) {
    const Stmt read = branch(either(below(32), equal(t, integer(far))), fetch(integer(0)));
    const auto with = [&](int width) {
      return report(64, {fill(), sync(kBlockWidth), read, sync(width), branch(below(1), fill())});
    };
    EXPECT_THAT(with(32), HasSubstr("thread " + std::to_string(far) + " of block 0 reads"));
    EXPECT_EQ(with(kBlockWidth), "");
  }
}

TEST_F(Sim, BlocksAreUnordered) {
  const Stmt disjoint = update(out, t, b, StoreOp::Assign, Sharing::Disjoint);
  EXPECT_THAT(report(4, {sync(kBlockWidth), disjoint, sync(kBlockWidth)}, 2), HasSubstr("race on out[0]"));
}

TEST_F(Sim, AtomicsOfOneKindCommuteAndApplyOnce) {
  const Stmt add = update(out, t % 2, integer(1), StoreOp::Add, Sharing::Atomic);
  EXPECT_EQ(report(1024, {add}, 3), "");
  EXPECT_EQ(cells[1], 1536);
  EXPECT_THAT(report(4, {update(out, t % 2, t, StoreOp::Add, Sharing::Unknown)}), HasSubstr("race"));
  EXPECT_THAT(report(4, {add, update(out, t % 2, t, StoreOp::Max, Sharing::Atomic)}), HasSubstr("race"));
  EXPECT_THAT(report(4, {add, store(shared, {t}, load(out, {t}))}), HasSubstr("race"));
}

TEST_F(Sim, TheLastArrivalSeesWhatWasOrderedBeforeEveryArrival) {
  const Stmt part = store(out, {b * 4 + t + 1}, b * 4 + t);
  const Stmt add = update(out, integer(0), load(out, {ref(i)}), StoreOp::Add, Sharing::Unknown);
  const Stmt merge = loop(i, range(integer(1), integer(21)), LoopKind::Serial, add);
  EXPECT_EQ(report(4, {part, arrive(20, merge)}, 5), "");
  EXPECT_EQ(cells[0], 190);
  EXPECT_EQ(count, 0);
  EXPECT_EQ(report(4, {part, sync(4), branch(below(1), arrive(5, merge))}, 5), "");
  EXPECT_THAT(report(4, {part, sync(2), branch(below(1), arrive(5, merge))}, 5), HasSubstr("race"));
  EXPECT_THAT(report(4, {arrive(20, merge), part}, 5), HasSubstr("race"));

  const Stmt tell = branch(below(1), sequence({store(shared, {t}, t), arrive(5, store(shared, {t}, t + 1))}));
  const Stmt told = branch(equal(load(shared, {integer(0)}) * t, integer(3)), merge);
  EXPECT_EQ(report(4, {part, sync(4), tell, sync(4), told}, 5), "");
  EXPECT_EQ(cells[0], 190);
}

TEST_F(Sim, DivergenceIsReported) {
  const Stmt shuffle = store(out, {t}, make_expr(Shuffle{t, 4, 8}, Type::I64));
  EXPECT_THAT(
      report(64, {branch(below(48), sync(kBlockWidth))}),
      AllOf(HasSubstr("k.loom:9:1: error: divergent barrier"), HasSubstr("thread 48 of block 0 ends")));
  EXPECT_THAT(report(32, {branch(below(16), sync(32), sync(32))}), HasSubstr("waits elsewhere"));
  EXPECT_THAT(report(2, {branch(below(1), sync(2), sync(kBlockWidth))}), HasSubstr("waits elsewhere"));
  EXPECT_THAT(report(2, {loop(i, range(integer(0), integer(2)), LoopKind::Serial,
                              branch(equal(ref(i), t), sync(2)))}),
              HasSubstr("another iteration"));
  EXPECT_THAT(report(32, {branch(below(12), shuffle)}), HasSubstr("divergent shuffle"));
  EXPECT_THAT(report(12, {shuffle}), HasSubstr("does not exist"));
  EXPECT_EQ(report(32, {branch(below(16), sequence({sync(16), shuffle}))}), "");
  EXPECT_EQ(cells[9], 13);
}

TEST_F(Sim, AVoteLoopRunsWhileAnyOfItsGroupIsLive) {
  const Buffer trips = make_buffer("trips", Type::I64, Space::Local);
  const Expr done = load(trips, {integer(0)});
  const Stmt again =
      make_stmt(While{make_expr(Vote{less(done, t), 4}, Type::Bool), store(trips, {integer(0)}, done + 1)});
  EXPECT_EQ(report(6, {allocate(trips, true), again, store(out, {t}, done)}), "");
  EXPECT_THAT(std::vector(cells.begin(), cells.begin() + 6), ElementsAre(3, 3, 3, 3, 5, 5));
  EXPECT_THAT(report(6, {allocate(trips), again}),
              HasSubstr("uninitialised read: thread 0 of block 0 reads trips"));
}

TEST_F(Sim, AnUnwrittenCellIsReportedUnlessItsReadIsARace) {
  EXPECT_THAT(report(32, {fill(), sync(32), fetch(t + 1)}), HasSubstr("S[32], which nothing has written"));
  EXPECT_THAT(report(2, {branch(less(b, integer(1)), fill()), fetch(t)}, 2), HasSubstr("race on out"));
  EXPECT_THAT(report(2, {branch(less(b, integer(1)), fill(), fetch(t))}, 2),
              HasSubstr("nothing has written"));
  const Expr checked =
      make_expr(Check{load(shared, {t_xor(1)}), integer(100), integer(200), {}, "bad"}, Type::I64);
  EXPECT_THAT(report(2, {fill(), store(out, {t}, checked)}), HasSubstr("race on S"));
}

TEST_F(Sim, BoundsAndChecks) {
  EXPECT_THAT(report(65, {fill()}), HasSubstr("out of bounds: thread 64 of block 0 writes S at offset 64"));
  EXPECT_THAT(report(1, {store(shared, {t}, load(out, {t - 1}))}), HasSubstr("reads out at offset -1"));
  EXPECT_EQ(report(1, {make_stmt(Prefetch{out, {t - 1}})}), "");
  const Expr checked = make_expr(Check{t, integer(0), integer(3), t * 2, "{value} at {position}"}, Type::I64);
  EXPECT_THAT(report(4, {store(out, {checked}, t)}), HasSubstr("error: 3 at 6"));
  EXPECT_EQ(report(4, {store(out, {t}, select(both(below(3), less(checked, integer(9))), checked, t))}), "");
}

TEST_F(Sim, ACopyMustBeAligned) {
  const auto copy = [&](int64_t from) { return make_stmt(Copy{out, {t * 2}, shared, {integer(from)}, 2}); };
  EXPECT_EQ(report(8, {fill(), sync(8), copy(4)}), "");
  EXPECT_THAT(std::vector(cells.begin() + 14, cells.begin() + 17), ElementsAre(104, 105, 0));
  EXPECT_THAT(report(8, {fill(), sync(8), copy(3)}), HasSubstr("internal error: a misaligned copy"));
}

TEST_F(Sim, OnlyGeneralArithmeticWrapsOrDividesNegativeNumbers) {
  const Expr top = cast(Type::I32, t + 2147483647);
  const auto value = [&](const Expr& expr) { return report(1, {store(out, {t}, cast(Type::I64, expr))}); };
  EXPECT_EQ(value(binary(BinaryOp::Add, top, integer(1, Type::I32), true)), "");
  EXPECT_EQ(cells[0], -2147483648);
  EXPECT_EQ(value(binary(BinaryOp::Div, t - 5, integer(4), true)), "");
  EXPECT_EQ(cells[0], -2);
  EXPECT_THAT(value(binary(BinaryOp::Add, top, integer(1, Type::I32))),
              HasSubstr("internal error: overflow"));
  EXPECT_THAT(value((t - 5) / 4), HasSubstr("internal error: a negative operand"));
  EXPECT_THAT(value(binary(BinaryOp::Mod, t + 1, t, true)), HasSubstr("error: division by zero"));
}

TEST_F(Sim, FloatsRoundToTheirType) {
  const auto through = [&](Type type, int64_t value) {
    const Expr narrow = cast(type, cast(Type::F64, t + value));
    EXPECT_EQ(report(1, {store(out, {t}, cast(Type::I64, cast(Type::F64, narrow)))}), "");
    return cells[0];
  };
  EXPECT_EQ(through(Type::F16, 2051), 2052);
  EXPECT_EQ(through(Type::BF16, 257), 256);
  EXPECT_EQ(through(Type::F32, 16777217), 16777216);
}

TEST_F(Sim, LockstepLoadsBeforeItStores) {
  const std::array arguments = {std::bit_cast<uint64_t>(cells.data()), uint64_t{0}};
  const std::array<Interval, 2> bounds = {{{0, kCells - 1}, {0, 0}}};
  std::iota(cells.begin(), cells.end(), 0);
  const Stmt add = update(out, t, load(out, {integer(3) - t}), StoreOp::Add, Sharing::Unknown);
  run_in_lockstep(launch_of(4, {add}), {{1, 1, 1}, arguments, bounds});
  EXPECT_THAT(std::vector(cells.begin(), cells.begin() + 4), Each(3));
}

}  // namespace
}  // namespace sparloom::sim
