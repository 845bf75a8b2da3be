#include "passes/coiteration/new_values.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/coiteration/dense_lines.h"
#include "passes/coiteration/simple_reductions.h"
#include "passes/coiteration/tiles.h"
#include "passes/graph/steps.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

const Known kDeciding = {.decides_pattern = true};

std::array<Var, 2> place_variables(const Nest& nest) {
  return {as_var(nest.store.indices[0]), as_var(nest.store.indices[1])};
}

// ---- Each entry seeks its own terms. That needs no memory, and balances as the entries do.

Stmt sought_by_entries(const Nest& nest, bool is_alone, Joiner& joiner) {
  const Buffer& matrix = nest.store.buffer;
  const std::array<Var, 2> vars = place_variables(nest);
  Scope scope = {kDeciding};
  Expr applies = boolean(true);
  for (const int axis : {0, 1}) {
    scope = scope.inside(vars[axis], range(integer(0), matrix->shape[axis]));
    const auto& bounds = std::get<Range>(nest.loop_of(vars[axis])->domain);
    if (!covers(bounds, matrix->shape[axis]))
      applies =
          both(applies, both(less_equal(bounds.begin, ref(vars[axis])), less(ref(vars[axis]), bounds.end)));
  }
  for (const Expr& condition : nest.conditions) applies = both(applies, condition);
  Store node = nest.store;
  if (is_alone) {
    // The pattern has just the places where the statement applies and its value is present.
    for (const Expr& part : operands_of(BinaryOp::And, presence_of(node.value, scope.known)))
      scope.known.conditions.push_back(part);
    node.value = cast(matrix->type, joiner.value(node.value, scope));
    node.op = StoreOp::Assign;
  } else {
    const Expr kept = node.op == StoreOp::Assign ? load(matrix, node.indices) : number(0, node.value->type);
    const Type type = compute_type(node.value->type);
    node.value = cast(
        node.value->type,
        select(joiner.value(applies, scope), cast(type, joiner.value(node.value, scope)), cast(type, kept)));
  }
  return for_each_entry(matrix, vars, make_stmt(node, nest.span), nest.span);
}

// ---- A thread adds up a line's terms in a dense array of its own, so no term is sought.

struct Accumulation {
  ReduceOp op = ReduceOp::Sum;
  Type type = Type::F32;
  std::vector<std::pair<const Nest*, Term>> terms;
};

// Whether it adds to the place that two of its loops give, however many loops there are.
bool adds_at_its_loops(const Nest& nest) {
  if (nest.store.op != StoreOp::Add || nest.store.indices.size() != 2 || nest.reads_target()) return false;
  const auto [row, column] = place_variables(nest);
  return row != column && nest.loop_of(row) != nullptr && nest.loop_of(column) != nullptr;
}

std::optional<Accumulation> as_accumulation(const std::vector<Nest>& nests, const Buffer& matrix) {
  Accumulation result = {.type = compute_type(matrix->type)};
  const int axis = stored_axis(matrix);
  for (const Nest& nest : nests) {
    const std::array<Var, 2> vars = place_variables(nest);
    const Expr value = nest.unconverted_value();
    const Query cells = nest.points(kDeciding);
    if ((&nest != nests.data() && nest.store.op != StoreOp::Add) || value->type == Type::Bool ||
        std::ranges::any_of(nest.conditions, may_round) ||
        !covers(nest.loop_of(vars[axis_across(axis)])->domain, matrix->shape[axis_across(axis)]))
      return std::nullopt;
    const auto* whole = value.as<Reduce>();
    const bool is_semiring = whole != nullptr && nests.size() == 1 && nest.is_over_places() &&
                             whole->op != ReduceOp::Sum && store_for(whole->op) && !whole->empty;
    result.op = is_semiring ? whole->op : ReduceOp::Sum;
    result.type = is_semiring ? value->type : wider(result.type, compute_type(value->type));
    for (const Expr& summand : summands_of(value)) {
      Term term = is_semiring ? term_of(*whole, kDeciding) : as_sum(summand, kDeciding);
      Query points = cells;
      points.append(term.points);
      if (!points.confines(vars[axis]) || points.has_list()) return std::nullopt;
      points.remove(vars[axis_across(axis)]);
      result.terms.emplace_back(&nest, Term{points, term.value});
    }
  }
  return result;
}

Var line_variable(const Accumulation& sums, const Buffer& matrix) {
  return make_var(*place_variables(*sums.terms[0].first)[axis_across(stored_axis(matrix))]);
}

// Loops over the terms of one line, around the update that `target` makes of each one's coordinate.
Stmt updates_of_line(const Accumulation& sums, const Buffer& matrix, const Var& line, Goal goal,
                     Joiner& joiner, const std::function<Store(const Expr&)>& target) {
  const int axis = stored_axis(matrix);
  std::vector<Stmt> parts;
  for (const auto& [nest, term] : sums.terms) {
    const std::array<Var, 2> vars = place_variables(*nest);
    goal.kind = sums.op == ReduceOp::Sum ? Goal::Kind::Sum : Goal::Kind::Each;
    goal.value = term.value;
    goal.outputs = {vars[axis]};
    const Scope scope =
        Scope{kDeciding}.inside(vars[axis_across(axis)], range(integer(0), matrix->shape[axis_across(axis)]));
    const Stmt updates = joiner.loops(term.points, goal, scope, [&](const Scope& inside) {
      Store node = target(ref(vars[axis]));
      node.value = cast(sums.type, joiner.value(goal.value, inside));
      node.op = store_for(sums.op).value_or(StoreOp::Add);
      return make_stmt(std::move(node), sums.terms[0].first->span);
    });
    parts.push_back(substitute(updates, {{vars[axis_across(axis)], ref(line)}}));
  }
  return sequence(parts);
}

Stmt accumulated_by_lines(const Accumulation& sums, const Buffer& matrix, Workers workers, Joiner& joiner) {
  const int axis = stored_axis(matrix);
  const Expr& lines = matrix->shape[axis_across(axis)];
  const Span& span = sums.terms[0].first->span;
  const std::array<Var, 2> names = place_variables(*sums.terms[0].first);
  const Var line = line_variable(sums, matrix);
  const Buffer cells = workers.add_array(matrix->name + "_line", sums.type, matrix->shape[axis], false, span);
  // Most lines are too short to fill a vector.
  const auto along_line = [&](const std::function<Stmt(const Expr&)>& body) {
    const Var var = make_var(*names[axis]);
    return loop(var, Walk{matrix, axis, ref(line)}, LoopKind::Rolled, body(ref(var)), span);
  };

  std::vector<Stmt> steps = {along_line(
      [&](const Expr& at) { return store(cells, workers.cell(at), identity_of(sums.op, sums.type), span); })};
  steps.push_back(updates_of_line(sums, matrix, line, {}, joiner,
                                  [&](const Expr& at) { return Store{cells, workers.cell(at)}; }));
  steps.push_back(along_line([&](const Expr& at) {
    return store(matrix, place_in({matrix, axis, ref(line)}, at).indices,
                 cast(matrix->type, load(cells, workers.cell(at))), span);
  }));
  return std::move(workers).for_each_line(line, lines, sequence(steps), span);
}

// ---- On a GPU, warps add up the terms in tiles of the line.

// Whether some term is a sum with no operand at the result's own place, where a mask or a summand would be.
// For each entry to seek such terms would be slow.
bool has_indirect_term(const Accumulation& sums) {
  return std::ranges::any_of(sums.terms, [](const auto& entry) {
    const std::array<Var, 2> vars = place_variables(*entry.first);
    return entry.second.points.variables.size() > 1 &&
           std::ranges::none_of(entry.second.points.atoms, [&](const Atom& atom) {
             return std::ranges::is_permutation(atom.place.indices, vars, {}, as_var);
           });
  });
}

// Null if the loops do not suit.
Stmt accumulated_by_warps(const Accumulation& sums, const Buffer& matrix, Joiner& joiner, Workbench& bench) {
  const Var line = line_variable(sums, matrix);
  const Stmt updates = updates_of_line(
      sums, matrix, line, {.in_stored_order = true, .outputs_rise = true}, joiner, [&](const Expr& at) {
        return Store{matrix, place_in({matrix, stored_axis(matrix), ref(line)}, at).indices};
      });
  const std::optional<SweptLine> swept = as_sweeps(matrix, line, updates);
  return swept ? accumulated_by_tiles(*swept, sums.op, sums.type, bench) : Stmt();
}

// ---- Each term seeks its entry.

Stmt updates_of(const Nest& nest, Scope scope, Joiner& joiner) {
  scope.known.decides_pattern = true;
  const Store& store = nest.store;
  const Query cells = nest.points(scope.known);
  const Known around = cells.with_entries(scope.known);
  std::vector<Term> terms = {{{}, store.value}};
  if (store.op == StoreOp::Add) {
    terms.clear();
    for (const Expr& summand : summands_of(nest.unconverted_value()))
      terms.push_back(as_sum(summand, around));
  }
  std::vector<Stmt> parts;
  for (const Term& term : terms) {
    Query points = cells;
    points.append(term.points);
    // An absent factor makes 0 of an entry that is there.
    if (store.op != StoreOp::Mul)
      points.require(presence_of(term.value, points.with_entries(scope.known)), scope.known);
    const bool may_repeat =
        store.op == StoreOp::Add && std::ranges::none_of(store.indices, [&](const Expr& index) {
          return co_iterates(index, around.stored);
        });
    const Goal goal = {may_repeat ? Goal::Kind::Sum : Goal::Kind::Each, term.value};
    parts.push_back(joiner.loops(points, goal, scope, [&](const Scope& inside) {
      Store node = store;
      for (Expr& index : node.indices) index = joiner.value(index, inside);
      node.value =
          joiner.value(store.op == StoreOp::Add ? as_addend(term.value, store.buffer) : term.value, inside);
      return make_stmt(std::move(node), nest.span);
    }));
  }
  return sequence(parts);
}

// Loops whose iterations a tensor can number: whole axes, after at most one walk of all of a pattern.
struct TabledNest {
  StoreNest nest;
  Buffer pattern;
  std::vector<Expr> indices, shape;  // of the table
};

std::optional<TabledNest> as_tabled(const Stmt& root, const Buffer& tensor) {
  TabledNest result;
  Stmt stmt = root;
  for (; stmt.as<For>() != nullptr; stmt = Stmt(stmt.as<For>()->body)) {
    if (mapping_of(stmt.as<For>()->kind) != Mapping::None) return std::nullopt;
    result.nest.loops.push_back({stmt.as<For>()->var, stmt.as<For>()->domain, LoopKind::Free});
  }
  if (stmt.as<Store>() == nullptr || stmt.as<Store>()->buffer != tensor) return std::nullopt;
  result.nest.store = stmt;
  const std::vector<For>& loops = result.nest.loops;
  const std::vector<Expr>& place = result.nest.node().indices;
  size_t next = 0;
  if (const auto* walk = loops.size() > 1 ? std::get_if<Walk>(&loops[1].domain) : nullptr) {
    if (as_var(walk->fixed) != loops[0].var ||
        !covers(loops[0].domain, walk->pattern->shape[walk->fixed_axis()]))
      return std::nullopt;
    result.pattern = walk->pattern;
    result.indices = place_in(*walk, ref(loops[1].var)).indices;
    result.shape = walk->pattern->shape;
    next = 2;
  }
  for (; next < loops.size(); ++next) {
    const auto* bounds = std::get_if<Range>(&loops[next].domain);
    if (bounds == nullptr || !is_whole_axis(*bounds)) return std::nullopt;
    if (!uses(place[0], loops[next].var) && !uses(place[1], loops[next].var)) continue;
    result.indices.push_back(ref(loops[next].var));
    result.shape.push_back(bounds->end);
  }
  constexpr size_t kMostAxes = 7;
  return result.shape.size() <= kMostAxes ? std::optional(result) : std::nullopt;
}

// The search is made once, with the pattern. A run is then a scatter into a dense array, which a plan groups.
Stmt through_table(const TabledNest& tabled, const Buffer& flat, Workbench& bench) {
  Store node = tabled.nest.node();
  const Span& span = tabled.nest.store->span;
  const Place place = place_of(node.buffer, node.indices, span).value();
  BufferNode declared = {.name = bench.new_name(node.buffer->name + "_slots"),
                         .type = Type::I64,
                         .shape = tabled.shape,
                         .span = span};
  if (tabled.pattern) declared.storage = Like{tabled.pattern};
  const Buffer table = make_buffer(std::move(declared));
  const Buffer positions = bench.positions_of(place.pattern).first;
  const Stmt found = search_loop(place, place.pattern, [&](const std::vector<Expr>& at) {
    return make_stmt(Store{.value = load(positions, at)});
  });
  StoreNest fill = tabled.nest;
  std::erase_if(fill.loops,
                [&](const For& outer) { return std::ranges::count(tabled.indices, outer.var, as_var) == 0; });
  // A loop that the table lacks may have no turns, and then the places are never looked at.
  Expr is_visited = boolean(true);
  for (const For& outer : tabled.nest.loops) {
    if (std::ranges::count(tabled.indices, outer.var, as_var) == 0)
      is_visited = both(is_visited, less(integer(0), std::get<Range>(outer.domain).end));
  }
  bench.add_table(
      table, place.pattern,
      fill.around(store(table, tabled.indices,
                        select(is_visited, reduction_of_stores(found, ReduceOp::Sum, Type::I64), integer(0)),
                        span)));
  node.buffer = flat;
  node.indices.erase(node.indices.begin());
  node.indices[0] = load(table, tabled.indices, span);
  return tabled.nest.around(make_stmt(std::move(node), span));
}

Stmt through_tables(const std::vector<TabledNest>& nests, const Buffer& tensor, bool is_first,
                    Workbench& bench) {
  const Buffer pattern = pattern_of(tensor);
  const Span& span = nests[0].nest.store->span;
  const auto [positions, entries] = bench.positions_of(pattern);
  std::vector<Expr> shape(tensor->shape.begin() + 1, tensor->shape.end());
  shape[0] = entries;
  const Buffer flat = make_buffer(
      {.name = bench.new_name(tensor->name + "_flat"), .type = tensor->type, .shape = shape, .span = span});
  std::vector<Stmt> steps = {allocate(flat, true)};
  for (const TabledNest& tabled : nests) steps.push_back(through_table(tabled, flat, bench));
  const std::array<Var, 2> vars = {make_var("row"), make_var("column")};
  const Stmt copy = for_each_element({shape.begin() + 1, shape.end()}, [&](std::vector<Expr> at) {
    std::vector<Expr> place = {ref(vars[0]), ref(vars[1])};
    const Expr position = load(positions, place);
    place.insert(place.end(), at.begin(), at.end());
    at.insert(at.begin(), position);
    const Expr value = load(flat, at, span);
    return make_stmt(
        is_first ? Store{tensor, place, value} : Store{tensor, place, as_addend(value, tensor), StoreOp::Add},
        span);
  });
  steps.push_back(for_each_entry(pattern, vars, copy, span));
  return sequence(steps);
}

}  // namespace

Stmt at_sought_places(const Stmt& root, const Buffer& tensor, bool is_first, Workbench& bench) {
  std::vector<TabledNest> nests;
  const std::vector<Stmt> parts = statements_of(root);
  for (const Stmt& part : parts) {
    const std::optional<TabledNest> tabled = as_tabled(part, tensor);
    const StoreOp op = tabled ? tabled->nest.node().op : StoreOp::Mul;
    // Assignments that meet must keep their order.
    if (op == StoreOp::Add || (is_first && op != StoreOp::Mul && op != StoreOp::Assign))
      nests.push_back(tabled.value());
  }
  if (!nests.empty() && nests.size() == parts.size()) return through_tables(nests, tensor, is_first, bench);
  return rewrite_stmts(root, [&](const Stmt& stmt) {
    if (stmt.as<Store>() == nullptr || stmt.as<Store>()->buffer != tensor) return stmt;
    Store node = *stmt.as<Store>();
    const Place place = place_of(tensor, node.indices, stmt->span).value();
    return search_loop(place, place.pattern, [&](const std::vector<Expr>& at) {
      std::ranges::copy(at, node.indices.begin());
      return make_stmt(node, stmt->span);
    });
  });
}

Stmt values_of_new_patterns(const std::set<Buffer>& matrices, const std::vector<Stmt>& statements,
                            Joiner& joiner, Workbench& bench) {
  std::vector<Nest> nests;
  for (const Stmt& stmt : statements) {
    const std::optional<Nest> nest = as_nest(stmt, kDeciding);
    if (nest && (nest->is_over_places() || adds_at_its_loops(*nest))) nests.push_back(*nest);
  }
  if (matrices.size() == 1 && !nests.empty() && nests.size() == statements.size()) {
    const Buffer& matrix = *matrices.begin();
    const std::optional<Accumulation> sums = as_accumulation(nests, matrix);
    if (const int workers = sums ? bench.dense_lines(matrix->shape[stored_axis(matrix)]) : 0; workers > 0)
      return accumulated_by_lines(sums.value(), matrix, Workers(workers, bench), joiner);
    if (sums && bench.has_warps() && has_indirect_term(*sums)) {
      if (Stmt tiled = accumulated_by_warps(*sums, matrix, joiner, bench)) return tiled;
    }
  }
  const NewStores stores = {
      matrices, [&](const Nest& nest, const Scope& scope) { return updates_of(nest, scope, joiner); }};
  std::vector<Stmt> parts;
  for (const Stmt& stmt : statements) {
    std::optional<Nest> nest = as_nest(stmt, kDeciding);
    const bool has_list = std::ranges::any_of(effects_of(stmt).reads, has_coordinate_list);
    if (nest && nest->is_over_places() && !has_list) {
      if (statements.size() == 1)
        return with_searched_lines_dense(sought_by_entries(*nest, true, joiner), bench);
      parts.push_back(sought_by_entries(*nest, false, joiner));
      continue;
    }
    // A list's entries cannot be sought, so they are added to the zeros.
    const bool adds =
        nest && nest->is_over_places() && parts.empty() && nest->store.buffer->type != Type::Bool;
    if (adds) nest->store.op = StoreOp::Add;
    Stmt updates = lower_statement(adds ? nest->as_stmt() : stmt, joiner, stores);
    for (const Buffer& matrix : matrices) updates = at_sought_places(updates, matrix, parts.empty(), bench);
    parts.push_back(updates);
  }
  for (const Buffer& matrix : matrices) {
    const std::array<Var, 2> vars = {make_var("row"), make_var("column")};
    const Stmt clear = store(matrix, {ref(vars[0]), ref(vars[1])}, number(0, matrix->type), matrix->span);
    parts.insert(parts.begin(), for_each_entry(matrix, vars, clear, matrix->span));
  }
  return sequence(parts);
}

}  // namespace sparloom::passes::coiteration
