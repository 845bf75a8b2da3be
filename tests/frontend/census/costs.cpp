#include "tests/frontend/census/costs.h"

#include <algorithm>
#include <numeric>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/variation.h"

namespace sparloom::census {
namespace {

using namespace ir;

// A point may fall beyond the tail of a tile, or meet an empty loop. Then more are taken, up to a limit for
// each.
constexpr int kPoints = 16;
constexpr int kMostPoints = 2048;
constexpr int kMostEmptyPoints = 1024;
// A loop of unknown length is a search, so it ends within this many turns.
constexpr int kLongestSearch = 64;

// ---- The contents of a module's tables, for lines of even length

void model_level(const Level& level, Point& point) {
  if (level->is_users_own()) return;
  if (level->offsets)
    point.add_model(level->offsets, Point::even_offsets(point.value_of(level->lines).number,
                                                        point.value_of(level->entries).number));
  if (level->coordinates)
    point.add_model(level->coordinates, Point::random_places(point.value_of(level->extent).number));
}

void model_pieces(const CutLines& cut, Point& point) {
  const int64_t lines = point.value_of(cut.offsets->shape[0]).number - 1;
  const int64_t entries = point.value_of(load(cut.offsets, {integer(lines)})).number;
  const int64_t each = std::max<int64_t>(entries / lines - 1, 0) / cut.limit + 1;
  const Point::Model starts = Point::even_offsets(lines * each, entries);
  point.bind(cut.piece_count, {lines * each});
  point.bind(cut.slot_count, {each > 1 ? lines * each : 0});
  point.add_model(cut.pieces, [=](std::span<const int64_t> at) {
    const auto begin = [&](int64_t piece) { return starts(std::array{piece}); };
    return std::array{at[0] / each, begin(at[0]), begin(at[0] + 1), each > 1 ? at[0] : -1}[at[1]];
  });
  point.add_model(cut.slots,
                  [=](std::span<const int64_t> at) { return at[1] == 0 ? at[0] / each * each : each; });
}

// Only if the points form a box.
void model_list(const ListPoints& list, Point& point) {
  const auto random_extents = [&] {
    std::vector<int64_t> extents;
    extents.reserve(list.vars.size());
    for (size_t at = 0; at < list.vars.size(); ++at)
      extents.push_back(point.enter(list.vars[at], range(integer(0), list.extents[at])).number);
    return extents;
  };
  const std::vector<int64_t> extents = random_extents();
  for (int turn = 0; turn < kPoints; ++turn) {
    if (random_extents() != extents) return;
  }
  point.bind(list.count, {std::reduce(extents.begin(), extents.end(), int64_t{1}, std::multiplies())});
  point.add_model(list.points, [=](std::span<const int64_t> at) {
    int64_t number = at[0];
    for (int64_t inner = std::ssize(extents) - 1; inner > at[1]; --inner) number /= extents[inner];
    return number % extents[at[1]];
  });
}

void model_module(const Module& lowered, const Module& scheduled, const Call& call, Point& point) {
  const ir::Program& program = call.signature.program;
  for (const auto& [var, source, index, axis] : scheduled.scalars) {
    if (source == ScalarBinding::Source::Size) point.bind(var, point.value_of(ref(program.sizes[index])));
    if (source == ScalarBinding::Source::Entries)
      point.bind(var, {call.entries(program.parameters[index].tensor)});
  }
  for (const auto& [array, parameter, part] : scheduled.arrays) {
    const Buffer& tensor = program.parameters[parameter].tensor;
    if (part == ArrayBinding::Part::Values) {
      point.bind(array, tensor);
    } else {  // a list of coordinates, unless a level says otherwise
      const int axis = part == ArrayBinding::Part::Offsets ? 0 : 1;
      point.add_model(array, Point::random_places(call.extent(tensor->shape[axis])));
    }
  }
  for (const Nest& nest : steps_of<Nest>(lowered.run)) {
    visit_stmts(nest.body, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      if (loop != nullptr && std::get<Range>(loop->domain).level)
        model_level(std::get<Range>(loop->domain).level, point);
    });
  }
  for (const Inspection& inspection : steps_of<Inspection>(scheduled.setup)) {
    if (const auto* cut = std::get_if<CutLines>(&inspection)) model_pieces(*cut, point);
    if (const auto* list = std::get_if<ListPoints>(&inspection)) model_list(*list, point);
  }
}

// ---- Launches

// Both arms of a condition count, since its outcome is the data's. Only a tile's tail is skipped.
class Meter {
 public:
  Meter(const Stmt& body, Backend backend, Point& point)
      : body_(body), on_gpu_(backend == Backend::Cuda), variation_(body), point_(point) {}

  std::vector<StoreCost> measure() {
    int points = 0;
    for (int whole = 0; whole < kPoints && points < kMostPoints; ++points) {
      met_tail_ = met_empty_loop_ = false;
      visit(body_, {});
      whole += met_tail_ || (met_empty_loop_ && points < kMostEmptyPoints) ? 0 : 1;
    }
    std::vector<StoreCost> costs;
    for (const auto& [store, tally] : tallies_) {
      if (tally.hits == 0) continue;
      const double chain = tally.chain / tally.hits;
      costs.push_back({tally.steps / points, chain, tally.waits / tally.hits,
                       tally.thread_steps / points / chain, tally.may_have_more, tally.started / tally.hits});
    }
    return costs;
  }

  // Whether some loop's length came from a table of which there is no model.
  bool has_guessed() const { return has_guessed_; }

 private:
  struct Path {
    double chain = 1;
    double waits = 1;
    double threads = 1;
    bool may_have_more = false;
    std::vector<std::pair<Var, double>> lanes;
    bool is_taken = true;  // at this point, so that what it assigns holds
  };
  struct Tally {
    double hits = 0, steps = 0, chain = 0, waits = 0, thread_steps = 0, started = 0;
    bool may_have_more = false;
  };

  void visit(const Stmt& stmt, const Path& path) {
    if (!stmt) return;
    match(
        stmt, [&](const Let& node) { point_.bind(node.var, point_.value_of(node.value)); },
        [&](const Store& node) { visit_store(node, path); }, [&](const For& node) { visit_loop(node, path); },
        [&](const FetchAdd& node) { tally_up(tallies_[&node], path.chain * path.threads, path); },
        [&](const If& node) { visit_branch(node, path); },
        [&](const While& node) {
          if (node.may_not_end) {
            Path turns = path;
            turns.chain *= kWhileTurns;
            turns.waits *= kWhileTurns;
            return visit(node.body, turns);
          }
          Path search = path;
          search.chain = 0;
          for (int turn = 0; turn < kLongestSearch && point_.value_of(node.condition).number != 0; ++turn)
            visit(node.body, search);
        },
        [&](const Arrive& node) {
          Path last = path;
          last.threads /= static_cast<double>(std::max<int64_t>(point_.value_of(node.expected).number, 1));
          visit(node.last, last);
        },
        [&](const Block& node) {
          for (const Stmt& part : node.statements) visit(part, path);
        },
        [](const auto&) {});
  }

  void visit_store(const Store& node, const Path& path) {
    const bool is_local = node.buffer->space == Space::Local;
    if (is_local && node.indices.empty() && path.is_taken)
      point_.assign(node.buffer, node.op == StoreOp::Assign ? point_.value_of(node.value) : Value{0, true});
    double steps = path.chain * path.threads;
    for (const auto& [lane, count] : path.lanes)
      steps *= !is_local || variation_.varies(node.buffer, lane) ? count : 1;
    tally_up(tallies_[&node], steps, path);
  }

  static void tally_up(Tally& tally, double steps, const Path& path) {
    if (path.chain == 0) return;
    ++tally.hits;
    tally.steps += steps;
    tally.chain += path.chain;
    tally.waits += path.waits;
    tally.started += path.threads;
    tally.thread_steps += path.chain * path.threads;
    tally.may_have_more = path.may_have_more;
  }

  void visit_loop(const For& loop, Path path) {
    const Value entered = point_.enter(loop.var, loop.domain);
    const auto trips = static_cast<double>(entered.number);
    has_guessed_ = has_guessed_ || entered.is_guess;
    met_empty_loop_ = met_empty_loop_ || trips == 0;
    if (trips == 0 && loop.var->label.empty()) return;
    if (trips == 0) {
      // Too few lines of a pattern may have an entry for a point to find one. Those that do are as slow as
      // this.
      point_.bind(loop.var, point_.value_of(std::get<Range>(loop.domain).begin));
      path.threads = 0;
      return visit(loop.body, path);
    }
    if (is_jammed(loop.kind)) {
      path.lanes.emplace_back(loop.var, trips);
    } else if (is_block_loop(loop.kind) || (on_gpu_ && is_thread_loop(loop.kind)) ||
               loop.kind == LoopKind::Parallel) {
      path.threads *= trips;
      path.may_have_more = path.may_have_more || entered.is_guess;
    } else {
      path.chain *= trips;
      path.waits *= loop.kind == LoopKind::Unroll ? 1 : trips;
      tally_up(tallies_[&loop], path.chain * path.threads, path);
    }
    visit(loop.body, path);
  }

  void visit_branch(const If& node, const Path& path) {
    const Value test = point_.value_of(node.condition);
    if (node.tail != Tail::None && !test.is_guess && test.number == 0) {
      met_tail_ = true;
      return;
    }
    Path arm = path;
    arm.is_taken = path.is_taken && (test.number != 0 || node.tail != Tail::None);
    visit(node.then_body, arm);
    arm.is_taken = path.is_taken && test.number == 0;
    visit(node.else_body, arm);
  }

  const Stmt& body_;
  bool on_gpu_;
  passes::Variation variation_;
  Point& point_;
  std::map<const void*, Tally> tallies_;  // by the store or the loop
  bool met_tail_ = false;
  bool met_empty_loop_ = false;
  bool has_guessed_ = false;
};

double most_steps(const std::vector<StoreCost>& stores) {
  return stores.empty() ? 0 : std::ranges::max(stores, {}, &StoreCost::steps).steps;
}

LaunchCost cost_of(const Launch& launch, const Compiled& compiled, Point& point) {
  // A CPU's launch may do a run of tasks at once. It is measured as one run of them all, and then shared out.
  const bool has_runs = compiled.backend == Backend::Cpu && launch.block_vars[1];
  if (has_runs) {
    point.bind(launch.block_vars[0], point.value_of(integer(0)));
    point.bind(launch.block_vars[1], point.value_of(launch.grid[0] - 1));
  }
  Meter meter(launch.body, compiled.backend, point);
  LaunchCost cost = {launch.name, {launch.span.line}, meter.measure()};
  for (StoreCost& store : cost.stores) {
    const double tasks = has_runs ? static_cast<double>(point.value_of(launch.grid[0]).number) : 1;
    store.chain /= tasks;
    store.started *= tasks;
  }
  cost.steps = most_steps(cost.stores);
  visit_stmts(launch.body, [&](const Stmt& stmt) {
    cost.has_blocks = cost.has_blocks || (stmt.as<For>() != nullptr && is_bound_loop(stmt.as<For>()->kind));
  });
  visit_stmts(launch.body, [&](const Stmt& stmt) { cost.lines.insert(stmt->span.line); });
  visit_exprs(launch.body, [&](const Expr& expr) { cost.lines.insert(expr->span.line); });
  // Where a rewrite's own table hides the trip counts, those from before the schedule stand in.
  for (const Nest& nest : steps_of<Nest>(compiled.lowered.run)) {
    const std::string& kernel = compiled.lowered.name;
    const bool is_its_own =
        launch.name == kernel ? nest.origin == Nest::Origin::User : launch.name == kernel + "_" + nest.name;
    if (meter.has_guessed() && is_its_own)
      cost.steps = std::max(cost.steps, most_steps(Meter(nest.body, compiled.backend, point).measure()));
  }
  return cost;
}

double bytes_of(const Buffer& buffer, const Point& point) {
  double bytes = size_in_bytes(buffer->type);
  for (const Expr& extent : buffer->shape) bytes *= static_cast<double>(point.value_of(extent).number);
  return bytes;
}

// Other inspections make no more than a number or two for each entry of a parameter.
double held_bytes(const Step& step, const Point& point) {
  if (const auto* workspace = std::get_if<Workspace>(&step)) return bytes_of(workspace->buffer, point);
  const auto* inspection = std::get_if<Inspection>(&step);
  if (const auto* groups = std::get_if<GroupTargets>(inspection))
    return bytes_of(groups->offsets, point) + bytes_of(groups->iterations, point);
  if (const auto* cut = std::get_if<CutLines>(inspection)) return bytes_of(cut->pieces, point);
  const auto* list = std::get_if<ListPoints>(inspection);
  return list != nullptr ? bytes_of(list->points, point) : 0;
}

}  // namespace

Costs costs_of(const Compiled& compiled, const Call& call, Data data) {
  const Module& scheduled = compiled.scheduled;
  Point point(call, data);
  model_module(compiled.lowered, scheduled, call, point);
  Costs costs;
  for (const Step& step : scheduled.setup) costs.workspace_bytes += held_bytes(step, point);
  std::vector<double> starts = {1};
  int repeats = 0;
  for (const Step& step : scheduled.run) {
    if (const auto* repeat = std::get_if<Repeat>(&step)) {
      const Expr end = repeat->flag ? integer(kWhileTurns) : repeat->end;
      const auto trips =
          static_cast<double>(point.enter(repeat->var, Range{repeat->begin, end, repeat->step}).number);
      // One turn stands for them all, so it is the middle one.
      point.bind(repeat->var, point.value_of((repeat->begin + end) / 2));
      repeats += starts.size() == 1 ? 1 : 0;
      starts.push_back(starts.back() * trips);
    }
    if (std::holds_alternative<EndRepeat>(step)) starts.pop_back();
    if (const auto* launch = std::get_if<Launch>(&step)) {
      LaunchCost& cost = costs.launches.emplace_back(cost_of(*launch, compiled, point));
      cost.starts = starts.back();
      cost.repeat = starts.size() > 1 ? repeats : 0;
    }
  }
  return costs;
}

}  // namespace sparloom::census
