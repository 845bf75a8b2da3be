#include "frontend/derive/parts.h"

#include <algorithm>

#include "frontend/lang/limits.h"
#include "ir/build.h"
#include "ir/traverse.h"

namespace sparloom::derive {
namespace {

using ir::Expr;
using ir::Var;

// In operations and elements. A shorter expression is as easy to read as a name would be.
constexpr int kLeastNamed = 3;
constexpr int kLeastRepeated = 5;

}  // namespace

Parts::Parts(const passes::gradient::Derived& kernel)
    : kernel_(kernel), globals_(kernel.sizes.begin(), kernel.sizes.end()) {
  for (const ir::Parameter& parameter : kernel.parameters) globals_.insert(parameter.scalar);
  for (const auto& [value, name] : kernel.named_values) {
    if (Part* part = part_for(value); part != nullptr && part->name.empty()) part->name = name;
  }
  for (const passes::gradient::Formula& formula : kernel.formulas) {
    for (const passes::gradient::Frame& frame : formula.context) {
      passes::gradient::map_exprs(frame, [&](const Expr& expr) {
        count(expr);
        return expr;
      });
    }
    for (const Expr& index : formula.store.indices) count(index);
    count(formula.store.value);
    if (Part* part = part_for(formula.store.value)) part->is_whole_value = true;
  }
}

std::optional<Use> Parts::use_at(const Expr& expr) {
  const Part* part = part_for(expr);
  if (part == nullptr) return std::nullopt;
  const bool is_named = !part->name.empty() && (part->uses > 1 || !part->is_whole_value);
  if (!is_named && (part->uses < 2 || measure(expr).operations < kLeastRepeated)) return std::nullopt;
  return Use{part, loop_variables_in(expr)};
}

const Parts::Measure& Parts::measure(const Expr& expr) {
  constexpr size_t kOddMultiplier = 0x9E3779B97F4A7C15;
  if (const auto known = measures_.find(expr.get()); known != measures_.end()) return known->second;
  Measure result = {expr->node.index()};
  if (const auto* read = expr.as<ir::Load>()) result.hash += read->buffer->serial << 4;
  if (const auto* node = expr.as<ir::Binary>()) result.hash += static_cast<size_t>(node->op) << 4;
  ir::for_each_child(expr, [&](const Expr& child) {
    const Measure& inner = measure(child);
    result = {result.hash * kOddMultiplier + inner.hash, result.operations + inner.operations};
  });
  if (expr.as<ir::Reduce>() != nullptr) result.operations += 2;
  if (expr.as<ir::Load>() != nullptr || expr.as<ir::Binary>() != nullptr || expr.as<ir::Unary>() != nullptr ||
      expr.as<ir::Select>() != nullptr)
    ++result.operations;
  return measures_[expr.get()] = result;
}

std::vector<Var> Parts::loop_variables_in(const Expr& expr) const {
  std::set<Var> unseen = ir::free_vars(expr);
  std::vector<Var> variables;
  ir::visit_exprs(expr, [&](const Expr& node) {
    const Var var = ir::as_var(node);
    if (unseen.erase(var) > 0 && !globals_.contains(var)) variables.push_back(var);
  });
  return variables;
}

Part* Parts::part_for(const Expr& expr) {
  if (measure(expr).operations < kLeastNamed || expr.as<ir::Cast>() != nullptr ||
      expr.as<ir::Load>() != nullptr)
    return nullptr;
  const std::vector<Var> variables = loop_variables_in(expr);
  if (variables.size() > lang::kMaxAxes) return nullptr;
  const auto is_it = [&](const auto& entry) {
    const Part& part = entry.second;
    if (part.parameters.size() != variables.size()) return false;
    std::map<Var, Expr> renamed;
    for (size_t at = 0; at < variables.size(); ++at) renamed[part.parameters[at]] = ir::ref(variables[at]);
    return ir::same_expr(ir::substitute(part.value, renamed), expr);
  };
  const auto [first, last] = parts_.equal_range(measure(expr).hash);
  const auto found = std::find_if(first, last, is_it);
  return &(found != last ? found : parts_.emplace(measure(expr).hash, Part{expr, variables}))->second;
}

void Parts::count(const Expr& expr) {
  if (Part* part = part_for(expr)) {
    if (std::string name = passes::gradient::name_of(expr, kernel_.names); !name.empty())
      part->name = std::move(name);
    if (++part->uses > 1) return;
  }
  ir::for_each_child(expr, [&](const Expr& child) { count(child); });
}

}  // namespace sparloom::derive
