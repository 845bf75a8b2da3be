// Tensors that own their memory, for programs that have no container of their own.
#pragma once

#include <memory>

#include "sparloom/views.h"

namespace sparloom {

// A dense tensor on the host or on a GPU. Copies share the memory.
class SPARLOOM_API Array {
 public:
  Array() = default;
  // Row-major zeros.
  Array(Type type, const Extents& shape, Device device = {});
  // Memory that `owner` keeps alive.
  Array(const DenseView& view, std::shared_ptr<void> owner) : view_(view), owner_(std::move(owner)) {}

  // A copy of any view, which waits for the device. A layout with no gaps is kept; others become row-major.
  static Array copy_of(const DenseView& source, Device device = {});
  Array to(Device device) const { return copy_of(view_, device); }

  const DenseView& view() const { return view_; }
  operator const DenseView&() const { return view_; }  // NOLINT(google-explicit-constructor)
  Type type() const { return view_.type; }
  const Extents& shape() const { return view_.shape; }
  int64_t size() const;
  void* data() const { return const_cast<void*>(view_.data); }

  // The elements in memory order. Throws unless they are on the host and of type T.
  template <class T>
  std::span<T> elements() const {
    require_host_type(type_of<std::remove_const_t<T>>());
    return {static_cast<T*>(data()), static_cast<size_t>(size())};
  }

 private:
  void require_host_type(Type type) const;

  DenseView view_ = {.shape = {0}, .strides = {}, .device = {}};
  std::shared_ptr<void> owner_;
};

// The arrays are those of SparseView.
struct SparseMatrix {
  Format format = Format::csr;
  int64_t rows = 0;
  int64_t columns = 0;
  Array offsets, indices, values;

  SparseView view() const { return {format, rows, columns, offsets, indices, values}; }
  operator SparseView() const { return view(); }  // NOLINT(google-explicit-constructor)
  SparseMatrix to(Device device) const {
    return {format, rows, columns, offsets.to(device), indices.to(device), values.to(device)};
  }
};

// The arrays are those of CooView.
struct CooTensor {
  Extents shape;
  Array coordinates, values;

  CooView view() const { return {shape, coordinates, values}; }
  operator CooView() const { return view(); }  // NOLINT(google-explicit-constructor)
  CooTensor to(Device device) const { return {shape, coordinates.to(device), values.to(device)}; }
};

}  // namespace sparloom
