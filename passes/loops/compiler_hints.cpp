// Marks that change no result, but steer how a back end's compiler unrolls loops and uses registers.
#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/variation.h"
#include "passes/loops/loops.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// How many global elements one run of the statement loads, counting each other loop's body once.
int64_t unrolled_loads(const Stmt& stmt) {
  const auto* copy = stmt.as<Copy>();
  int64_t count = copy != nullptr ? copy->count : 0;
  const auto in_expr = [&](const Expr& root) {
    visit_exprs(root, [&](const Expr& expr) {
      count += expr.as<Load>() != nullptr && expr.as<Load>()->buffer->space == Space::Global ? 1 : 0;
    });
  };
  for_each_child(stmt, in_expr, [&](const Stmt& child) { count += unrolled_loads(child); });
  const auto* loop = stmt.as<For>();
  return loop != nullptr && loop->kind == LoopKind::Unroll ? count * constant_extent(*loop).value_or(1)
                                                           : count;
}

// Finds the locals that are declared in a loop and set under a condition within their scope. ptxas would keep
// their unset values in registers all round the loop, so they are given zeros.
class PartlySetLocals {
 public:
  explicit PartlySetLocals(const Stmt& body) { visit(body, false, 0); }
  const std::set<Buffer>& found() const { return found_; }

 private:
  void visit(const Stmt& stmt, bool in_loop, int conditions) {
    if (const auto* memory = stmt.as<Allocate>();
        memory != nullptr && in_loop && memory->buffer->space == Space::Local) {
      unset_[memory->buffer] = conditions;
    }
    if (const auto* store = stmt.as<Store>()) set(store->buffer, conditions);
    if (const auto* copy = stmt.as<Copy>()) set(copy->target, conditions);
    const auto* loop = stmt.as<For>();
    in_loop = in_loop || stmt.as<While>() != nullptr || (loop != nullptr && loop->kind == LoopKind::Serial);
    conditions += stmt.as<If>() != nullptr ? 1 : 0;
    for_each_child(stmt, [](const Expr&) {}, [&](const Stmt& child) { visit(child, in_loop, conditions); });
  }

  void set(const Buffer& buffer, int conditions) {
    const auto first = unset_.extract(buffer);
    if (first && conditions > first.mapped()) found_.insert(buffer);
  }

  std::map<Buffer, int> unset_;  // with the number of conditions around each one's declaration
  std::set<Buffer> found_;
};

class Roller {
 public:
  // `copies` is how often unrolled loops around the statement repeat it.
  Stmt roll(const Stmt& stmt, int64_t copies) {
    // With this many in flight, further unrolling would cost registers and compile time for nothing.
    constexpr int64_t kEnoughLoads = 8;
    const auto* outer = stmt.as<For>();
    const bool is_unrolled = outer != nullptr && outer->kind == LoopKind::Unroll;
    const int64_t inner_copies = is_unrolled ? copies * constant_extent(*outer).value_or(1) : copies;
    Stmt result = map_children(
        stmt, [](const Expr& expr) { return expr; },
        [&](const Stmt& child) { return roll(child, inner_copies); });
    if (outer == nullptr || is_unrolled || outer->kind == LoopKind::Rolled) return result;
    const int64_t loads = unrolled_loads(outer->body);
    if (copies * std::max<int64_t>(loads, 1) >= kEnoughLoads)
      return loop(outer->var, outer->domain, LoopKind::Rolled, result.as<For>()->body, stmt->span);
    leaves_loads_to_unroll = leaves_loads_to_unroll || loads > 0;
    return result;
  }

  bool leaves_loads_to_unroll = false;
};

Stmt mark_locals(const Stmt& root, bool Allocate::* flag,
                 const std::function<bool(const Buffer&)>& deserves) {
  return rewrite_stmts(root, [&](const Stmt& stmt) {
    const auto* memory = stmt.as<Allocate>();
    if (memory == nullptr || memory->buffer->space != Space::Local || !deserves(memory->buffer)) return stmt;
    Allocate marked = *memory;
    marked.*flag = true;
    return make_stmt(std::move(marked), stmt->span);
  });
}

}  // namespace

Stmt mark_uniform_locals(const Stmt& root) {
  return rewrite_stmts(root, [](const Stmt& stmt) {
    const auto* lanes = stmt.as<For>();
    if (lanes == nullptr || lanes->kind != LoopKind::Vector) return stmt;
    const Variation variation(stmt);
    return mark_locals(stmt, &Allocate::uniform,
                       [&](const Buffer& local) { return !variation.varies(local, lanes->var); });
  });
}

Launch guide_gpu_compiler(Launch launch) {
  const PartlySetLocals partly_set(launch.body);
  Roller roller;
  launch.body =
      roller.roll(mark_locals(launch.body, &Allocate::cleared,
                              [&](const Buffer& local) { return partly_set.found().contains(local); }),
                  1);
  // Unless told that one block is enough, NVRTC saves registers by making the loads that it unrolls wait in
  // turn.
  if (roller.leaves_loads_to_unroll) launch.resident_blocks = std::max(launch.resident_blocks, 1);
  return launch;
}

}  // namespace sparloom::passes
