// Copies what a loop's body reads of a tensor into shared or local memory at the start of each iteration.
//
// A tile has a cell for each combination of the constant-extent loops that the load's indices depend on. An
// axis whose index is data, or follows a loop of unknown extent, is copied whole.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/dependence.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/loop_tree.h"
#include "passes/schedule/rewrites.h"
#include "passes/schedule/tail_guards.h"

namespace sparloom::passes {
namespace {

using namespace ir;

constexpr int kAccessBytes = 16;

struct Dimension {
  Var counter;   // runs over it in the copy; null if each thread keeps to its own value
  Expr extent;   // of the copy
  int64_t size;  // in the tile
  Expr reader;   // the coordinate at the load
  bool is_lane;  // neighbouring threads or vector lanes differ along it
};

Expr turn_of(const For& outer) {
  const auto& bounds = std::get<Range>(outer.domain);
  return (ref(outer.var) - bounds.begin) / bounds.step;
}

bool is_jammed(const For& outer) {
  return outer.kind == LoopKind::Interleave || outer.kind == LoopKind::Vector;
}

// Conditions under which every index of the load, and of the loads in them, is in range. Inner ones come
// first.
std::vector<Expr> range_tests(const Expr& source) {
  std::vector<Expr> tests;
  rewrite_exprs(source, [&](const Expr& expr) {
    const auto* node = expr.as<Load>();
    for (size_t axis = 0; node != nullptr && axis < node->indices.size(); ++axis) {
      tests.push_back(less_equal(integer(0), node->indices[axis]));
      tests.push_back(less(node->indices[axis], node->buffer->shape[axis]));
    }
    return expr;
  });
  return tests;
}

class Stager {
 public:
  Stager(const RewriteCall& call, Space space, const Var& at)
      : call_(call), space_(space), path_(path_to(call.nest.body, at)) {
    for (const Stmt& stmt : path_) {
      if (const auto* outer = stmt.as<For>()) around_.push_back(*outer);
    }
    visit_stmts(around_.back().body, [&](const Stmt& stmt) {
      if (const auto* inner = stmt.as<For>()) inside_.push_back(*inner);
    });
    // Lets that differ between the lanes of an enclosing unrolled loop are inlined too: the copy serves all
    // lanes.
    const auto first_jammed = std::ranges::find_if(
        path_, [&](const Stmt& stmt) { return stmt.as<For>() != nullptr && spans(*stmt.as<For>()); });
    visit_stmts(first_jammed != path_.end() ? *first_jammed : path_.back(), [&](const Stmt& stmt) {
      const auto* binding = stmt.as<Let>();
      if (binding != nullptr && is_integer(binding->var->type))
        lets_[binding->var] = substitute(binding->value, lets_);
    });
  }

  void stage(const Expr& original) {
    const Load& node = *original.as<Load>();
    std::vector<Expr> indices(node.indices.size());
    for (size_t axis = 0; axis < indices.size(); ++axis) indices[axis] = source_index(node, axis);
    add_loop_dimensions(indices);
    source_ = substitute(load(node.buffer, indices, original->span), counters_);
    lay_out(node.buffer);
    std::vector<Expr> coordinates(dimensions_.size());
    std::ranges::transform(dimensions_, coordinates.begin(), &Dimension::reader);
    const Expr reader = load(tile_, cell(coordinates), original->span);
    const Stmt body = rewrite_exprs(around_.back().body, [&](const Expr& expr) {
      return expr.as<Load>() != nullptr && same_expr(expr, original) ? reader : expr;
    });
    install(sequence({call_.compilation.on_gpu() ? copy_in_rounds() : copy_in_loops(), body}));
  }

 private:
  // Whether the tile holds all the iterations of a loop around the copy.
  bool spans(const For& outer) const {
    return space_ == Space::Shared && call_.compilation.on_gpu() && is_jammed(outer);
  }

  Expr source_index(const Load& node, size_t axis) {
    const Expr index = substitute(node.indices[axis], lets_);
    const auto varies = [&](const Expr& expr, bool unless_constant) {
      return std::ranges::any_of(inside_, [&](const For& inner) {
        return uses(expr, inner.var) && !(unless_constant && constant_extent(inner));
      });
    };
    const std::set<Buffer> written = effects_of(call_.nest.body).writes;
    bool whole = may_fault(index) || varies(index, true);
    visit_exprs(index, [&](const Expr& expr) {
      whole = whole || (expr.as<Load>() != nullptr &&
                        (varies(expr, false) || written.contains(expr.as<Load>()->buffer)));
    });
    if (!whole) return index;
    constexpr int64_t kLongestAxis = 1 << 24;
    const Expr& extent = node.buffer->shape[axis];
    const int64_t size = Ranges().interval(extent).high;
    if (size > kLongestAxis) {
      call_.refuse(fmt::format(
          "all of axis {} of '{}' would be copied, and only a plan of small sizes bounds its extent", axis,
          node.buffer->name));
    }
    dimensions_.push_back({make_var(node.buffer->name + "_line"), extent, std::max<int64_t>(size, 1),
                           cast(Type::I64, node.indices[axis]), false});
    has_whole_axis_ = true;
    return ref(dimensions_.back().counter);
  }

  void add_counted(const For& outer) {
    const auto& bounds = std::get<Range>(outer.domain);
    const int64_t count = std::max<int64_t>(constant_extent(outer).value_or(1), 1);
    dimensions_.push_back({make_var(outer.var->name), integer(count), count, turn_of(outer),
                           is_jammed(outer) || is_thread_loop(outer.kind)});
    counters_[outer.var] = bounds.begin + ref(dimensions_.back().counter) * bounds.step;
  }

  // Threads share the copying unless what is copied, or whether and how often they get here, differs among
  // them.
  void add_loop_dimensions(const std::vector<Expr>& indices) {
    const Dependence dependence(call_.nest.body);
    std::set<Var> decisive;
    for (const Stmt& stmt : path_)
      for_each_child(
          stmt, [&](const Expr& expr) { decisive.merge(dependence.loops_of(expr)); }, [](const Stmt&) {});
    const auto is_used = [&](const For& outer) {
      return std::ranges::any_of(indices, [&](const Expr& index) { return uses(index, outer.var); });
    };
    for (const Expr& index : indices) {
      for (const Var& var : free_vars(index)) {
        const auto is_it = [&](const For& outer) { return outer.var == var; };
        if (std::ranges::none_of(inside_, is_it) &&
            std::ranges::none_of(around_, [&](const For& outer) { return is_it(outer) && spans(outer); })) {
          decisive.merge(dependence.loops_of(ref(var)));
        }
      }
    }
    for (const For& outer : around_) {
      if (spans(outer) && decisive.contains(outer.var))
        call_.refuse(fmt::format("the iterations of '{}' reach the loop in different ways; stage outside it",
                                 outer.var->name));
      if (spans(outer) && is_used(outer)) add_counted(outer);
      if (!is_thread_loop(outer.kind) || space_ != Space::Shared) continue;
      const int64_t count = constant_extent(outer).value_or(1);
      if (decisive.contains(outer.var)) {
        dimensions_.push_back({{}, integer(count), count, turn_of(outer), true});
      } else {
        helpers_[outer.kind] = {turn_of(outer), count};
      }
    }
    for (const For& inner : inside_) {
      if (is_block_loop(inner.kind))
        call_.refuse("stage at or inside the innermost loop that is bound to blocks");
      if (is_thread_loop(inner.kind) && space_ == Space::Local && is_used(inner))
        call_.refuse("locals belong to one thread; stage inside the thread loops");
      if (is_thread_loop(inner.kind) && space_ == Space::Shared && !helpers_.contains(inner.kind)) {
        new_threads_.push_back(
            {make_var("copier"), range(integer(0), integer(constant_extent(inner).value_or(1))), inner.kind});
        helpers_[inner.kind] = {ref(new_threads_.back().var), constant_extent(inner).value_or(1)};
      }
      if (is_used(inner)) add_counted(inner);
    }
  }

  bool is_contiguous_in_source(const Dimension& dimension) const {
    const Load& node = *source_.as<Load>();
    const std::vector<Expr> strides = strides_of(node.buffer);
    for (size_t axis = 0; dimension.counter && axis < strides.size(); ++axis) {
      const auto form = affine_in(node.indices[axis], dimension.counter);
      if (form && form->factor == 1 && as_integer(strides[axis]) == 1) return true;
    }
    return false;
  }

  // A row of the tile is what the lanes read at one time.
  void lay_out(const Buffer& tensor) {
    const bool lanes_read_rows =
        std::ranges::any_of(dimensions_, [](const Dimension& each) { return each.is_lane && each.counter; });
    const auto inner = std::ranges::stable_partition(
        dimensions_, [&](const Dimension& each) { return each.is_lane != lanes_read_rows; });
    row_dimensions_ = inner.begin() - dimensions_.begin();
    std::array<int64_t, 2> shape = {1, 1};
    for (size_t at = 0; at < dimensions_.size(); ++at) {
      int64_t& size = shape[at < row_dimensions_ ? 0 : 1];
      if (__builtin_mul_overflow(size, dimensions_[at].size, &size) ||
          size > std::numeric_limits<int32_t>::max())
        call_.refuse("the tile would be too large");
    }
    // Threads that copy a transposed source write down a column, which must not stay in one bank.
    const bool is_transposed = std::any_of(dimensions_.begin(), inner.begin(), [&](const Dimension& each) {
      return is_contiguous_in_source(each);
    });
    if (is_transposed && lanes_read_rows && call_.compilation.on_gpu())
      shape[1] += kAccessBytes / size_in_bytes(tensor->type);
    tile_ = make_buffer({.name = tensor->name + "_tile",
                         .type = tensor->type,
                         .space = space_,
                         .shape = {integer(shape[0]), integer(shape[1])},
                         .values = hull_with_zero(tensor->values),
                         .span = call_.nest.span});
    if (!has_whole_axis_) call_.nest.full_tiles.insert(tile_);
  }

  static Interval hull_with_zero(Interval values) {
    return {std::min<int64_t>(values.low, 0), std::max<int64_t>(values.high, 0)};
  }

  std::vector<Expr> cell(const std::vector<Expr>& coordinates) const {
    std::vector<Expr> indices = {integer(0), integer(0)};
    for (size_t at = 0; at < dimensions_.size(); ++at) {
      Expr& index = indices[at < row_dimensions_ ? 0 : 1];
      index = index * dimensions_[at].size + coordinates[at];
    }
    return indices;
  }

  // The cells that lie outside the tensor get zeros.
  Stmt copy_element() const {
    const Buffer item = make_buffer(source_.as<Load>()->buffer->name + "_staged", tile_->type, Space::Local);
    Stmt fetch = store(item, {}, source_);
    for (const Expr& test : std::views::reverse(range_tests(source_))) fetch = branch(test, fetch);
    std::vector<Expr> coordinates;
    coordinates.reserve(dimensions_.size());
    for (const Dimension& dimension : dimensions_)
      coordinates.push_back(dimension.counter ? ref(dimension.counter) : dimension.reader);
    const Sharing sharing = space_ == Space::Shared ? Sharing::Disjoint : Sharing::Unknown;
    return sequence(
        {allocate(item, /*zeroed=*/true), fetch,
         make_stmt(Store{tile_, cell(coordinates), load(item), StoreOp::Assign, sharing}, source_->span)});
  }

  Stmt copy_in_loops() const {
    Stmt copy = copy_element();
    const bool in_vector =
        std::ranges::any_of(around_, [](const For& outer) { return outer.kind == LoopKind::Vector; });
    for (const Dimension& dimension : std::views::reverse(dimensions_)) {
      const bool is_vector =
          &dimension == &dimensions_.back() && dimension.is_lane && !in_vector && dimension.size <= 128;
      copy = loop(dimension.counter, range(integer(0), dimension.extent),
                  is_vector ? LoopKind::Vector : LoopKind::Serial, copy);
    }
    return copy;
  }

  // The helping threads take neighbouring elements of the source, each with several loads in flight.
  Stmt copy_in_rounds() const {
    constexpr int64_t kLoadsInFlight = 8;
    std::vector<Dimension> counted;
    std::ranges::copy_if(dimensions_, std::back_inserter(counted),
                         [](const Dimension& each) { return static_cast<bool>(each.counter); });
    Stmt copy = copy_element();
    int64_t width = 1;
    if (!counted.empty() && counted.back().is_lane && counted.back().counter == dimensions_.back().counter) {
      Dimension& last = counted.back();
      width = std::gcd<int64_t>(last.size, kAccessBytes / size_in_bytes(tile_->type));
      const Var item = make_var("item");
      const Var group = make_var("group");
      copy = loop(item, range(integer(0), integer(width)), LoopKind::Vector,
                  substitute(copy, {{last.counter, ref(group) * width + ref(item)}}));
      last = {group, integer(last.size / width), last.size / width};
    }
    std::ranges::stable_partition(counted,
                                  [&](const Dimension& each) { return !is_contiguous_in_source(each); });
    const Var element = make_var("element");
    Expr total = integer(1);
    int64_t most = 1;
    for (const Dimension& dimension : std::views::reverse(counted)) {
      const Expr turn = ref(element) / maximum(total, integer(1));
      copy =
          sequence({let(dimension.counter,
                        &dimension == counted.data() ? turn : turn % maximum(dimension.extent, integer(1))),
                    copy});
      total = total * dimension.extent;
      most *= dimension.size;
    }
    Expr thread = integer(0);
    int64_t threads = 1;
    for (const auto& [kind, helper] : helpers_) {
      thread = thread + helper.first * threads;
      threads *= helper.second;
    }
    const int64_t batch = std::clamp<int64_t>((most + threads - 1) / threads, 1,
                                              width > 1 ? kLoadsInFlight / 2 : kLoadsInFlight);
    const Var round = make_var("round");
    const Var next = make_var("next");
    copy = sequence(
        {let(element, ref(round) + ref(next) * threads + thread), branch(less(ref(element), total), copy)});
    copy = loop(round, range(integer(0), total, threads * batch), LoopKind::Serial,
                loop(next, range(integer(0), integer(batch)), LoopKind::Interleave, copy));
    for (const For& copier : new_threads_) copy = loop(copier.var, copier.domain, copier.kind, copy);
    return copy;
  }

  // A shared tile is declared outside the threads and lanes that fill it. The loops between there and the
  // copy now use it in turn.
  void install(Stmt body) const {
    const auto declares_outside = [&](const Stmt& stmt) {
      return space_ == Space::Shared && stmt.as<For>() != nullptr &&
             (is_thread_loop(stmt.as<For>()->kind) || spans(*stmt.as<For>()));
    };
    const auto outermost = std::ranges::find_if(path_, declares_outside);
    if (outermost == path_.end()) body = sequence({allocate(tile_), body});
    Stmt result = Layer{{}, path_.back()}.around(body);
    for (auto at = path_.end() - 1;; --at) {
      if (const auto* outer = result.as<For>();
          outer != nullptr && at >= outermost && outer->kind == LoopKind::Free) {
        result = loop(outer->var, outer->domain, LoopKind::Serial, outer->body, result->span);
      }
      if (at == outermost) result = sequence({allocate(tile_), result});
      if (at == path_.begin()) break;
      result = replace_stmt(*(at - 1), *at, result);
    }
    call_.nest.body = result;
  }

  const RewriteCall& call_;
  Space space_;
  std::vector<Stmt> path_;
  std::vector<For> around_, inside_, new_threads_;
  std::map<Var, Expr> lets_, counters_;
  std::map<LoopKind, std::pair<Expr, int64_t>> helpers_;  // each copying axis's thread number and count
  std::vector<Dimension> dimensions_;
  size_t row_dimensions_ = 0;
  bool has_whole_axis_ = false;
  Expr source_;
  Buffer tile_;
};

// The loads of the tensor that differ.
std::vector<Expr> loads_of(const Stmt& root, const Buffer& tensor) {
  std::vector<Expr> loads;
  visit_exprs(root, [&](const Expr& expr) {
    if (expr.as<Load>() == nullptr || expr.as<Load>()->buffer != tensor) return;
    if (std::ranges::none_of(loads, [&](const Expr& known) { return same_expr(known, expr); }))
      loads.push_back(expr);
  });
  return loads;
}

}  // namespace

void stage_tensor(const RewriteCall& call) {
  if (call.word(1) != "shared" && call.word(1) != "local")
    call.refuse("a tensor is staged in shared or in local memory");
  if (call.nest.hand_bound) call.refuse("a kernel with bound loops declares its shared memory itself");
  const Space space = call.word(1) == "shared" ? Space::Shared : Space::Local;
  const Var at = call.loop(2).as<For>()->var;
  const Buffer tensor = call.buffer(0, call.loop(2).as<For>()->body);
  if (effects_of(call.nest.body).writes.contains(tensor))
    call.refuse(fmt::format("the nest also writes '{}'", tensor->name));
  if (space == Space::Shared && call.compilation.on_gpu()) sink_tail_guards(call.nest, at);
  for (const Expr& each : loads_of(call.loop(2).as<For>()->body, tensor)) {
    if (std::ranges::any_of(each.as<Load>()->indices,
                            [&](const Expr& index) { return effects_of(index).reads.contains(tensor); })) {
      call.refuse(fmt::format("'{}' is indexed by itself", tensor->name));
    }
    Stager(call, space, at).stage(each);
  }
  drop_idle_tail_guards(call.nest);
}

}  // namespace sparloom::passes
