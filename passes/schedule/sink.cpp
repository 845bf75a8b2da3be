// Moves a loop of independent iterations inside the statements that depend on it, so that the others run
// once:
//
//   for d in 0..32 {                        for d in 0..32 { sum[d] = 0 }
//     sum = 0                               for j in A[i, :] {
//     for j in A[i, :] {                      dot = ...
//       dot = ...                     =>      for d in 0..32 { sum[d] += dot * X[j, d] }
//       sum += dot * X[j, d]                }
//     }                                     for d in 0..32 { Y[i, d] = sum[d] }
//     Y[i, d] = sum
//   }
//
// Unlike `unroll` and `vector`, it leaves ordinary loops, and each can then get lanes along another axis.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/costly.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/variation.h"
#include "passes/schedule/fission.h"
#include "passes/schedule/rewrites.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool is_leaf(const Stmt& stmt) { return stmt.as<Let>() != nullptr || stmt.as<Store>() != nullptr; }

bool holds_plain_loop(const Stmt& root) {
  bool found = false;
  visit_stmts(root, [&](const Stmt& stmt) {
    found = found || (stmt.as<For>() != nullptr && is_unmapped(stmt.as<For>()->kind));
  });
  return found;
}

// Whether a loop around it could be the lanes of a vector, with no local array to gather from.
bool is_straight(const Stmt& root) {
  bool straight = std::ranges::none_of(accesses_of(root), [](const Access& access) {
    return access.buffer->space == Space::Local && !access.indices.empty();
  });
  visit_stmts(root, [&](const Stmt& stmt) {
    const auto* memory = stmt.as<Allocate>();
    straight = straight && (stmt.as<For>() == nullptr || stmt.as<For>()->kind == LoopKind::Unroll) &&
               (memory == nullptr || memory->buffer->shape.empty());
  });
  return straight;
}

class Sinker {
 public:
  explicit Sinker(Fission& fission)
      : fission_(fission), var_(fission.loop().var), variation_(make_stmt(fission.loop())) {}

  Stmt sink(const Stmt& body) {
    const std::vector<Part> parts = parts_of(body);
    std::vector<Stmt> result;
    for (auto part = parts.begin(); part != parts.end(); ++part) {
      if (part->role == Role::Common) {
        result.push_back(part->statements[0]);
      } else if (part->role == Role::Entered) {
        result.push_back(map_children(
            part->statements[0], [](const Expr& expr) { return expr; },
            [&](const Stmt& child) { return sink(child); }));
      } else {
        std::vector<Stmt> later;
        for (auto other = part + 1; other != parts.end(); ++other)
          later.push_back(sequence(other->statements));
        result.push_back(fission_.hand_over(part->statements, sequence(later)));
        copies.push_back(make_var(*var_));
        result.push_back(fission_.copy_around(part->statements, copies.back(), LoopKind::Free));
      }
    }
    return sequence(result);
  }

  std::vector<Var> copies;  // of the loop, in order

 private:
  enum class Role : uint8_t {
    Common,   // runs once
    Entered,  // a loop or a branch that runs once, with copies of the loop inside it
    Each,     // runs in a copy of the loop
  };
  struct Part {
    Role role = Role::Common;
    std::vector<Stmt> statements;
  };

  bool varies(const Expr& expr) const { return variation_.varies(expr, var_); }
  bool operands_vary(const Stmt& stmt) const {
    bool found = false;
    for_each_child(stmt, [&](const Expr& expr) { found = found || varies(expr); }, [](const Stmt&) {});
    return found;
  }
  bool is_own(const Buffer& buffer) const {
    return buffer->space != Space::Local || variation_.varies(buffer, var_);
  }

  bool is_common(const Stmt& root) const {
    bool common = true;
    visit_stmts(root, [&](const Stmt& stmt) {
      common = common && !operands_vary(stmt) &&
               (stmt.as<Allocate>() == nullptr || !is_own(stmt.as<Allocate>()->buffer));
    });
    return common &&
           std::ranges::none_of(effects_of(root).writes, [&](const Buffer& to) { return is_own(to); });
  }

  // Whether anything in it is worth doing only once.
  bool has_common_work(const Stmt& root) const {
    bool found = false;
    visit_stmts(root, [&](const Stmt& stmt) {
      const bool is_index = stmt.as<Let>() != nullptr && purity_of(stmt).is_arithmetic();
      found = found || (is_leaf(stmt) && !is_index && is_common(stmt));
    });
    visit_exprs(root, [&](const Expr& expr) { found = found || (is_costly(expr) && !varies(expr)); });
    return found;
  }

  Role role_of(const Stmt& stmt) const {
    if (is_common(stmt)) return Role::Common;
    const auto* inner = stmt.as<For>();
    const bool is_control = inner != nullptr || stmt.as<If>() != nullptr || stmt.as<While>() != nullptr;
    if (is_control && !operands_vary(stmt) &&
        (has_common_work(stmt) || holds_plain_loop(inner != nullptr ? inner->body : stmt)))
      return Role::Entered;
    const std::set<Buffer> inside = allocated_in(stmt);
    for (const Buffer& written : effects_of(stmt).writes) {
      if (!is_own(written) && !inside.contains(written))
        refuse(fmt::format("its iterations would each update the one '{}'", written->name));
    }
    return Role::Each;
  }

  // Gives lets to the floats that all iterations have in common. `always` is whether `expr` is sure to run.
  Expr with_common_parts_named(const Expr& expr, bool always, std::vector<Stmt>& lets) const {
    if (!varies(expr) && is_float(expr->type) && node_count(expr) > 1 &&
        (always || purity_of(expr).may_speculate())) {
      const Var common = make_var("common", expr->type);
      lets.push_back(let(common, expr));
      return ref(common);
    }
    return map_children(expr, [&](const Expr& child) {
      return with_common_parts_named(child, std::exchange(always, always && !is_lazy(expr)), lets);
    });
  }

  // A straight stretch with a costly operation is a part of its own, so that it can be vectorised.
  static void add_parts(const std::vector<Stmt>& statements, std::vector<Part>& parts) {
    bool is_open = false;
    for (auto first = statements.begin(); first != statements.end();) {
      const auto last = std::max(std::find_if_not(first, statements.end(), is_straight), first + 1);
      const bool stands_alone = is_straight(*first) && has_costly_operation(sequence({first, last}));
      if (stands_alone || !is_open) parts.push_back({Role::Each});
      parts.back().statements.insert(parts.back().statements.end(), first, last);
      is_open = !stands_alone;
      first = last;
    }
  }

  std::vector<Part> parts_of(const Stmt& body) const {
    std::vector<Part> parts;
    std::vector<Stmt> waiting;
    // Common statements go ahead of the waiting ones where they can, which makes for fewer loops.
    const auto add_once = [&](const Stmt& stmt, Role role) {
      if (role == Role::Entered || conflict(effects_of(stmt), effects_of(sequence(waiting))))
        add_parts(std::exchange(waiting, {}), parts);
      parts.push_back({role, {stmt}});
    };
    for (Stmt stmt : statements_of(body)) {
      if (const Role role = role_of(stmt); role != Role::Each) {
        add_once(stmt, role);
        continue;
      }
      std::vector<Stmt> lets;
      if (is_leaf(stmt)) {
        stmt = map_children(
            stmt, [&](const Expr& expr) { return with_common_parts_named(expr, true, lets); },
            [](const Stmt& child) { return child; });
      }
      for (const Stmt& common : lets) add_once(common, Role::Common);
      waiting.push_back(stmt);
    }
    add_parts(waiting, parts);
    return parts;
  }

  static bool conflict(const Effects& first, const Effects& second) {
    return std::ranges::any_of(first.writes, [&](const Buffer& buffer) { return second.touches(buffer); }) ||
           std::ranges::any_of(second.writes, [&](const Buffer& buffer) { return first.touches(buffer); });
  }

  Fission& fission_;
  Var var_;
  Variation variation_;
};

}  // namespace

void carry_out(const rewrite::Sink& how, Draft& draft) {
  if (!is_unordered(*draft.loop(how.loop).as<For>()))
    refuse(fmt::format("the iterations of '{}' may depend on each other", draft.name_of(how.loop)));
  Fission fission(how.loop, draft);
  Sinker sinker(fission);
  fission.finish(sinker.sink(fission.body()));
  const std::string name = draft.name_of(how.loop);
  draft.names.erase(how.loop);
  for (const Var& copy : sinker.copies) {
    if (!path_to(draft.nest.body, copy).empty()) draft.add_name(copy, name);
  }
}

}  // namespace sparloom::passes
