#include "codegen/cuda/interface.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "codegen/cuda/formulas.h"
#include "codegen/cuda/names.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace sparloom::codegen::cuda {
namespace {

using Source = ir::ScalarBinding::Source;

ir::Var count_of(const ir::Module& module, Source source, size_t index, std::string name,
                 const ir::CountFacts& facts) {
  for (const ir::ScalarBinding& scalar : module.scalars) {
    if (scalar.source == source && scalar.index == static_cast<int>(index)) return scalar.var;
  }
  return ir::make_var({.name = std::move(name), .range = facts.range});
}

// Only an access of several elements relies on more than the alignment of one.
int alignment_of(const ir::Buffer& buffer, const std::vector<ir::Launch>& launches) {
  int elements = 1;
  for (const ir::Launch& launch : launches) {
    ir::visit_stmts(launch.body, [&](const ir::Stmt& stmt) {
      const auto* copy = stmt.as<ir::Copy>();
      if (copy != nullptr && (copy->source == buffer || copy->target == buffer))
        elements = std::max(elements, copy->count);
    });
  }
  return elements * ir::size_in_bytes(buffer->type);
}

void add_arrays(const ir::Module& module, size_t parameter, ir::Role role, bool is_small,
                Interface& interface) {
  const std::vector<ir::Launch> launches = module.launches();
  for (const ir::ArrayBinding& bound : module.arrays) {
    if (bound.parameter != static_cast<int>(parameter)) continue;
    Interface::Array array = {.buffer = bound.buffer,
                              .role = bound.part == ir::ArrayBinding::Part::Values ? role : ir::Role::Input,
                              .alignment = alignment_of(bound.buffer, launches),
                              .is_small = is_small};
    for (const ir::Expr& stride : bound.buffer->strides)
      std::ranges::copy(ir::free_vars(stride), std::back_inserter(array.strides));
    interface.arguments.emplace_back(std::move(array));
  }
}

std::string bound_text(int64_t bound) {
  constexpr int64_t kLargestInDigits = 65536;
  if (bound == INT64_MIN) return "-2^63";
  if (bound < 0) return "-" + bound_text(-bound);
  const auto bits = static_cast<uint64_t>(bound);
  if (bound > kLargestInDigits && std::has_single_bit(bits))
    return fmt::format("2^{}", std::countr_zero(bits));
  if (bound > kLargestInDigits && std::has_single_bit(bits + 1))
    return fmt::format("2^{} - 1", std::countr_one(bits));
  return std::to_string(bound);
}

// What is said of several things, once for all that it is true of.
class Clauses {
 public:
  void add(const std::string& subject, const std::string& predicate) {
    auto found = std::ranges::find(groups_, predicate, &Group::predicate);
    if (found == groups_.end()) found = groups_.insert(found, {predicate});
    found->subjects.push_back(subject);
  }

  std::string text() const {
    std::vector<std::string> clauses;
    clauses.reserve(groups_.size());
    for (const Group& group : groups_)
      clauses.push_back(fmt::format("{} {}", fmt::join(group.subjects, ", "), group.predicate));
    return fmt::format("{}", fmt::join(clauses, "; "));
  }

 private:
  struct Group {
    std::string predicate;
    std::vector<std::string> subjects;
  };

  std::vector<Group> groups_;
};

std::string layouts_text(const std::vector<Interface::Array>& arrays) {
  Clauses layouts;
  for (const Interface::Array& array : arrays) {
    const ir::Buffer& buffer = array.buffer;
    if (!buffer->strides.empty())
      layouts.add(buffer->name, fmt::format("with strides [{}]", fmt::join(formulas(buffer->strides), ", ")));
    if (array.alignment > ir::size_in_bytes(buffer->type))
      layouts.add(buffer->name, fmt::format("aligned to {} bytes", array.alignment));
    if (!array.is_small) layouts.add(buffer->name, "with 64-bit offsets");
  }
  const std::string rest = layouts.text();
  return fmt::format("row-major, 32-bit offsets, no output overlaps another array{}{}",
                     rest.empty() ? "" : "; ", rest);
}

std::string workspace_text(const ir::Workspace& workspace, const ir::Environment& known) {
  const ir::Buffer& buffer = workspace.buffer;
  std::vector<std::string> factors = formulas(buffer->shape);
  std::erase(factors, "1");
  factors.push_back(std::to_string(ir::size_in_bytes(buffer->type)));
  std::string text = fmt::format("{}: {} bytes", buffer->name, product_text(factors));
  double bytes = ir::size_in_bytes(buffer->type);
  bool is_known = factors.size() > 1;
  for (const ir::Expr& extent : buffer->shape) {
    is_known = is_known && !ir::may_fault(extent) &&
               std::ranges::all_of(ir::free_vars(extent),
                                   [&](const auto& var) { return known.values.contains(var); });
    if (is_known) bytes *= static_cast<double>(std::max<int64_t>(ir::evaluate(extent, known), 0));
  }
  if (is_known) text += fmt::format(", which is {:.0f} here", bytes);
  return workspace.zeroed ? text + ", starting as zeros" : text;
}

}  // namespace

std::vector<Interface::Array> Interface::arrays() const {
  std::vector<Array> found;
  for (const auto& argument : arguments) {
    if (const auto* array = std::get_if<Array>(&argument)) found.push_back(*array);
  }
  return found;
}

Interface interface_of(const ir::Program& program, const ir::Facts& facts, const ir::Module& module) {
  Interface interface;
  std::map<ir::Var, ir::Expr> sizes;
  for (size_t at = 0; at < program.sizes.size(); ++at) {
    interface.counts.push_back(count_of(module, Source::Size, at, program.sizes[at]->name, facts.sizes[at]));
    sizes[program.sizes[at]] = ir::cast(ir::Type::I64, ir::ref(interface.counts.back()));
  }
  for (size_t at = 0; at < program.parameters.size(); ++at) {
    const ir::Parameter& parameter = program.parameters[at];
    if (parameter.scalar) {
      // A module that was read from the cache has variables of its own.
      const ir::Var scalar = count_of(module, Source::Scalar, at, parameter.name, {});
      sizes[parameter.scalar] = ir::ref(scalar);
      interface.arguments.emplace_back(scalar);
      continue;
    }
    const ir::Storage& storage = parameter.tensor->storage;
    if (std::holds_alternative<ir::Sparse>(storage) || std::holds_alternative<ir::Ragged>(storage)) {
      interface.counts.push_back(
          count_of(module, Source::Entries, at, parameter.name + "_entries", facts.tensors[at].entries));
    }
    add_arrays(module, at, parameter.role, facts.tensors[at].small, interface);
  }
  for (const ir::Parameter& parameter : program.parameters) {
    if (!parameter.tensor) continue;
    const auto* ragged = std::get_if<ir::Ragged>(&parameter.tensor->storage);
    for (const ir::Expr& extent : parameter.tensor->shape) {
      if (!ir::purity_of(extent).loads && (ragged == nullptr || !ir::uses(extent, ragged->group)))
        interface.extents.push_back(ir::substitute(extent, sizes));
    }
  }
  return interface;
}

std::string range_text(const ir::Var& count) {
  const auto [low, high] = count->range;
  if (low == high) return fmt::format("exactly {}", low);
  const std::string text = fmt::format("from {} to {}", bound_text(low), bound_text(high));
  return count->multiple_of > 1 ? fmt::format("{} and a multiple of {}", text, count->multiple_of) : text;
}

std::string assumptions(const Interface& interface, const ir::Module& module, const ir::Environment& known) {
  const std::vector<Interface::Array> arrays = interface.arrays();
  Clauses counts;
  for (const ir::Var& count : interface.counts) counts.add(count->name, range_text(count));
  for (const Interface::Array& array : arrays) {
    for (const ir::Var& stride : array.strides) counts.add(stride->name, range_text(stride));
  }
  std::string text = counts.text().empty() ? "" : paragraph("Sizes: " + counts.text());
  text += paragraph("Arrays: " + layouts_text(arrays));
  if (!ir::steps_of<ir::Inspection>(module.setup).empty())
    text += paragraph("Tables: made and checked by a plan, for its patterns alone");
  for (const ir::Workspace& workspace : ir::steps_of<ir::Workspace>(module.setup))
    text += paragraph("Workspace " + workspace_text(workspace, known));
  return text;
}

}  // namespace sparloom::codegen::cuda
