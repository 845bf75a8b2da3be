// A checked kernel as JSON, for a host that reasons about what it does.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "frontend/dsl/access.h"
#include "frontend/errors/errors.h"
#include "frontend/lang/checker.h"
#include "passes/coiteration/expansion.h"
#include "sparloom/tools.h"

namespace sparloom::tools {
namespace {

using Json = nlohmann::json;

Json tree_of(const ir::Expr& expr);
Json tree_of(const ir::Stmt& stmt);

template <class Node>
Json trees_of(const std::vector<Node>& nodes) {
  Json list = Json::array();
  for (const Node& node : nodes) list.push_back(tree_of(node));
  return list;
}

template <class Node>
std::string id_of(const ir::Identity<Node>& named) {
  return fmt::format("{}#{}", named->name, named->serial);
}

Json unknown() { return {{"kind", "unknown"}}; }

Json located(Json node, const ir::Span& span) {
  node["at"] = {span.line, span.column};
  return node;
}

Json declaration_of(const ir::Buffer& tensor) {
  Json node = unknown();
  if (std::holds_alternative<ir::Dense>(tensor->storage)) {
    node["kind"] = tensor->space == ir::Space::Global  ? "dense"
                   : tensor->space == ir::Space::Local ? "local"
                                                       : "shared";
  } else if (const auto* sparse = std::get_if<ir::Sparse>(&tensor->storage)) {
    node = {{"kind", ir::kFormats[sparse->format].word}, {"has_values", sparse->has_values}};
  } else if (const auto* like = std::get_if<ir::Like>(&tensor->storage)) {
    node = {{"kind", "like"}, {"matrix", id_of(like->pattern)}};
  } else if (std::holds_alternative<ir::Ragged>(tensor->storage)) {
    node["kind"] = "ragged";
  }
  node["id"] = id_of(tensor);
  node["type"] = ir::name_of(tensor->type);
  node["shape"] = trees_of(tensor->shape);
  return node;
}

Json tree_of(const ir::Domain& domain) {
  if (const auto* range = std::get_if<ir::Range>(&domain))
    return {{"kind", "range"}, {"operands", trees_of<ir::Expr>({range->begin, range->end, range->step})}};
  if (const auto* walk = std::get_if<ir::Walk>(&domain)) {
    return {{"kind", "walk"},
            {"matrix", id_of(walk->pattern)},
            {"axis", walk->axis},
            {"fixed", tree_of(walk->fixed)}};
  }
  return unknown();
}

Json operation(std::string_view kind, std::string_view word, const std::vector<ir::Expr>& operands) {
  return {{"kind", kind}, {"op", word}, {"operands", trees_of(operands)}};
}

Json access(std::string_view kind, const ir::Buffer& tensor, const std::vector<ir::Expr>& indices) {
  return {{"kind", kind}, {"tensor", id_of(tensor)}, {"indices", trees_of(indices)}};
}

Json tree_of(const ir::Expr& expr) {
  if (!expr) return nullptr;
  Json tree = ir::match(
      expr, [](const ir::IntConst& node) -> Json { return {{"kind", "integer"}, {"value", node.value}}; },
      // JSON's numbers have no infinity.
      [](const ir::FloatConst& node) -> Json {
        return {{"kind", "float"}, {"value", fmt::format("{}", node.value)}};
      },
      [](const ir::VarRef& node) -> Json { return {{"kind", "variable"}, {"id", id_of(node.var)}}; },
      [](const ir::Load& node) { return access("load", node.buffer, node.indices); },
      [](const ir::Unary& node) { return operation("unary", ir::kUnaryOps[node.op].word, {node.operand}); },
      [](const ir::Binary& node) {
        return operation("binary", ir::kBinaryOps[node.op].word, {node.left, node.right});
      },
      [&](const ir::Cast& node) { return operation("cast", ir::name_of(expr->type), {node.operand}); },
      [](const ir::Select& node) {
        return operation("select", "select", {node.condition, node.if_true, node.if_false});
      },
      [](const ir::Check& node) { return operation("check", "check", {node.value, node.begin, node.end}); },
      [](const ir::Reduce& node) -> Json {
        return {{"kind", "reduce"},
                {"op", ir::kReduceOps[node.op].word},
                {"variable", id_of(node.var)},
                {"domain", tree_of(node.domain)},
                {"filter", tree_of(node.filter)},
                {"value", tree_of(node.value)},
                {"empty", tree_of(node.empty)}};
      },
      [](const auto&) { return unknown(); });
  tree["type"] = ir::name_of(expr->type);
  return located(std::move(tree), expr->span);
}

Json tree_of(const ir::Stmt& stmt) {
  if (!stmt) return nullptr;
  Json tree = ir::match(
      stmt,
      [](const ir::Let& node) -> Json {
        return {{"kind", "let"}, {"variable", id_of(node.var)}, {"value", tree_of(node.value)}};
      },
      [](const ir::Allocate& node) -> Json {
        return {{"kind", "allocate"}, {"tensor", declaration_of(node.buffer)}};
      },
      [](const ir::Store& node) {
        Json store = access("store", node.buffer, node.indices);
        store["op"] = ir::kStoreOps[node.op].word;
        store["value"] = tree_of(node.value);
        return store;
      },
      [](const ir::For& node) -> Json {
        return {{"kind", "for"},
                {"variable", id_of(node.var)},
                {"domain", tree_of(node.domain)},
                {"how", ir::kLoopKinds[node.kind].word},
                {"body", tree_of(node.body)}};
      },
      [](const ir::While& node) -> Json {
        return {{"kind", "while"}, {"condition", tree_of(node.condition)}, {"body", tree_of(node.body)}};
      },
      [](const ir::If& node) -> Json {
        return {{"kind", "if"},
                {"condition", tree_of(node.condition)},
                {"body", tree_of(node.then_body)},
                {"otherwise", tree_of(node.else_body)}};
      },
      [](const ir::Block& node) -> Json {
        return {{"kind", "block"}, {"statements", trees_of(node.statements)}};
      },
      [](const auto&) { return unknown(); });
  return located(std::move(tree), stmt->span);
}

Json tree_of(const ir::Parameter& parameter) {
  Json node = parameter.tensor ? declaration_of(parameter.tensor)
                               : Json{{"kind", "scalar"},
                                      {"id", id_of(parameter.scalar)},
                                      {"type", ir::name_of(parameter.scalar->type)}};
  node["role"] = parameter.role == ir::Role::Input    ? "input"
                 : parameter.role == ir::Role::Output ? "output"
                                                      : "inout";
  return located(std::move(node), parameter.span);
}

}  // namespace

std::string checked_tree(const Program& program, const std::vector<std::pair<std::string, Type>>& types) {
  return guarded([&] {
    lang::syntax::TypeArguments fixed;
    for (const auto& [name, type] : types) fixed[name] = static_cast<ir::Type>(type);
    const ir::Program checked = lang::check_with_typical_types(written_kernel(program), fixed);
    if (const std::optional<ir::Note> reason = passes::coiteration::reason_to_expand(checked))
      return located({{"refusal", reason->message}}, reason->span).dump();
    Json tree = {{"parameters", Json::array()}, {"sizes", Json::array()}, {"body", tree_of(checked.body)}};
    for (const ir::Parameter& parameter : checked.parameters)
      tree["parameters"].push_back(tree_of(parameter));
    for (const ir::Var& size : checked.sizes) tree["sizes"].push_back(id_of(size));
    return located(std::move(tree), checked.span).dump();
  });
}

}  // namespace sparloom::tools
