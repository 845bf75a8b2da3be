#pragma once

#include <set>

#include "passes/strategy/writer.h"

namespace sparloom::passes {

// Threads in a block. Small ones even out uneven work; large ones cost less to start.
constexpr int64_t kSmallBlock = 128;
constexpr int64_t kLargeBlock = 256;
// What one thread keeps on its way from memory, as far as its registers allow.
constexpr int64_t kLoadsInFlight = 8;
constexpr int64_t kWideLoadsInFlight = kLoadsInFlight / 2;
// So many lanes' words fill a sector, and their widest accesses a cache line. Fewer waste what is fetched.
constexpr int64_t kLanesInASector = kSectorBytes / 4;
constexpr int64_t kShortestPiece = 16;  // in terms for each lane; publishing a state costs about as much
constexpr int64_t kNoLimit = 1 << 30;
// L2 has two halves, and each keeps a copy of what its own multiprocessors read.
constexpr double kNearShareOfCache = 0.5;

// How a nest whose free axes form a box is spread over a GPU's threads.
//
// The axes fall into rows and columns. Neighbouring threads take neighbouring columns; a block holds several
// rows; tiles of columns are outermost, so that what a tile gathers stays in L2. A reduction may be shared
// by lanes, and cut into pieces.
struct GpuMapping {
  std::vector<size_t> rows, columns;  // positions in Shape::free; the last column is the contiguous one
  int vector = 1;                     // columns in one access
  int64_t column_lanes = 1;
  int64_t team = 1;  // so many of those lanes share the nested reductions, which are the same for them
  int64_t column_repeats = 1;  // operands of one thread, a lane count apart
  int64_t row_repeats = 1;
  int64_t reduction_lanes = 1;
  bool columns_first = false;  // neighbouring threads are the columns' lanes, and not the reduction's
  int reduction_vector = 1;
  int64_t batch = 1;   // iterations of the reduction whose loads are in flight together
  int64_t limit = 0;   // of a piece; 0 leaves the reduction whole
  int64_t window = 0;  // in which pieces are sorted by length
  // If not 0, each line gets a lane for this many terms, in place of `reduction_lanes`.
  int64_t lane_terms = 0;
  int64_t parts = 1;  // in place of pieces, where the length is not known
  int64_t threads = kSmallBlock;
  bool spreads_beside = true;  // the loops before and after a whole reduction take its lanes too
  bool flat = false;           // rows and columns are one axis of threads, which no width leaves idle
  bool aligned = false;        // a walk's indices and values are loaded several at a time
  bool streams = false;        // what is read once leaves the cache first, in favour of what is gathered
  ir::Buffer panel;        // the gathered operand whose columns of one tile a block keeps in shared memory
  int64_t panel_rows = 0;  // that such a block takes

  bool operator==(const GpuMapping&) const = default;
};

constexpr int kWordsInAnAccess = ir::kAccessBytes / 4;

bool is_among(const std::vector<Axis>& axes, const Axis& axis);
// Whether the nest has loops inside its reduction, or others that lanes cannot take as they take that one.
bool has_deeper_loops(const Shape& shape);
int widest_vector(const Shape& shape, const Axis& axis);
// The same, but for an atomic update that this GPU can make of several elements at once.
int vector_along_columns(const Shape& shape, const Axis& axis, const ir::GpuMachine& machine);
// The same, but 1 for a nested reduction that holds others.
int vector_along_nested(const Shape& shape, const Axis& nested);
// The lanes of a tile of columns that is one cache line wide, or as near as whole sectors allow.
int64_t narrow_tile_lanes(int vector);
// The bytes, for each column, of the operands whose rows the walk picks by an index.
double gathered_bytes_per_column(const Shape& shape, const Axis& walk, const Axis& column);
// Whether those rows fit L2 a narrow tile at a time, and take more than `share` of it otherwise.
bool narrow_tiles_keep(double column_bytes, double columns, int vector, double share,
                       const ir::GpuMachine& machine);
double extent_of(const Shape& shape, const std::vector<size_t>& axes);
// Whether the reduction's bounds change along the axis.
bool is_row(const Shape& shape, const Axis& axis);
// The arrays that are read in order, and only so.
std::set<ir::Buffer> read_once(const Shape& shape);

GpuMapping choose_mapping(const Shape& shape, const ir::GpuMachine& machine);
// Mappings that keep a panel of a gathered operand in shared memory, if one fits. The widest
// panel comes first.
std::vector<GpuMapping> panel_mappings(const Shape& shape, const ir::GpuMachine& machine);
// `best`, and the mappings near it, likeliest first.
std::vector<GpuMapping> nearby_mappings(const GpuMapping& best, const Shape& shape);
Choices write_mapping(ScheduleWriter writer, const Shape& shape, const GpuMapping& mapping);

}  // namespace sparloom::passes
