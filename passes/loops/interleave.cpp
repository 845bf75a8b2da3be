#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/places.h"
#include "passes/analysis/simplify.h"
#include "passes/analysis/variation.h"
#include "passes/loops/loops.h"
#include "passes/loops/table_rows.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// "B_jk" for an element of B whose indices come from the user's j and k.
std::string element_name(const Buffer& buffer, const std::vector<Expr>& indices) {
  std::string letters;
  for (const Expr& index : indices) {
    std::string name;
    visit_exprs(index, [&](const Expr& expr) {
      const Var var = as_var(expr);
      if (name.empty() && var) name = var->label.empty() ? var->name : var->label;
      if (name.empty() && expr.as<Load>() != nullptr) name = expr.as<Load>()->buffer->name;
    });
    letters += name.substr(0, name.find('_'));
  }
  const bool reads_well = !indices.empty() && letters.size() == indices.size();
  return buffer->name + "_" + (reads_well ? letters : "value");
}

// Sinks one loop of constant extent into its body. Its iterations are called lanes. What they have in common
// is done once, and a value that differs between them goes into a local array with an element for each.
// With `copies`, the lanes' neighbouring accesses become Copies.
class Interleaver {
 public:
  Interleaver(const For& outer, Ranges& ranges, bool copies, bool on_gpu)
      : lane_(outer.var),
        count_(*constant_extent(outer)),
        copies_(copies),
        on_gpu_(on_gpu),
        is_recurrence_(outer.kind == LoopKind::Unroll && outer.accumulators.empty()),
        variation_(make_stmt(outer)),
        ranges_(ranges),
        written_(effects_of(outer.body).writes) {
    const std::set<Buffer> own = allocated_in(outer.body);
    // A loop in order passes its state from one iteration to the next, wherever that state has been put.
    if (!outer.accumulators.empty() || is_recurrence_)
      std::ranges::set_difference(written_, own, std::inserter(carried_, carried_.end()));
    ranges_.define(lane_, outer.domain);
  }

  // Loads and checks, each with what stands for its value.
  using Loaded = std::vector<std::pair<Expr, Expr>>;

  // `active` says which iterations run the statement; null means all.
  Stmt sink(const Stmt& body, const Expr& active, const Loaded& earlier = {}) {
    Scope scope = {.active = active, .loaded = earlier};
    const std::vector<Stmt> statements = statements_of(body);
    for (size_t at = 0; at < statements.size(); ++at) {
      for (const Buffer& buffer : effects_of(statements[at]).writes) scope.last_write[buffer] = at;
    }
    for (; scope.place < statements.size(); ++scope.place) {
      scope.is_last = scope.place + 1 == statements.size();
      add(statements[scope.place], scope);
    }
    if (!scope.deferred.empty()) scope.done.push_back(each_lane(sequence(scope.deferred), active));
    Stmt result = sequence(scope.done);
    if (!active || !scope.has_common_work) return result;
    Expr any = boolean(false);
    for (int64_t lane = 0; lane < count_; ++lane) any = either(any, at_lane(active, lane));
    return branch(any, result);
  }

 private:
  struct Scope {
    Expr active;
    std::vector<Stmt> done;
    std::vector<Stmt> deferred;  // run last, one iteration after the other
    std::set<Var> deferred_vars;
    std::set<Buffer> deferred_buffers;
    Loaded loaded;
    bool has_common_work = false;
    size_t place = 0;  // of the statement being added
    bool is_last = false;
    std::string target;  // the name of what that statement stores to
    std::map<Buffer, size_t> last_write;
  };

  Expr at_lane(const Expr& expr, int64_t lane) const { return substitute(expr, {{lane_, integer(lane)}}); }
  bool varies(const Expr& rewritten) const { return uses(rewritten, lane_); }

  Stmt each_lane(const Stmt& body, const Expr& active) const {
    const Var each = make_var(*lane_);
    return loop(each, range(integer(0), integer(count_)), LoopKind::Unroll,
                substitute(active ? branch(active, body) : body, {{lane_, ref(each)}}), body->span);
  }

  void add_lane_index(Buffer& buffer, std::vector<Expr>& indices) const {
    const auto found = expanded_.find(buffer);
    if (found == expanded_.end()) return;
    buffer = found->second;
    indices.insert(indices.begin(), ref(lane_));
  }

  // In terms of the lane, and of the arrays that hold what varies.
  Expr rewritten(const Expr& root) const {
    return rewrite_exprs(root, [&](const Expr& expr) {
      if (const auto found = values_.find(as_var(expr)); found != values_.end()) return found->second;
      if (expr.as<Load>() == nullptr || !expanded_.contains(expr.as<Load>()->buffer)) return expr;
      Load node = *expr.as<Load>();
      add_lane_index(node.buffer, node.indices);
      return load(node.buffer, node.indices, expr->span);
    });
  }

  Stmt rewritten(const Stmt& stmt) const {
    const Stmt inside = map_children(
        stmt, [&](const Expr& expr) { return rewritten(expr); },
        [&](const Stmt& child) { return rewritten(child); });
    return with_places_changed(
        inside, [&](Buffer& buffer, std::vector<Expr>& indices) { add_lane_index(buffer, indices); });
  }

  // How many lanes one access can serve: at least 2, or 0.
  int access_width(const Buffer& buffer, const std::vector<Expr>& indices, const Scope& scope) const {
    if (!copies_ || scope.active || buffer->space == Space::Local || indices.empty() ||
        std::ranges::any_of(indices, may_fault))
      return 0;
    // The barrier pass takes a Copy to run along the last axis.
    if (written_.contains(buffer) && buffer->space == Space::Shared && !varies(indices.back())) return 0;
    const auto form = affine_in(offset_in(buffer, indices), lane_);
    if (!form || form->factor != 1) return 0;
    const int size = size_in_bytes(buffer->type);
    const int64_t aligned =
        std::gcd(std::gcd<int64_t>(std::min(buffer->alignment, kAccessBytes) / size, count_),
                 ranges_.divisor(form->base));
    return aligned > 1 ? static_cast<int>(aligned) : 0;
  }

  std::vector<Expr> at_lane(std::vector<Expr> indices, int64_t lane) const {
    for (Expr& index : indices) index = at_lane(index, lane);
    return indices;
  }

  Buffer make_lane_array(const std::string& name, const Expr& value) const {
    return make_buffer({.name = name,
                        .type = value->type,
                        .space = Space::Local,
                        .shape = {integer(count_)},
                        .values = is_integer(value->type) ? ranges_.interval(value) : Interval()});
  }

  // Computes `value` for each lane into a new array, and gives the lane's element.
  Expr spread(const std::string& name, const Expr& value, const Span& span, Scope& scope) {
    const Buffer array = make_lane_array(name, value);
    scope.done.push_back(allocate(array));
    const auto* source = value.as<Load>();
    const int width = source != nullptr ? access_width(source->buffer, source->indices, scope) : 0;
    for (int64_t lane = 0; width > 0 && lane < count_; lane += width) {
      scope.done.push_back(make_stmt(
          Copy{array, {integer(lane)}, source->buffer, at_lane(source->indices, lane), width}, value->span));
    }
    if (width == 0) scope.done.push_back(each_lane(store(array, {ref(lane_)}, value, span), scope.active));
    return load(array, {ref(lane_)});
  }

  // Gives what stands for a rewritten value from here on.
  Expr define(const Var& var, const Expr& value, const Span& span, Scope& scope) {
    const bool is_arithmetic = purity_of(value).is_arithmetic();
    const auto form = value->type == Type::I64 && is_arithmetic ? affine_in(value, lane_) : std::nullopt;
    if (const auto* widened = value.as<Cast>();
        widened != nullptr && varies(value) && !form && value->type == Type::I64) {
      return cast(Type::I64,
                  define(make_var(var->name, widened->operand->type), widened->operand, span, scope));
    }
    if (varies(value) && !form) {
      const bool is_element = value.as<Load>() != nullptr &&
                              same_exprs(value.as<Load>()->indices, {ref(lane_)}) &&
                              is_settled(value.as<Load>()->buffer, scope);
      return is_element ? value : spread(var->name, value, span, scope);
    }
    const Expr base = varies(value) ? form->base : value;
    if (varies(value) && as_var(base)) return value;
    const Var common = varies(value) ? make_var(*var) : var;
    ranges_.define(common, base);
    scope.done.push_back(let(common, base, span));
    scope.has_common_work = scope.has_common_work || !is_arithmetic;
    return varies(value) ? Linear{{{ref(common)}, {ref(lane_), form->factor}}}.to_expr() : ref(common);
  }

  bool must_wait(const Expr& expr, const Scope& scope) const {
    return loads_any(expr, carried_) || loads_any(expr, scope.deferred_buffers) ||
           uses_any(expr, scope.deferred_vars);
  }

  // Gives the loads and checks that a rewritten expression always evaluates steps of their own, so that all
  // the lanes issue one load before any waits for it.
  Expr with_loads_first(const Expr& expr, Scope& scope, bool is_root = false) {
    bool lazy = false;
    Expr result = map_children(expr, [&](const Expr& child) {
      const bool is_skipped = std::exchange(lazy, is_lazy(expr));
      return is_skipped ? child
                        : with_loads_first(child, scope,
                                           is_root && expr.as<Cast>() != nullptr && expr->type == Type::I64);
    });
    if (chooses_loads_for_all_lanes(result, scope)) return choose_once(result, scope);
    const auto* source = result.as<Load>();
    const bool is_step =
        (source != nullptr && source->buffer->space != Space::Local) || result.as<Check>() != nullptr;
    if (!is_step || is_root || must_wait(result, scope)) return result;
    for (const auto& [known, value] : scope.loaded) {
      if (same_expr(known, result)) return value;
    }
    std::string name = source != nullptr ? element_name(source->buffer, source->indices) : "index";
    if (name == scope.target) name += "_part";
    Expr value = define(make_var(name, result->type), result, result->span, scope);
    if (std::ranges::none_of(effects_of(result).reads, [&](const Buffer& read) {
          return written_.contains(read) || is_expansion(read);
        }))
      scope.loaded.emplace_back(result, value);
    return value;
  }

  bool chooses_loads_for_all_lanes(const Expr& expr, const Scope& scope) const {
    const auto* choice = expr.as<Select>();
    const auto loads_for_each = [&](const Expr& arm) {
      return std::ranges::any_of(accesses_of(arm), [&](const Access& access) {
        return access.buffer->space == Space::Global &&
               std::ranges::any_of(access.indices, [&](const Expr& index) { return varies(index); });
      });
    };
    return on_gpu_ && choice != nullptr && !varies(choice->condition) && !purity_of(expr).collective &&
           (loads_for_each(choice->if_true) || loads_for_each(choice->if_false)) && !must_wait(expr, scope);
  }

  // One branch, in each arm of which the lanes check and load together.
  Expr choose_once(const Expr& expr, Scope& scope) {
    const Select& choice = *expr.as<Select>();
    const Buffer chosen = make_lane_array("chosen", expr);
    const auto arm = [&](const Expr& value) {
      Scope inner = {.active = scope.active, .loaded = scope.loaded};
      const Stmt last =
          each_lane(store(chosen, {ref(lane_)}, with_loads_first(value, inner), expr->span), scope.active);
      return sequence({sequence(inner.done), last});
    };
    const Stmt then_body = arm(choice.if_true);
    scope.done.push_back(allocate(chosen));
    scope.done.push_back(branch(choice.condition, then_body, arm(choice.if_false), expr->span));
    scope.has_common_work = true;
    return load(chosen, {ref(lane_)});
  }

  // Whether a local array keeps its values to the end of the scope.
  bool is_settled(const Buffer& array, const Scope& scope) const {
    const auto original =
        std::ranges::find_if(expanded_, [&](const auto& entry) { return entry.second == array; });
    const auto write = scope.last_write.find(original != expanded_.end() ? original->first : array);
    return array->space == Space::Local && (write == scope.last_write.end() || write->second < scope.place);
  }

  bool is_expansion(const Buffer& buffer) const {
    return std::ranges::any_of(expanded_, [&](const auto& entry) { return entry.second == buffer; });
  }

  // A bound on the position that falls between two tiles is the same for all the lanes of a tile.
  Expr without_lane(const Expr& condition) const {
    const auto bound = upper_bound_on(lane_, condition);
    if (!bound) return condition;
    const auto& [position, limit] = *bound;
    const int64_t tile = position.factor * count_;
    return ranges_.divisor(position.base) % tile == 0 && ranges_.divisor(limit) % tile == 0
               ? less(position.base, limit)
               : condition;
  }

  // Whether the condition holds for every lane if it does for the last.
  bool is_upper_bound(const Expr& condition) const {
    return upper_bound_on(lane_, condition) && !may_fault(condition) && !loads_any(condition, written_);
  }

  void add_branch(const If& choice, Expr condition, const Span& span, Scope& scope) {
    condition = without_lane(condition);
    if (!varies(condition)) {
      const Stmt then_body = sink(choice.then_body, scope.active, scope.loaded);
      const Stmt else_body = sink(choice.else_body, scope.active, scope.loaded);
      scope.done.push_back(branch(condition, then_body, else_body, span));
      scope.has_common_work = true;
      return;
    }
    // A GPU predicates its instructions, but has to branch around each shuffle.
    const bool tests_cost = !on_gpu_ || contains_expr<Shuffle>(choice.then_body);
    if (tests_cost && !scope.active && !choice.else_body && is_upper_bound(condition)) {
      // Only a last tile is cut short, so the others get a copy with no test.
      const Stmt rest = on_gpu_ ? fresh_copy(each_lane(rewritten(choice.then_body), condition)) : Stmt();
      const Stmt whole = fresh_copy(sink(choice.then_body, {}));
      scope.done.push_back(branch(at_lane(condition, count_ - 1), whole,
                                  rest ? rest : sink(choice.then_body, condition), span));
      return;
    }
    if (!purity_of(condition).is_arithmetic()) condition = spread("taken", condition, span, scope);
    const auto within = [&](const Expr& test) { return scope.active ? both(scope.active, test) : test; };
    scope.done.push_back(sink(choice.then_body, within(condition), scope.loaded));
    scope.done.push_back(sink(choice.else_body, within(negation(condition)), scope.loaded));
  }

  // Whether the lanes' elements are one whole row of a local array.
  bool is_local_row(const Buffer& buffer, const std::vector<Expr>& indices) const {
    return buffer->space == Space::Local && !indices.empty() && as_var(indices.back()) == lane_ &&
           as_integer(buffer->shape.back()) == count_ &&
           std::none_of(indices.begin(), indices.end() - 1, [&](const Expr& index) { return varies(index); });
  }

  // Whether the statement only loads such a row from global memory, which then needs no step of its own.
  bool fills_local_row(const Stmt& stmt) const {
    const auto* node = stmt.as<Store>();
    return node != nullptr && node->op == StoreOp::Assign && carried_.empty() &&
           node->value.as<Load>() != nullptr && node->value.as<Load>()->buffer->space == Space::Global &&
           is_local_row(node->buffer, node->indices);
  }

  void add_copies(const Store& target, const Load& source, int width, const Span& span, Scope& scope) const {
    for (int64_t lane = 0; lane < count_; lane += width) {
      scope.done.push_back(make_stmt(Copy{target.buffer, at_lane(target.indices, lane), source.buffer,
                                          at_lane(source.indices, lane), width, target.sharing},
                                     span));
    }
  }

  void add_store(const Stmt& stmt, Scope& scope) {
    const Store& node = *stmt.as<Store>();
    if (const auto* source = node.value.as<Load>(); fills_local_row(stmt)) {
      if (const int width = access_width(source->buffer, source->indices, scope); width > 0)
        return add_copies(node, *source, width, stmt->span, scope);
    }
    const bool is_wide =
        node.op == StoreOp::Assign &&
        (is_plain(node.sharing) || varies(node.indices.empty() ? Expr() : node.indices.back()));
    const bool adds_four = adds_in_fours(node) && access_width(node.buffer, node.indices, scope) == 4;
    const int width = is_wide || adds_four ? access_width(node.buffer, node.indices, scope) : 0;
    if (width == 0) {
      // Storing the same value again changes nothing.
      const bool is_common =
          own_common_.contains(node.buffer) ||
          (node.op == StoreOp::Assign && carried_.empty() && !free_vars(stmt).contains(lane_));
      scope.done.push_back(is_common ? stmt : each_lane(stmt, scope.active));
      scope.has_common_work = scope.has_common_work || is_common;
      return;
    }
    const auto* ready = node.value.as<Load>();
    const bool is_ready = ready != nullptr && is_local_row(ready->buffer, ready->indices);
    const Expr source = is_ready
                            ? node.value
                            : spread(element_name(node.buffer, node.indices), node.value, stmt->span, scope);
    add_copies(node, *source.as<Load>(), width, stmt->span, scope);
  }

  void add_memory(const Allocate& memory, Scope& scope) {
    Buffer buffer = memory.buffer;
    if (variation_.varies(buffer, lane_) || !carried_.empty() || buffer->space == Space::Shared) {
      BufferNode node = *buffer;
      node.shape.insert(node.shape.begin(), integer(count_));
      buffer = expanded_[memory.buffer] = make_buffer(std::move(node));
    } else {
      own_common_.insert(buffer);
    }
    scope.done.push_back(allocate(buffer, memory.zeroed));
  }

  bool must_defer(const Stmt& stmt, const Scope& scope) const {
    const Effects effects = effects_of(stmt);
    const auto is_touched = [&](const Buffer& buffer) { return effects.touches(buffer); };
    return std::ranges::any_of(carried_, is_touched) ||
           std::ranges::any_of(scope.deferred_buffers, is_touched) ||
           std::ranges::any_of(free_vars(stmt),
                               [&](const Var& var) { return scope.deferred_vars.contains(var); });
  }

  void defer(const Stmt& stmt, Scope& scope) const {
    if (const auto* binding = stmt.as<Let>()) scope.deferred_vars.insert(binding->var);
    const Effects effects = effects_of(stmt);
    for (const Buffer& read : effects.reads) {
      if (is_expansion(read)) scope.deferred_buffers.insert(read);
    }
    scope.deferred_buffers.insert(effects.writes.begin(), effects.writes.end());
    scope.deferred.push_back(stmt);
  }

  void add(const Stmt& original, Scope& scope) {
    if (const auto* memory = original.as<Allocate>()) return add_memory(*memory, scope);
    const bool is_leaf = original.as<Let>() != nullptr || original.as<Store>() != nullptr;
    Stmt stmt = rewritten(original);
    scope.target = stmt.as<Store>() != nullptr ? stmt.as<Store>()->buffer->name : "";
    if (is_leaf || original.as<If>() != nullptr) {
      const bool is_root = original.as<Let>() != nullptr || fills_local_row(stmt);
      stmt = map_children(
          stmt, [&](const Expr& expr) { return with_loads_first(expr, scope, is_root); },
          [](const Stmt& child) { return child; });
    }
    bool operand_varies = false;
    for_each_child(
        stmt, [&](const Expr& expr) { operand_varies = operand_varies || varies(expr); }, [](const Stmt&) {});
    if (const auto* choice = stmt.as<If>(); choice != nullptr && scope.deferred.empty() &&
                                            !must_wait(choice->condition, scope) && !parts_ways(*choice) &&
                                            keeps_order(stmt, scope)) {
      add_branch(*original.as<If>(), choice->condition, stmt->span, scope);
    } else if (must_defer(stmt, scope)) {
      defer(stmt, scope);
    } else if (const auto* binding = stmt.as<Let>()) {
      values_[binding->var] = define(binding->var, binding->value, stmt->span, scope);
    } else if (stmt.as<Store>() != nullptr) {
      add_store(stmt, scope);
    } else if (const auto* arrive = stmt.as<Arrive>();
               arrive != nullptr && !varies(arrive->expected) && has_common_counter(*arrive)) {
      scope.done.push_back(make_stmt(Arrive{arrive->counter, at_lane(arrive->indices, 0), arrive->expected,
                                            sink(original.as<Arrive>()->last, scope.active)},
                                     stmt->span));
      scope.has_common_work = true;
    } else if (operand_varies || stmt.as<Arrive>() != nullptr || stmt.as<FetchAdd>() != nullptr ||
               (stmt.as<Copy>() != nullptr && !own_common_.contains(stmt.as<Copy>()->target) &&
                !carried_.empty())) {
      scope.done.push_back(each_lane(stmt, scope.active));
    } else {
      scope.done.push_back(map_children(
          original, [&](const Expr& expr) { return rewritten(expr); },
          [&](const Stmt& child) { return sink(child, scope.active); }));
      scope.has_common_work = true;
    }
  }

  // A branch that is taken apart runs for all the lanes before what follows it runs for any.
  bool keeps_order(const Stmt& choice, const Scope& scope) const {
    return !is_recurrence_ || !must_defer(choice, scope) || (scope.is_last && !choice.as<If>()->else_body);
  }

  // Lanes that a computed value sends through different loops gain nothing from sharing them.
  bool parts_ways(const If& choice) const {
    return varies(choice.condition) && contains_stmt<For>(choice.then_body) &&
           std::ranges::any_of(effects_of(choice.condition).reads, [&](const Buffer& read) {
             return is_float(read->type) && is_expansion(read);
           });
  }

  // Whether the lanes are different elements of one piece, rather than different pieces.
  bool has_common_counter(const Arrive& arrive) const {
    return !varies(arrive.indices[0]) &&
           std::ranges::any_of(arrive.indices, [&](const Expr& index) { return varies(index); });
  }

  Var lane_;
  int64_t count_;
  bool copies_;
  bool on_gpu_;
  bool is_recurrence_;
  Variation variation_;
  Ranges& ranges_;
  std::set<Buffer> written_, carried_, own_common_;
  std::map<Var, Expr> values_;
  std::map<Buffer, Buffer> expanded_;
};

// The same loop, from 0 in steps of 1.
For normalised(For outer) {
  const Range bounds = std::get<Range>(outer.domain);
  const int64_t count = *constant_extent(outer);
  if (covers(bounds, integer(count))) return outer;
  const Var turn = make_var(outer.var->name);
  outer.body = sequence({let(outer.var, bounds.begin + ref(turn) * bounds.step), outer.body});
  outer.var = turn;
  outer.domain = range(integer(0), integer(count));
  return outer;
}

// Whether the loop is a reduction or a recurrence whose iterations load what none of them writes.
bool waits_for_memory(const For& outer) {
  const Effects effects = effects_of(outer.body);
  const auto writes_to = [&](Space space) {
    return std::ranges::any_of(effects.writes, [&](const Buffer& buffer) { return buffer->space == space; });
  };
  const bool is_recurrence = writes_to(Space::Global) && !purity_of(outer.body).collective &&
                             !contains_stmt<Arrive>(outer.body) && !contains_stmt<FetchAdd>(outer.body);
  return (outer.accumulators.empty() ? is_recurrence : !writes_to(Space::Global)) &&
         !writes_to(Space::Shared) && std::ranges::any_of(effects.reads, [&](const Buffer& read) {
           return read->space == Space::Global && !effects.writes.contains(read);
         });
}

}  // namespace

Launch interleave_loops(Launch launch, bool on_gpu) {
  if (on_gpu) launch.body = load_rows_at_once(launch.body);
  bool has_simplified = false;
  // Vector loops go first, so that their index is the last of every array and Copies stay contiguous.
  for (const LoopKind kind : {LoopKind::Vector, LoopKind::Interleave, LoopKind::Unroll}) {
    if (!on_gpu && kind != LoopKind::Interleave) continue;
    Ranges ranges = ranges_within(launch.body, Ranges(launch));
    const Stmt before = launch.body;
    launch.body = rewrite_stmts(before, [&](const Stmt& stmt) {
      const auto* outer = stmt.as<For>();
      if (outer == nullptr || outer->kind != kind || (kind == LoopKind::Unroll && !waits_for_memory(*outer)))
        return stmt;
      const For counted = normalised(*outer);
      return Interleaver(counted, ranges, kind == LoopKind::Vector, on_gpu).sink(counted.body, {});
    });
    if (!std::exchange(has_simplified, true) || !launch.body.same_as(before))
      launch = simplify(std::move(launch));
  }
  return launch;
}

}  // namespace sparloom::passes
