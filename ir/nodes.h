// The IR. A checked program uses walks, Reduce and shaped buffers; a launch has none of them.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/diagnostics.h"
#include "ir/formats.h"
#include "ir/handles.h"
#include "ir/loop_kinds.h"
#include "ir/operators.h"
#include "ir/type.h"

namespace sparloom::ir {

// ---- Variables and buffers. Each is defined at one place in a tree, or is a parameter.

struct VarNode {
  std::string name;
  Type type = Type::I64;
  Interval range;  // promised by the caller, for sizes and strides
  int64_t multiple_of = 1;
  // A likely value. Only the sizes and counts that the host knows before any launch have one.
  std::optional<int64_t> estimate;
  std::string label;     // what schedules call a loop over it, if that is not its name
  bool dynamic = false;  // a size that differs between a plan's runs, so the setup may not use it
  uint64_t serial = 0;
};

enum class Space : uint8_t { Global, Shared, Local };

struct Dense {};
// Shaped [rows, columns]. Until its program is expanded, a Coo tensor may have any number of axes.
struct Sparse {
  SparseFormat format = SparseFormat::Csr;
  bool has_values = true;
  std::vector<Level> levels;              // by axis, once the program is specialised
  std::array<int64_t, 2> block = {1, 1};  // of Bsr: each entry of its levels is that many rows and columns
  bool is_new = false;                    // the kernel's statements decide its pattern
  bool is_sorted = false;                 // its arrays are valid, and each line's coordinates rise strictly
};
// Shaped [rows, columns, trailing axes...], with a value for each stored entry of `pattern`.
struct Like {
  Buffer pattern;
};
// The extents after the first may use `group`, which stands for the first index.
struct Ragged {
  Var group;
  Level blocks;  // once the program is specialised
};
using Storage = std::variant<Dense, Sparse, Like, Ragged>;

struct BufferNode {
  std::string name;
  Type type = Type::F32;
  Space space = Space::Global;
  std::vector<Expr> shape;    // constants, unless global
  std::vector<Expr> strides;  // in elements; empty means row-major
  Storage storage;
  Buffer elements;          // once specialised, the dense array that holds the values of any other storage
  int alignment = 16;       // in bytes, of the first element
  Interval offsets;         // bounds the element offset of any access that is in range
  Interval values;          // bounds the elements of an integer buffer
  int64_t multiple_of = 1;  // divides them
  // If not 0, a shared buffer's last axis is a line of that many bytes, 32, 64 or 128. Each 16 bytes then lie
  // at their offset xor (offset / 128 % (swizzle / 16) * 16), so that a column is spread over the banks.
  int swizzle = 0;
  bool coherent = false;                  // blocks exchange it through Arrive, so reads bypass private caches
  bool constant = false;                  // the same in every run of a plan
  std::optional<int64_t> typical_extent;  // set if ragged tensors take their extents from it
  Span span;
  uint64_t serial = 0;
};

// ---- Domains

// begin, begin + step, ... below end. The step is positive. All are evaluated once, on entry.
struct Range {
  Expr begin, end, step;
  // If set, the range is all of that line of the level: its positions, or as many numbers from 0.
  Level level;
  Expr line;
};
// The coordinates on `axis` of the stored entries whose other coordinate is `fixed`: A[i, :] has axis 1.
// An access to the pattern, or to a tensor like it, at these two coordinates means the current entry.
struct Walk {
  Buffer pattern;
  int axis = 1;
  Expr fixed;

  int fixed_axis() const { return axis_across(axis); }
};
using Domain = std::variant<Range, Walk>;

// ---- Expressions. Operands of one operator have one type. Indices are I64 or I32.

struct IntConst {  // also Bool
  int64_t value = 0;
};
struct FloatConst {  // already rounded to its type
  double value = 0;
};
struct VarRef {
  Var var;
};
struct Load {
  Buffer buffer;
  std::vector<Expr> indices;
};

struct Unary {  // integer Negate and Abs wrap
  UnaryOp op = UnaryOp::Negate;
  Expr operand;
};

struct Binary {
  BinaryOp op = BinaryOp::Add;
  Expr left, right;
  // For integers: overflow may happen, and Div and Mod may see negative operands. Users' arithmetic starts
  // so. When it is false, C's operator gives the right answer.
  bool may_wrap = false;
};

// Float to integer truncates and saturates, NaN giving 0. Integer to integer wraps. To Bool is `!= 0`.
struct Cast {
  Expr operand;
};
// Evaluates only the arm that it takes.
struct Select {
  Expr condition, if_true, if_false;
};

// Only a guard goes when index checks are off. An Argument's failure is an error of that kind, not of Data.
enum class Demand : uint8_t { Guard, Data, Argument };

// Gives `value` if begin <= value < end. Otherwise the run fails with `message`, in which {value},
// {begin}, {end}, {last} and {position} are filled in. A target may stop there, or go on with `begin`.
struct Check {
  Expr value, begin, end;
  Expr position;  // may be null
  std::string message;
  Demand demand = Demand::Guard;
};

// `value` has the node's type, but for ArgMax and ArgMin, whose node is I64.
struct Reduce {
  ReduceOp op = ReduceOp::Sum;
  Var var;
  Domain domain;
  Expr filter;  // may be null
  Expr value;
  Expr empty;  // may be null
};

// `width` names the aligned group of that many linear thread ids; all of it must take part.
constexpr int kWarpWidth = 32;
constexpr int kBlockWidth = 1024;

// The value held by the thread whose linear id is this one's xor `distance`. Orders no memory.
struct Shuffle {
  Expr value;
  int distance = 1;
  int width = kWarpWidth;
};
// Whether `condition` holds in any thread of the group. Orders no memory.
struct Vote {
  Expr condition;
  int width = kWarpWidth;
};

struct ExprNode {
  std::variant<IntConst, FloatConst, VarRef, Load, Unary, Binary, Cast, Select, Check, Reduce, Shuffle, Vote>
      node;
  Type type = Type::I64;
  Span span;
};

// ---- Statements. A Let or an Allocate holds until the end of its Block.

struct Let {
  Var var;
  Expr value;
};
struct Allocate {
  Buffer buffer;
  bool zeroed = false;
  // These two are decided last, for a code generator.
  bool uniform = false;  // the lanes of the Vector loop around it agree on its values, so one copy will do
  bool cleared = false;  // it gets zeros that nothing reads, so that no register holds its earlier values
};

enum class Sharing : uint8_t {
  Unknown,   // for the barrier pass to work out
  Disjoint,  // no other thread or block touches the cell unordered; the simulator still checks
  Atomic,
  Contested,  // an Assign that may meet others like it, of which any one may win
};
// Whether a store needs neither a barrier nor an atomic instruction.
constexpr bool is_plain(Sharing sharing) {
  return sharing == Sharing::Disjoint || sharing == Sharing::Contested;
}

// `value` has the type `value_type()`. Until scatters are resolved, an Add or a Mul may also bring F64 to a
// narrower float, and then accumulates in F64.
struct Store {
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;
  StoreOp op = StoreOp::Assign;
  Sharing sharing = Sharing::Unknown;

  Type value_type() const { return op == StoreOp::Assign ? buffer->type : compute_type(buffer->type); }
};
// The widest access of a GPU's thread. No variant assumes more of an address than this alignment.
constexpr int kAccessBytes = 16;
// One aligned GPU access of `count` consecutive elements, kAccessBytes at most. An Atomic one adds four F32
// to global memory, each atomically.
struct Copy {
  Buffer target;
  std::vector<Expr> target_indices;
  Buffer source;
  std::vector<Expr> source_indices;
  int count = 1;
  Sharing sharing = Sharing::Unknown;
  // Only in an Async, and may be null. Where it fails the source is not evaluated, and the target gets zeros.
  Expr condition;
};
// Adds `amount` to an integer cell, atomically, and stores the cell's old value in a cell of the same type
// that no other thread touches.
struct FetchAdd {
  Buffer target;
  std::vector<Expr> target_indices;
  Buffer counter;
  std::vector<Expr> indices;
  Expr amount;
};
// A hint with no effect. The element may be out of range.
struct Prefetch {
  Buffer buffer;
  std::vector<Expr> indices;
};

// ---- Tiles. tiles.h says where their elements lie.

struct Tile {
  Buffer buffer;
  std::vector<Expr> indices;  // of its first element
  bool transposed = false;    // in shared memory, its lines run across the depth
};
// A warp or a warpgroup adds left[r, k] * right[c, k] to sums[r, c] on tensor cores, for 32 bytes of depth k.
// `sums` is local, `right` shared, and `left` either. An F32 operand is cut to TF32. A warpgroup's has 64
// rows and stands in an Async.
struct Multiply {
  Tile sums, left, right;
  int rows = 16, columns = 16;
  int width = kWarpWidth;
};

// What works on while the threads go on.
enum class Engine : uint8_t { Copies, Products };
// The engine's statements in `body` only start here, as one group: each Copy from global to shared memory, or
// each Multiply. They make their accesses at any time up to an Await. Those on one tile of sums keep their
// order.
struct Async {
  Engine engine = Engine::Copies;
  Stmt body;
};
// Waits until the engine has done all of this thread's groups but the last `pending`.
struct Await {
  Engine engine = Engine::Copies;
  int pending = 0;
  std::vector<Buffer> sums;  // the locals that it completes
  std::string reason;
};

// How the partial states of a reduction merge. Its statements are over its own cells and variables, and
// sizes.
struct ReducerNode {
  std::string name;
  std::vector<Buffer> ours;  // rank-0 locals
  std::vector<Var> theirs;
  std::vector<Expr> identity;
  Stmt merge;   // folds theirs into ours, with the same bits whichever state is which
  Stmt update;  // if not null, a cheaper merge for a state of one element, which does not promise that
  uint64_t serial = 0;
};
struct Accumulator {
  Reducer reducer;
  std::vector<Buffer> state;  // rank-0 locals, one for each of the reducer's
};

struct For {
  Var var;
  Domain domain;
  LoopKind kind = LoopKind::Serial;
  Stmt body;
  // If any: they start at their identities, and are all that iterations pass on to each other.
  std::vector<Accumulator> accumulators;
};
struct While {
  Expr condition;
  Stmt body;
  bool may_not_end = false;  // a user's: with the values that stand in after a failed Check, it could go on
};
// Marks the test `variable < end` that keeps the last tile of a split within its loop.
enum class Tail : uint8_t { None, InOrder, Independent };
struct If {
  Expr condition;
  Stmt then_body;
  Stmt else_body;  // may be null
  Tail tail = Tail::None;
};
struct Block {
  std::vector<Stmt> statements;
};

// `width` is a power of two up to kWarpWidth, or kBlockWidth.
struct Barrier {
  int width = kBlockWidth;
  std::string reason;
  bool publishes_tiles = false;  // a warpgroup's Multiply sees only the shared memory that such a one orders
};
// Counts one arrival on an I32 cell, with release and acquire. The arrival that makes `expected` sets
// the cell back to zero and runs `last`. A Vector loop arrives once, with its first lane's cell.
struct Arrive {
  Buffer counter;
  std::vector<Expr> indices;
  Expr expected;
  Stmt last;
};

struct StmtNode {
  std::variant<Let, Allocate, Store, Copy, FetchAdd, Prefetch, For, While, If, Block, Barrier, Arrive,
               Multiply, Async, Await>
      node;
  Span span;
};

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

// Calls the case for the alternative that an Expr or a Stmt holds.
template <class Node, class... Cases>
decltype(auto) match(const Handle<Node>& handle, Cases&&... cases) {
  return std::visit(Overloaded{std::forward<Cases>(cases)...}, handle->node);
}

}  // namespace sparloom::ir
