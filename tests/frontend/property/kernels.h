#pragma once

#include "tests/frontend/property/terms.h"

namespace sparloom::property_testing {

// A statement's target, and the variables of its loops, outermost first.
struct Nest {
  std::string target;
  std::vector<std::string> loops;
  std::vector<std::string> reductions;
};

// A random kernel with its data and its right answer.
struct Case {
  std::string text;
  std::unique_ptr<World> world;
  Memory expected;
  bool faults = false;
  std::vector<Nest> nests;
  std::function<void(Memory&)> run;  // the evaluator

  // Finds `expected` and `faults` for the world as it is now. May throw Undecided.
  void evaluate();
};

Case make_case(uint64_t seed);

}  // namespace sparloom::property_testing
