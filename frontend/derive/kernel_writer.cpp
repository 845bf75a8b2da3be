#include "frontend/derive/kernel_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/derive/expression_writer.h"
#include "frontend/lang/domains.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/analysis/loops.h"

namespace sparloom::derive {
namespace {

using ir::Expr;
using passes::gradient::Context;
using passes::gradient::Formula;
using passes::gradient::Frame;

// Whether index notation gives these variables the domains that they have.
bool are_inferred(const Context& loops, const ir::Store& store) {
  std::vector<lang::Unbound> variables;
  for (const Frame& frame : loops) variables.push_back({frame.var});
  const auto is_same = [&](const lang::Binder& binder) {
    return passes::same_domain(binder.domain, passes::gradient::loop_of(loops, binder.var)->domain);
  };
  try {
    return std::ranges::all_of(
        lang::bind_left_side(variables, ir::load(store.buffer, store.indices), store.value), is_same);
  } catch (const ir::UserError&) {
    return false;
  }
}

// The frames that must be written as loops and branches.
Context explicit_frames(const Formula& formula) {
  if (passes::gradient::stores_every_cell_once(formula)) return {};
  const ir::Store& store = formula.store;
  // Of an assignment that meets others, it must be the last that wins.
  for (const bool only_own_axes :
       {store.op == ir::StoreOp::Assign && !passes::gradient::stores_each_cell_once(formula), true}) {
    Context written;
    Context implied;
    std::set<ir::Var> used;
    for (auto frame = formula.context.rbegin(); frame != formula.context.rend(); ++frame) {
      const auto stands_in = [&](const Expr& index) {
        return only_own_axes ? ir::as_var(index) == frame->var : ir::uses(index, frame->var);
      };
      const bool is_implied = frame->var && !used.contains(frame->var) &&
                              std::ranges::any_of(store.indices, stands_in) &&
                              (written.empty() || passes::gradient::is_rectangular(*frame, formula.context));
      (is_implied ? implied : written).push_back(*frame);
      if (!is_implied) used.merge(passes::gradient::vars_used_by(*frame));
    }
    if (are_inferred(implied, store)) return {written.rbegin(), written.rend()};
  }
  return formula.context;
}

class KernelWriter {
 public:
  KernelWriter(const passes::gradient::Derived& kernel, const lang::syntax::Kernel& original,
               const lang::syntax::TypeArguments& fixed)
      : kernel_(kernel), original_(original), fixed_(fixed), expressions_(kernel, lines_) {}

  std::string text() && {
    const std::string head = signature();
    declare_loose_sizes();
    for (const Formula& formula : kernel_.formulas) add(formula);
    std::string text = head + " {\n";
    for (const std::string& line : lines_) text += fmt::format("  {}\n", line);
    return text + "}\n";
  }

 private:
  std::string element_type(size_t parameter) {
    const auto model = std::ranges::find(original_.parameters, kernel_.models[parameter],
                                         [](const lang::syntax::Parameter& each) { return each.name.text; });
    if (model == original_.parameters.end())
      return std::string(ir::name_of(kernel_.parameters[parameter].tensor->type));
    const std::optional<lang::syntax::Name>& generic = model->type.parameter;
    if (generic && !fixed_.contains(generic->text)) return *type_parameters_.insert(generic->text).first;
    return std::string(ir::name_of(generic ? fixed_.at(generic->text) : model->type.fixed));
  }

  std::string tensor_type(const ir::Buffer& tensor, std::string_view element) {
    const auto* ragged = std::get_if<ir::Ragged>(&tensor->storage);
    const auto* like = std::get_if<ir::Like>(&tensor->storage);
    const ExpressionWriter::Scope scope(
        expressions_, ragged != nullptr ? std::vector{ragged->group} : std::vector<ir::Var>());
    std::vector<std::string> extents;
    for (size_t axis = like != nullptr ? 2 : 0; axis < tensor->shape.size(); ++axis)
      extents.push_back(expressions_.extent(tensor->shape[axis]));
    if (ragged != nullptr)
      extents[0] = fmt::format("{}: {}", expressions_.name_of(ragged->group), extents[0]);
    const std::string shape = fmt::format("[{}]", fmt::join(extents, ", "));
    if (like != nullptr)
      return fmt::format("{}{} like {}", element, extents.empty() ? "" : shape,
                         expressions_.name_of(like->pattern));
    const auto* sparse = std::get_if<ir::Sparse>(&tensor->storage);
    if (sparse == nullptr) return fmt::format("{}{}", element, shape);
    return fmt::format("{}{}{}", ir::kFormats[sparse->format].word,
                       sparse->has_values ? fmt::format("<{}>", element) : "", shape);
  }

  std::string signature() {
    constexpr size_t kLongestLine = 110;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    for (size_t at = 0; at < kernel_.parameters.size(); ++at) {
      const ir::Parameter& parameter = kernel_.parameters[at];
      const std::string element = element_type(at);
      (parameter.role == ir::Role::Input ? inputs : outputs)
          .push_back(fmt::format("{}: {}", parameter.name,
                                 parameter.tensor ? tensor_type(parameter.tensor, element) : element));
    }
    std::string head =
        fmt::format("kernel {}{}({})", kernel_.name,
                    type_parameters_.empty() ? "" : fmt::format("<{}>", fmt::join(type_parameters_, ", ")),
                    fmt::join(inputs, ", "));
    if (outputs.empty()) return head;
    const std::string tail = fmt::format("{})", fmt::join(outputs, ", "));
    return head + (head.size() + tail.size() > kLongestLine ? " -> (\n    " : " -> (") + tail;
  }

  // Only a shape can declare a size, and the original may have had shapes that this kernel has not.
  void declare_loose_sizes() {
    for (const ir::Var& size : kernel_.sizes) {
      const auto has_it = [&](const ir::Parameter& parameter) {
        return parameter.tensor && std::ranges::any_of(parameter.tensor->shape, [&](const Expr& extent) {
                 return ir::uses(extent, size);
               });
      };
      if (std::ranges::none_of(kernel_.parameters, has_it))
        lines_.push_back(fmt::format("temp {}: bool[0 * {}]", expressions_.new_name("declares_" + size->name),
                                     size->name));
    }
  }

  void add(const Formula& formula) {
    const ir::Stmt nest = passes::gradient::as_loops(formula.context, ir::make_stmt(formula.store));
    for (const ir::Access& access : ir::accesses_of(nest)) {
      const ir::Buffer& tensor = access.buffer;
      if (!expressions_.declare(tensor)) continue;
      lines_.push_back(fmt::format("temp {}: {}", expressions_.name_of(tensor),
                                   tensor_type(tensor, ir::name_of(tensor->type))));
    }
    std::vector<ir::Var> variables;
    for (const Frame& frame : formula.context) {
      if (frame.var) variables.push_back(frame.var);
    }
    const ExpressionWriter::Scope scope(expressions_, variables);
    std::vector<std::string> heads;
    for (const Frame& frame : explicit_frames(formula)) {
      heads.push_back(frame.var ? fmt::format("for {} in {}", expressions_.name_of(frame.var),
                                              expressions_.domain(frame.domain))
                                : "if " + expressions_.value(frame.condition));
    }
    const std::string statement = assignment(formula.store);
    const auto indented = [](size_t depth, const std::string& text) {
      return std::string(2 * depth, ' ') + text;
    };
    for (size_t depth = 0; depth < heads.size(); ++depth)
      lines_.push_back(indented(depth, heads[depth] + " {"));
    lines_.push_back(indented(heads.size(), statement));
    for (size_t depth = heads.size(); depth-- > 0;) lines_.push_back(indented(depth, "}"));
  }

  std::string assignment(const ir::Store& store) {
    const std::string target = expressions_.element(store.buffer, store.indices);
    return fmt::format("{} {} {}", target, ir::kStoreOps[store.op].word,
                       expressions_.stored(store.value, store.buffer));
  }

  const passes::gradient::Derived& kernel_;
  const lang::syntax::Kernel& original_;
  const lang::syntax::TypeArguments& fixed_;
  std::vector<std::string> lines_;
  ExpressionWriter expressions_;
  std::set<std::string> type_parameters_;
};

}  // namespace

std::string write_kernel(const passes::gradient::Derived& kernel, const lang::syntax::Kernel& original,
                         const lang::syntax::TypeArguments& fixed) {
  return KernelWriter(kernel, original, fixed).text();
}

}  // namespace sparloom::derive
