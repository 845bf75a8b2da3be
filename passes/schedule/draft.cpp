#include "passes/schedule/draft.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/build.h"
#include "ir/traverse.h"
#include "ir/verify.h"
#include "passes/analysis/loop_tree.h"
#include "passes/analysis/loops.h"
#include "passes/schedule/rewrites.h"
#include "passes/schedule/spelling.h"

namespace sparloom::passes {
namespace {

using namespace ir;

bool has_name(const std::map<Var, std::string>& names, const std::string& name) {
  return std::ranges::any_of(names, [&](const auto& entry) { return entry.second == name; });
}

// A loop that is gone frees its name, even for the rewrite that took it away.
void rename_loops(Draft& draft, const std::vector<Var>& new_loops) {
  std::set<Var> present;
  visit_stmts(draft.nest.body, [&](const Stmt& stmt) {
    if (const auto* outer = stmt.as<For>()) present.insert(outer->var);
  });
  std::erase_if(draft.names, [&](const auto& entry) { return !present.contains(entry.first); });
  for (const Var& var : new_loops) {
    if (has_name(draft.names, var->name))
      refuse(fmt::format("there is already a loop named '{}'", var->name));
    if (present.contains(var)) draft.names[var] = var->name;
  }
}

std::string cannot_apply(const Rewrite& written, const Refusal& refusal) {
  return fmt::format("cannot apply {}: {}", to_text(written), refusal.what());
}

}  // namespace

std::string unused_name(const std::map<Var, std::string>& names, const std::string& hint) {
  std::string name = hint;
  for (int number = 2; has_name(names, name); ++number) name = fmt::format("{}_{}", hint, number);
  return name;
}

Draft::Draft(Nest nest, const Options& options, bool planned)
    : nest(std::move(nest)),
      options(&options),
      planned(planned),
      hand_bound(has_bound_loops(this->nest.body)) {
  visit_stmts(this->nest.body, [&](const Stmt& stmt) {
    const auto* outer = stmt.as<For>();
    if (outer == nullptr) return;
    add_name(outer->var, outer->var->label.empty() ? outer->var->name : outer->var->label);
  });
}

void Draft::add_name(const Var& loop, const std::string& hint) { names[loop] = unused_name(names, hint); }

const std::string& Draft::name_of(const Var& loop) const {
  const auto found = names.find(loop);
  return found != names.end() ? found->second : loop->name;
}

Stmt Draft::loop(const Var& var) const {
  const std::vector<Stmt> path = path_to(nest.body, var);
  if (path.empty()) refuse(fmt::format("the nest '{}' has no loop '{}'", nest.name, name_of(var)));
  return path.back();
}

Stmt Draft::plain_loop(const Var& var) const {
  Stmt found = loop(var);
  if (!is_unmapped(found.as<For>()->kind))
    refuse(fmt::format("'{}' is already bound, parallel, unrolled or vectorised", name_of(var)));
  return found;
}

void Draft::replace(const Stmt& old_stmt, const Stmt& new_stmt) {
  nest.body = replace_stmt(nest.body, old_stmt, new_stmt);
}

Nest Draft::helper(std::string name, const Stmt& body, std::string heading) const {
  Nest added = helper_nest(std::move(name), body, std::move(heading), nest.span);
  added.origin = Nest::Origin::Rewrite;
  return added;
}

void Draft::add_nest(std::string name, const Stmt& body, std::string heading, When when) {
  Nest added = helper(std::move(name), body, std::move(heading));
  if (when == When::Setup) {
    setup.emplace_back(std::move(added));
  } else {
    before.push_back(std::move(added));
  }
}

void Draft::clear_in_setup(const Buffer& workspace) {
  const Stmt clear = for_each_element(workspace->shape, [&](const std::vector<Expr>& indices) {
    return own_store(workspace, indices, number(0, workspace->type));
  });
  add_nest(workspace->name, clear, workspace->name + " starts as zeros", When::Setup);
}

std::variant<Draft, Refusal> apply(const rewrite::Any& rewrite, Draft draft) {
  Spelt spelt;
  try {
    spelt = spell(rewrite, draft);
    std::visit([&](const auto& how) { carry_out(how, draft); }, rewrite);
    rename_loops(draft, spelt.new_loops);
    check_mapping(draft);
  } catch (const Refusal& refusal) {
    return Refusal(cannot_apply(spelt.written, refusal));
  }
  if (draft.options->verify_passes) verify(draft.nest.body);
  draft.applied.push_back(std::move(spelt.written));
  return draft;
}

Draft apply_written(const Rewrite& written, Draft draft) {
  const Span span = written.span.source ? written.span : draft.nest.span;
  rewrite::Any rewrite;
  try {
    rewrite = read_rewrite(written, draft);
  } catch (const Refusal& refusal) {
    kernel_error(span, cannot_apply(written, refusal));
  }
  std::variant<Draft, Refusal> outcome = passes::apply(rewrite, std::move(draft));
  if (const auto* refusal = std::get_if<Refusal>(&outcome)) kernel_error(span, refusal->what());
  return std::get<Draft>(std::move(outcome));
}

}  // namespace sparloom::passes
