// Blocks and lists of coordinates, as the tensors that the later passes know. A `bsr` matrix is a csr pattern
// of its blocks with a tensor like that, and a `coo` of other than two axes is dense arrays.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "ir/nodes.h"

namespace sparloom::passes::coiteration {

class Layouts {
 public:
  struct List {
    ir::Var entries;
    std::vector<ir::Buffer> coordinates;  // one for each axis
  };

  explicit Layouts(std::function<std::string(const std::string&)> new_name)
      : new_name_(std::move(new_name)) {}

  void add_list(const ir::Buffer& pattern, ir::Type coordinate_type);
  const List& list(const ir::Buffer& pattern) const { return lists_.at(pattern); }
  // Before any of its tensors is asked for.
  void mark_sorted(const ir::Buffer& pattern) { sorted_.insert(pattern); }

  // What holds the tensor's values.
  ir::Buffer plain(const ir::Buffer& tensor);
  // What its walks walk.
  ir::Buffer plain_pattern(const ir::Buffer& pattern);
  // For a body that reads lists only through their arrays.
  ir::Stmt plain(const ir::Stmt& root);

 private:
  std::function<std::string(const std::string&)> new_name_;
  std::set<ir::Buffer> sorted_;
  std::map<ir::Buffer, List> lists_;
  std::map<ir::Buffer, ir::Buffer> tensors_, patterns_;
};

bool has_blocks(const ir::Buffer& tensor);

}  // namespace sparloom::passes::coiteration
