// Copies what a loop's body reads of a tensor into shared or local memory at the start of each iteration.
//
// A tile has a cell for each combination of the constant-extent loops that the load's indices depend on. An
// axis whose index is data, or follows a loop of unknown extent, is copied whole.
#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/variation.h"
#include "passes/schedule/rewrites.h"
#include "passes/schedule/tail_guards.h"
#include "passes/schedule/tile_copy.h"

namespace sparloom::passes {
namespace {

using namespace ir;

using Dimension = Tile::Dimension;

Expr turn_of(const For& outer) {
  const auto& bounds = std::get<Range>(outer.domain);
  return (ref(outer.var) - bounds.begin) / bounds.step;
}

class Stager {
 public:
  Stager(Draft& draft, Space space, const Var& at)
      : draft_(draft), space_(space), path_(path_to(draft.nest.body, at)) {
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

  // Loads that differ only in what they gather share one of the `filled` tiles.
  void stage(const Expr& original, std::vector<Tile>& filled) {
    const Load& node = *original.as<Load>();
    std::vector<Expr> indices(node.indices.size());
    for (size_t axis = 0; axis < indices.size(); ++axis) indices[axis] = source_index(node, axis);
    add_loop_dimensions(indices);
    tile_.source = substitute(load(node.buffer, indices, original->span), counters_);
    lay_out(node.buffer);
    const auto same =
        std::ranges::find_if(filled, [&](const Tile& other) { return tile_.holds_same_as(other); });
    if (same != filled.end()) tile_.buffer = same->buffer;
    std::vector<Expr> coordinates(tile_.dimensions.size());
    std::ranges::transform(tile_.dimensions, coordinates.begin(), &Dimension::reader);
    const Expr reader = load(tile_.buffer, tile_.cell(coordinates), original->span);
    const Stmt body = rewrite_exprs(around_.back().body, [&](const Expr& expr) {
      return expr.as<Load>() != nullptr && same_expr(expr, original) ? reader : expr;
    });
    if (same != filled.end()) return draft_.replace(around_.back().body, body);
    filled.push_back(tile_);
    const Stmt named =
        around_.back().accumulators.empty() ? Stmt() : tile_.name_fixed_loads(around_.back().var);
    install(sequence({named, with_copy(body)}));
  }

 private:
  // Whether the tile holds all the iterations of a loop around the copy.
  bool spans(const For& outer) const {
    return space_ == Space::Shared && draft_.on_gpu() && is_jammed(outer.kind);
  }

  Expr source_index(const Load& node, size_t axis) {
    Expr index = substitute(node.indices[axis], lets_);
    const auto varies = [&](const Expr& expr, bool unless_constant) {
      return std::ranges::any_of(inside_, [&](const For& inner) {
        return uses(expr, inner.var) && !(unless_constant && constant_extent(inner));
      });
    };
    const std::set<Buffer> written = effects_of(draft_.nest.body).writes;
    bool whole = may_fault(index) || varies(index, true);
    visit_exprs(index, [&](const Expr& expr) {
      whole = whole || (expr.as<Load>() != nullptr &&
                        (varies(expr, false) || written.contains(expr.as<Load>()->buffer)));
    });
    if (!whole) return index;

    const Expr& extent = node.buffer->shape[axis];
    const int64_t size = Ranges().interval(extent).high;
    if (size > Tile::kLongestAxis) {
      refuse(fmt::format(
          "all of axis {} of '{}' would be copied, and only a plan of small sizes bounds its extent", axis,
          node.buffer->name));
    }
    tile_.dimensions.push_back({make_var(node.buffer->name + "_line"), std::max<int64_t>(size, 1),
                                cast(Type::I64, node.indices[axis]), false});
    has_whole_axis_ = true;
    return ref(tile_.dimensions.back().counter);
  }

  void add_counted(const For& outer) {
    const auto& bounds = std::get<Range>(outer.domain);
    const int64_t count = std::max<int64_t>(constant_extent(outer).value_or(1), 1);
    tile_.dimensions.push_back({make_var(outer.var->name), count, turn_of(outer),
                                is_jammed(outer.kind) || is_thread_loop(outer.kind)});
    counters_[outer.var] = bounds.begin + ref(tile_.dimensions.back().counter) * bounds.step;
  }

  // The loops whose threads or lanes get here in different ways, or copy from places that they have loaded.
  std::set<Var> decisive_loops(const std::vector<Expr>& indices, const Variation& variation) const {
    std::set<Var> decisive;
    for (const Stmt& stmt : path_)
      for_each_child(
          stmt, [&](const Expr& expr) { decisive.merge(variation.loops_of(expr)); }, [](const Stmt&) {});
    const auto is_counted = [&](const Var& var) {
      return std::ranges::count(inside_, var, &For::var) > 0 ||
             std::ranges::any_of(
                 around_, [&](const For& outer) { return outer.var == var && declares_outside(outer); });
    };
    for (const Expr& index : indices) {
      for (const Var& var : free_vars(index)) {
        if (!is_counted(var)) decisive.merge(variation.loops_of(ref(var)));
      }
    }
    return decisive;
  }

  // All threads share the copying, but for those of decisive loops, which each have a part of the tile.
  void add_loop_dimensions(std::vector<Expr>& indices) {
    const Variation variation(draft_.nest.body);
    for (Expr& index : indices) index = variation.inlined(index);
    const std::set<Var> decisive = decisive_loops(indices, variation);
    const auto is_used = [&](const For& outer) {
      return std::ranges::any_of(indices, [&](const Expr& index) { return uses(index, outer.var); });
    };
    for (const For& outer : around_) {
      if (spans(outer) && decisive.contains(outer.var))
        refuse(fmt::format("the iterations of '{}' reach the loop in different ways; stage outside it",
                           outer.var->name));
      if (spans(outer) && is_used(outer)) add_counted(outer);
      if (!is_thread_loop(outer.kind) || space_ != Space::Shared) continue;
      const int64_t count = constant_extent(outer).value_or(1);
      if (decisive.contains(outer.var)) {
        tile_.dimensions.push_back({{}, count, turn_of(outer), true});
      } else {
        helpers_[outer.kind] = {turn_of(outer), count};
        if (is_used(outer)) add_counted(outer);
      }
    }
    for (const For& inner : inside_) {
      if (is_block_loop(inner.kind)) refuse("stage at or inside the innermost loop that is bound to blocks");
      if (is_thread_loop(inner.kind) && space_ == Space::Local && is_used(inner))
        refuse("locals belong to one thread; stage inside the thread loops");
      if (is_thread_loop(inner.kind) && space_ == Space::Shared && !helpers_.contains(inner.kind)) {
        new_threads_.push_back(
            {make_var("copier"), range(integer(0), integer(constant_extent(inner).value_or(1))), inner.kind});
        helpers_[inner.kind] = {ref(new_threads_.back().var), constant_extent(inner).value_or(1)};
      }
      if (is_used(inner)) add_counted(inner);
    }
  }

  // A row of the tile is what the lanes read at one time.
  void lay_out(const Buffer& tensor) {
    const bool lanes_read_rows = std::ranges::any_of(
        tile_.dimensions, [](const Dimension& each) { return each.is_lane && each.counter; });
    std::ranges::stable_sort(tile_.dimensions, std::greater(),
                             [&](const Dimension& each) { return tile_.step_in_source(each); });
    const auto inner = std::ranges::stable_partition(
        tile_.dimensions, [&](const Dimension& each) { return each.is_lane != lanes_read_rows; });
    tile_.row_dimensions = inner.begin() - tile_.dimensions.begin();
    std::array<int64_t, 2> shape = {1, 1};
    for (size_t at = 0; at < tile_.dimensions.size(); ++at) {
      int64_t& size = shape[at < tile_.row_dimensions ? 0 : 1];
      if (__builtin_mul_overflow(size, tile_.dimensions[at].size, &size) ||
          size > std::numeric_limits<int32_t>::max())
        refuse("the tile would be too large");
    }
    // Threads that copy a transposed source write down a column, which must not stay in one bank.
    const bool is_transposed =
        std::any_of(tile_.dimensions.begin(), inner.begin(),
                    [&](const Dimension& each) { return tile_.step_in_source(each) == 1; });
    if (is_transposed && lanes_read_rows && draft_.on_gpu())
      shape[1] += kAccessBytes / size_in_bytes(tensor->type);
    tile_.buffer = make_buffer({.name = tensor->name + "_tile",
                                .type = tensor->type,
                                .space = space_,
                                .shape = {integer(shape[0]), integer(shape[1])},
                                .values = hull_with_zero(tensor->values),
                                .span = draft_.nest.span});
    if (!has_whole_axis_) draft_.full_tiles.insert(tile_.buffer);
  }

  static Interval hull_with_zero(Interval values) {
    return {std::min<int64_t>(values.low, 0), std::max<int64_t>(values.high, 0)};
  }

  // The loop at which the tile is staged, with the copy at the start of `body`.
  Stmt with_copy(const Stmt& body) const {
    const Layer target = {{}, path_.back()};
    const auto inside = [&](LoopKind kind) { return std::ranges::count(around_, kind, &For::kind) > 0; };
    const auto is_declared_outside = [&](const For& outer) { return declares_outside(outer); };
    const Stmt declaration =
        std::ranges::any_of(around_, is_declared_outside) ? Stmt() : allocate(tile_.buffer);
    if (!draft_.on_gpu())
      return target.around(sequence({declaration, copy_in_loops(tile_, !inside(LoopKind::Vector)), body}));
    const SharedCopy copy(tile_, helpers_);
    const For& outer = around_.back();
    const auto& bounds = std::get<Range>(outer.domain);
    const bool is_plain = std::ranges::none_of(
        exprs_of(outer.domain), [](const Expr& bound) { return !purity_of(bound).is_arithmetic(); });
    if (declaration || !new_threads_.empty() || !is_unmapped(outer.kind) || !is_plain ||
        !copy.is_one_round()) {
      Stmt whole = copy.whole();
      for (const For& copier : new_threads_) whole = loop(copier.var, copier.domain, copier.kind, whole);
      return target.around(sequence({declaration, whole, body}));
    }
    // The next iteration's elements are on their way to registers during this one's work.
    const auto fetch_at = [&](const Expr& value) {
      return branch(less(value, bounds.end), substitute(copy.fetch(), {{outer.var, value}}));
    };
    const Stmt steps = sequence({copy.put(), fetch_at(ref(outer.var) + bounds.step), body});
    return sequence(
        {copy.declaration(), fetch_at(bounds.begin),
         make_stmt(For{outer.var, bounds, LoopKind::Serial, steps, outer.accumulators}, path_.back()->span)});
  }

  bool declares_outside(const For& outer) const {
    return space_ == Space::Shared && (is_thread_loop(outer.kind) || spans(outer));
  }

  // A shared tile is declared outside the threads and lanes that fill it. The loops between there and the
  // copy now use it in turn.
  void install(Stmt result) const {
    const auto outermost = std::ranges::find_if(path_, [&](const Stmt& stmt) {
      return stmt.as<For>() != nullptr && declares_outside(*stmt.as<For>());
    });
    for (auto at = path_.end() - 1;; --at) {
      if (const auto* outer = result.as<For>();
          outer != nullptr && at >= outermost && outer->kind == LoopKind::Free) {
        result = loop(outer->var, outer->domain, LoopKind::Serial, outer->body, result->span);
      }
      if (at == outermost) result = sequence({allocate(tile_.buffer), result});
      if (at == path_.begin()) break;
      result = replace_stmt(*(at - 1), *at, result);
    }
    draft_.nest.body = result;
  }

  Draft& draft_;
  Space space_;
  std::vector<Stmt> path_;
  std::vector<For> around_, inside_, new_threads_;
  std::map<Var, Expr> lets_, counters_;
  Copiers helpers_;
  bool has_whole_axis_ = false;
  Tile tile_;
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

void require_room(const Draft& draft) {
  if (!draft.on_gpu()) return;
  const int64_t bytes = shared_bytes({.body = draft.nest.body}, kAccessBytes);
  const int64_t limit = draft.options->gpu.shared_bytes;
  if (bytes > limit) {
    refuse(fmt::format("a block would need {} bytes of shared memory, but the device's limit is {}", bytes,
                       limit));
  }
}

}  // namespace

void carry_out(const rewrite::Stage& how, Draft& draft) {
  if (draft.hand_bound) refuse("a kernel with bound loops declares its shared memory itself");
  const auto& [tensor, space, at] = how;
  if (effects_of(draft.nest.body).writes.contains(tensor))
    refuse(fmt::format("the nest also writes '{}'", tensor->name));
  if (space == Space::Shared && draft.on_gpu()) sink_tail_guards(draft, at);
  std::vector<Tile> filled;
  for (const Expr& each : loads_of(draft.loop(at).as<For>()->body, tensor)) {
    if (std::ranges::any_of(each.as<Load>()->indices,
                            [&](const Expr& index) { return effects_of(index).reads.contains(tensor); })) {
      refuse(fmt::format("'{}' is indexed by itself", tensor->name));
    }
    Stager(draft, space, at).stage(each, filled);
  }
  drop_idle_tail_guards(draft);
  require_room(draft);
}

}  // namespace sparloom::passes
