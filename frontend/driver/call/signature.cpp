#include "frontend/driver/call/signature.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/driver/call/layout.h"
#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"
#include "passes/pipeline.h"

namespace sparloom::driver {
namespace {

Parameter describe(const ir::Parameter& source) {
  Parameter result = {.name = source.name, .role = static_cast<Parameter::Role>(source.role)};
  if (source.scalar) {
    result.kind = Parameter::Kind::scalar;
    result.type = public_type(source.scalar->type);
    return result;
  }
  result.type = public_type(source.tensor->type);
  const int axes = static_cast<int>(source.tensor->shape.size());
  const bool is_ragged = std::holds_alternative<ir::Ragged>(source.tensor->storage);
  result.kind = is_ragged ? Parameter::Kind::ragged : Parameter::Kind::dense;
  result.rank = is_ragged ? 1 : axes;
  if (const ir::Buffer pattern = ir::pattern_of(source.tensor)) {
    const ir::Sparse& sparse = *ir::sparse_of(pattern);
    if (sparse.format == ir::SparseFormat::Bsr) result.block = {sparse.block[0], sparse.block[1]};
    result.rank = static_cast<int>(1 + result.block.size() + axes - pattern->shape.size());
    if (pattern == source.tensor) {
      result.kind = sparse.has_values ? Parameter::Kind::sparse : Parameter::Kind::pattern;
      result.format = static_cast<Format>(sparse.format);
      result.axes = axes;
    } else {
      result.kind = Parameter::Kind::like;
      result.like = pattern->name;
    }
  }
  if (result.rank > kMaxRank)
    ir::kernel_error(source.span, fmt::format("a tensor has at most {} axes", kMaxRank));
  return result;
}

bool shape_reads(const ir::Parameter& shaped, const ir::Parameter& read) {
  return shaped.tensor && std::ranges::any_of(shaped.tensor->shape, [&](const ir::Expr& extent) {
           return read.scalar ? ir::uses(extent, read.scalar)
                              : ir::effects_of(extent).reads.contains(read.tensor);
         });
}

}  // namespace

static_assert(static_cast<Parameter::Role>(ir::Role::InOut) == Parameter::Role::inout &&
              static_cast<Format>(ir::SparseFormat::Coo) == Format::coo &&
              static_cast<Format>(ir::SparseFormat::Bsr) == Format::bsr);

Signature::Signature(ir::Program checked)
    : program(std::move(checked)), walked_axes(passes::walked_axes(program)) {
  for (const ir::Parameter& parameter : program.parameters) {
    parameters.push_back(describe(parameter));
    is_extent.push_back(parameter.is_structure ||
                        std::ranges::any_of(program.parameters, [&](const ir::Parameter& other) {
                          return shape_reads(other, parameter);
                        }));
  }
  for (const Parameter& parameter : parameters) {
    pattern_of.push_back(parameter.kind == Parameter::Kind::like ? find_parameter(parameter.like) : -1);
  }
  for (const ir::Var& size : program.sizes) {
    bool found = false;
    for (int at = 0; at < count(); ++at) {
      found = found || (is_matrix(at) && shape_reads(program.parameters[at], {.scalar = size}));
    }
    is_sparse_dimension.push_back(found);
  }
}

int Signature::find_parameter(std::string_view name) const {
  for (int at = 0; at < count(); ++at) {
    if (parameters[at].name == name) return at;
  }
  return -1;
}

int Signature::find_size(std::string_view name) const {
  for (size_t at = 0; at < program.sizes.size(); ++at) {
    if (program.sizes[at]->name == name) return static_cast<int>(at);
  }
  return -1;
}

bool Signature::shape_uses(int parameter, int size) const {
  return shape_reads(program.parameters[parameter], {.scalar = program.sizes[size]});
}

int Signature::require_parameter(std::string_view name) const {
  const int found = find_parameter(name);
  if (found < 0) unknown_name(name);
  return found;
}

void Signature::unknown_name(std::string_view name) const {
  std::vector<std::string> names;
  names.reserve(parameters.size());
  for (const Parameter& parameter : parameters) names.push_back(parameter.name);
  throw ir::UserError(
      ir::ErrorKind::Argument, program.span,
      fmt::format("'{}' has no parameter named '{}'{}", program.name, name, ir::did_you_mean(name, names)));
}

void Signature::require_shape(int parameter) const {
  if (parameters[parameter].kind == Parameter::Kind::scalar)
    refuse(parameter, "is a scalar, so it has no shape");
}

void Signature::refuse(int parameter, const std::string& fault) const {
  throw ir::UserError(ir::ErrorKind::Argument, program.parameters[parameter].span,
                      fmt::format("'{}' {}", parameters[parameter].name, fault));
}

}  // namespace sparloom::driver
