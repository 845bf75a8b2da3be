// Runs one block at a time, and in it one thread at a time, each until it ends or has to wait for others.
#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "ir/evaluate.h"
#include "runtime/sim/memory.h"

namespace sparloom::sim {
namespace {

enum class Order : uint8_t { Forward, Reverse, Random };

std::string_view name_of_wait(Opcode opcode) {
  if (opcode == Opcode::Barrier) return "barrier";
  return opcode == Opcode::Shuffle ? "shuffle" : "vote";
}

class Machine {
 public:
  Machine(const Bytecode& code, const Invocation& call, uint64_t seed)
      : code_(code),
        threads_(code.threads()),
        blocks_(call.grid[0] * call.grid[1] * call.grid[2]),
        frame_size_(std::ssize(code.constants) + code.registers),
        reporter_(call.grid, code.block),
        clocks_(threads_),
        memory_(code, call, reporter_, clocks_),
        frames_(threads_ * frame_size_),
        stopped_at_(threads_),
        exchanged_(threads_),
        random_(seed) {
    for (std::vector<int>& counts : waiting_) counts.resize(threads_);
    const auto scalars = call.arguments.last(code.scalars.size());
    for (int thread = 0; thread < threads_; ++thread) {
      Value* registers = registers_of(thread);
      std::ranges::reverse_copy(code.constants, registers - code.constants.size());
      set_position(registers + kFirstThreadRegister, reporter_.thread_position(thread));
      for (size_t k = 0; k < scalars.size(); ++k) {
        registers[kFirstScalarRegister + k] = read_element(code.scalars[k], &scalars[k], 0);
      }
    }
  }

  void run(Order order) {
    order_ = order;
    int64_t block = order == Order::Reverse ? blocks_ - 1 : 0;
    int64_t stride = order == Order::Reverse ? blocks_ - 1 : 1;
    if (order == Order::Random) {
      block = random_below(blocks_);
      for (stride = random_below(blocks_); std::gcd(stride, blocks_) != 1;) ++stride;
    }
    for (int64_t done = 0; done < blocks_; ++done, block = (block + stride) % blocks_) run_block(block);
  }

  void undo() {
    memory_.undo();
    counters_.clear();
  }

 private:
  // The threads from `first` to below `end`.
  struct Group {
    int first, end;
  };

  Value* registers_of(int thread) { return frames_.data() + thread * frame_size_ + code_.constants.size(); }
  const Instruction& stop_of(int thread) const { return code_.instructions[stopped_at_[thread]]; }
  int64_t random_below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  static void set_position(Value* registers, const std::array<int64_t, 3>& position) {
    for (int axis = 0; axis < 3; ++axis) registers[axis].integer = position[axis];
  }

  void run_block(int64_t block) {
    block_ = block;
    while_iterations_ = 0;
    clocks_.begin_block(block);
    memory_.begin_block(block);
    const std::array<int64_t, 3> position = reporter_.block_position(block);
    for (int thread = 0; thread < threads_; ++thread) {
      set_position(registers_of(thread) + kFirstBlockRegister, position);
      stopped_at_[thread] = -1;
    }
    wake({0, threads_});
    while (!ready_.empty()) run_next_thread();
    if (const auto& unwritten = memory_.unwritten_read()) throw ir::UserError(*unwritten);
    for (int thread = 0; thread < threads_; ++thread) {
      if (stop_of(thread).opcode != Opcode::End) require_together(thread);
    }
  }

  // The threads woken last run first, so that a group gets as far ahead of the others as it can.
  void wake(const Group& group) {
    for (int k = group.first; k < group.end; ++k) {
      ready_.push_back(order_ == Order::Forward ? group.first + group.end - 1 - k : k);
    }
  }

  void run_next_thread() {
    if (order_ == Order::Random) std::swap(ready_.back(), ready_[random_below(std::ssize(ready_))]);
    const int thread = ready_.back();
    ready_.pop_back();
    try {
      stopped_at_[thread] = execute(thread, stopped_at_[thread] + 1);
      if (stop_of(thread).opcode != Opcode::End) wait(thread);
    } catch (const std::exception&) {
      // What follows from a made-up value is not worth reporting, but the other threads may yet race with it.
      if (!memory_.unwritten_read()) throw;
    }
  }

  // Returns the instruction that it stopped at.
  int32_t execute(int thread, int32_t next) {
    Value* const registers = registers_of(thread);
    const Instruction* const instructions = code_.instructions.data();
    const Site* const sites = code_.sites.data();
    for (;;) {
      const int32_t number = next++;
      const Instruction& at = instructions[number];
      const Value a = registers[at.a];
      const Value b = registers[at.b];
      Value& result = registers[at.result];
      bool jumps = false;
      // clang-format off
      switch (at.opcode) {
        case Opcode::Move: result = a; break;
        case Opcode::Unary: result = apply(static_cast<ir::UnaryOp>(at.op), at.type, a); break;
        case Opcode::Binary:
          result = apply(static_cast<ir::BinaryOp>(at.op), at.type, at.flag, a, b, sites[number].span);
          break;
        case Opcode::Cast: result = convert(at.type, static_cast<ir::Type>(at.op), a); break;
        case Opcode::Load: result = memory_.load(thread, at, a.integer); break;
        case Opcode::Store: memory_.store(thread, at, a.integer, b); break;
        case Opcode::FetchAdd: result = memory_.fetch_add(thread, at, a.integer, b); break;
        case Opcode::Aligned: memory_.require_aligned(at, a.integer); break;
        case Opcode::Allocate: memory_.allocate_local(thread, at); break;
        case Opcode::Jump: jumps = true; break;
        case Opcode::JumpIf: jumps = (a.integer != 0) == at.flag; break;
        case Opcode::JumpIfWithin: jumps = b.integer <= a.integer && a.integer < registers[at.c].integer; break;
        case Opcode::Fault:
          throw ir::fault_error(sites[number].check, {a.integer, b.integer, registers[at.c].integer, result.integer});
        case Opcode::Step:
          if (a.integer <= 0) throw ir::InternalError("a loop's step is not positive");
          result = apply(ir::BinaryOp::Add, at.type, false, result, a, sites[number].span);
          jumps = result.integer < b.integer;
          break;
        case Opcode::Repeat:
          if (++while_iterations_ > kMostWhileIterations) throw Reporter::endless(sites[number].span);
          jumps = true;
          break;
        case Opcode::Arrive: jumps = !arrive(thread, at, a.integer, b.integer); break;
        case Opcode::Commit: memory_.commit(thread, static_cast<ir::Engine>(at.op)); break;
        case Opcode::Await: memory_.await(thread, static_cast<ir::Engine>(at.op), at.count); break;
        case Opcode::Barrier:
        case Opcode::Shuffle:
        case Opcode::Vote:
        case Opcode::End: return number;
      }
      // clang-format on
      if (jumps) next = at.target;
    }
  }

  // Only the last arrival acquires: what the others would learn depends on the order.
  bool arrive(int thread, const Instruction& at, int64_t offset, int64_t expected) {
    const bool last = memory_.arrive(thread, at, offset, expected);
    const auto counter = counters_.try_emplace({at.array, offset}).first;
    clocks_.release(thread, counter->second);
    if (last) clocks_.acquire(thread, std::move(counters_.extract(counter).mapped()));
    return last;
  }

  Group group_of(int thread) const {
    const int width = stop_of(thread).count;
    const int first = thread / width * width;
    return {first, std::min(first + width, threads_)};
  }

  void wait(int thread) {
    const Instruction& at = stop_of(thread);
    const Group group = group_of(thread);
    const int level = level_of_width(at.count);
    int& waiting = waiting_[level][group.first];
    if (++waiting < group.end - group.first) return;
    waiting = 0;
    require_together(thread);
    if (at.opcode == Opcode::Barrier) {
      clocks_.barrier(level, group.first, group.end);
    } else {
      exchange(at, group);
    }
    wake(group);
  }

  Witness witness(int thread, std::string_view verb = {}) const {
    return {{block_, thread}, code_.sites[stopped_at_[thread]].span, verb};
  }

  // Throws unless the thread's whole group waits where it does.
  void require_together(int thread) {
    const Instruction& at = stop_of(thread);
    const Group group = group_of(thread);
    const int64_t iteration = registers_of(thread)[at.c].integer;
    for (int other = group.first; other < group.end; ++other) {
      const bool same_place = stopped_at_[other] == stopped_at_[thread];
      if (same_place && registers_of(other)[at.c].integer == iteration) continue;
      Witness absent = witness(other, same_place ? "reaches it in another iteration" : "waits elsewhere");
      if (stop_of(other).opcode == Opcode::End) absent = {absent.who, {}, "ends without reaching it"};
      throw reporter_.divergent(name_of_wait(at.opcode), at.count, witness(thread), absent);
    }
  }

  void exchange(const Instruction& at, const Group& group) {
    Value any;
    for (int thread = group.first; thread < group.end; ++thread) {
      exchanged_[thread] = registers_of(thread)[at.a];
      if (at.opcode == Opcode::Vote) any.integer |= exchanged_[thread].integer;
    }
    for (int thread = group.first; thread < group.end; ++thread) {
      const int partner = thread ^ at.target;
      if (partner >= group.end) {
        throw reporter_.divergent("shuffle", at.count, witness(thread),
                                  {{block_, partner}, {}, "does not exist"});
      }
      registers_of(thread)[at.result] = at.opcode == Opcode::Vote ? any : exchanged_[partner];
    }
  }

  const Bytecode& code_;
  int threads_;
  int64_t blocks_;
  int64_t frame_size_;
  Reporter reporter_;
  Clocks clocks_;
  Memory memory_;
  std::vector<Value> frames_;
  std::vector<int32_t> stopped_at_;
  std::vector<Value> exchanged_;
  std::vector<int> ready_;
  std::array<std::vector<int>, kGroupLevels> waiting_;  // how many of a group, by level and first thread
  std::map<std::pair<int32_t, int64_t>, Clocks::Releases> counters_;  // by array and offset
  std::mt19937_64 random_;
  Order order_ = Order::Forward;
  int64_t block_ = 0;
  int64_t while_iterations_ = 0;
};

}  // namespace

Simulator::Simulator(const ir::Launch& launch)
    : bytecode_(std::make_shared<const Bytecode>(assemble(launch))) {}

void Simulator::run(const Invocation& invocation, uint64_t seed) const {
  if (invocation.arguments.size() != invocation.bounds.size() + bytecode_->scalars.size()) {
    throw ir::InternalError("the simulator needs the bounds of each buffer");
  }
  Machine machine(*bytecode_, invocation, seed);
  for (const Order order : {Order::Forward, Order::Reverse, Order::Random}) {
    if (order != Order::Forward) machine.undo();
    machine.run(order);
  }
}

}  // namespace sparloom::sim
