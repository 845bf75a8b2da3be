// What the entries of a call's sparse arguments are like.
#pragma once

#include <map>
#include <set>

#include "frontend/driver/call/binding.h"
#include "frontend/driver/compile/compiler.h"

namespace sparloom::driver {

struct LineOrder {
  bool is_sorted = true;  // and valid, with no repeats
  bool has_many_short_lines = false;
};

// Of `parameter`. If that means a wait for a GPU, then also of the `likely` ones that would need another.
std::map<int, LineOrder> line_orders(Compiler& compiler, const Binding& binding, int parameter,
                                     std::set<int> likely, Stream stream);

}  // namespace sparloom::driver
