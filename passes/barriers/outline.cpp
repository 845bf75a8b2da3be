// Evaluates a launch's body over Values. That gives uniformity and footprints in one walk.
#include "passes/barriers/outline.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::passes::barriers {
namespace {

using namespace ir;

// No loop that ever ends runs more often, and multiples of this do not overflow.
constexpr int64_t kMostTrips = int64_t{1} << 48;

Interval within(Type type, const Interval& promised) {
  if (is_float(type)) return {};
  return {std::max(promised.low, range_of(type).low), std::min(promised.high, range_of(type).high)};
}

// The axis along which a Copy's `count` elements lie, if they cannot run on into the next row.
std::optional<size_t> contiguous_axis(const Buffer& buffer, int count) {
  const std::vector<Expr> strides = strides_of(buffer);
  for (size_t axis = strides.size(); axis-- > 0;) {
    const auto extent = as_integer(buffer->shape[axis]);
    if (as_integer(strides[axis]) != 1 || extent == 1) continue;
    return strides.size() == 1 || extent.value_or(count) % count == 0 ? std::optional(axis) : std::nullopt;
  }
  return std::nullopt;
}

class Walker {
 public:
  Walker(const Launch& launch, const OutlineRequest& request, Values& values)
      : launch_(launch), request_(request), values_(values), written_(effects_of(launch.body).writes) {}

  // Locals start as uniform as can be. The walk is repeated while a load has seen too wide a width.
  Outline run() {
    std::map<Buffer, int> widths = request_.local_widths;
    do {
      outline_ = {.local_widths = std::move(widths)};
      loaded_.clear();
      stale_ = false;
      walk_arm(launch_.body, kNone, 0, launch_guard());
      widths = outline_.local_widths;
    } while (stale_);
    for (Arm& arm : outline_.arms) {
      arm.first_gap = outline_.gaps;
      outline_.gaps += static_cast<int>(arm.nodes.size()) + 1;
    }
    return std::move(outline_);
  }

 private:
  Guard launch_guard() {
    Guard guard{.threads = values_.all_threads()};
    int stride = 1;
    for (size_t axis = 0; axis < 3; ++axis) {
      const int extent = launch_.block[axis];
      if (const Var& var = launch_.thread_vars[axis]) {
        vars_[var] = values_.tabulate([&](int thread) { return thread / stride % extent; });
      }
      stride *= extent;
      const Var& var = launch_.block_vars[axis];
      guard.block[axis] =
          var ? define_block(var, axis, evaluate(launch_.grid[axis], {})) : values_.constant(0);
    }
    return guard;
  }

  Value define_block(const Var& var, size_t axis, const Value& extent, int depth = 0) {
    if (const auto block = request_.only_block[axis]) {
      const int64_t last = std::max<int64_t>(extent.range().value_or(Interval()).high, 1) - 1;
      return vars_[var] = values_.constant(std::min(*block, last));
    }
    const int64_t count = std::clamp<int64_t>(extent.range().value_or(Interval()).high, 1, kMostTrips);
    return vars_[var] = values_.named(
               {Values::kVariable, static_cast<int64_t>(var->serial)},
               {.range = {0, count - 1}, .depth = depth, .causes = Causes().set(axis), .is_block = true});
  }

  // ---- Expressions

  Value changing(Type type, int width) {
    return values_.fresh({.range = within(type, {}), .width = width, .depth = depth_, .causes = kAnyCause});
  }

  std::vector<Value> evaluate_all(const std::vector<Expr>& exprs, const Threads& active) {
    std::vector<Value> results;
    results.reserve(exprs.size());
    for (const Expr& expr : exprs) results.push_back(evaluate(expr, active));
    return results;
  }

  Value evaluate(const Expr& expr, const Threads& active) {
    const Type type = expr->type;
    return match(
        expr, [&](const IntConst& node) { return values_.constant(node.value); },
        [&](const FloatConst& node) {
          return values_.named({Values::kFloat, std::bit_cast<int64_t>(node.value)}, {});
        },
        [&](const VarRef& node) { return value_of(node.var); },
        [&](const Load& node) {
          return read(node.buffer, evaluate_all(node.indices, active), active, expr->span);
        },
        [&](const Unary& node) { return values_.unary(node.op, evaluate(node.operand, active), type); },
        [&](const Binary& node) { return evaluate_binary(node, active); },
        [&](const Cast& node) {
          return values_.cast(evaluate(node.operand, active), node.operand->type, type);
        },
        [&](const Select& node) {
          const Value condition = evaluate(node.condition, active);
          const Value if_true = evaluate(node.if_true, active & values_.where(condition, true));
          const Value if_false = evaluate(node.if_false, active & values_.where(condition, false));
          return values_.select(condition, if_true, if_false, type);
        },
        [&](const Check& node) {
          Value value = evaluate(node.value, active);
          evaluate_all({node.begin, node.end}, active);
          if (node.position) evaluate(node.position, active);
          return value;
        },
        [&](const Reduce&) -> Value { throw InternalError("a reduction has not been lowered"); },
        [&](const Shuffle& node) { return changing(type, evaluate(node.value, active).width()); },
        [&](const Vote& node) {
          return changing(type, std::max(node.width, evaluate(node.condition, active).width()));
        });
  }

  Value evaluate_binary(const Binary& node, Threads active) {
    const Value left = evaluate(node.left, active);
    if (is_logical(node.op)) active &= values_.where(left, node.op == BinaryOp::And);
    return values_.binary(node.op, left, evaluate(node.right, active), node.left->type);
  }

  Value value_of(const Var& var) {
    if (const auto found = vars_.find(var); found != vars_.end()) return found->second;
    return values_.named({Values::kVariable, static_cast<int64_t>(var->serial)},
                         {.range = within(var->type, var->range)});
  }

  // Barriers make threads agree on a shared cell. Nothing does that for a global one that other blocks write.
  Value read(const Buffer& buffer, const std::vector<Value>& indices, const Threads& active,
             const Span& span) {
    note({.buffer = buffer, .indices = indices, .threads = active, .span = span});
    if (buffer->space == Space::Shared) return changing(buffer->type, least_width(indices));
    if (buffer->space == Space::Local) {
      loaded_.insert(buffer);
      return changing(buffer->type, std::min(least_width(indices), local_width(buffer)));
    }
    if (written_.contains(buffer)) return changing(buffer->type, 1);
    std::function<Interval(int)> range;
    if (is_integer(buffer->type)) range = [&](int) { return within(buffer->type, buffer->values); };
    return values_.opaque({Values::kLoad, static_cast<int64_t>(buffer->serial)}, indices, buffer->type,
                          range);
  }

  int& local_width(const Buffer& buffer) {
    return outline_.local_widths.try_emplace(buffer, kBlockWidth).first->second;
  }

  void note(Access access) {
    if (!request_.watched.contains(access.buffer)) return;
    if (access.buffer->space == Space::Global && is_plain(access.sharing)) return;
    access.node = static_cast<int>(outline_.nodes.size()) - 1;
    if (access.span.line == 0) access.span = outline_.nodes.back().stmt->span;
    outline_.accesses.push_back(std::move(access));
  }

  // ---- Statements

  void write(Access access, const Value& value, const Guard& guard) {
    if (access.buffer->space == Space::Local && !request_.local_widths.contains(access.buffer)) {
      const int width = std::min({guard.width, value.width(), least_width(access.indices)});
      int& known = local_width(access.buffer);
      stale_ = stale_ || (width < known && loaded_.contains(access.buffer));
      known = std::min(known, width);
    }
    access.writes = true;
    access.threads = guard.threads;
    note(std::move(access));
  }

  void walk_copy(const Copy& copy, const Guard& guard) {
    const auto cells = [&](const Buffer& buffer, const std::vector<Expr>& first) {
      std::vector<Value> indices = evaluate_all(first, guard.threads);
      if (buffer->space == Space::Local || copy.count == 1) return indices;
      if (const auto axis = contiguous_axis(buffer, copy.count)) {
        const Symbol element{.range = {0, copy.count - 1}, .width = 1, .depth = depth_, .causes = kAnyCause};
        indices[*axis] = values_.binary(BinaryOp::Add, indices[*axis], values_.fresh(element));
      } else {
        for (Value& index : indices) index = changing(Type::I64, 1);
      }
      return indices;
    };
    std::vector<Value> target = cells(copy.target, copy.target_indices);
    const Value value = read(copy.source, cells(copy.source, copy.source_indices), guard.threads, {});
    if (copy.condition) evaluate(copy.condition, guard.threads);
    write({.buffer = copy.target, .indices = std::move(target), .sharing = copy.sharing, .group = group_},
          value, guard);
  }

  // Any thread is taken to touch any part of the panels that hold a tile.
  void walk_product(const Multiply& product, const Guard& guard) {
    constexpr size_t kAxesOfPanels = 3;
    const auto cells = [&](const Tile& tile) {
      std::vector<Value> indices = evaluate_all(tile.indices, guard.threads);
      const size_t known = indices.size() - std::min(indices.size(), kAxesOfPanels);
      for (size_t axis = known; axis < indices.size(); ++axis) indices[axis] = changing(Type::I64, 1);
      return Access{
          .buffer = tile.buffer, .indices = std::move(indices), .threads = guard.threads, .group = group_};
    };
    note(cells(product.left));
    note(cells(product.right));
    write(cells(product.sums), changing(product.sums.buffer->type, 1), guard);
  }

  void assume(Guard& guard, const Value& condition, bool truth) {
    guard.threads &= values_.where(condition, truth);
    if (condition.terms.empty()) return;
    guard.undecided.push_back(truth ? condition : values_.unary(UnaryOp::Not, condition, Type::Bool));
  }

  // Takes a conjunction apart, so that what is known of one part is not lost in the others.
  void assume(Guard& guard, const Expr& condition, bool truth) {
    const auto* node = condition.as<Binary>();
    if (node && node->op == (truth ? BinaryOp::And : BinaryOp::Or)) {
      assume(guard, node->left, truth);
      assume(guard, node->right, truth);
      return;
    }
    assume(guard, evaluate(condition, guard.threads), truth);
    if (!node || node->op != (truth ? BinaryOp::Equal : BinaryOp::NotEqual) || !as_integer(node->right))
      return;
    std::ranges::replace(guard.block, evaluate(node->left, guard.threads),
                         evaluate(node->right, guard.threads));
  }

  void walk_branch(const If& branch, int node, Guard guard) {
    enter(node, evaluate(branch.condition, guard.threads).width(), guard);
    for (const bool truth : {true, false}) {
      if (!truth && !branch.else_body) break;
      Guard inside = guard;
      assume(inside, branch.condition, truth);
      walk_arm(truth ? branch.then_body : branch.else_body, node, depth_, inside);
    }
  }

  void enter(int node, int width, Guard& guard) {
    outline_.nodes[node].width = width;
    guard.width = std::min(guard.width, width);
  }

  void walk_for(const For& loop, int node, Guard guard) {
    const auto& domain = std::get<Range>(loop.domain);
    const std::vector<Value> parts = evaluate_all({domain.begin, domain.end, domain.step}, guard.threads);
    const Value& begin = parts[0];
    const Value& end = parts[1];
    const Value& step = parts[2];
    const Value last =
        values_.binary(BinaryOp::Sub, values_.binary(BinaryOp::Sub, end, begin), values_.constant(1));
    const Value final_iteration = values_.binary(BinaryOp::Div, last, step);
    const Value entered = values_.binary(BinaryOp::Less, begin, end);
    const bool wraps = !begin.range() || !end.range() || !last.range();
    const int64_t most = std::clamp<int64_t>(
        last.range() ? final_iteration.range().value_or(Interval()).high : kMostTrips, 0, kMostTrips);
    outline_.nodes[node].trips = {entered.constant() == 1 ? 1 : 0, most + 1};
    enter(node, wraps ? least_width(parts) : final_iteration.width(), guard);
    if (strides_over_blocks(outline_.nodes[node].stmt) && as_var(domain.begin)) {
      const auto axis =
          std::ranges::find(launch_.block_vars, as_var(domain.begin)) - launch_.block_vars.begin();
      guard.block.at(axis) = define_block(loop.var, axis, end, depth_ + 1);
    } else {
      assume(guard, entered, true);
      const Value counter =
          values_.named({Values::kCounter, node, depth_, most},
                        {.range = {0, most}, .depth = depth_ + 1, .causes = kAnyCause, .is_counter = true});
      vars_[loop.var] = values_.binary(BinaryOp::Add, begin, values_.binary(BinaryOp::Mul, counter, step));
    }
    walk_arm(loop.body, node, depth_ + 1, guard);
  }

  void walk_while(const While& loop, int node, Guard guard) {
    const Value condition = evaluate(loop.condition, guard.threads);
    outline_.nodes[node].trips = {0, kMostTrips};
    enter(node, condition.width(), guard);
    assume(guard, condition, true);
    walk_arm(loop.body, node, depth_ + 1, guard);
  }

  void walk_node(const Stmt& stmt, int node, const Guard& guard) {
    match(
        stmt, [&](const Let& binding) { vars_[binding.var] = evaluate(binding.value, guard.threads); },
        [&](const Store& store) {
          std::vector<Value> indices = evaluate_all(store.indices, guard.threads);
          const Value value = evaluate(store.value, guard.threads);
          write({.buffer = store.buffer,
                 .indices = std::move(indices),
                 .op = store.op,
                 .sharing = store.sharing},
                value, guard);
        },
        [&](const Copy& copy) { walk_copy(copy, guard); },
        [&](const FetchAdd& fetch) {
          write({.buffer = fetch.counter,
                 .indices = evaluate_all(fetch.indices, guard.threads),
                 .op = StoreOp::Add,
                 .sharing = Sharing::Atomic,
                 .fetches = true},
                evaluate(fetch.amount, guard.threads), guard);
          write({.buffer = fetch.target,
                 .indices = evaluate_all(fetch.target_indices, guard.threads),
                 .sharing = fetch.target->space == Space::Shared ? Sharing::Unknown : Sharing::Disjoint},
                changing(fetch.target->type, 1), guard);
        },
        [&](const Prefetch& prefetch) { evaluate_all(prefetch.indices, guard.threads); },
        [&](const For& loop) { walk_for(loop, node, guard); },
        [&](const While& loop) { walk_while(loop, node, guard); },
        [&](const If& branch) { walk_branch(branch, node, guard); },
        [&](const Arrive& arrive) {
          Guard inside = guard;
          enter(node, 1, inside);
          assume(inside, changing(Type::Bool, 1), true);
          walk_arm(arrive.last, node, depth_, inside);
        },
        [&](const Multiply& product) { walk_product(product, guard); },
        [&](const Async& async) {
          group_ = node;
          walk_arm(async.body, node, depth_, guard);
          group_ = kNone;
        },
        [&](const Allocate& memory) {
          if (!memory.zeroed || !request_.watched.contains(memory.buffer)) return;
          note({.buffer = memory.buffer,
                .indices = std::vector(memory.buffer->shape.size(), changing(Type::I64, 1)),
                .threads = guard.threads,
                .writes = true});
        },
        [](const Await&) {}, [](const Barrier&) {}, [](const Block&) {});
  }

  void walk_statements(const Stmt& body, int arm, const Guard& guard) {
    for (const Stmt& stmt : statements_of(body)) {
      if (stmt.as<Block>()) {
        walk_statements(stmt, arm, guard);
        continue;
      }
      const int node = static_cast<int>(outline_.nodes.size());
      std::vector<int>& siblings = outline_.arms[arm].nodes;
      outline_.nodes.push_back({.stmt = stmt, .arm = arm, .position = static_cast<int>(siblings.size())});
      siblings.push_back(node);
      walk_node(stmt, node, guard);
    }
  }

  void walk_arm(const Stmt& body, int owner, int depth, const Guard& guard) {
    const int arm = static_cast<int>(outline_.arms.size());
    outline_.arms.push_back({.owner = owner, .depth = depth, .guard = guard});
    if (owner != kNone) outline_.nodes[owner].arms.push_back(arm);
    const int outer = std::exchange(depth_, depth);
    walk_statements(body, arm, guard);
    depth_ = outer;
  }

  const Launch& launch_;
  const OutlineRequest& request_;
  Values& values_;
  std::set<Buffer> written_;
  Outline outline_;
  std::map<Var, Value> vars_;
  std::set<Buffer> loaded_;
  bool stale_ = false;
  int depth_ = 0;
  int group_ = kNone;
};

Stmt rebuild_arm(const Outline& outline, int arm, const std::function<Stmt(int, const Stmt&)>& rewrite) {
  std::vector<Stmt> statements;
  for (const int node : outline.arms[arm].nodes) {
    std::vector<Stmt> arms;
    for (const int inner : outline.nodes[node].arms) arms.push_back(rebuild_arm(outline, inner, rewrite));
    statements.push_back(rewrite(node, with_arms(outline.nodes[node].stmt, arms)));
  }
  return sequence(statements);
}

}  // namespace

std::vector<int> Outline::chain_to(int node) const {
  std::vector<int> chain;
  for (; node != kNone; node = arm_of(node).owner) chain.push_back(node);
  std::ranges::reverse(chain);
  return chain;
}

Outline outline_of(const Launch& launch, const OutlineRequest& request, Values& values) {
  return Walker(launch, request, values).run();
}

Stmt rebuild(const Outline& outline, const std::function<Stmt(int, const Stmt&)>& rewrite) {
  return rebuild_arm(outline, 0, rewrite);
}

Stmt with_arms(const Stmt& stmt, const std::vector<Stmt>& arms) {
  if (arms.empty()) return stmt;
  size_t next = 0;
  return map_children(
      stmt, [](const Expr& expr) { return expr; }, [&](const Stmt&) { return arms.at(next++); });
}

bool strides_over_blocks(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return loop != nullptr && loop->kind == LoopKind::Free;
}

std::string thread_name(const Launch& launch, int thread) {
  const auto [x, y, z] = launch.block;
  if (z > 1) return fmt::format("({}, {}, {})", thread % x, thread / x % y, thread / (x * y));
  return y > 1 ? fmt::format("({}, {})", thread % x, thread / x) : std::to_string(thread);
}

std::string group_name(int width) {
  if (width == kBlockWidth) return "the block";
  return width == kWarpWidth ? "a warp" : fmt::format("a group of {} lanes", width);
}

}  // namespace sparloom::passes::barriers
