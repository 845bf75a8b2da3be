#pragma once

#include <memory>
#include <span>

#include "ir/type.h"

namespace sparloom::inspect {

// Uninitialised, aligned to 64 bytes, and never null. Throws an OutOfMemory error.
std::shared_ptr<void> host_memory(size_t bytes);

// An array of I32 or I64 on the host. Copies share the memory.
class Integers {
 public:
  Integers() = default;
  // Uninitialised.
  Integers(ir::Type type, int64_t size);
  // Memory that `owner` keeps alive. With no owner it is borrowed.
  Integers(ir::Type type, int64_t size, const void* data, std::shared_ptr<void> owner)
      : type_(type), size_(size), data_(const_cast<void*>(data)), owner_(std::move(owner)) {}

  ir::Type type() const { return type_; }
  int64_t size() const { return size_; }
  size_t bytes() const { return static_cast<size_t>(size_) * (is_narrow() ? 4 : 8); }
  const void* data() const { return data_; }
  const std::shared_ptr<void>& owner() const { return owner_; }

  int64_t operator[](int64_t at) const {
    return is_narrow() ? static_cast<const int32_t*>(data_)[at] : static_cast<const int64_t*>(data_)[at];
  }
  void set(int64_t at, int64_t value) {
    if (is_narrow()) {
      static_cast<int32_t*>(data_)[at] = static_cast<int32_t>(value);
    } else {
      static_cast<int64_t*>(data_)[at] = value;
    }
  }
  void fill(int64_t begin, int64_t end, int64_t value);

  // Calls `visitor` with a span of the elements' own type, for loops that should be vectorised.
  template <class Visitor>
  decltype(auto) visit(const Visitor& visitor) const {
    if (is_narrow()) return visitor(std::span(static_cast<const int32_t*>(data_), size_));
    return visitor(std::span(static_cast<const int64_t*>(data_), size_));
  }

  // The same memory if the type is the same. Values that do not fit wrap.
  Integers converted_to(ir::Type type) const;

 private:
  bool is_narrow() const { return type_ == ir::Type::I32; }

  ir::Type type_ = ir::Type::I32;
  int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace sparloom::inspect
