// Turns a launch with legal barriers into CPU tasks, one for each block.
//
// The statements between two block barriers form a region, which all threads finish before the next begins.
// Control around a block barrier is the same in every thread, so it stays scalar, outside the thread loops.
// A value that a later region needs is computed again there if it can be, and else kept in scratch, as is
// a local that lives across regions.
#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/places.h"
#include "passes/threads/thread_loops.h"
#include "passes/threads/threads.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool needs_whole_block(const Stmt& stmt) { return purity_of(stmt).collective; }

// Zeroes the cells whose leading indices are `indices`.
Stmt fill_with_zeros(const Buffer& buffer, std::vector<Expr> indices = {}) {
  if (indices.size() == buffer->shape.size()) return store(buffer, indices, number(0, buffer->type));
  const Var index = make_var("cell");
  const Range cells = range(integer(0), buffer->shape[indices.size()]);
  indices.push_back(ref(index));
  return loop(index, cells, LoopKind::Serial, fill_with_zeros(buffer, std::move(indices)));
}

class Splitter {
 public:
  explicit Splitter(const Launch& launch)
      : launch_(launch), loops_(launch), written_(effects_of(launch.body).writes) {
    per_thread_.insert(loops_.thread());
    for (const Var& var : launch.thread_vars) {
      if (var) per_thread_.insert(var);
    }
  }

  Stmt run() {
    const Stmt body = split(loops_.without_warp_operations(launch_.body));
    return sequence({sequence(scratch_), body});
  }

 private:
  Stmt split(const Stmt& body) {
    const std::vector<Stmt> parts = statements_of(body);
    std::vector<Stmt> result;
    for (auto first = parts.begin(); first != parts.end();) {
      const auto cut = std::find_if(first, parts.end(), needs_whole_block);
      result.push_back(split_region({first, cut}, sequence({cut, parts.end()})));
      if (cut == parts.end()) break;
      result.push_back(split_control(*cut));
      first = cut + 1;
    }
    return sequence(result);
  }

  Stmt split_region(const std::vector<Stmt>& parts, const Stmt& later) {
    std::vector<Stmt> scalar, region;
    std::set<Var> wanted = free_vars(later);
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      const auto* binding = part->as<Let>();
      if (binding && wanted.contains(binding->var) && is_repeatable(binding->value)) {
        wanted.merge(free_vars(binding->value));
      }
    }
    const Effects effects = effects_of(later);
    for (const Stmt& part : parts) {
      const auto* binding = part.as<Let>();
      const auto* memory = part.as<Allocate>();
      if (binding ? is_scalar(binding->value) : memory && memory->buffer->space == Space::Shared) {
        scalar.push_back(part);
      } else if (memory && effects.touches(memory->buffer)) {
        copies_[memory->buffer] =
            one_for_each_thread(memory->buffer->name, memory->buffer->type, memory->buffer->shape);
        if (memory->zeroed) region.push_back(fill_with_zeros(memory->buffer));
      } else {
        region.push_back(part);
        if (binding) per_thread_.insert(binding->var);
        if (binding && wanted.contains(binding->var)) region.push_back(keep_for_later(*binding));
      }
    }
    return sequence({sequence(scalar), in_every_thread(sequence(region))});
  }

  bool is_repeatable(const Expr& value) const {
    return std::ranges::none_of(effects_of(value).reads, [&](const Buffer& buffer) {
      return buffer->space != Space::Global || written_.contains(buffer);
    });
  }

  bool is_scalar(const Expr& value) const { return is_repeatable(value) && !uses_any(value, per_thread_); }

  // The thread is the last axis, so that lanes are neighbours.
  Buffer one_for_each_thread(const std::string& name, Type type, std::vector<Expr> shape) {
    shape.push_back(integer(launch_.threads()));
    Buffer buffer = make_buffer(name, type, Space::Shared, std::move(shape));
    scratch_.push_back(allocate(buffer));
    return buffer;
  }

  Stmt keep_for_later(const Let& binding) {
    if (is_repeatable(binding.value)) {
      definitions_.push_back(binding);
      return {};
    }
    const Buffer kept = one_for_each_thread(binding.var->name, binding.var->type, {});
    definitions_.push_back({binding.var, load(kept, {ref(loops_.thread())})});
    return store(kept, {ref(loops_.thread())}, ref(binding.var));
  }

  // The definitions from earlier regions that these variables need, in order.
  std::vector<Let> definitions_for(std::set<Var> needed) const {
    std::vector<Let> found;
    for (auto definition = definitions_.rbegin(); definition != definitions_.rend(); ++definition) {
      if (!needed.contains(definition->var)) continue;
      needed.merge(free_vars(definition->value));
      found.push_back(*definition);
    }
    std::ranges::reverse(found);
    return found;
  }

  Expr use_copies(const Expr& root) const {
    return rewrite_exprs(root, [&](const Expr& expr) {
      const auto* read = expr.as<Load>();
      if (!read || !copies_.contains(read->buffer)) return expr;
      std::vector<Expr> indices = read->indices;
      indices.push_back(ref(loops_.thread()));
      return load(copies_.at(read->buffer), std::move(indices), expr->span);
    });
  }

  Stmt use_copies(const Stmt& stmt) const {
    Stmt result = map_children(
        stmt, [&](const Expr& expr) { return use_copies(expr); },
        [&](const Stmt& child) { return use_copies(child); });
    return with_places_changed(result, [&](Buffer& buffer, std::vector<Expr>& indices) {
      if (!copies_.contains(buffer)) return;
      buffer = copies_.at(buffer);
      indices.push_back(ref(loops_.thread()));
    });
  }

  Stmt in_every_thread(const Stmt& region) const {
    if (is_empty(region)) return {};
    std::vector<Stmt> parts;
    for (const Let& definition : definitions_for(free_vars(region)))
      parts.push_back(let(definition.var, definition.value));
    parts.push_back(use_copies(region));
    return loops_.around(sequence(parts));
  }

  // For a value that is the same in every thread. Appends the definitions that the result needs.
  Expr in_first_thread(const Expr& value, std::vector<Stmt>& prelude) const {
    std::map<Var, Expr> values = {{loops_.thread(), integer(0)}};
    for (const Var& var : launch_.thread_vars) {
      if (var) values[var] = integer(0);
    }
    for (const Let& definition : definitions_for(free_vars(value))) {
      const Var own = make_var(*definition.var);
      prelude.push_back(let(own, substitute(definition.value, values)));
      values[definition.var] = ref(own);
    }
    return substitute(use_copies(value), values);
  }

  Stmt split_control(const Stmt& stmt) {
    if (stmt.as<Barrier>()) return {};
    if (const auto* repeat = stmt.as<While>()) return split_while(*repeat, stmt->span);
    if (const auto* counted = stmt.as<For>()) {
      const auto& domain = std::get<Range>(counted->domain);
      if (!is_scalar(domain.begin) || !is_scalar(domain.step))
        return split(counting_from_zero(*counted, stmt->span));
    } else if (!stmt.as<If>()) {
      throw InternalError("a block barrier or vote stands where the threads cannot be split");
    }
    std::vector<Stmt> parts;
    const Stmt control = map_children(
        stmt, [&](const Expr& expr) { return in_first_thread(expr, parts); },
        [&](const Stmt& child) { return split(child); });
    parts.push_back(control);
    return sequence(parts);
  }

  // Threads agree on how often the loop runs, but each may start at its own place.
  static Stmt counting_from_zero(const For& counted, const Span& span) {
    const auto& domain = std::get<Range>(counted.domain);
    const Type type = counted.var->type;
    const Var first = make_var(counted.var->name + "_first", type);
    const Var step = make_var(counted.var->name + "_step", type);
    const Var turn = make_var(counted.var->name + "_turn", type);
    const Range turns = range(integer(0, type), signed_trip_count({ref(first), domain.end, ref(step)}));
    const Stmt body = sequence({let(counted.var, ref(first) + ref(turn) * ref(step)), counted.body});
    return sequence(
        {let(first, domain.begin), let(step, domain.step), loop(turn, turns, LoopKind::Serial, body, span)});
  }

  Stmt split_while(const While& repeat, const Span& span) {
    const auto* vote = repeat.condition.as<Vote>();
    const Buffer any = make_buffer("any_live", Type::I32, Space::Shared);
    scratch_.push_back(allocate(any));
    const auto poll = [&] {
      const Stmt raise =
          branch(vote ? vote->condition : repeat.condition, store(any, {}, integer(1, Type::I32)));
      return sequence({store(any, {}, integer(0, Type::I32)), in_every_thread(raise)});
    };
    const Stmt body = sequence({split(repeat.body), poll()});
    return sequence({poll(), make_stmt(While{less(integer(0, Type::I32), load(any)), body}, span)});
  }

  const Launch& launch_;
  ThreadLoops loops_;
  std::set<Buffer> written_;
  std::set<Var> per_thread_;
  std::vector<Let> definitions_;
  std::map<Buffer, Buffer> copies_;
  std::vector<Stmt> scratch_;
};

// Neighbouring tasks differ on the last axis, whose loop is usually the innermost.
void number_tasks(Launch& launch) {
  const Var task = make_var("task");
  Expr tasks = integer(1);
  std::vector<Stmt> parts;
  Var outermost;
  for (size_t axis = 0; axis < 3 && !outermost; ++axis) outermost = launch.block_vars[axis];
  for (size_t axis = 3; axis-- > 0;) {
    const Expr extent = maximum(launch.grid[axis], integer(0));
    if (const Var& var = launch.block_vars[axis]) {
      parts.push_back(let(var, var == outermost ? ref(task) / tasks : ref(task) / tasks % extent));
    }
    tasks = tasks * extent;
  }
  if (parts.size() > 1 || outermost != launch.block_vars[0]) {
    launch.body = sequence({sequence(parts), launch.body});
    launch.block_vars = {task, {}, {}};
    launch.grid = {tasks, integer(1), integer(1)};
  }
}

}  // namespace

Launch split_thread_loops(Launch launch, const Options& /*options*/) {
  if (launch.threads() > 1) launch.body = Splitter(launch).run();
  launch.block = {1, 1, 1};
  launch.thread_vars = {};
  number_tasks(launch);
  return launch;
}

}  // namespace sparloom::passes
