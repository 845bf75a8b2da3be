#pragma once

#include "codegen/cuda/batches.h"
#include "codegen/cuda/expressions.h"
#include "codegen/cuda/lane_merges.h"
#include "codegen/cuda/lines.h"

namespace sparloom::codegen::cuda {

// Writes the body of one launch.
class Statements {
 public:
  Statements(const ir::Launch& launch, Names& names, Helpers& helpers, Expressions& expressions);

  // The whole body.
  void write_body(const ir::Stmt& body) { write_scope(body, /*ends_kernel=*/true); }

  const std::string& text() const { return lines_.text(); }
  // What the Shared buffers so far take of dynamic shared memory. It is 0 if they are few enough to be
  // static.
  int64_t dynamic_shared_bytes() const { return dynamic_shared_bytes_; }
  // Its name, which says what it is aligned for.
  std::string_view dynamic_shared_name() const {
    return shared_alignment_ > ir::kAccessBytes ? "sl_tiles" : "sl_shared";
  }
  int dynamic_shared_alignment() const { return shared_alignment_; }

 private:
  void write(const ir::Let& node);
  void write(const ir::Allocate& node);
  void write(const ir::Store& node);
  void write(const ir::Copy& node);
  void write(const ir::Prefetch& node);
  void write(const ir::For& node);
  void write(const ir::While& node);
  void write(const ir::If& node);
  void write(const ir::Block& node);
  void write(const ir::Barrier& node);
  void write(const ir::Arrive& node);
  void write(const ir::FetchAdd& node);

  // These are in tile_statements.cpp.
  void write(const ir::Multiply& node);
  void write(const ir::Async& node);
  void write(const ir::Await& node);
  void write_async(const ir::Copy& node);
  std::string tile(const ir::Tile& tile);
  void pin(const ir::Buffer& local);

  void write_scope(const ir::Stmt& body, bool ends_kernel = false);
  void write_statements(const ir::Stmt& body, bool ends_kernel);
  void write_batches(const ir::For& whole, Batches batches);
  void write_merge(const LaneMerge& merge);
  void write_briefly(const std::string& head, const ir::Stmt& body);
  void write_dynamic(const ir::Buffer& buffer);
  void write_assignment(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices,
                        const ir::Expr& value);
  // `assignment` stands before the call, to take the old value.
  void write_atomic(const ir::Store& node, const std::string& assignment = {});
  void write_nested(const std::string& head, const ir::Stmt& body);
  std::string loop_head(const ir::Var& var, const ir::Range& range);

  Names& names_;
  Helpers& helpers_;
  Expressions& expressions_;
  Lines lines_{1};
  std::map<const ir::StmtNode*, std::string> phases_;
  ir::Var thread_;
  std::set<ir::Var> descriptor_vars_;  // those that the addresses of a warpgroup's tiles use
  Batches batches_;                    // those whose body is being written
  std::set<ir::Var> used_, unrolled_;
  std::set<ir::Buffer> aligned_;  // those that a wide access reaches
  std::set<ir::Buffer> async_sums_;
  bool is_in_async_ = false;
  bool shared_is_dynamic_ = false;

  int64_t dynamic_shared_bytes_ = 0;
  int shared_alignment_ = ir::kAccessBytes;
};

}  // namespace sparloom::codegen::cuda
