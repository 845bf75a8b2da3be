#pragma once

#include <set>

#include "codegen/llvm/expressions.h"

namespace sparloom::codegen::cpu {

// Emits statements for the active lanes, and finds room for the buffers that they declare.
class Statements {
 public:
  Statements(Builder& b, Expressions& expressions, Value* scratch)
      : b_(b), expressions_(expressions), scratch_(scratch) {}

  void emit(const ir::Stmt& stmt);
  // A loop whose bounds are the same in every lane.
  void count(const std::string& name, Value* begin, Value* end, Value* step,
             llvm::function_ref<void(Value*)> body);

  int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  void let(const ir::Let& node);
  void allocate(const ir::Allocate& node);
  Value* find_room(const ir::Buffer& buffer, int64_t elements);
  void store(const ir::Store& node);
  void loop(const ir::For& node);
  void unrolled_loop(const ir::For& node, const Lanes& begin, const Lanes& step);
  void vector_loop(const ir::For& node, Value* begin, Value* step);
  void lanes_from(const ir::For& node, Value* first, Value* step, int64_t width);
  void varying_loop(const ir::For& node, Value* begin, Value* end, Value* step);
  void fetch_add(const ir::FetchAdd& node);
  void while_loop(const ir::While& node);
  void branch(const ir::If& node);
  void emit_where(const Lanes& condition, const ir::Stmt& body);
  void arrive(const ir::Arrive& node);

  Builder& b_;
  Expressions& expressions_;
  Value* scratch_;
  int64_t scratch_bytes_ = 0;
  int64_t stack_bytes_ = 0;
  // Copies of one declaration are never alive together, so they share their room.
  std::map<std::pair<ir::Buffer, int64_t>, Value*> rooms_;
  bool in_vector_loop_ = false;

  std::set<ir::Buffer> uniform_locals_;
};

}  // namespace sparloom::codegen::cpu
