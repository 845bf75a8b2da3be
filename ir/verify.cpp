#include "ir/verify.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/reducers.h"
#include "ir/text/print.h"
#include "ir/tiles.h"

namespace sparloom::ir {
namespace {

bool is_index(Type type) { return type == Type::I32 || type == Type::I64; }
bool is_power_of_two(int value) { return value > 0 && std::has_single_bit(static_cast<unsigned>(value)); }
bool is_group_width(int width) {
  return width == kBlockWidth || (is_power_of_two(width) && width <= kWarpWidth);
}

bool accepts(UnaryOp op, Type type) {
  if (op == UnaryOp::Not) return type == Type::Bool;
  if (!needs_float(op)) return type != Type::Bool && !is_half(type);
  return type == Type::F32 || type == Type::F64;
}

bool accepts(BinaryOp op, Type type) {
  if (is_logical(op)) return type == Type::Bool;
  if (is_shift(op)) return is_integer(type);
  if (op == BinaryOp::Atan2) return accepts(UnaryOp::Sin, type);
  if (family_of(op) == Family::Bits) return !is_float(type);
  return !is_half(type);
}

class Verifier {
 public:
  explicit Verifier(std::optional<Backend> finished_for = {}) : finished_(finished_for) {}

  void check_root(const Stmt& root) {
    check(root);
    require(!by_offset_, "an access needs one index for each axis");
  }

  void check_root(const Launch& launch) {
    if (finished_) check_arguments(launch);
    for (int axis = 0; axis < 3; ++axis) {
      require(launch.block[axis] >= 1, "a block's extents are positive");
      if (finished_ || launch.grid[axis]) check_index(launch.grid[axis]);
    }
    require(launch.threads() <= kBlockWidth, "a block has at most 1024 threads");
    for (const auto& vars : {launch.block_vars, launch.thread_vars}) {
      for (const Var& var : vars) {
        if (var) define_index(var);
      }
    }
    arguments_known_ = finished_.has_value();
    check(launch.body);
    require(!by_axis_ || !by_offset_, "accesses go all by axis or all by offset");
    if (finished_) check_target(launch);
  }

 private:
  void require(bool holds, std::string_view rule) const {
    if (!holds) fail(std::string(rule));
  }

  [[noreturn]] void fail(const std::string& rule) const {
    std::string where;
    if (expr_) where += "\nat " + print(expr_);
    if (stmt_) where += "\nin\n" + print(stmt_);
    throw InternalError("invalid IR: " + rule + where);
  }

  bool on(Backend backend) const { return finished_ == backend; }

  void check_arguments(const Launch& launch) {
    for (const Var& var : launch.scalars)
      require(parameters_.insert(var.get()).second, "an argument is repeated");
    for (const LaunchBuffer& argument : launch.buffers) {
      require(argument.buffer->space == Space::Global, "an argument is a global buffer");
      require(parameters_.insert(argument.buffer.get()).second, "an argument is repeated");
    }
    arguments_ = parameters_;
  }

  void check_target(const Launch& launch) const {
    const Effects effects = effects_of(launch.body);
    for (const LaunchBuffer& argument : launch.buffers) {
      if (!argument.written && effects.writes.contains(argument.buffer)) {
        fail("'" + argument.buffer->name + "' is not marked as written");
      }
    }
    if (!on(Backend::Cpu)) return;
    require(!purity_of(launch.body).collective, "a CPU launch has no barrier, shuffle or vote");
    require(launch.threads() == 1 && !launch.block_vars[2], "a CPU launch has only tasks");
  }

  // ---- Scopes

  template <class Named>
  void define(const Named& named) {
    require(bool(named), "a definition is null");
    if (parameters_.contains(named.get())) fail("'" + named->name + "' is used outside its scope");
    if (!defined_.insert(named.get()).second) fail("'" + named->name + "' is defined twice");
    scope_.push_back(named.get());
    in_scope_.insert(named.get());
  }

  void close_scope(size_t size) {
    for (; scope_.size() > size; scope_.pop_back()) in_scope_.erase(scope_.back());
  }

  void define_index(const Var& var) {
    define(var);
    require(is_index(var->type), "a loop's variable is i32 or i64");
  }

  template <class Named>
  void use(const Named& named) {
    require(bool(named), "a variable or buffer is null");
    if (in_scope_.contains(named.get())) return;
    if (defined_.contains(named.get())) fail("'" + named->name + "' is used outside its scope");
    if (arguments_known_ && !arguments_.contains(named.get()))
      fail("'" + named->name + "' is not an argument");
    parameters_.insert(named.get());
  }

  // ---- Expressions

  Type check(const Expr& expr) {
    require(bool(expr), "an expression is null");
    const Expr outer = std::exchange(expr_, expr);
    const Type type = match(expr, [&](const auto& node) { return type_of(node, expr->type); });
    require(type == expr->type, "a node's type does not follow from its operands");
    expr_ = outer;
    return type;
  }

  void check_index(const Expr& index) {
    require(is_index(check(index)), "an index or a bound is i32 or i64");
  }
  void check_condition(const Expr& condition) {
    require(check(condition) == Type::Bool, "a condition is bool");
  }

  void check_access(const Buffer& buffer, const std::vector<Expr>& indices) {
    use(buffer);
    for (const Expr& index : indices) check_index(index);
    const size_t rank = buffer->shape.size();
    if (finished_) {
      require(indices.size() == 1, "an access in a finished launch has one index");
      require(std::holds_alternative<Dense>(buffer->storage), "a finished launch has only dense buffers");
    }
    require(indices.size() == rank || indices.size() == 1, "an access needs one index for each axis");
    if (rank != 1) (indices.size() == rank ? by_axis_ : by_offset_) = true;
  }

  void check_domain(const Domain& domain) {
    std::visit(Overloaded{[&](const Range& range) {
                            for (const Expr& bound : {range.begin, range.end, range.step}) check_index(bound);
                            require(as_integer(range.step).value_or(1) > 0, "a step is positive");
                            require(bool(range.level) == bool(range.line),
                                    "a range has a level and a line, or neither");
                            if (range.line) check_index(range.line);
                          },
                          [&](const Walk& walk) {
                            require(!finished_, "a finished launch has no walk");
                            use(walk.pattern);
                            require(walk.axis == 0 || walk.axis == 1, "a walk's axis is 0 or 1");
                            check_index(walk.fixed);
                          }},
               domain);
  }

  Type type_of(const IntConst& node, Type type) const {
    require(!is_float(type) && wrap_to(type, node.value) == node.value, "an integer fits its type");
    return type;
  }

  Type type_of(const FloatConst& node, Type type) const {
    require(is_float(type), "a float has a float type");
    require(!(round_to(type, node.value) < node.value || round_to(type, node.value) > node.value),
            "a float is rounded to its type");
    return type;
  }

  Type type_of(const VarRef& node, Type) {
    use(node.var);
    return node.var->type;
  }

  Type type_of(const Load& node, Type) {
    check_access(node.buffer, node.indices);
    return node.buffer->type;
  }

  Type type_of(const Unary& node, Type) {
    const Type type = check(node.operand);
    require(accepts(node.op, type), "the operator does not take this type");
    return type;
  }

  Type type_of(const Binary& node, Type) {
    const Type type = check(node.left);
    require(check(node.right) == type, "an operator's operands have one type");
    require(accepts(node.op, type), "the operator does not take this type");
    return is_predicate(node.op) ? Type::Bool : type;
  }

  Type type_of(const Cast& node, Type type) {
    check(node.operand);
    return type;
  }

  Type type_of(const Select& node, Type) {
    check_condition(node.condition);
    const Type type = check(node.if_true);
    require(check(node.if_false) == type, "a select's arms have one type");
    return type;
  }

  Type type_of(const Check& node, Type) {
    for (const Expr& part : {node.value, node.begin, node.end})
      require(is_integer(check(part)), "a check is on integers");
    if (node.position) check_index(node.position);
    return node.value->type;
  }

  Type type_of(const Reduce& node, Type) {
    require(!finished_, "a finished launch has no reduction");
    check_domain(node.domain);
    define_index(node.var);
    if (node.filter) check_condition(node.filter);
    const Type value = check(node.value);
    close_scope(scope_.size() - 1);
    const Type type = gives_place(node.op) ? Type::I64 : value;
    require(!node.empty || check(node.empty) == type, "`empty` has the reduction's type");
    return type;
  }

  Type type_of(const Shuffle& node, Type) {
    require(is_group_width(node.width) && node.width <= kWarpWidth,
            "a shuffle's width is a power of two up to 32");
    require(node.distance >= 0 && node.distance < node.width, "a shuffle stays within its group");
    return check(node.value);
  }

  Type type_of(const Vote& node, Type) {
    require(is_group_width(node.width), "a vote's width is a power of two up to 32, or the block");
    check_condition(node.condition);
    return Type::Bool;
  }

  // ---- Statements

  void check(const Stmt& stmt) {
    require(bool(stmt), "a statement is null");
    const Stmt outer = std::exchange(stmt_, stmt);
    match(stmt, [&](const auto& node) { check_node(node); });
    stmt_ = outer;
  }

  void check_scoped(const Stmt& body) {
    const size_t outer = scope_.size();
    check(body);
    close_scope(outer);
  }

  void check_node(const Let& node) {
    const Type type = check(node.value);
    define(node.var);
    require(type == node.var->type, "a let's value has its variable's type");
  }

  void check_node(const Allocate& node) {
    define(node.buffer);
    require(!finished_ || node.buffer->space != Space::Global,
            "a finished launch allocates no global buffer");
    if (node.buffer->space == Space::Global) return;
    if (const int line = node.buffer->swizzle; line != 0) {
      require(node.buffer->space == Space::Shared && node.buffer->shape.size() >= 2 &&
                  is_power_of_two(line) && line >= kDepthBytes && line <= kLongestLineBytes &&
                  as_integer(node.buffer->shape.back()) == line / size_in_bytes(node.buffer->type) &&
                  panel_bytes(node.buffer) % (line * kSwizzledLines) == 0 &&
                  node.buffer->alignment >= line * kSwizzledLines,
              "a swizzled buffer is shared, and has aligned lines of 32, 64 or 128 bytes, in eights");
    }
    for (const Expr& extent : node.buffer->shape) {
      require(as_integer(extent).value_or(-1) >= 0, "a shared or local buffer has a constant shape");
    }
  }

  void check_node(const Store& node) {
    const Type type = check(node.value);
    check_access(node.buffer, node.indices);
    const bool adds_wider =
        !finished_ && accumulates(node.op) && type == Type::F64 && is_float(node.buffer->type);
    require(adds_wider || type == node.value_type(), "a stored value has its buffer's type");
  }

  void check_node(const Copy& node) {
    require(!on(Backend::Cpu), "a CPU launch has no copy");
    check_access(node.source, node.source_indices);
    check_access(node.target, node.target_indices);
    require(node.source->type == node.target->type, "a copy's buffers have one type");
    const int bytes = node.count * size_in_bytes(node.source->type);
    require(is_power_of_two(bytes) && bytes <= 16, "a copy moves 1, 2, 4, 8 or 16 bytes");
    require(node.sharing != Sharing::Atomic ||
                (node.count == 4 && node.target->type == Type::F32 && node.target->space == Space::Global),
            "an atomic copy adds four f32 to global memory");
    if (node.condition) check_condition(node.condition);
    const bool is_async = engine_ == Engine::Copies;
    require(is_async || !node.condition, "only an asynchronous copy has a condition");
    require(!is_async ||
                (node.source->space == Space::Global && node.target->space == Space::Shared && bytes >= 4),
            "an asynchronous copy moves 4 bytes or more from global to shared memory");
  }

  void check_node(const Multiply& node) {
    require(!on(Backend::Cpu), "a CPU launch has no tiles");
    const Type type = node.right.buffer->type;
    for (const Tile* tile : {&node.sums, &node.left, &node.right}) {
      const Buffer& buffer = tile->buffer;
      check_access(buffer, tile->indices);
      require(buffer->type == (tile == &node.sums ? sum_type(type) : type),
              "a product's tiles suit each other");
      const bool may_be_local = tile == &node.sums || (tile == &node.left && is_half(type));
      require(
          buffer->space == Space::Local ? may_be_local : tile != &node.sums && buffer->swizzle > 0,
          "a product's sums are local, and its operands swizzled, but for a local one of halves on the left");
      require(!tile->transposed || (buffer->space == Space::Shared && is_half(type)),
              "only a shared tile of halves is transposed");
    }
    require(suits_tensor_cores(type), "tensor cores take halves, i8 and f32");
    require(node.columns > 0 && node.columns % kColumnMultiple == 0 && node.columns <= kMostTileColumns,
            "a product has up to 256 columns, in sixteens");
    const bool is_async = engine_ == Engine::Products;
    require(is_async ? node.width == kWarpgroupWidth && node.rows == kWarpgroupRows
                     : node.width == kWarpWidth && node.rows > 0 && node.rows % kStripRows == 0,
            "a warp multiplies strips of 16 rows, and a warpgroup 64 rows asynchronously");
  }

  void check_node(const Async& node) {
    require(!on(Backend::Cpu) && !engine_, "asynchronous groups are for a GPU, and do not nest");
    engine_ = node.engine;
    check_scoped(node.body);
    engine_.reset();
  }

  void check_node(const Await& node) {
    require(!on(Backend::Cpu) && !engine_ && node.pending >= 0, "a wait stands between a GPU's groups");
    for (const Buffer& local : node.sums) use(local);
  }

  void check_node(const FetchAdd& node) {
    check_access(node.target, node.target_indices);
    check_access(node.counter, node.indices);
    const Type type = check(node.amount);
    require(is_integer(type) && node.target->type == type && node.counter->type == type,
            "a fetch's cells are integers of its amount's type");
  }

  void check_kind(const For& node) const {
    const bool is_vector = node.kind == LoopKind::Vector;
    if (is_vector || node.kind == LoopKind::Unroll) {
      require(!finished_ || constant_extent(node).has_value(),
              "an unrolled or vector loop has a constant extent");
    }
    if (!finished_) return;
    require(node.accumulators.empty(), "a finished launch has no accumulators");
    require(runs_in_order(node.kind) || (is_vector && on(Backend::Cpu)),
            "a finished launch has no loop of this kind");
    require(!is_vector || !in_vector_loop_, "vector loops do not nest");
  }

  void check_node(const For& node) {
    check_domain(node.domain);
    check_kind(node);
    for (const Accumulator& accumulator : node.accumulators) {
      require(std::ranges::equal(accumulator.state, accumulator.reducer->ours, {}, &BufferNode::type,
                                 &BufferNode::type),
              "an accumulator has its reducer's cells");
      for (const Buffer& state : accumulator.state) use(state);
    }
    define_index(node.var);
    const bool outer = std::exchange(in_vector_loop_, in_vector_loop_ || node.kind == LoopKind::Vector);
    check_scoped(node.body);
    in_vector_loop_ = outer;
    close_scope(scope_.size() - 1);
  }

  void check_node(const While& node) {
    check_condition(node.condition);
    check_scoped(node.body);
  }

  void check_node(const If& node) {
    check_condition(node.condition);
    const auto* test = node.condition.as<Binary>();
    require(node.tail == Tail::None || (test != nullptr && test->op == BinaryOp::Less && !node.else_body),
            "a tail guard is one upper bound");
    check_scoped(node.then_body);
    if (node.else_body) check_scoped(node.else_body);
  }

  void check_node(const Block& node) {
    const size_t outer = scope_.size();
    for (const Stmt& stmt : node.statements) check(stmt);
    close_scope(outer);
  }

  void check_node(const Arrive& node) {
    check_access(node.counter, node.indices);
    require(node.counter->type == Type::I32, "a counter is i32");
    check_index(node.expected);
    check_scoped(node.last);
  }

  void check_node(const Prefetch& node) { check_access(node.buffer, node.indices); }
  void check_node(const Barrier& node) const {
    require(is_group_width(node.width), "a barrier's width is a power of two up to 32, or the block");
  }

  std::optional<Backend> finished_;
  Expr expr_;
  Stmt stmt_;
  std::vector<const void*> scope_;
  std::set<const void*> in_scope_, defined_, parameters_, arguments_;
  bool arguments_known_ = false;  // the grid may use sizes that the kernel is not passed
  bool by_axis_ = false, by_offset_ = false;
  bool in_vector_loop_ = false;
  std::optional<Engine> engine_;  // of the Async around the statement
};

}  // namespace

void verify(const Stmt& stmt) { Verifier().check_root(stmt); }
void verify(const Launch& launch) { Verifier().check_root(launch); }
void verify_finished(const Launch& launch, Backend backend) { Verifier(backend).check_root(launch); }

void verify(const Module& module) {
  for (const std::vector<Step>* steps : {&module.setup, &module.run}) {
    for (const Nest& nest : steps_of<Nest>(*steps)) verify(nest.body);
    for (const Launch& launch : steps_of<Launch>(*steps)) verify(launch);
  }
}

}  // namespace sparloom::ir
