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
  // cursor points, and on a GPU that line's number in `owners`.
  std::optional<ir::Program> count;
  std::string counts, cursors, owners;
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
  std::variant<FindPattern, NumberEntries, FillTable> work;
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
};

// The first thing in the program that is not plain, as a clause. Nothing if it needs no expansion.
std::optional<ir::Note> reason_to_expand(const ir::Program& program);
Expansion expand(const ir::Program& program, ir::Backend backend, const Oracle& oracle);

}  // namespace sparloom::passes::coiteration
