// Walks the tree once for each block, with one value for each thread.
#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>

#include "ir/build.h"
#include "ir/evaluate.h"
#include "runtime/sim/reports.h"
#include "runtime/sim/tiles.h"
#include "runtime/sim/values.h"

namespace sparloom::sim {
namespace {

using Threads = std::vector<int>;   // those that take part, in order
using Values = std::vector<Value>;  // by thread; only the entries of those that take part mean anything

struct Memory {
  void* global = nullptr;
  Values cells;  // a shared buffer's, or each thread's copy of a local one in turn
  int64_t thread_stride = 0;
  ir::Interval bounds;
};

template <class Predicate>
Threads those(const Threads& threads, Predicate holds) {
  Threads kept;
  std::ranges::copy_if(threads, std::back_inserter(kept), holds);
  return kept;
}

Threads where(const Threads& threads, const Values& condition, bool wanted) {
  return those(threads, [&](int thread) { return (condition[thread].integer != 0) == wanted; });
}

class Lockstep {
 public:
  Lockstep(const ir::Launch& launch, const Invocation& call)
      : launch_(launch), reporter_(call.grid, launch.block), everyone_(launch.threads()) {
    std::iota(everyone_.begin(), everyone_.end(), 0);
    size_t argument = 0;
    for (const ir::LaunchBuffer& global : launch.buffers) {
      memory_[global.buffer.get()] = {.global = std::bit_cast<void*>(call.arguments[argument]),
                                      .bounds = call.bounds[argument]};
      ++argument;
    }
    for (const ir::Var& scalar : launch.scalars) {
      variables_[scalar.get()] = uniform(read_element(scalar->type, &call.arguments[argument++], 0));
    }
    for (int axis = 0; axis < 3; ++axis) {
      if (!launch.thread_vars[axis]) continue;
      variables_[launch.thread_vars[axis].get()] =
          each(everyone_, [&](int thread) { return Value{reporter_.thread_position(thread)[axis]}; });
    }
  }

  void run_block(int64_t block) {
    block_ = block;
    while_iterations_ = 0;
    std::erase_if(memory_, [](const auto& entry) { return entry.first->space != ir::Space::Global; });
    for (int axis = 0; axis < 3; ++axis) {
      if (!launch_.block_vars[axis]) continue;
      variables_[launch_.block_vars[axis].get()] = uniform({reporter_.block_position(block)[axis]});
    }
    run(launch_.body, everyone_);
  }

 private:
  Values uniform(Value value) const { return {everyone_.size(), value}; }

  template <class Function>
  Values each(const Threads& threads, Function value_of) const {
    Values values(everyone_.size());
    for (const int thread : threads) values[thread] = value_of(thread);
    return values;
  }

  // ---- Memory

  Values offsets(const std::vector<ir::Expr>& indices, const Threads& threads) {
    if (indices.size() > 1) throw ir::InternalError("an access with several indices in a finished launch");
    return indices.empty() ? uniform({}) : evaluate(indices[0], threads);
  }

  Memory& checked(const ir::Buffer& buffer, int64_t offset, int thread, std::string_view verb) {
    const auto found = memory_.find(buffer.get());
    if (found == memory_.end()) throw ir::InternalError("the buffer " + buffer->name + " is not defined");
    Memory& memory = found->second;
    if (!memory.bounds.contains({offset, offset})) {
      throw reporter_.out_of_bounds(buffer, offset, memory.bounds, {{block_, thread}, span_, verb});
    }
    return memory;
  }

  Value read(const ir::Buffer& buffer, int64_t offset, int thread) {
    const Memory& memory = checked(buffer, offset, thread, "reads");
    if (buffer->space == ir::Space::Global) return read_element(buffer->type, memory.global, offset);
    return memory.cells[thread * memory.thread_stride + offset];
  }

  void write(const ir::Buffer& buffer, int64_t offset, int thread, Value value) {
    Memory& memory = checked(buffer, offset, thread, "writes");
    if (buffer->space == ir::Space::Global) {
      write_element(buffer->type, memory.global, offset, value);
    } else {
      memory.cells[thread * memory.thread_stride + offset] = value;
    }
  }

  // ---- Expressions

  Values evaluate(const ir::Expr& expr, const Threads& threads) {
    if (threads.empty()) return uniform({});
    return ir::match(expr, [&](const auto& node) { return value(node, expr, threads); });
  }

  Values value(const ir::IntConst& node, const ir::Expr&, const Threads&) {
    return uniform({.integer = node.value});
  }
  Values value(const ir::FloatConst& node, const ir::Expr&, const Threads&) {
    return uniform({.real = node.value});
  }
  Values value(const ir::VarRef& node, const ir::Expr&, const Threads&) {
    const auto found = variables_.find(node.var.get());
    if (found == variables_.end())
      throw ir::InternalError("the variable " + node.var->name + " is not defined");
    return found->second;
  }
  Values value(const ir::Load& node, const ir::Expr&, const Threads& threads) {
    const Values at = offsets(node.indices, threads);
    return each(threads, [&](int thread) { return read(node.buffer, at[thread].integer, thread); });
  }
  Values value(const ir::Unary& node, const ir::Expr&, const Threads& threads) {
    const Values operand = evaluate(node.operand, threads);
    return each(threads, [&](int thread) { return apply(node.op, node.operand->type, operand[thread]); });
  }
  Values value(const ir::Binary& node, const ir::Expr&, const Threads& threads) {
    const Values left = evaluate(node.left, threads);
    const bool lazy = node.op == ir::BinaryOp::And || node.op == ir::BinaryOp::Or;
    const Values right = lazy ? evaluate(node.right, where(threads, left, node.op == ir::BinaryOp::And))
                              : evaluate(node.right, threads);
    return each(threads, [&](int thread) {
      return apply(node.op, node.left->type, node.may_wrap, left[thread], right[thread], span_);
    });
  }
  Values value(const ir::Cast& node, const ir::Expr& expr, const Threads& threads) {
    const Values operand = evaluate(node.operand, threads);
    return each(threads,
                [&](int thread) { return convert(node.operand->type, expr->type, operand[thread]); });
  }
  Values value(const ir::Select& node, const ir::Expr&, const Threads& threads) {
    const Values condition = evaluate(node.condition, threads);
    const Values yes = evaluate(node.if_true, where(threads, condition, true));
    const Values no = evaluate(node.if_false, where(threads, condition, false));
    return each(threads,
                [&](int thread) { return condition[thread].integer != 0 ? yes[thread] : no[thread]; });
  }
  Values value(const ir::Check& node, const ir::Expr& expr, const Threads& threads) {
    Values values = evaluate(node.value, threads);
    const Values begin = evaluate(node.begin, threads);
    const Values end = evaluate(node.end, threads);
    for (const int thread : threads) {
      ir::Fault fault{values[thread].integer, begin[thread].integer, end[thread].integer};
      if (fault.begin <= fault.value && fault.value < fault.end) continue;
      if (node.position) fault.position = evaluate(node.position, {thread})[thread].integer;
      throw ir::fault_error(expr, fault);
    }
    return values;
  }
  static Values value(const ir::Reduce&, const ir::Expr&, const Threads&) {
    throw ir::InternalError("a Reduce in a finished launch");
  }
  Values value(const ir::Shuffle& node, const ir::Expr&, const Threads& threads) {
    const Values operand = evaluate(node.value, threads);
    return each(threads, [&](int thread) {
      const int partner = thread ^ node.distance;
      if (std::ranges::binary_search(threads, partner)) return operand[partner];
      throw reporter_.divergent("shuffle", node.width, {{block_, thread}, span_},
                                {{block_, partner}, {}, "takes no part"});
    });
  }
  Values value(const ir::Vote& node, const ir::Expr&, const Threads& threads) {
    const Values condition = evaluate(node.condition, threads);
    Values by_group = uniform({});
    for (const int thread : threads) by_group[thread / node.width].integer |= condition[thread].integer;
    return each(threads, [&](int thread) { return by_group[thread / node.width]; });
  }

  // ---- Statements

  void run(const ir::Stmt& stmt, const Threads& threads) {
    if (!stmt || threads.empty()) return;
    if (stmt->span.source) span_ = stmt->span;
    ir::match(stmt, [&](const auto& node) { execute(node, threads); });
  }

  void execute(const ir::Let& node, const Threads& threads) {
    variables_[node.var.get()] = evaluate(node.value, threads);
  }
  void execute(const ir::Allocate& node, const Threads&) {
    if (node.buffer->space == ir::Space::Global) throw ir::InternalError("a global Allocate in a launch");
    const int64_t count = ir::element_count(node.buffer);
    const bool local = node.buffer->space == ir::Space::Local;
    if (!local && memory_.contains(node.buffer.get())) return;
    memory_[node.buffer.get()] = {.cells = Values(local ? count * everyone_.size() : count),
                                  .thread_stride = local ? count : 0,
                                  .bounds = {0, count - 1}};
  }
  void execute(const ir::Store& node, const Threads& threads) {
    const Values at = offsets(node.indices, threads);
    const Values values = evaluate(node.value, threads);
    for (const int thread : threads) {
      const int64_t offset = at[thread].integer;
      const Value old = node.op == ir::StoreOp::Assign ? Value{} : read(node.buffer, offset, thread);
      write(node.buffer, offset, thread, combine(node.op, node.buffer->type, old, values[thread]));
    }
  }
  void execute(const ir::Copy& node, const Threads& threads) {
    const Values to = offsets(node.target_indices, threads);
    const Values reads = node.condition ? evaluate(node.condition, threads) : uniform({1});
    const Values from = offsets(node.source_indices, where(threads, reads, true));
    Values loaded;
    for (const int thread : threads) {
      for (int k = 0; k < node.count; ++k)
        loaded.push_back(reads[thread].integer != 0 ? read(node.source, from[thread].integer + k, thread)
                                                    : Value());
    }
    auto next = loaded.begin();
    for (const int thread : threads) {
      for (int64_t at = to[thread].integer; at < to[thread].integer + node.count; ++at) {
        Value element = *next++;
        if (node.sharing == ir::Sharing::Atomic)
          element.real = ir::round_to(ir::Type::F32, element.real + read(node.target, at, thread).real);
        write(node.target, at, thread, element);
      }
    }
  }
  void execute(const ir::FetchAdd& node, const Threads& threads) {
    const Values to = offsets(node.target_indices, threads);
    const Values at = offsets(node.indices, threads);
    const Values amounts = evaluate(node.amount, threads);
    for (const int thread : threads) {
      const Value old = read(node.counter, at[thread].integer, thread);
      write(node.counter, at[thread].integer, thread,
            combine(ir::StoreOp::Add, node.counter->type, old, amounts[thread]));
      write(node.target, to[thread].integer, thread, old);
    }
  }
  void execute(const ir::Prefetch& node, const Threads& threads) { offsets(node.indices, threads); }
  void execute(const ir::For& node, const Threads& threads) {
    const auto* range = std::get_if<ir::Range>(&node.domain);
    if (range == nullptr) throw ir::InternalError("a walk in a finished launch");
    Values counter = evaluate(range->begin, threads);
    const Values end = evaluate(range->end, threads);
    const Values step = evaluate(range->step, threads);
    const auto goes_on = [&](int thread) { return counter[thread].integer < end[thread].integer; };
    for (Threads live = those(threads, goes_on); !live.empty(); live = those(live, goes_on)) {
      variables_[node.var.get()] = counter;
      run(node.body, live);
      for (const int thread : live) {
        if (step[thread].integer <= 0) throw ir::InternalError("a loop's step is not positive");
        counter[thread] =
            apply(ir::BinaryOp::Add, ir::Type::I64, false, counter[thread], step[thread], span_);
      }
    }
  }
  void execute(const ir::While& node, const Threads& threads) {
    const ir::Span span = span_;
    for (Threads live = threads; !live.empty(); run(node.body, live)) {
      live = where(live, evaluate(node.condition, live), true);
      while_iterations_ += std::ssize(live);
      if (while_iterations_ > kMostWhileIterations) throw Reporter::endless(span);
    }
  }
  void execute(const ir::If& node, const Threads& threads) {
    const Values condition = evaluate(node.condition, threads);
    run(node.then_body, where(threads, condition, true));
    run(node.else_body, where(threads, condition, false));
  }
  void execute(const ir::Block& node, const Threads& threads) {
    for (const ir::Stmt& statement : node.statements) run(statement, threads);
  }
  void execute(const ir::Multiply& node, const Threads& threads) {
    const auto [known, is_new] = meanings_.try_emplace(&node);
    if (is_new) known->second = meaning_of(node, launch_);
    run(known->second, threads);
  }
  void execute(const ir::Async& node, const Threads& threads) { run(node.body, threads); }
  static void execute(const ir::Await&, const Threads&) {}
  static void execute(const ir::Barrier&, const Threads&) {}
  void execute(const ir::Arrive& node, const Threads& threads) {
    const Values at = offsets(node.indices, threads);
    const Values expected = evaluate(node.expected, threads);
    Threads last;
    for (const int thread : threads) {
      const int64_t count = read(node.counter, at[thread].integer, thread).integer + 1;
      if (count == expected[thread].integer) last.push_back(thread);
      write(node.counter, at[thread].integer, thread, {count == expected[thread].integer ? 0 : count});
    }
    run(node.last, last);
  }

  const ir::Launch& launch_;
  Reporter reporter_;
  Threads everyone_;
  std::unordered_map<const ir::VarNode*, Values> variables_;
  std::unordered_map<const ir::BufferNode*, Memory> memory_;
  std::unordered_map<const ir::Multiply*, ir::Stmt> meanings_;
  int64_t block_ = 0;
  int64_t while_iterations_ = 0;
  ir::Span span_;
};

}  // namespace

void run_in_lockstep(const ir::Launch& launch, const Invocation& invocation) {
  Lockstep lockstep(launch, invocation);
  const auto [x, y, z] = invocation.grid;
  for (int64_t block = 0; block < x * y * z; ++block) lockstep.run_block(block);
}

}  // namespace sparloom::sim
