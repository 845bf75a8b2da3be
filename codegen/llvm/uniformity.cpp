#include "codegen/llvm/uniformity.h"

#include <map>

#include "ir/traverse.h"

namespace sparloom::codegen::cpu {
namespace {

using namespace ir;

class Spread {
 public:
  explicit Spread(const Var& lane) : vars_{lane} {}

  // `depth` counts the enclosing branches and loops at which lanes may part.
  void visit(const Stmt& stmt, int depth) {
    if (const auto* memory = stmt.as<Allocate>(); memory && memory->buffer->space == Space::Local) {
      declared_at_[memory->buffer] = depth;
    }
    bool varies = false;
    for_each_child(stmt, [&](const Expr& expr) { varies = varies || is_varying(expr); }, [](const Stmt&) {});
    if (const auto* binding = stmt.as<Let>(); binding && varies) vars_.insert(binding->var);
    if (const auto* loop = stmt.as<For>(); loop && varies) vars_.insert(loop->var);
    if (const auto* write = stmt.as<Store>()) {
      const auto declared = declared_at_.find(write->buffer);
      if (declared != declared_at_.end() && (varies || declared->second < depth))
        locals_.insert(write->buffer);
    }
    for_each_child(
        stmt, [](const Expr&) {}, [&](const Stmt& child) { visit(child, depth + (varies ? 1 : 0)); });
  }

  const std::set<Buffer>& locals() const { return locals_; }

 private:
  bool is_varying(const Expr& root) const {
    bool varies = false;
    visit_exprs(root, [&](const Expr& expr) {
      if (const auto* use = expr.as<VarRef>()) varies = varies || vars_.contains(use->var);
      if (const auto* read = expr.as<Load>()) varies = varies || locals_.contains(read->buffer);
    });
    return varies;
  }

  std::set<Var> vars_;
  std::set<Buffer> locals_;
  std::map<Buffer, int> declared_at_;
};

}  // namespace

std::set<Buffer> varying_locals(const For& vector_loop) {
  Spread spread(vector_loop.var);
  // A store late in a loop makes earlier loads vary, so go round until nothing more does.
  for (size_t known = 0;; known = spread.locals().size()) {
    spread.visit(vector_loop.body, 0);
    if (spread.locals().size() == known) return spread.locals();
  }
}

}  // namespace sparloom::codegen::cpu
