#include "runtime/sim/bytecode.h"

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_map>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "runtime/sim/tiles.h"

namespace sparloom::sim {
namespace {

// Registers are a stack: an expression's temporaries go when it has its value, variables with their scope.
class Assembler {
 public:
  explicit Assembler(const ir::Launch& launch) : launch_(launch), span_(launch.span) {
    code_.block = launch.block;
    for (const ir::Var& var : launch.block_vars) variables_[var.get()] = push();
    for (const ir::Var& var : launch.thread_vars) variables_[var.get()] = push();
    for (const ir::Var& var : launch.scalars) {
      variables_[var.get()] = push();
      code_.scalars.push_back(var->type);
    }
    for (const ir::LaunchBuffer& global : launch.buffers) define({global.buffer, global.written});
    iteration_ = constant(0);
    scope(launch.body);
    emit({.opcode = Opcode::End});
  }

  Bytecode finish() && { return std::move(code_); }

 private:
  Register push() {
    code_.registers = std::max(code_.registers, top_ + 1);
    return top_++;
  }

  Register constant(int64_t bits) {
    const auto [entry, added] = constants_.try_emplace(bits, -1 - static_cast<Register>(constants_.size()));
    if (added) code_.constants.push_back(std::bit_cast<Value>(bits));
    return entry->second;
  }

  int32_t here() const { return static_cast<int32_t>(code_.instructions.size()); }

  int32_t emit(const Instruction& instruction) {
    code_.instructions.push_back(instruction);
    const bool accesses = instruction.opcode == Opcode::Load || instruction.opcode == Opcode::Store;
    if (accesses && engine_arrays_.contains(instruction.array)) code_.instructions.back().engine = engine_;
    code_.sites.push_back({span_});
    return here() - 1;
  }

  void land(int32_t jump) { code_.instructions[jump].target = here(); }

  int32_t jump_if(const ir::Expr& condition, bool wanted) {
    const Register base = top_;
    const int32_t jump = emit({.opcode = Opcode::JumpIf, .flag = wanted, .a = value(condition)});
    top_ = base;
    return jump;
  }

  int32_t define(const ArrayLayout& layout) {
    code_.arrays.push_back(layout);
    return arrays_[layout.buffer.get()] = static_cast<int32_t>(code_.arrays.size()) - 1;
  }

  int32_t array(const ir::Buffer& buffer) const {
    const auto found = arrays_.find(buffer.get());
    if (found == arrays_.end()) throw ir::InternalError("the buffer " + buffer->name + " is not defined");
    return found->second;
  }

  int32_t written_array(const ir::Buffer& buffer) const {
    const int32_t number = array(buffer);
    if (!code_.arrays[number].written) throw ir::InternalError("a store to the read-only " + buffer->name);
    return number;
  }

  static int32_t group_width(int width) {
    if (width == ir::kBlockWidth) return width;
    if (width > 0 && width <= ir::kWarpWidth && std::has_single_bit(static_cast<unsigned>(width)))
      return width;
    throw ir::InternalError("a group of " + std::to_string(width) + " threads");
  }

  // ---- Expressions

  Register value(const ir::Expr& expr) {
    const ir::Span outer = span_;
    if (expr->span.source) span_ = expr->span;
    const Register result = ir::match(expr, [&](const auto& node) { return compute(node, expr, top_); });
    span_ = outer;
    return result;
  }

  // Frees the registers from `base` up, and gives the instruction the first of them for its result.
  Register produce(Register base, Instruction instruction) {
    top_ = base;
    instruction.result = push();
    emit(instruction);
    return base;
  }

  void value_into(Register result, const ir::Expr& expr) {
    top_ = result;
    if (const Register source = value(expr); source != result) {
      produce(result, {.opcode = Opcode::Move, .a = source});
    }
  }

  Register offset(const std::vector<ir::Expr>& indices) {
    if (indices.size() > 1) throw ir::InternalError("an access with several indices in a finished launch");
    return indices.empty() ? constant(0) : value(indices[0]);
  }

  Register compute(const ir::IntConst& node, const ir::Expr&, Register) { return constant(node.value); }
  Register compute(const ir::FloatConst& node, const ir::Expr&, Register) {
    return constant(std::bit_cast<int64_t>(node.value));
  }
  Register compute(const ir::VarRef& node, const ir::Expr&, Register) {
    const auto found = variables_.find(node.var.get());
    if (found == variables_.end())
      throw ir::InternalError("the variable " + node.var->name + " is not defined");
    return found->second;
  }
  Register compute(const ir::Load& node, const ir::Expr&, Register base) {
    return produce(base, {.opcode = Opcode::Load, .a = offset(node.indices), .array = array(node.buffer)});
  }
  Register compute(const ir::Unary& node, const ir::Expr&, Register base) {
    return produce(base, {.opcode = Opcode::Unary,
                          .op = static_cast<uint8_t>(node.op),
                          .type = node.operand->type,
                          .a = value(node.operand)});
  }
  Register compute(const ir::Binary& node, const ir::Expr&, Register base) {
    if (node.op == ir::BinaryOp::And || node.op == ir::BinaryOp::Or) {
      value_into(base, node.left);
      const int32_t decided =
          emit({.opcode = Opcode::JumpIf, .flag = node.op == ir::BinaryOp::Or, .a = base});
      value_into(base, node.right);
      land(decided);
      return base;
    }
    return produce(
        base, arithmetic(node.op, node.left->type, node.may_wrap, {value(node.left), value(node.right)}));
  }
  Register compute(const ir::Cast& node, const ir::Expr& expr, Register base) {
    if (node.operand->type == ir::Type::I32 && expr->type == ir::Type::I64) return value(node.operand);
    return produce(base, {.opcode = Opcode::Cast,
                          .op = static_cast<uint8_t>(expr->type),
                          .type = node.operand->type,
                          .a = value(node.operand)});
  }
  Register compute(const ir::Select& node, const ir::Expr&, Register base) {
    const int32_t otherwise = jump_if(node.condition, false);
    value_into(base, node.if_true);
    const int32_t done = emit({.opcode = Opcode::Jump});
    land(otherwise);
    value_into(base, node.if_false);
    land(done);
    return base;
  }
  Register compute(const ir::Check& node, const ir::Expr& expr, Register base) {
    Instruction test{
        .opcode = Opcode::JumpIfWithin, .a = value(node.value), .b = value(node.begin), .c = value(node.end)};
    const int32_t passed = emit(test);
    test.opcode = Opcode::Fault;
    test.result = node.position ? value(node.position) : constant(0);
    const int32_t fault = emit(test);
    code_.sites[fault].check = expr;
    land(passed);
    top_ = test.a == base ? base + 1 : base;
    return test.a;
  }
  static Register compute(const ir::Reduce&, const ir::Expr&, Register) {
    throw ir::InternalError("a Reduce in a finished launch");
  }
  Register compute(const ir::Shuffle& node, const ir::Expr&, Register base) {
    if (node.distance < 0 || node.distance >= node.width || node.width > ir::kWarpWidth) {
      throw ir::InternalError("a shuffle reaches outside its group or its warp");
    }
    return produce(base, {.opcode = Opcode::Shuffle,
                          .a = value(node.value),
                          .c = iteration_,
                          .count = group_width(node.width),
                          .target = node.distance});
  }
  Register compute(const ir::Vote& node, const ir::Expr&, Register base) {
    return produce(base, {.opcode = Opcode::Vote,
                          .a = value(node.condition),
                          .c = iteration_,
                          .count = group_width(node.width)});
  }

  static Instruction arithmetic(ir::BinaryOp op, ir::Type type, bool may_wrap,
                                std::array<Register, 2> operands) {
    return {.opcode = Opcode::Binary,
            .op = static_cast<uint8_t>(op),
            .type = type,
            .flag = may_wrap,
            .a = operands[0],
            .b = operands[1]};
  }

  // ---- Statements

  void statement(const ir::Stmt& stmt) {
    const ir::Span outer = span_;
    const Register base = top_;
    if (stmt->span.source) span_ = stmt->span;
    ir::match(stmt, [&](const auto& node) { assemble(node); });
    if (stmt.as<ir::Let>() == nullptr) top_ = base;
    span_ = outer;
  }

  void scope(const ir::Stmt& stmt) {
    const Register base = top_;
    if (stmt) statement(stmt);
    top_ = base;
  }

  // Threads that meet must be in the same iteration of each enclosing loop. One register holds a hash of
  // these counts. Returns the enclosing loop's, to be put back.
  Register begin_counting(const ir::Stmt& loop) {
    constexpr int64_t kMixer = 0x2545F4914F6CDD1D;
    const Register outer = iteration_;
    if (ir::purity_of(loop).collective) {
      iteration_ =
          produce(top_, arithmetic(ir::BinaryOp::Mul, ir::Type::I64, true, {outer, constant(kMixer)}));
    }
    return outer;
  }

  void count_iteration(Register outer) {
    if (iteration_ == outer) return;
    Instruction next = arithmetic(ir::BinaryOp::Add, ir::Type::I64, true, {iteration_, constant(1)});
    next.result = iteration_;
    emit(next);
  }

  void assemble(const ir::Let& node) {
    const Register result = value(node.value);
    variables_[node.var.get()] = result;
  }
  void assemble(const ir::Allocate& node) {
    const int64_t count = node.buffer->space == ir::Space::Global ? 0 : ir::element_count(node.buffer);
    if (node.buffer->space == ir::Space::Local) {
      const int32_t number = define({.buffer = node.buffer, .start = code_.local_cells, .count = count});
      code_.local_cells += count;
      emit({.opcode = Opcode::Allocate, .flag = node.zeroed, .array = number});
    } else if (node.buffer->space == ir::Space::Global || node.zeroed) {
      throw ir::InternalError("a launch allocates global or zeroed shared memory: " + node.buffer->name);
    } else if (!arrays_.contains(node.buffer.get())) {
      define({.buffer = node.buffer, .count = count});
    }
  }
  void assemble(const ir::Store& node) {
    emit({.opcode = Opcode::Store,
          .op = static_cast<uint8_t>(node.op),
          .flag =
              node.sharing == (node.op == ir::StoreOp::Assign ? ir::Sharing::Contested : ir::Sharing::Atomic),
          .a = offset(node.indices),
          .b = value(node.value),
          .array = written_array(node.buffer)});
  }
  void assemble(const ir::Copy& node) {
    const Register to = offset(node.target_indices);
    emit({.opcode = Opcode::Aligned, .a = to, .array = array(node.target), .count = node.count});
    if (!node.condition) return copy(node, to, /*reads=*/true);
    const int32_t absent = jump_if(node.condition, false);
    copy(node, to, /*reads=*/true);
    const int32_t done = emit({.opcode = Opcode::Jump});
    land(absent);
    copy(node, to, /*reads=*/false);
    land(done);
  }
  void copy(const ir::Copy& node, Register to, bool reads) {
    const Register from = reads ? offset(node.source_indices) : constant(0);
    if (reads) emit({.opcode = Opcode::Aligned, .a = from, .array = array(node.source), .count = node.count});
    engine_arrays_ = {array(node.target)};
    const auto nth = [&](Register first, int k) {
      return k == 0 ? first
                    : produce(top_, arithmetic(ir::BinaryOp::Add, ir::Type::I64, true, {first, constant(k)}));
    };
    // Aligned runs of one length are the same or apart, so each element may be stored as it is loaded.
    const Register base = top_;
    for (int k = 0; k < node.count; ++k, top_ = base) {
      const Register element =
          reads ? produce(base, {.opcode = Opcode::Load, .a = nth(from, k), .array = array(node.source)})
                : constant(0);
      emit({.opcode = Opcode::Store,
            .op = static_cast<uint8_t>(node.sharing == ir::Sharing::Atomic ? ir::StoreOp::Add
                                                                           : ir::StoreOp::Assign),
            .flag = node.sharing == ir::Sharing::Contested || node.sharing == ir::Sharing::Atomic,
            .a = nth(to, k),
            .b = element,
            .array = written_array(node.target)});
    }
    engine_arrays_.clear();
  }
  void assemble(const ir::Multiply& node) {
    engine_arrays_ = {array(node.sums.buffer), array(node.left.buffer), array(node.right.buffer)};
    scope(meaning_of(node, launch_));
    engine_arrays_.clear();
  }
  void assemble(const ir::Async& node) {
    engine_ = node.engine;
    scope(node.body);
    engine_.reset();
    emit({.opcode = Opcode::Commit, .op = static_cast<uint8_t>(node.engine)});
  }
  void assemble(const ir::Await& node) {
    emit({.opcode = Opcode::Await, .op = static_cast<uint8_t>(node.engine), .count = node.pending});
  }
  void assemble(const ir::FetchAdd& node) {
    const Register to = offset(node.target_indices);
    const Register counter = offset(node.indices);
    const Register amount = value(node.amount);
    const Register old = produce(top_, {.opcode = Opcode::FetchAdd,
                                        .op = static_cast<uint8_t>(ir::StoreOp::Add),
                                        .flag = true,
                                        .a = counter,
                                        .b = amount,
                                        .array = written_array(node.counter)});
    emit({.opcode = Opcode::Store,
          .op = static_cast<uint8_t>(ir::StoreOp::Assign),
          .a = to,
          .b = old,
          .array = written_array(node.target)});
  }
  void assemble(const ir::Prefetch& node) { offset(node.indices); }
  void assemble(const ir::For& node) {
    const auto* range = std::get_if<ir::Range>(&node.domain);
    if (range == nullptr) throw ir::InternalError("a walk in a finished launch");
    const Register counter = top_;
    value_into(counter, range->begin);
    variables_[node.var.get()] = counter;
    const Register end = value(range->end);
    const Register step = value(range->step);
    const Register outer = begin_counting(node.body);
    const Register entered =
        produce(top_, arithmetic(ir::BinaryOp::Less, ir::Type::I64, true, {counter, end}));
    const int32_t skip = emit({.opcode = Opcode::JumpIf, .flag = false, .a = entered});
    count_iteration(outer);
    scope(node.body);
    emit({.opcode = Opcode::Step,
          .type = node.var->type,
          .result = counter,
          .a = step,
          .b = end,
          .target = skip + 1});
    land(skip);
    iteration_ = outer;
  }
  void assemble(const ir::While& node) {
    const Register outer = begin_counting(ir::make_stmt(node));
    const int32_t start = here();
    count_iteration(outer);
    const int32_t leave = jump_if(node.condition, false);
    scope(node.body);
    emit({.opcode = Opcode::Repeat, .target = start});
    land(leave);
    iteration_ = outer;
  }
  void assemble(const ir::If& node) {
    int32_t pending = jump_if(node.condition, false);
    scope(node.then_body);
    if (node.else_body) {
      const int32_t done = emit({.opcode = Opcode::Jump});
      land(pending);
      scope(node.else_body);
      pending = done;
    }
    land(pending);
  }
  void assemble(const ir::Block& node) {
    for (const ir::Stmt& stmt : node.statements) statement(stmt);
  }
  void assemble(const ir::Barrier& node) {
    emit({.opcode = Opcode::Barrier, .c = iteration_, .count = group_width(node.width)});
  }
  void assemble(const ir::Arrive& node) {
    const int32_t not_last = emit({.opcode = Opcode::Arrive,
                                   .op = static_cast<uint8_t>(ir::StoreOp::Add),
                                   .flag = true,
                                   .a = offset(node.indices),
                                   .b = value(node.expected),
                                   .array = written_array(node.counter)});
    scope(node.last);
    land(not_last);
  }

  const ir::Launch& launch_;
  std::optional<ir::Engine> engine_;  // of the Async around the statement
  std::set<int32_t> engine_arrays_;   // those that the current Copy or Multiply leaves to that engine
  Bytecode code_;
  std::unordered_map<const ir::VarNode*, Register> variables_;
  std::unordered_map<const ir::BufferNode*, int32_t> arrays_;
  std::unordered_map<int64_t, Register> constants_;
  Register top_ = 0;
  Register iteration_ = 0;
  ir::Span span_;
};

}  // namespace

Bytecode assemble(const ir::Launch& launch) { return Assembler(launch).finish(); }

}  // namespace sparloom::sim
