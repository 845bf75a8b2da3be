#pragma once

#include <map>
#include <set>
#include <stdexcept>

#include "ir/facts.h"
#include "ir/module.h"
#include "passes/schedule/rewrite.h"

namespace sparloom::passes {

constexpr int64_t kMostVectorLanes = 128;

// `hint`, with a number if a loop has that name.
std::string unused_name(const std::map<ir::Var, std::string>& names, const std::string& hint);

// A nest on its way through a schedule, with all that its rewrites have added.
struct Draft {
  Draft(ir::Nest nest, const ir::Options& options, bool planned);

  ir::Nest nest;
  const ir::Options* options;
  bool planned;
  bool hand_bound;                       // the user wrote bound loops in it
  std::map<ir::Var, std::string> names;  // of the loops that a schedule may name
  ir::Schedule applied;
  std::vector<ir::Step> setup;      // what it needs of a plan
  std::vector<ir::Nest> before;     // what must run just before it
  std::set<ir::Buffer> full_tiles;  // staged tiles that may be read at any of their loops' points
  std::set<ir::Buffer> streamed;
  std::map<ir::Buffer, ir::Expr> dense_copies;  // of matrices, each with its number of entries
  // Set if the nest multiplies tiles.
  struct TileBlocks {
    int resident = 1;   // on one multiprocessor
    int64_t cells = 1;  // of one thread
  };
  std::optional<TileBlocks> tile_blocks;
  // Set if the nest does a run of neighbouring tasks at a time, from `first` to `last`.
  struct TaskRun {
    ir::Var first, last;
    int64_t tasks = 1;  // in all
  };
  std::optional<TaskRun> task_run;

  // What runs just after it, to finish the lines that are cut into pieces.
  struct Merge {
    ir::Nest nest;
    double pieces = 1;  // that a long line is likely to have
  };
  std::optional<Merge> merge;
  double pieces_to_merge = 0;  // if this is such a nest

  bool on_gpu() const { return options->backend == ir::Backend::Cuda; }
  const std::string& name_of(const ir::Var& loop) const;

  // The For of the variable.
  ir::Stmt loop(const ir::Var& var) const;
  // The same, if it has not been bound, unrolled or vectorised.
  ir::Stmt plain_loop(const ir::Var& var) const;
  void replace(const ir::Stmt& old_stmt, const ir::Stmt& new_stmt);
  // Names a loop `hint`, with a number if that is taken.
  void add_name(const ir::Var& loop, const std::string& hint);

  ir::Nest helper(std::string name, const ir::Stmt& body, std::string heading) const;
  enum class When : uint8_t { EachRun, Setup };
  void add_nest(std::string name, const ir::Stmt& body, std::string heading, When when);
  // Has the plan's set-up fill the workspace with zeros.
  void clear_in_setup(const ir::Buffer& workspace);
};

// Why a rewrite does not apply.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The draft after one more rewrite. A refusal's text is "cannot apply", the rewrite, and the reason.
std::variant<Draft, Refusal> apply(const rewrite::Any& rewrite, Draft draft);
// The same for a line of a user's schedule. A refusal is an error at that line.
Draft apply_written(const ir::Rewrite& written, Draft draft);

// Once a nest's rewrites are done: hands the stores that its threads may now share to the barrier pass.
ir::Stmt finished_body(const Draft& draft);

}  // namespace sparloom::passes
