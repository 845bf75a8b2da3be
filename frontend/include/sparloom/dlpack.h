/* Views of DLPack tensors, for C and C++. This header alone needs <dlpack/dlpack.h>. A view borrows the
 * tensor's memory; in C it also borrows the tensor's shape and strides. */
#ifndef SPARLOOM_DLPACK_H
#define SPARLOOM_DLPACK_H

#include <dlpack/dlpack.h>

#include "sparloom/c.h"

/* -1 if Sparloom has no such type. */
static inline int32_t sparloom_type_from_dlpack(DLDataType type) {
  const int boolean = 6; /* kDLBool, which older headers lack */
  if (type.lanes != 1) return -1;
  if (type.code == kDLFloat && type.bits == 16) return SPARLOOM_F16;
  if (type.code == kDLFloat && type.bits == 32) return SPARLOOM_F32;
  if (type.code == kDLFloat && type.bits == 64) return SPARLOOM_F64;
  if (type.code == kDLBfloat && type.bits == 16) return SPARLOOM_BF16;
  if (type.code == kDLInt && type.bits == 8) return SPARLOOM_I8;
  if (type.code == kDLInt && type.bits == 16) return SPARLOOM_I16;
  if (type.code == kDLInt && type.bits == 32) return SPARLOOM_I32;
  if (type.code == kDLInt && type.bits == 64) return SPARLOOM_I64;
  if (type.code == kDLUInt && type.bits == 8) return SPARLOOM_U8;
  if (type.code == kDLUInt && type.bits == 16) return SPARLOOM_U16;
  if (type.code == kDLUInt && type.bits == 32) return SPARLOOM_U32;
  return type.code == boolean && type.bits == 8 ? SPARLOOM_BOOL : -1;
}

/* Gives SPARLOOM_ERROR_ARGUMENT, with no report, for a type or a device that Sparloom cannot use. */
static inline sparloom_status sparloom_dense_from_dlpack(const DLTensor* tensor, sparloom_dense* view) {
  const int32_t type = sparloom_type_from_dlpack(tensor->dtype);
  const DLDeviceType place = tensor->device.device_type;
  const int on_gpu = place == kDLCUDA || place == kDLCUDAManaged;
  if (type < 0 || !(on_gpu || place == kDLCPU || place == kDLCUDAHost)) return SPARLOOM_ERROR_ARGUMENT;
  view->data = tensor->data ? (const char*)tensor->data + tensor->byte_offset : tensor->data;
  view->type = type;
  view->rank = tensor->ndim;
  view->shape = tensor->shape;
  view->strides = tensor->strides;
  view->device = on_gpu ? SPARLOOM_CUDA(tensor->device.device_id) : SPARLOOM_HOST;
  view->read_only = 0;
  return SPARLOOM_OK;
}

#ifdef __cplusplus

#include "sparloom/views.h"

namespace sparloom {

inline DenseView view(const DLTensor& tensor) {
  sparloom_dense dense = {};
  if (sparloom_dense_from_dlpack(&tensor, &dense) != SPARLOOM_OK || dense.rank < 0) {
    throw Error(Error::Kind::argument, "error: Sparloom cannot use this DLPack tensor's type or device");
  }
  const auto extents = [&](const int64_t* values) {
    return values != nullptr ? Extents(std::span(values, static_cast<size_t>(dense.rank))) : Extents();
  };
  return {dense.data, static_cast<Type>(dense.type), extents(dense.shape), extents(dense.strides),
          Device{dense.device - 1}};
}

}  // namespace sparloom

#endif

#endif
