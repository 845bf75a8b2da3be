// On a GPU, a warp takes the points of two loops as one sequence, so its lanes are busy whether the inner
// loop's lines are long or short:
//
//   for j in A[i, :] {            for each 32 of the j {
//     for k in B[j, :] { ... }      each lane measures one B[j, :], and the warp sums those lengths
//   }                               for each 32 of their points {
//                                     each lane finds its j by halving, and then its k
//                                   }
//                                 }
#pragma once

#include <functional>
#include <optional>

#include "ir/nodes.h"
#include "passes/coiteration/sources.h"

namespace sparloom::passes::coiteration {

struct Sweep {
  std::optional<ir::For> outer;  // with no body. It walks the line itself, or is over a whole axis.
  ir::Expr condition;            // on the inner loop
  ir::Var var;
  ir::Walk walk;
  ir::Stmt body;  // whose stores to the matrix are all at `coordinate`
  ir::Expr coordinate;

  const ir::Walk* outer_walk() const { return outer ? std::get_if<ir::Walk>(&outer->domain) : nullptr; }
  ir::Expr turns() const;  // of the outer loop
  // Runs `inside` in this turn of the outer loop.
  ir::Stmt in_turn(const ir::Expr& turn, const ir::Stmt& inside) const;
};

// What decides one line of a new matrix.
struct SweptLine {
  ir::Buffer matrix;
  ir::Var line;
  std::vector<Sweep> sweeps;

  ir::Expr lines() const;
  // With one check, which spares each later use its own.
  ir::Stmt let_line(const ir::Expr& number) const;
  // The sweep's body, with what `update` makes of each store to the matrix.
  ir::Stmt body_of(const Sweep& sweep, const std::function<ir::Stmt(const ir::Store&)>& update) const;
};

// For loops and branches around stores to the line. Nothing unless each part is a sweep.
std::optional<SweptLine> as_sweeps(const ir::Buffer& matrix, const ir::Var& line, const ir::Stmt& root);

// A whole warp, or a part of one if every line that the sweeps walk is short.
int64_t lanes_for(const SweptLine& swept, Sources& sources);

// Shares no reduction's variable with the walk.
ir::Expr length_of(const ir::Walk& walk);

// A local number with a first value. What `bounds` promises lets it have 32 bits.
ir::Buffer add_local(std::vector<ir::Stmt>& steps, const std::string& name, const ir::Expr& value,
                     ir::Interval bounds = {});
ir::Expr add_let(std::vector<ir::Stmt>& steps, const std::string& name, const ir::Expr& value);

// The warps of a block, each of which sweeps by itself. With fewer lanes, each part of a real warp is one.
class Warps {
 public:
  // A turn of a sweep's outer loop for each lane. Their points are numbered from 0.
  class Batch {
   public:
    // What one step of the lanes takes.
    struct Step {
      ir::Expr point, end;  // a lane's own, and where the step ends
      ir::Expr turn;        // the point's, within the batch
      // Runs a body of the sweep for the lane's point, if it has one.
      std::function<ir::Stmt(const ir::Stmt&)> at_point;
    };

    ir::Expr points;
    std::function<ir::Expr(const ir::Expr& turn)> end_of;  // the points of that turn and those before
    std::function<ir::Stmt(const std::function<ir::Stmt(const Step&)>&)> for_each_step;
  };
  // In a turn of the outer loop, may narrow the inner one: `count` ranks from `first`, which start as all.
  using Narrowing = std::function<ir::Stmt(const ir::Buffer& first, const ir::Buffer& count)>;

  static constexpr int64_t kUsualThreads = 256;

  Warps(int64_t lanes, int64_t threads, const ir::Span& span);

  int64_t lanes() const { return lanes_; }
  int64_t count() const { return count_; }
  ir::Expr warp() const;
  ir::Expr lane() const;
  // In shared memory, with a row for each warp.
  ir::Buffer add_array(const std::string& name, ir::Type type, int64_t length);

  // Takes the outer loop's turns in this range.
  ir::Stmt sweep(const Sweep& sweep, const ir::Range& turns, const Narrowing& narrow,
                 const std::function<ir::Stmt(const Batch&)>& body) const;
  ir::Stmt in_blocks(const ir::Var& block, const ir::Expr& blocks, const ir::Stmt& body) const;

 private:
  ir::Stmt measure(const Sweep& sweep, const ir::Expr& turn, const ir::Expr& is_taken,
                   const Narrowing& narrow) const;
  ir::Expr add_turn_of(std::vector<ir::Stmt>& steps, const ir::Expr& point) const;

  int64_t lanes_, count_;
  ir::Span span_;
  ir::Var warp_, lane_;
  std::vector<ir::Stmt> arrays_;
  ir::Buffer ends_;    // of each turn's points
  ir::Buffer shifts_;  // from a turn's points to their ranks
};

}  // namespace sparloom::passes::coiteration
