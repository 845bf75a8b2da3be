// Copies that keep a tensor's old values for `let` functions, and for a statement that reads its own target.
#pragma once

#include <map>

#include "frontend/lang/domains.h"

namespace sparloom::lang {

// A line of the kernel, to which statements can still be added.
struct Place {
  std::vector<ir::Stmt>* here = nullptr;
  std::vector<ir::Stmt>* top_level = nullptr;  // just before the outermost statement around it
  bool concurrent = false;                     // inside a loop whose iterations run at the same time
};

// When each tensor was last written, in the order of the kernel's lines.
class Writes {
 public:
  void note(const ir::Buffer& tensor) { last_[tensor] = ++now_; }
  int64_t now() const { return now_; }
  bool since(int64_t time, const ir::Buffer& tensor) const {
    const auto found = last_.find(tensor);
    return found != last_.end() && found->second > time;
  }

 private:
  std::map<ir::Buffer, int64_t> last_;
  int64_t now_ = 0;
};

// The tensors as they are at one line. A tensor is copied there only once its old values are needed.
class Snapshot {
 public:
  Snapshot(Place place, int64_t time, ir::Span span) : place_(place), time_(time), span_(std::move(span)) {}

  // `expr`, reading copies of the tensors that have been written since.
  ir::Expr read(const ir::Expr& expr, const Writes& writes);
  // `stmt`, reading a copy of `tensor`.
  ir::Stmt read(const ir::Stmt& stmt, const ir::Buffer& tensor);

 private:
  ir::Expr read_copy(const ir::Expr& read);
  ir::Buffer make_copy(const ir::Buffer& tensor) const;

  Place place_;
  int64_t time_;
  ir::Span span_;
  std::map<ir::Buffer, ir::Buffer> copies_;
};

// Whether one iteration of `nest`, which is the loops of `binders` around `store`, may read what another
// stores.
bool reads_what_it_overwrites(const ir::Stmt& nest, const std::vector<Binder>& binders,
                              const ir::Store& store);

}  // namespace sparloom::lang
