#include "frontend/driver/call/transfer.h"

#include <cstring>

#include "frontend/driver/call/layout.h"
#include "runtime/inspect/integers.h"

namespace sparloom::driver {
namespace {

int64_t lead_in_bytes(const DenseView& view) { return -offsets_of(view).low * size_in_bytes(view.type); }

Array placed_in(std::shared_ptr<void> memory, DenseView layout) {
  layout.data = static_cast<char*>(memory.get()) + lead_in_bytes(layout);
  layout.read_only = false;
  return {layout, std::move(memory)};
}

bool has_gaps(const DenseView& view) {
  const ir::Interval offsets = offsets_of(view);
  return offsets.high - offsets.low + 1 > element_count(view.shape);
}

// Copies the axes from `axis` inwards, and gives the end of what it wrote.
char* pack_axes(const DenseView& view, size_t axis, const char* source, char* target, int element_bytes) {
  if (axis == view.shape.size()) {
    std::memcpy(target, source, element_bytes);
    return target + element_bytes;
  }
  if (axis + 1 == view.shape.size() && view.strides[axis] == 1) {
    const int64_t bytes = view.shape[axis] * element_bytes;
    std::memcpy(target, source, bytes);
    return target + bytes;
  }
  for (int64_t index = 0; index < view.shape[axis]; ++index) {
    target =
        pack_axes(view, axis + 1, source + index * view.strides[axis] * element_bytes, target, element_bytes);
  }
  return target;
}

}  // namespace

Stretch stretch_of(const DenseView& view) {
  const ir::Interval offsets = offsets_of(view);
  const int element_bytes = size_in_bytes(view.type);
  const auto bytes = static_cast<size_t>((offsets.high - offsets.low + 1) * element_bytes);
  if (view.data == nullptr) return {nullptr, bytes};
  return {static_cast<char*>(const_cast<void*>(view.data)) + offsets.low * element_bytes, bytes};
}

Array allocate_on_host(const DenseView& layout) {
  DenseView on_host = layout;
  on_host.device = Device::host();
  return placed_in(inspect::host_memory(stretch_of(layout).bytes), on_host);
}

Array allocate_like(backend::Backend& backend, const DenseView& layout, Stream stream, bool in_stream_order) {
  return placed_in(backend.allocate(stretch_of(layout).bytes, stream, in_stream_order), layout);
}

Array fetch(backend::Backend& backend, const DenseView& view, Stream stream) {
  if (view.device.is_host()) return {view, nullptr};
  Array copy = allocate_on_host(view);
  const Stretch source = stretch_of(view);
  if (source.bytes > 0) backend.download(stretch_of(copy).start, source.start, source.bytes, stream);
  return copy;
}

Array packed(const DenseView& view) {
  Array copy = allocate_on_host(row_major(view.type, view.shape, Device::host()));
  if (element_count(view.shape) > 0) {
    pack_axes(view, 0, static_cast<const char*>(view.data), static_cast<char*>(copy.data()),
              size_in_bytes(view.type));
  }
  return copy;
}

DenseView snapshot_layout(const DenseView& view) {
  DenseView layout = has_gaps(view) ? row_major(view.type, view.shape, view.device) : view;
  layout.data = reinterpret_cast<const void*>(lead_in_bytes(layout));  // NOLINT(performance-no-int-to-ptr)
  return layout;
}

Array snapshot(backend::Backend& backend, const DenseView& view, Stream stream) {
  Array copy =
      allocate_like(backend, has_gaps(view) ? row_major(view.type, view.shape, view.device) : view, stream);
  const Stretch target = stretch_of(copy);
  if (has_gaps(view)) {
    backend.upload(target.start, packed(fetch(backend, view, stream)).data(), target.bytes, stream);
  } else if (target.bytes > 0) {
    backend.copy(target.start, stretch_of(view).start, target.bytes, stream);
  }
  return copy;
}

int64_t integer_at(const DenseView& view, int64_t offset) {
  switch (view.type) {
    case Type::boolean:
      return static_cast<const uint8_t*>(view.data)[offset] != 0 ? 1 : 0;
    case Type::u8:
      return static_cast<const uint8_t*>(view.data)[offset];
    case Type::i8:
      return static_cast<const int8_t*>(view.data)[offset];
    case Type::i16:
      return static_cast<const int16_t*>(view.data)[offset];
    case Type::u16:
      return static_cast<const uint16_t*>(view.data)[offset];
    case Type::u32:
      return static_cast<const uint32_t*>(view.data)[offset];
    case Type::i32:
      return static_cast<const int32_t*>(view.data)[offset];
    case Type::i64:
      return static_cast<const int64_t*>(view.data)[offset];
    default:
      throw ir::InternalError("the host reads integers alone");
  }
}

}  // namespace sparloom::driver
