#include "passes/coiteration/top_level.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::passes::coiteration {

using namespace ir;

Names::Names(const Program& program) {
  for (const Parameter& parameter : program.parameters) taken_.insert(parameter.name);
  for (const Var& size : program.sizes) taken_.insert(size->name);
}

std::string Names::unused(const std::string& hint) {
  std::string name = hint;
  for (int number = 2; !taken_.insert(name).second; ++number) name = fmt::format("{}_{}", hint, number);
  return name;
}

std::vector<Stmt> top_level_statements(const Program& program, Names& names, bool shares_values) {
  constexpr int kMostRepeatedNodes = 32;
  const std::vector<Stmt> written = statements_of(program.body);
  std::vector<Stmt> statements;
  std::map<Var, Expr> values;
  std::map<Buffer, Buffer> buffers;
  for (const Stmt& original : written) {
    if (const auto* memory = original.as<Allocate>()) {
      const auto is_bound_use = [&](const Stmt& stmt) {
        return has_bound_loops(stmt) && effects_of(stmt).touches(memory->buffer);
      };
      BufferNode node = *memory->buffer;
      if (shares_values && std::ranges::none_of(written, is_bound_use)) node.space = Space::Global;
      node.name = names.unused(node.name);
      buffers[memory->buffer] = make_buffer(std::move(node));
    }
    const Stmt stmt = replace_buffers(substitute(original, values), buffers);
    const auto* binding = stmt.as<Let>();
    if (binding == nullptr || !shares_values) {
      statements.push_back(stmt);
    } else if (purity_of(binding->value).is_arithmetic() && !contains_expr<Reduce>(binding->value) &&
               node_count(binding->value) <= kMostRepeatedNodes) {
      values[binding->var] = binding->value;
    } else {
      const Buffer cell = make_buffer(
          {.name = names.unused(binding->var->name), .type = binding->var->type, .span = stmt->span});
      statements.insert(statements.end(), {allocate(cell), store(cell, {}, binding->value, stmt->span)});
      values[binding->var] = load(cell);
    }
  }
  return statements;
}

}  // namespace sparloom::passes::coiteration
