#include "passes/coiteration/definitions.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/reducers.h"
#include "ir/traverse.h"
#include "passes/coiteration/nests.h"
#include "passes/coiteration/slices.h"

namespace sparloom::passes::coiteration {
namespace {

using namespace ir;

// The new patterns that are stored to elsewhere than at the entries of their own walks.
void collect_decided(const Stmt& stmt, const std::vector<Place>& entries, std::set<Buffer>& decided) {
  if (const auto* node = stmt.as<Store>(); node != nullptr && has_new_pattern(node->buffer)) {
    if (!is_among(place_of(node->buffer, node->indices).value(), entries)) decided.insert(node->buffer);
  }
  const auto* outer = stmt.as<For>();
  const std::vector<Place> inside =
      outer != nullptr ? with_entry(entries, outer->var, outer->domain) : entries;
  for_each_child(
      stmt, [](const Expr&) {}, [&](const Stmt& child) { collect_decided(child, inside, decided); });
}

std::set<Buffer> decided_by(const Stmt& stmt) {
  std::set<Buffer> decided;
  collect_decided(stmt, {}, decided);
  return decided;
}

// The statement with these stores going to other buffers. What it reads stays.
Stmt with_targets(const Stmt& root, const std::map<Buffer, Buffer>& targets) {
  return rewrite_stmts(root, [&](const Stmt& stmt) {
    const auto found = stmt.as<Store>() != nullptr ? targets.find(stmt.as<Store>()->buffer) : targets.end();
    if (found == targets.end()) return stmt;
    Store node = *stmt.as<Store>();
    node.buffer = found->second;
    return make_stmt(std::move(node), stmt->span);
  });
}

bool reads(const Stmt& stmt, const Buffer& matrix) {
  return tensors_in(with_targets(stmt, {{matrix, make_buffer(*matrix)}})).contains(matrix);
}

void require_sparse_value(const Nest& nest) {
  if (!nest.covers_target() || !is_true(presence_of(nest.store.value, {.decides_pattern = true}))) return;
  const std::string& name = nest.store.buffer->name;
  kernel_error(nest.span,
               fmt::format("this value is present everywhere, so it would fill all of sparse '{0}'; declare "
                           "'{0}' dense, or add a filter, as in '{0}[i, j] = e if c'",
                           name));
}

// `C max= e` as `C = max(C, e)`.
Nest as_assignment(Nest nest) {
  Store& node = nest.store;
  const Expr old = cast(node.value->type, load(node.buffer, node.indices, nest.span));
  node.value = cast(node.buffer->type, combine(node.op, old, node.value));
  node.op = StoreOp::Assign;
  return nest;
}

class Grouper {
 public:
  Grouper(const std::vector<Stmt>& statements, Names& names) : statements_(statements), names_(names) {}

  std::vector<Group> groups(const Program& program) && {
    for (next_ = 0; next_ < statements_.size();) add(statements_[next_++]);
    for (const Parameter& parameter : program.parameters) {
      if (parameter.tensor && has_new_pattern(parameter.tensor)) require_current(parameter.tensor);
    }
    return std::move(groups_);
  }

 private:
  Buffer next_version(const Buffer& matrix) {
    const bool is_last = std::none_of(statements_.begin() + static_cast<ptrdiff_t>(next_), statements_.end(),
                                      [&](const Stmt& stmt) { return decided_by(stmt).contains(matrix); });
    BufferNode node = *matrix;
    if (!is_last) node.name = names_.unused(node.name);
    const SparseFormat format =
        sparse_of(matrix)->format == SparseFormat::Csc ? SparseFormat::Csc : SparseFormat::Csr;
    node.storage = Sparse{.format = format, .is_sorted = true};
    return make_buffer(std::move(node));
  }

  // A matrix that nothing has written yet gets a version with no entries.
  void require_current(const Buffer& matrix) {
    if (!current_.contains(matrix)) groups_.push_back({{current_[matrix] = next_version(matrix)}, {}});
  }

  // Takes the statements that follow and only add to the matrix, since they need no pattern in between.
  void take_additions(const Buffer& matrix, std::vector<Stmt>& parts) {
    for (; next_ < statements_.size(); ++next_) {
      const std::optional<Nest> nest = as_nest(statements_[next_], {});
      if (!nest || nest->store.buffer != matrix || nest->store.op != StoreOp::Add ||
          reads(statements_[next_], matrix))
        return;
      require_sparse_value(*nest);
      parts.push_back(statements_[next_]);
    }
  }

  // Keeps the old entries that the nest, if there is one, does not assign.
  static Stmt kept_entries(const Buffer& matrix, const std::optional<Nest>& nest, const Span& span) {
    const bool assigns = nest && nest->is_over_places() && nest->store.op == StoreOp::Assign;
    Nest copy = {.store = {matrix}, .span = span};
    Expr is_assigned = boolean(true);
    for (const int axis : {0, 1}) {
      const Var var = assigns ? as_var(nest->store.indices[axis]) : make_var(axis == 0 ? "row" : "column");
      copy.loops.push_back({var, range(integer(0), matrix->shape[axis]), LoopKind::Free});
      copy.store.indices.push_back(ref(var));
      if (!assigns) continue;
      const auto& bounds = std::get<Range>(nest->loop_of(var)->domain);
      is_assigned = both(is_assigned, both(less_equal(bounds.begin, ref(var)), less(ref(var), bounds.end)));
    }
    for (const Expr& condition : assigns ? nest->conditions : std::vector<Expr>())
      is_assigned = both(is_assigned, condition);
    if (assigns) copy.conditions = {negation(is_assigned)};
    copy.store.value = load(matrix, copy.store.indices, span);
    return fresh_copy(copy.as_stmt());
  }

  void add(Stmt stmt) {
    if (stmt.as<Allocate>() != nullptr && has_new_pattern(stmt.as<Allocate>()->buffer)) return;
    const std::set<Buffer> decided = decided_by(stmt);
    std::optional<Nest> nest = decided.empty() ? std::nullopt : as_nest(stmt, {});
    if (nest && nest->is_over_places() && nest->store.op != StoreOp::Assign &&
        nest->store.op != StoreOp::Add) {
      nest = as_assignment(*nest);
      stmt = nest->as_stmt();
    }
    if (nest) require_sparse_value(*nest);
    std::vector<Stmt> parts;
    for (const Buffer& matrix : decided) {
      if (!nest && reads(stmt, matrix)) {
        kernel_error(stmt->span,
                     fmt::format("this statement both reads '{}' and adds to its pattern; a pattern is "
                                 "decided outside any loop that reads it",
                                 matrix->name));
      }
      const bool replaces = nest && nest->covers_target() && nest->store.op == StoreOp::Assign;
      if (current_.contains(matrix) && !replaces) parts.push_back(kept_entries(matrix, nest, stmt->span));
    }
    parts.push_back(stmt);
    // An empty version made here precedes this statement, so the statement counts as one still to come.
    --next_;
    for (const Buffer& tensor : tensors_in(stmt)) {
      if (has_new_pattern(tensor) && (!decided.contains(tensor) || reads(stmt, tensor)))
        require_current(tensor);
    }
    ++next_;
    if (nest) take_additions(nest->store.buffer, parts);
    add_group(decided, parts);
  }

  void add_group(const std::set<Buffer>& decided, const std::vector<Stmt>& parts) {
    std::map<Buffer, Buffer> versions;
    Group group;
    for (const Buffer& matrix : decided) group.matrices.insert(versions[matrix] = next_version(matrix));
    for (const Stmt& part : parts)
      group.statements.push_back(replace_buffers(with_targets(part, versions), current_));
    for (const auto& [matrix, version] : versions) current_[matrix] = version;
    groups_.push_back(std::move(group));
  }

  const std::vector<Stmt>& statements_;
  Names& names_;
  size_t next_ = 0;
  std::map<Buffer, Buffer> current_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Group> group_by_definitions(const std::vector<Stmt>& statements, const Program& program,
                                        Names& names) {
  return Grouper(statements, names).groups(program);
}

}  // namespace sparloom::passes::coiteration
