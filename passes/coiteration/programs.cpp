#include "passes/coiteration/programs.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/coiteration/nests.h"
#include "passes/coiteration/slices.h"

namespace sparloom::passes::coiteration {

namespace {

using namespace ir;

// Whether the first statement that touches the tensor assigns each of its elements, and reads none.
bool is_assigned_first(const Buffer& tensor, const Stmt& body) {
  for (const Stmt& stmt : statements_of(body)) {
    const Effects effects = effects_of(stmt);
    if (!effects.touches(tensor)) continue;
    const std::optional<StoreNest> nest = as_store_nest(stmt);
    if (!nest || effects.reads.contains(tensor) || nest->loops.size() != tensor->shape.size()) return false;
    const std::vector<Expr>& indices = nest->node().indices;
    return std::ranges::all_of(nest->loops, [&](const For& outer) {
      const size_t axis = std::ranges::find(indices, outer.var, as_var) - indices.begin();
      return axis < indices.size() && covers(outer.domain, tensor->shape[axis]);
    });
  }
  return false;
}

}  // namespace

Role Programs::declared_role(const Buffer& tensor) const {
  for (const Parameter& parameter : checked_.parameters) {
    if (parameter.tensor && parameter.name == tensor->name) return parameter.role;
  }
  return Role::Output;
}

void Programs::add_tensor(const Buffer& plain, Role role, Program& program) const {
  if (std::ranges::count(program.parameters, plain, &Parameter::tensor) > 0) return;
  program.parameters.push_back({.name = plain->name, .role = role, .tensor = plain, .span = plain->span});
  if (const Buffer pattern = pattern_of(plain)) add_tensor(pattern, Role::Input, program);
  for (const Expr& extent : plain->shape) {
    for (const Buffer& table : effects_of(extent).reads) add_tensor(table, Role::Input, program);
  }
}

void Programs::add_used(Program& program, const std::map<Buffer, Role>& roles) {
  for (const auto& [tensor, role] : roles) add_tensor(layouts_.plain(tensor), role, program);
  const std::set<Buffer> own = allocated_in(program.body);
  for (const Buffer& tensor : tensors_in(program.body)) {
    if (!own.contains(tensor)) add_tensor(tensor, Role::Input, program);
  }
  std::vector<Buffer> shaped(own.begin(), own.end());
  for (const Buffer& tensor : own) {
    if (const Buffer pattern = pattern_of(tensor)) add_tensor(pattern, Role::Input, program);
    // A ragged temporary takes its blocks from a parameter.
    for (const Parameter& parameter : checked_.parameters) {
      if (parameter.tensor && have_same_blocks(*parameter.tensor, *tensor))
        add_tensor(parameter.tensor, Role::Input, program);
    }
  }
  std::set<Var> used = free_vars(program.body);
  // A list's length comes with its coordinates, which a loop over it need not read.
  for (const Parameter& parameter : checked_.parameters) {
    const Buffer& tensor = parameter.tensor;
    if (tensor && pattern_of(tensor) == tensor && has_coordinate_list(tensor) &&
        used.contains(layouts_.list(tensor).entries))
      add_tensor(layouts_.list(tensor).coordinates[0], Role::Input, program);
  }
  for (const Parameter& parameter : program.parameters) shaped.push_back(parameter.tensor);
  for (const Buffer& tensor : shaped) {
    for (const Expr& extent : tensor ? tensor->shape : std::vector<Expr>()) used.merge(free_vars(extent));
    if (const auto* ragged = tensor ? std::get_if<Ragged>(&tensor->storage) : nullptr)
      used.erase(ragged->group);
  }
  for (const Var& var : used) {
    if (std::ranges::count(program.parameters, var, &Parameter::scalar) > 0 ||
        std::ranges::count(program.sizes, var) > 0)
      continue;
    if (is_size(var)) {
      program.sizes.push_back(var);
    } else {
      program.parameters.push_back({.name = var->name, .scalar = var, .span = program.span});
    }
  }
}

Program Programs::stage(const std::string& suffix, const Stmt& body, const std::map<Buffer, Role>& roles) {
  Program program = {.name = checked_.name + "_" + suffix,
                     .body = with_separate_variables(layouts_.plain(body)),
                     .span = checked_.span};
  add_used(program, roles);
  return program;
}

std::optional<Program> Programs::prelude(const Stmt& earlier, const Stmt& readers,
                                         const std::set<Buffer>& given) {
  const std::set<Buffer> own = allocated_in(readers);
  const std::set<Buffer> written = effects_of(earlier).writes;
  std::map<Buffer, Role> roles;
  std::set<Buffer> needed;
  const auto is_computed = [&](const Buffer& tensor) {
    return !given.contains(tensor) && (declared_role(tensor) == Role::Output || written.contains(tensor));
  };
  for (const Buffer& tensor : effects_of(readers).reads) {
    if (!own.contains(tensor) && is_computed(tensor)) needed.insert(tensor);
  }
  if (needed.empty()) return std::nullopt;
  const Stmt body = rewrite_stmts(slice_for(earlier, needed), [&](const Stmt& stmt) {
    return stmt.as<Allocate>() != nullptr && needed.contains(stmt.as<Allocate>()->buffer) ? sequence({})
                                                                                          : stmt;
  });
  const std::set<Buffer> temporaries = allocated_in(body);
  for (const Access& access : accesses_of(body)) {
    if (!temporaries.contains(access.buffer) && is_computed(access.buffer)) needed.insert(access.buffer);
  }
  for (const Buffer& tensor : needed) roles[tensor] = declared_role(tensor);
  return stage("prelude", body, roles);
}

Program Programs::whole(const Stmt& body, const std::set<Buffer>& outputs) {
  Program program = checked_;
  program.body = with_separate_variables(layouts_.plain(body));
  program.parameters.clear();
  const bool has_blocked_loops = std::ranges::any_of(tensors_in(body), has_blocks);
  for (const Parameter& parameter : checked_.parameters) {
    if (parameter.scalar) program.parameters.push_back(parameter);
    if (!parameter.tensor || has_new_pattern(parameter.tensor)) continue;
    // It needs no zeros, though the later passes cannot see that once its loops are split into blocks.
    const bool is_all_set = has_blocked_loops && std::holds_alternative<Dense>(parameter.tensor->storage) &&
                            is_assigned_first(parameter.tensor, body);
    program.parameters.push_back({parameter.name,
                                  is_all_set ? Role::InOut : parameter.role,
                                  layouts_.plain(parameter.tensor),
                                  {},
                                  parameter.span});
  }
  for (const Parameter& parameter : checked_.parameters) {
    if (!parameter.tensor || pattern_of(parameter.tensor) != parameter.tensor) continue;
    if (has_blocks(parameter.tensor))
      add_tensor(layouts_.plain_pattern(parameter.tensor), Role::Input, program);
    if (!has_coordinate_list(parameter.tensor)) continue;
    for (const Buffer& coordinates : layouts_.list(parameter.tensor).coordinates) {
      add_tensor(coordinates, Role::Input, program);
      program.parameters.back().is_structure = true;
    }
  }
  std::map<Buffer, Role> roles;
  for (const Buffer& matrix : outputs) roles[matrix] = Role::InOut;  // the body sets every value
  add_used(program, roles);
  return program;
}

}  // namespace sparloom::passes::coiteration
