#include "frontend/lang/sparse_writes.h"

#include <fmt/format.h>

#include "frontend/lang/domains.h"
#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::lang {
namespace {

using ir::Expr;

class WriteChecker {
 public:
  void check(const ir::Stmt& stmt) {
    if (const auto* store = stmt.as<ir::Store>()) check_place(store->buffer, store->indices, stmt->span);
    if (const auto* fetch = stmt.as<ir::FetchAdd>()) {
      if (ir::has_new_pattern(fetch->counter) || ir::has_coordinate_list(fetch->counter))
        ir::kernel_error(stmt->span,
                         fmt::format("'fetch_add' cannot count in '{}'; use '+='", fetch->counter->name));
      check_place(fetch->counter, fetch->indices, stmt->span);
    }
    const auto* loop = stmt.as<ir::For>();
    if (loop != nullptr) enclosing_.push_back({loop->var, loop->domain});
    ir::for_each_child(stmt, [](const Expr&) {}, [&](const ir::Stmt& child) { check(child); });
    if (loop != nullptr) enclosing_.pop_back();
  }

 private:
  void check_place(const ir::Buffer& tensor, const std::vector<Expr>& indices, const ir::Span& span) const {
    const ir::Buffer pattern = pattern_of(tensor);
    if (!pattern || ir::has_new_pattern(tensor) || ir::has_coordinate_list(tensor)) return;
    for (const auto& [var, domain] : enclosing_) {
      const auto* walk = std::get_if<ir::Walk>(&domain);
      if (walk != nullptr && walk->pattern == pattern && ir::as_var(indices[walk->axis]) == var &&
          ir::same_expr(indices[walk->fixed_axis()], walk->fixed))
        return;
    }
    ir::kernel_error(span, fmt::format("'{}' is written outside a walk of its entries; give a loop a domain "
                                       "such as 'for j in {}[i, :]', and use [i, j]",
                                       tensor->name, pattern->name));
  }

  std::vector<Binder> enclosing_;
};

}  // namespace

void check_sparse_writes(const ir::Stmt& body) { WriteChecker().check(body); }

}  // namespace sparloom::lang
