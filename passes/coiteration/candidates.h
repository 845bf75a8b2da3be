// The places that statements give a new pattern. A place may come several times, and in any order.
#pragma once

#include <set>

#include "passes/coiteration/joins.h"
#include "passes/coiteration/sweeps.h"

namespace sparloom::passes::coiteration {

class Candidates {
 public:
  // `others` are the matrices that the same statements decide.
  Candidates(ir::Buffer matrix, const std::vector<ir::Stmt>& statements, const std::set<ir::Buffer>& others,
             Joiner& joiner);

  // Whether any run of lines can be listed alone, so that no more than that need be held at once.
  bool comes_by_lines() const { return bool(line_); }

  // Stores the number of each line's candidates.
  ir::Stmt count(const ir::Buffer& counts) const;

  // Stores the coordinates of these lines one after another, and where each line ends. It passes over those
  // that would start at `enough` or later. They must come by lines.
  ir::Stmt list_in_order(const ir::Buffer& keys, const ir::Buffer& ends, const ir::Range& lines,
                         const ir::Expr& enough) const;

  // Stores each coordinate at its line's cursor. Lines are numbered from `first`, and there is a cursor for
  // each that is listed.
  ir::Stmt list_at_cursors(const ir::Buffer& keys, const ir::Buffer& cursors, const ir::Expr& first) const;

  // The sorted patterns whose lines together are the matrix's, if that is all that decides it.
  std::vector<ir::Buffer> united_patterns(Sources& sources) const;
  // Nothing unless they come by lines, which warps can share.
  std::optional<SweptLine> as_swept_line() const;

 private:
  bool find_by_lines(const std::vector<ir::Stmt>& statements, Joiner& joiner);
  void find_in_any_order(const std::vector<ir::Stmt>& statements, const std::set<ir::Buffer>& others,
                         Joiner& joiner);
  ir::Stmt at_each_place(
      const std::function<ir::Stmt(const ir::Expr& line, const ir::Expr& coordinate)>& body) const;

  ir::Buffer matrix_;
  int axis_;
  ir::Var line_;     // if they come by lines, `places_` gives this one's
  ir::Stmt places_;  // with a store to the matrix for each
};

}  // namespace sparloom::passes::coiteration
