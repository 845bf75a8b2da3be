#include "passes/gradient/gradient.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"
#include "passes/gradient/algebra.h"
#include "passes/gradient/idle.h"
#include "passes/gradient/sweep.h"
#include "passes/gradient/versions.h"
#include "passes/gradient/walks.h"

namespace sparloom::passes::gradient {
namespace {

using namespace ir;

// The formulas that the tensors depend on. The set gains all that these read.
std::vector<Formula> needed_for(std::set<Buffer>& tensors, const std::vector<Formula>& formulas) {
  std::vector<Formula> needed;
  for (const Formula& formula : std::views::reverse(formulas)) {
    if (!tensors.contains(formula.store.buffer)) continue;
    needed.push_back(formula);
    tensors.merge(read_by(formula));
  }
  std::ranges::reverse(needed);
  return needed;
}

Formula map_exprs(Formula formula, const ExprMap& on_expr) {
  for (Frame& frame : formula.context) frame = map_exprs(frame, on_expr);
  formula.store = *map_children(make_stmt(formula.store), on_expr, {}).as<Store>();
  return formula;
}

// Whether both store a reduction over one domain, and the loops of the first are the outer ones of the
// second.
bool can_share_a_walk(const Formula& left, const Formula& right) {
  const auto* ours = left.store.value.as<Reduce>();
  const auto* theirs = right.store.value.as<Reduce>();
  return ours != nullptr && theirs != nullptr && same_domain(ours->domain, theirs->domain) &&
         left.context.size() <= right.context.size() &&
         same_context(left.context,
                      {right.context.begin(), right.context.begin() + std::ssize(left.context)});
}

// A kept reduction goes back to where it came from if the backward pass does not need it, or if it then takes
// no walk of its own.
std::vector<Formula> with_inlined(const std::set<Buffer>& kept, const std::set<Buffer>& needed,
                                  const std::vector<Formula>& formulas) {
  std::map<Buffer, Formula> definitions;
  std::vector<Formula> rest;
  for (const Formula& formula : formulas) {
    const ExprMap inlined = [&](const Expr& expr) {
      const auto* read = expr.as<Load>();
      if (read == nullptr || !definitions.contains(read->buffer)) return expr;
      const Formula& definition = definitions.at(read->buffer);
      if (needed.contains(read->buffer) && !can_share_a_walk(definition, formula)) return expr;
      std::map<Var, Expr> indices;
      for (size_t axis = 0; axis < read->indices.size(); ++axis)
        indices[as_var(definition.store.indices[axis])] = read->indices[axis];
      return substitute(fresh_copy(definition.store.value), indices);
    };
    rest.push_back(map_exprs(formula, [&](const Expr& root) { return rewrite_exprs(root, inlined); }));
    if (kept.contains(formula.store.buffer)) definitions[formula.store.buffer] = rest.back();
  }
  return rest;
}

const Parameter& float_input(const Program& program, const std::string& name) {
  const auto found = std::ranges::find(program.parameters, name, &Parameter::name);
  if (found == program.parameters.end()) {
    std::vector<std::string> known;
    known.reserve(program.parameters.size());
    for (const Parameter& parameter : program.parameters) known.push_back(parameter.name);
    throw UserError(ErrorKind::Argument, program.span,
                    fmt::format("the kernel has no parameter '{}'{}", name, did_you_mean(name, known)));
  }
  const auto* sparse = found->tensor ? std::get_if<Sparse>(&found->tensor->storage) : nullptr;
  const char* fault = found->role == Role::Output                ? "is an output"
                      : found->role == Role::InOut               ? "is overwritten"
                      : sparse != nullptr && !sparse->has_values ? "is a pattern"
                      : !is_float(found->tensor ? found->tensor->type : found->scalar->type)
                          ? "holds no floats"
                          : nullptr;
  if (fault == nullptr) return *found;
  throw UserError(ErrorKind::Argument, found->span,
                  fmt::format("'{}' {}, and a gradient is taken with respect to a float input", name, fault));
}

class Differentiator {
 public:
  Differentiator(const Program& program, const Request& request)
      : program_(program),
        names_(request.names),
        keeper_(program, variables_, names_, versions_),
        workshop_{variables_, keeper_, versions_, !request.is_generic} {
    for (const Parameter& parameter : program.parameters) taken_.insert(parameter.name);
    for (const Var& size : program.sizes) taken_.insert(size->name);
    if (request.with_respect_to.empty())
      throw UserError(ErrorKind::Argument, program.span,
                      "name at least one input to take the gradient with respect to");
    for (const std::string& name : request.with_respect_to) {
      if (std::ranges::count(request.with_respect_to, name) > 1)
        throw UserError(ErrorKind::Argument, program.span, fmt::format("'{}' is given twice", name));
      asked_.push_back(float_input(program, name));
    }
  }

  Gradient run() && {
    const Versions primal = versions_of(program_, variables_, names_);
    declare_ends(primal);
    for (const Version& version : primal.all) add_forward(version);
    const auto first_swept = std::ssize(versions_);
    const std::set<Buffer> kept = keeper_.kept();
    const Swept swept = sweep(ends_, active_, names_, workshop_);
    named_values_ = swept.named_values;
    std::stable_partition(versions_.begin() + first_swept, versions_.end(),
                          [&](const Version& version) { return swept.early.contains(version.tensor); });
    const size_t forward_count = first_swept + swept.early.size();

    const std::vector<Formula> forward = formulas_of(std::span(versions_).first(forward_count));
    std::set<Buffer> needed;
    for (const Item& gradient : gradients_) needed.insert(gradient.parameter.tensor);
    const std::vector<Formula> backward = with_reciprocals(
        with_walks_together(needed_for(needed, formulas_of(std::span(versions_).subspan(forward_count)))));

    std::vector<Item> saved;
    for (const Version& version : std::span(versions_).first(forward_count)) {
      if (!needed.contains(version.tensor)) continue;
      const auto result =
          std::ranges::find(results_, version.tensor, [](const Item& item) { return item.parameter.tensor; });
      saved.push_back(result != results_.end() ? *result : made(version.tensor->name, version.tensor, {}));
    }
    const std::vector<Formula> lean = with_walks_together(with_inlined(kept, needed, forward));
    std::vector<Formula> all = lean;
    all.insert(all.end(), backward.begin(), backward.end());
    return {kernel("gradient", {slopes_}, gradients_, all),
            kernel("forward", {}, with_new(results_, saved), lean),
            kernel("backward", with_new(saved, slopes_), gradients_, backward)};
  }

 private:
  struct Item {
    Parameter parameter;
    std::string model;
  };

  static std::vector<Item> with_new(std::vector<Item> items, const std::vector<Item>& more) {
    for (const Item& item : more) {
      const auto is_it = [&](const Item& other) { return other.parameter.name == item.parameter.name; };
      if (std::ranges::none_of(items, is_it)) items.push_back(item);
    }
    return items;
  }

  Item made(const std::string& name, const Buffer& tensor, const std::string& model) {
    std::string unique = name;
    for (int number = 2; !taken_.insert(unique).second; ++number) unique = fmt::format("{}_{}", name, number);
    return {{.name = unique, .tensor = tensor}, model};
  }

  Item gradient_of(const Parameter& parameter) {
    const std::string name = "d_" + parameter.name;
    const Buffer& model = parameter.tensor;
    return made(name,
                model ? tensor_like(model, name, model->type)
                      : make_buffer(name, parameter.scalar->type, Space::Global),
                parameter.name);
  }

  void declare_ends(const Versions& primal) {
    for (const Role role : {Role::Output, Role::InOut}) {
      for (const Parameter& parameter : program_.parameters) {
        if (parameter.role != role) continue;
        const Buffer& last = primal.last.at(parameter.tensor);
        results_.push_back(role == Role::Output
                               ? Item{{.name = parameter.name, .tensor = last}, parameter.name}
                               : made("new_" + parameter.name, last, parameter.name));
        if (is_float(last->type))
          ends_.given[last] = slopes_.emplace_back(gradient_of(parameter)).parameter.tensor;
      }
    }
    for (const Parameter& parameter : asked_) {
      const Buffer gradient = gradients_.emplace_back(gradient_of(parameter)).parameter.tensor;
      if (parameter.tensor) {
        active_.tensors.insert(parameter.tensor);
        ends_.wanted[parameter.tensor] = gradient;
      } else {
        active_.scalars.insert(parameter.scalar);
        ends_.wanted_for_scalars[parameter.scalar] = gradient;
      }
    }
  }

  void add_forward(Version version) {
    const size_t first_new = versions_.size();
    bool is_active = active_.tensors.contains(version.base);
    for (Formula& formula : version.formulas) {
      Store& node = formula.store;
      const bool depends = active_.flows_through(node.value);
      is_active = is_active || depends;
      if (node.op == StoreOp::Add && !version.base && version.formulas.size() == 1 &&
          stores_each_cell_once(formula))
        node = {node.buffer, node.indices, cast(node.buffer->type, node.value)};
      node.value = mark_idle_reductions(node.value);
      formula = keeper_.keep(formula);
      if (depends && formula.store.op == StoreOp::Assign)
        formula = with_last_writer_alone(formula, workshop_);
    }
    for (const Version& kept : std::span(versions_).subspan(first_new)) {
      if (active_.flows_through(kept.formulas[0].store.value)) active_.tensors.insert(kept.tensor);
    }
    if (is_active && is_float(version.tensor->type)) active_.tensors.insert(version.tensor);
    versions_.push_back(std::move(version));
  }

  std::vector<Formula> formulas_of(std::span<const Version> versions) {
    std::vector<Formula> formulas;
    for (const Version& version : versions) {
      if (version.base) formulas.push_back(variables_.copy(version.tensor, version.base));
      for (const Formula& formula : version.formulas) {
        const bool is_alone =
            !version.base && version.formulas.size() == 1 && formula.store.op == StoreOp::Assign;
        formulas.push_back(
            map_exprs(is_alone && stores_each_cell_once(formula) ? without_conditions(formula) : formula,
                      without_marks));
      }
    }
    return formulas;
  }

  Derived kernel(std::string_view part, const std::vector<Item>& inputs, const std::vector<Item>& outputs,
                 const std::vector<Formula>& formulas) const {
    Derived derived = {
        .name = fmt::format("{}_{}", program_.name, part), .sizes = program_.sizes, .names = names_};
    for (const auto& [value, name] : named_values_) {
      derived.named_values.emplace_back(without_marks(value), name);
      derived.named_values.emplace_back(with_reciprocals(without_marks(value)), name);
    }
    const auto declare = [&](const Item& item, Role role) {
      derived.parameters.emplace_back(item.parameter).role = role;
      derived.models.push_back(item.model);
    };
    for (const Parameter& parameter : program_.parameters) {
      if (parameter.role != Role::Output) declare({parameter, parameter.name}, Role::Input);
    }
    for (const Item& item : inputs) declare(item, Role::Input);
    std::set<Buffer> needed;
    for (const Item& item : outputs) {
      declare(item, Role::Output);
      needed.insert(item.parameter.tensor);
    }
    derived.formulas = needed_for(needed, formulas);
    return derived;
  }

  const Program& program_;
  Names names_;
  Variables variables_;
  std::vector<Version> versions_;
  Keeper keeper_;
  Workshop workshop_;
  std::set<std::string> taken_;
  std::vector<Parameter> asked_;
  std::vector<Item> results_, slopes_, gradients_;
  Ends ends_;
  Active active_;
  std::vector<std::pair<Expr, std::string>> named_values_;
};

}  // namespace

Gradient differentiate(const Program& program, const Request& request) {
  return Differentiator(program, request).run();
}

}  // namespace sparloom::passes::gradient
