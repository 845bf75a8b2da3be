// A checked program may read sparse tensors anywhere, decide patterns, and hold blocks or lists of
// coordinates. The other passes know only walks of given matrices. So such a program is expanded into plain
// ones: stages that find each new pattern, and one that takes those patterns and computes every value.
#pragma once

#include <functional>

#include "ir/facts.h"
#include "ir/program.h"

namespace sparloom::passes::coiteration {

// Something about a call that an expansion depends on. It serves every call that gives the same answers.
struct Question {
  enum class Kind : uint8_t {
    IsSorted,            // the parameter's entries are valid, in order, and have no repeats
    HasManyShortLines,   // none of the matrix's lines would keep a warp busy
    HasWideCoordinates,  // the parameter's are 64 bits
    Entries,             // of the parameter, to a power of two
    Extent,              // likewise
    IsWide,              // the extent passes 32 bits
    DenseLines,          // the threads that may each have an array of that extent, or 0
  };

  Kind kind = Kind::IsSorted;
  int parameter = 0;
  ir::Expr extent;
};
using Oracle = std::function<int64_t(const Question&)>;

// The programs share their parameters and sizes by name.

// The matrix has each place that `list` gives.
struct FindPattern {
  ir::Buffer matrix;
  ir::Program list;
  bool by_lines = false;    // `list` takes a run of lines from `first`, and not all at once
  std::string keys, first;  // `keys` gets the coordinates, as far as it has room

  // On a CPU, the lines up to `end` follow each other, until there are `enough` keys. `ends` says where each
  // ends.
  std::string end, enough, ends;

  // Otherwise `count` gives each line's number of keys in `counts`. Each key is stored where its line's
  // cursor points.
  std::optional<ir::Program> count;
  std::string counts, cursors;
  // If named, a GPU's warps share the lines. This has the sums of the counts before each line, the cursors
  // start at 0, and a key may be -1, which is no place.
  std::string starts;
};

// The matrix has the places of these sorted patterns, whose lines are its own.
struct UnitePatterns {
  ir::Buffer matrix;
  std::vector<std::string> operands;
};

// Lists the tiles of a new pattern that a GPU cannot find by their numbers. See tiles.h.
struct ListTiles {
  struct Kind {
    std::string table;  // a line and a slice for each
    std::string count;  // the scalar that is their number
  };

  ir::Program list;
  std::string counts;  // of each kind, from 0
  std::array<Kind, 2> kinds;
  int64_t tile_entries = 0;
};

// Numbers a new pattern's entries, in a tensor like it.
struct NumberEntries {
  std::string matrix, positions;
  std::string entries;  // the size that is their number
};
struct FillTable {
  ir::Program fill;  // with one output
};

struct Stage {
  ir::Buffer subject;  // the matrix that it is for
  // Computes the tensors that the work reads, in memory of its own.
  std::optional<ir::Program> prelude;
  std::variant<FindPattern, UnitePatterns, ListTiles, NumberEntries, FillTable> work;
};

// A plain parameter that is part of the argument of a checked one.
struct Part {
  enum class Kind : uint8_t { Values, BlockPattern, Coordinates };

  std::string name;
  int parameter = 0;
  Kind kind = Kind::Values;
  int axis = 0;
};

struct Expansion {
  std::vector<Stage> stages;
  ir::Program program;
  std::vector<Part> parts;  // of the parameters that have blocks or lists; the others keep their names
  std::vector<std::pair<Question, int64_t>> answers;
  // The program should be compiled as `deterministic`, which leaves it parallel.
  bool keeps_bits = false;
};

// The first thing in the program that is not plain, as a clause. Nothing if it needs no expansion.
std::optional<ir::Note> reason_to_expand(const ir::Program& program);
Expansion expand(const ir::Program& program, const ir::Options& options, const Oracle& oracle);

}  // namespace sparloom::passes::coiteration
