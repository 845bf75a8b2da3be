// What a parameter is given.
#pragma once

#include <algorithm>
#include <cctype>
#include <map>

#include "sparloom/array.h"
#include "sparloom/kernel.h"

namespace sparloom::cli {

using Value = std::variant<Array, SparseMatrix, CooTensor, int64_t, double>;
using Values = std::map<std::string, Value>;
using Sizes = std::map<std::string, int64_t>;

constexpr bool is_float(Type type) { return type == f16 || type == bf16 || type == f32 || type == f64; }
inline bool is_sparse(const Parameter& parameter) {
  return parameter.kind == Parameter::Kind::sparse || parameter.kind == Parameter::Kind::pattern;
}

// Whether the file gets the parameter's pattern as well as its values. That takes one value for each entry,
// and a sparse file format.
inline bool is_saved_with_pattern(const Parameter& parameter, std::string path) {
  if (!is_sparse(parameter) && parameter.kind != Parameter::Kind::like) return false;
  if (parameter.rank != 1 + std::ssize(parameter.block)) return false;
  std::ranges::transform(path, path.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (path.ends_with(".gz")) path.resize(path.size() - 3);
  return path.ends_with(".mtx") || path.ends_with(".npz") || path.ends_with(".tns");
}

// A dense tensor itself, or the values of a sparse one.
template <class AnyValue>
auto& values_of(AnyValue& value) {
  if (auto* matrix = std::get_if<SparseMatrix>(&value)) return matrix->values;
  if (auto* tensor = std::get_if<CooTensor>(&value)) return tensor->values;
  return std::get<Array>(value);
}

// These borrow the names and the memory.
inline Argument argument_of(const std::string& name, const Value& value) {
  if (const auto* array = std::get_if<Array>(&value)) return {name, array->view()};
  if (const auto* matrix = std::get_if<SparseMatrix>(&value)) return {name, matrix->view()};
  if (const auto* tensor = std::get_if<CooTensor>(&value)) return {name, tensor->view()};
  if (const auto* whole = std::get_if<int64_t>(&value)) return {name, *whole};
  return {name, std::get<double>(value)};
}

inline std::vector<Argument> arguments_of(const Sizes& sizes, const Values& values) {
  std::vector<Argument> list;
  list.reserve(sizes.size() + values.size());
  for (const auto& [name, size] : sizes) list.emplace_back(name, size);
  for (const auto& [name, value] : values) list.push_back(argument_of(name, value));
  return list;
}

}  // namespace sparloom::cli
