#include "frontend/driver/call/call_key.h"

#include <bit>

#include "frontend/driver/call/layout.h"

namespace sparloom::driver {
namespace {

void add(const Extents& extents, CallKey& key) {
  key.push_back(static_cast<int64_t>(extents.size()));
  key.insert(key.end(), extents.begin(), extents.end());
}

void add(const DenseView& view, CallKey& key) {
  const auto address = reinterpret_cast<uintptr_t>(view.data);
  key.insert(key.end(), {address == 0 ? -1 : static_cast<int64_t>(address % ir::kAccessBytes),
                         static_cast<int64_t>(view.type), view.device.ordinal, view.read_only ? 1 : 0});
  add(view.shape, key);
  add(view.strides, key);
}

}  // namespace

CallKey key_of(const Signature& signature, Arguments arguments) {
  constexpr size_t kTypicalWords = 24;  // of an argument
  CallKey key;
  key.reserve(kTypicalWords * arguments.size());
  for (const Argument& argument : arguments) {
    const int parameter = signature.find_parameter(argument.name);
    key.insert(key.end(), {parameter, parameter < 0 ? signature.find_size(argument.name) : 0,
                           static_cast<int64_t>(argument.value.index())});
    std::visit(
        ir::Overloaded{[&](const DenseView& view) { add(view, key); },
                       [&](const SparseView& matrix) {
                         key.insert(key.end(),
                                    {static_cast<int64_t>(matrix.format), matrix.rows, matrix.columns});
                         for (const DenseView* array : {&matrix.offsets, &matrix.indices, &matrix.values})
                           add(*array, key);
                       },
                       [&](const CooView& list) {
                         add(list.shape, key);
                         add(list.coordinates, key);
                         add(list.values, key);
                       },
                       [&](SparseMatrix* result) { key.push_back(std::bit_cast<int64_t>(result)); },
                       [&](int64_t integer) { key.push_back(integer); },
                       [&](double real) { key.push_back(std::bit_cast<int64_t>(real)); }},
        argument.value);
  }
  return key;
}

void rebind_arrays(const Signature& signature, Arguments arguments, Binding& binding) {
  for (const Argument& argument : arguments) {
    const int parameter = signature.find_parameter(argument.name);
    if (parameter < 0) continue;
    Bound& bound = binding.parameters[parameter];
    if (const auto* view = std::get_if<DenseView>(&argument.value)) bound.values.data = view->data;
    if (const auto* matrix = std::get_if<SparseView>(&argument.value)) {
      bound.offsets.data = matrix->offsets.data;
      bound.indices.data = matrix->indices.data;
      if (signature.has_values(parameter)) bound.values.data = matrix->values.data;
    }
  }
}

}  // namespace sparloom::driver
