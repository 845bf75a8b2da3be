// The IR as text, in the form that parse.h reads.
#pragma once

#include <string>

#include "ir/facts.h"
#include "ir/module.h"
#include "ir/program.h"

namespace sparloom::ir {

struct Style {
  bool spans = false;  // with these, and their sources, the text is a whole stored form
  // As release 0.1 printed, where names that clash are i_1, not i'1. Tuning files hold a digest of that text.
  bool as_first_release = false;
};

// One line, with no declarations.
std::string print(const Expr& expr);
std::string print(const Facts& facts);
std::string print(const Options& options);

// These declare their free variables, buffers, levels and reducers.
std::string print(const Stmt& stmt, const Style& style = {});
std::string print(const Launch& launch);
std::string print(const Program& program, const Style& style = {});
std::string print(const Module& module, const Style& style = {});

}  // namespace sparloom::ir
