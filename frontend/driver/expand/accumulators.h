// On a GPU, drops the repeats of each line's candidates and sorts the rest, in the way that suits its work:
//
//   a short line                     a warp hashes them in shared memory, and sorts those that are left
//   a long one, in a narrow stretch  a block marks them in a dense window there, and reads that in order
//   any other                        blocks sort runs of them there, and the runs are merged
#pragma once

#include "frontend/driver/expand/patterns.h"

namespace sparloom::driver {

// A batch of lines, each of whose candidates follow those of the one before. A key of -1 is none.
struct Listed {
  int64_t lines = 0;
  int64_t candidates = 0;
  DenseView starts;  // with one more for the end. The first is where `keys` starts.
  Array keys;
};

class Accumulators {
 public:
  // Starts on the lines. `lengths` gets the number of each one's distinct keys.
  Accumulators(const PatternJob& job, const Listed& listed, const DenseView& lengths);

  // Waits, stores the sums of the lengths before each line, and gives their total.
  int64_t finish(const DenseView& offsets);
  // Stores the lines end to end.
  void gather(const DenseView& offsets, const DenseView& indices) const;

 private:
  void run(std::string_view text, std::vector<Argument> arguments) const;
  DenseView tally(int64_t at) const { return stretch_in(tallies_, at, 1); }
  void sort(int64_t runs, int64_t longest) const;

  const PatternJob& job_;
  const Listed& listed_;
  DenseView lengths_;
  Array distinct_;  // each line's are where its candidates start
  Array tallies_;
  Array runs_;  // of the lines that are to be sorted
};

}  // namespace sparloom::driver
