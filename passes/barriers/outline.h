// A launch's statements, with who runs each and which cells it touches.
#pragma once

#include <set>

#include "ir/launch.h"
#include "passes/barriers/values.h"

namespace sparloom::passes::barriers {

constexpr int kNone = -1;

// What holds in the threads that run a list of statements.
struct Guard {
  Threads threads;               // no other thread gets here
  std::vector<Value> undecided;  // conditions that only a run can settle
  int width = ir::kBlockWidth;   // the threads of each such group get here together or not at all
  std::array<Value, 3> block;    // the block's place on each axis
};

// The kernel's body, a loop's, or one side of a branch. It has a gap before each statement and one at the
// end.
struct Arm {
  int owner = kNone;
  std::vector<int> nodes;
  int first_gap = 0;
  int depth = 0;  // the loops around it
  Guard guard;
};

// One statement, never a Block. Nodes are numbered in program order.
struct Node {
  ir::Stmt stmt;
  int arm = 0;
  int position = 0;
  std::vector<int> arms;
  int width = ir::kBlockWidth;  // over which its own condition or trip count is equal
  ir::Interval trips = {0, 0};

  bool is_loop() const { return stmt.as<ir::For>() != nullptr || stmt.as<ir::While>() != nullptr; }
};

struct Access {
  int node = 0;
  ir::Buffer buffer;
  std::vector<Value> indices;
  Threads threads;
  bool writes = false;
  ir::StoreOp op = ir::StoreOp::Assign;
  ir::Sharing sharing = ir::Sharing::Unknown;
  bool fetches = false;  // it also takes the value that the cell had
  int group = kNone;     // the Async whose engine makes it
  ir::Span span;
};

struct Outline {
  std::vector<Arm> arms;  // the first is the kernel's body
  std::vector<Node> nodes;
  std::vector<Access> accesses;  // in program order
  int gaps = 0;
  std::map<ir::Buffer, int> local_widths;

  const Arm& arm_of(int node) const { return arms[nodes[node].arm]; }
  // The statements around `node`, outermost first, and then `node`.
  std::vector<int> chain_to(int node) const;
};

struct OutlineRequest {
  std::set<ir::Buffer> watched;                      // whose accesses are listed
  std::array<std::optional<int64_t>, 3> only_block;  // looks at one block of the grid
  std::map<ir::Buffer, int> local_widths;            // known already
};

// A watched buffer may be read only by a Let, a Store, a Copy, a Multiply or a Prefetch.
Outline outline_of(const ir::Launch& launch, const OutlineRequest& request, Values& values);

// The body again, children first. `rewrite` gets each node's statement with its arms already rebuilt.
ir::Stmt rebuild(const Outline& outline, const std::function<ir::Stmt(int node, const ir::Stmt&)>& rewrite);

// `stmt` with its arms replaced, in order.
ir::Stmt with_arms(const ir::Stmt& stmt, const std::vector<ir::Stmt>& arms);

// Whether the iterations of this loop stand for different blocks.
bool strides_over_blocks(const ir::Stmt& stmt);

// "5" in a block with one axis, else "(5, 1)".
std::string thread_name(const ir::Launch& launch, int thread);

// "the block", "a warp" or "a group of 8 lanes".
std::string group_name(int width);

}  // namespace sparloom::passes::barriers
