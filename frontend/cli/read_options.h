// The words of --read.
#pragma once

#include "request.h"
#include "sparloom/io.h"

namespace sparloom::cli {

struct Reading {
  ReadOptions options;
  bool names_repeats = false;  // the option is given, so merging repeats needs no warning
};

// How to read one input. Throws a UsageError for a word that is no option.
Reading reading_of(const Request& request, const std::string& name);

// The readers write "the option base=1" for what is typed as "--read A:base=1".
std::string with_options_as_typed(std::string report, const std::string& name);

}  // namespace sparloom::cli
