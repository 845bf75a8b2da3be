// `y[i] = sum(x[j] for j in 0..i + 1)` takes time in proportion to its length, not to the square of that.
#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/analysis/linear.h"
#include "passes/analysis/simplify.h"
#include "passes/graph/definitions.h"
#include "passes/graph/graph.h"
#include "passes/graph/steps.h"

namespace sparloom::passes {
namespace {

using namespace ir;

// A reduction this short is as quick to repeat for each point.
constexpr double kShortestScan = 64;

// The term at a position, in terms of the variables of the other axes.
using Terms = std::function<Expr(const Expr&)>;

// A reduction whose range grows or shrinks by one with each iteration of a loop around it.
struct Scan {
  Var loop;
  Range steps;          // of that loop
  Range bounds;         // simplified
  bool forward = true;  // its begin stays, and its end moves
  Expr longest;
};

// Writes the nests that store running totals, for each point of the other axes.
class ScanWriter {
 public:
  ScanWriter(std::vector<For> others, ReduceOp op, Type type, Span span, Module& module,
             const Options& options)
      : others_(std::move(others)),
        op_(op),
        type_(type),
        span_(std::move(span)),
        module_(module),
        on_gpu_(options.backend == Backend::Cuda) {}

  // Chunks are totalled, those totals are scanned in the same way, and then each chunk starts from the one
  // before.
  Terms scan(const std::string& name, const Terms& terms, const Expr& length) {
    // A GPU's thread takes a cache line of terms, and a CPU's task many.
    const int64_t chunk_length = on_gpu_ ? 32 : 4096;
    const Var position = make_var("position");
    const Buffer running = add_array(name, length);
    if (estimate(length) <= 2 * chunk_length || has_enough_points()) {
      add_nest(running, run_through(running, terms, identity(), range(integer(0), length)));
      return reader_of(running);
    }
    const Expr chunks = ceil_div(length, chunk_length);
    const auto chunk_at = [&](const Expr& chunk) {
      return range(chunk * chunk_length, minimum((chunk + 1) * chunk_length, length));
    };
    const Terms totals = stored(
        name + "_chunks",
        [&](const Expr& chunk) {
          return make_expr(Reduce{op_, position, chunk_at(chunk), {}, terms(ref(position))}, type_, span_);
        },
        chunks);
    const Terms carried = scan(name + "_carry", totals, chunks);
    const Var chunk = make_var("chunk");
    const Expr start = select(less(integer(0), ref(chunk)), carried(ref(chunk) - 1), identity());
    add_nest(running, loop(chunk, range(integer(0), chunks), LoopKind::Free,
                           run_through(running, terms, start, chunk_at(ref(chunk))), span_));
    return reader_of(running);
  }

  Terms stored(const std::string& name, const Terms& terms, const Expr& length) {
    const Buffer array = add_array(name, length);
    const Var at = make_var("at");
    add_nest(array, loop(at, range(integer(0), length), LoopKind::Free,
                         store(array, indices_at(ref(at)), terms(ref(at)), span_), span_));
    return reader_of(array);
  }

  // Whether the other axes alone keep the machine busy.
  bool has_enough_points() const { return points_of(others_) >= (on_gpu_ ? 1 << 15 : 64); }

  // Has the nest itself run through the scan's loop in order, with the total in a local. `finish` gives what
  // the definition is, from that total.
  void carry_in_place(const Scan& scan, const Terms& terms, const Definition& definition, const Terms& finish,
                      Nest& nest) const {
    const Buffer total = make_buffer("total", type_, Space::Local);
    replace_definition(definition, finish(load(total)), nest);
    const Expr count = scan.bounds.end - scan.bounds.begin;
    Stmt step = sequence(
        {branch(less(integer(0), count), add_to(total, terms(count - 1))), as_store_nest(nest.body)->store});
    if (!scan.forward)
      step = substitute(step, {{scan.loop, scan.steps.begin + scan.steps.end - 1 - ref(scan.loop)}});
    nest.body = StoreNest{others_, step}.around(
        sequence({allocate(total), store(total, {}, identity()),
                  loop(scan.loop, scan.steps, LoopKind::Serial, step, span_)}));
    nest.any_order = false;
  }

  Expr identity() const { return identity_of(op_ == ReduceOp::LogSumExp ? ReduceOp::Max : op_, type_); }

  std::vector<Nest> nests;

 private:
  Stmt add_to(const Buffer& total, const Expr& term) const {
    if (const std::optional<StoreOp> op = store_for(op_))
      return store(total, {}, combine(*op, load(total), term), span_);
    // The logarithm of a sum of two exponentials. Equal infinities have no difference.
    const Var next = make_var("term", type_);
    const Expr gap =
        select(equal(load(total), ref(next)), number(0, type_), unary(UnaryOp::Abs, load(total) - ref(next)));
    const Expr rise = unary(UnaryOp::Log1p, unary(UnaryOp::Exp, unary(UnaryOp::Negate, gap)));
    return sequence(
        {let(next, term, span_), store(total, {}, maximum(load(total), ref(next)) + rise, span_)});
  }

  Stmt run_through(const Buffer& running, const Terms& terms, const Expr& start,
                   const Range& positions) const {
    const Buffer total = make_buffer("total", type_, Space::Local);
    const Var position = make_var("position");
    const Stmt step = sequence(
        {add_to(total, terms(ref(position))), store(running, indices_at(ref(position)), load(total), span_)});
    return sequence(
        {allocate(total), store(total, {}, start), loop(position, positions, LoopKind::Serial, step, span_)});
  }

  // The position comes first, so that neighbouring threads, which take the other axes, touch neighbouring
  // cells.
  std::vector<Expr> indices_at(const Expr& position) const {
    std::vector<Expr> indices = {position};
    for (const For& other : others_) indices.push_back(ref(other.var) - std::get<Range>(other.domain).begin);
    return indices;
  }

  Terms reader_of(const Buffer& array) const {
    return [this, array](const Expr& position) { return load(array, indices_at(position), span_); };
  }

  Buffer add_array(const std::string& name, const Expr& length) {
    std::vector<Expr> shape = {length};
    for (const For& other : others_) shape.push_back(trip_count(std::get<Range>(other.domain)));
    return add_workspace(module_.setup, {.name = name, .type = type_, .shape = shape, .span = span_});
  }

  void add_nest(const Buffer& array, const Stmt& body) {
    const Stmt whole = StoreNest{others_, make_stmt(Block(), span_)}.around(body);
    nests.push_back(helper_nest(array->name, fresh_copy(whole), source_line(span_), span_));
  }

  std::vector<For> others_;
  ReduceOp op_;
  Type type_;
  Span span_;
  Module& module_;
  bool on_gpu_;
};

std::optional<Scan> as_scan(const Reduce& node, const For& outer, const Ranges& ranges) {
  const auto& steps = std::get<Range>(outer.domain);
  Range bounds = std::get<Range>(node.domain);
  if (uses(node.value, outer.var) || (node.filter && uses(node.filter, outer.var)) ||
      as_integer(steps.step) != 1 || !ranges.proves_less(steps.begin, steps.end))
    return std::nullopt;
  bounds.begin = simplify(bounds.begin, ranges);
  bounds.end = simplify(bounds.end, ranges);
  const bool forward = is_static(bounds.begin);
  const std::optional<Affine> moving = affine_in(forward ? bounds.end : bounds.begin, outer.var);
  if (!moving || moving->factor != 1 || !is_static(moving->base) || !(forward || is_static(bounds.end)))
    return std::nullopt;
  const Expr longest = trip_count(forward ? range(bounds.begin, moving->base + (steps.end - 1))
                                          : range(moving->base + steps.begin, bounds.end));
  // A few reductions that are all long gain nothing.
  const double points = estimated_trips(steps);
  if (std::min(points, estimated_count(longest)) < kShortestScan) return std::nullopt;
  return Scan{outer.var, steps, bounds, forward, longest};
}

// Whether a thread for each point of the other axes could store its results as it goes.
bool can_carry_in_place(const Scan& scan, const Definition& definition, size_t other_axes, const Nest& nest) {
  const StoreNest stores = *as_store_nest(nest.body);
  const Store& target = stores.node();
  const Expr first = scan.forward ? scan.steps.begin : scan.steps.end - 1;
  const Expr first_count = substitute(scan.bounds.end - scan.bounds.begin, {{scan.loop, first}});
  const auto is_walk = [](const For& outer) { return std::holds_alternative<Walk>(outer.domain); };
  // Along the last axis, neighbouring threads would store far apart.
  return !definition.lazy && stores.loops.size() == other_axes + 1 && definitions_in(stores).size() == 1 &&
         std::ranges::none_of(stores.loops, is_walk) && stores_once_per_cell(nest.body, target.buffer) &&
         !uses(target.indices.back(), scan.loop) && !effects_of(target.value).reads.contains(target.buffer) &&
         Ranges().proves_less_equal(first_count, integer(1));
}

std::vector<Nest> place_scan(const Definition& definition, Nest& nest, Module& module,
                             const Options& options) {
  const Reduce& node = definition.node();
  const Type type = definition.value->type;
  const ReduceOp op = node.op == ReduceOp::Mean && !node.filter ? ReduceOp::Sum : node.op;
  const bool is_one_number = store_for(op) || op == ReduceOp::LogSumExp;
  const auto* bounds = std::get_if<Range>(&node.domain);
  if (!is_one_number || type == Type::Bool || (node.empty && node.filter) || bounds == nullptr ||
      is_static(*bounds) || as_integer(bounds->step) != 1)
    return {};
  std::optional<std::vector<For>> box = box_of(definition);
  if (!box || points_of(*box) > visits_of(definition)) return {};
  Ranges ranges;
  for (const For& outer : *box) ranges.define(outer.var, outer.domain);
  std::optional<Scan> scan;
  for (const For& outer : *box) scan = scan ? scan : as_scan(node, outer, ranges);
  if (!scan) return {};
  std::erase_if(*box, [&](const For& outer) { return outer.var == scan->loop; });

  ScanWriter writer(*box, op, type, definition.value->span, module, options);
  const std::string name = fmt::format("{}_{}", nest.name, kReduceOps[node.op].word);
  Terms terms = [&](const Expr& position) {
    const Expr term = node.filter ? select(node.filter, node.value, writer.identity()) : node.value;
    return substitute(fresh_copy(term), {{node.var, scan->forward ? scan->bounds.begin + position
                                                                  : scan->bounds.end - 1 - position}});
  };
  if (contains_expr<Reduce>(terms(integer(0)))) terms = writer.stored(name + "_terms", terms, scan->longest);
  const Expr count = scan->bounds.end - scan->bounds.begin;
  const Terms finish = [&](const Expr& total) {
    return select(less(integer(0), count), node.op == ReduceOp::Mean ? total / cast(type, count) : total,
                  node.empty ? node.empty : writer.identity());
  };
  if (writer.has_enough_points() && can_carry_in_place(*scan, definition, box->size(), nest)) {
    writer.carry_in_place(*scan, terms, definition, finish, nest);
  } else {
    replace_definition(definition, finish(writer.scan(name, terms, scan->longest)(count - 1)), nest);
  }
  return writer.nests;
}

}  // namespace

void place_scans(Module& module, const Options& options) {
  move_definitions(module, options,
                   [&](const Definition& definition, const std::vector<Definition>&, Nest& nest) {
                     return place_scan(definition, nest, module, options);
                   });
}

}  // namespace sparloom::passes
