// Divides each row by its root mean square. One workgroup takes one row.

#include "launch.h"

constexpr int kThreads = 64;

// The mean of a[i] * b[i] over a row, in every thread.
__device__ float MeanProduct(const float *a, const float *b, long width) {
  __shared__ float sums[kThreads];
  int thread = __builtin_amdgcn_workitem_id_x();
  float sum = 0;
  for (long i = thread; i < width; i += kThreads) sum += a[i] * b[i];
  __syncthreads();
  sums[thread] = sum;
  __syncthreads();
  sum = 0;
  for (float part : sums) sum += part;
  return sum / width;
}

__global__ void Forward(const float *x, float *y, long width, float epsilon) {
  long row = __builtin_amdgcn_workgroup_id_x() * width;
  float scale = 1 / __builtin_sqrtf(MeanProduct(x + row, x + row, width) + epsilon);
  for (long i = __builtin_amdgcn_workitem_id_x(); i < width; i += kThreads) y[row + i] = x[row + i] * scale;
}

__global__ void Backward(const float *x, const float *dy, float *dx, long width, float epsilon) {
  long row = __builtin_amdgcn_workgroup_id_x() * width;
  float scale = 1 / __builtin_sqrtf(MeanProduct(x + row, x + row, width) + epsilon);
  float share = MeanProduct(x + row, dy + row, width) * scale * scale;
  for (long i = __builtin_amdgcn_workitem_id_x(); i < width; i += kThreads)
    dx[row + i] = (dy[row + i] - x[row + i] * share) * scale;
}

#ifndef __HIP_DEVICE_COMPILE__

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Input = ffi::Buffer<ffi::F32>;
using Output = ffi::ResultBuffer<ffi::F32>;

template <typename Launch> ffi::Error ForEachRow(const Input &x, Launch launch) {
  if (x.dimensions().size() == 0) return ffi::Error::InvalidArgument("a scalar has no rows");
  if (x.element_count() == 0) return ffi::Error::Success();
  long width = x.dimensions().back();
  launch(x.element_count() / width, width);
  int status = hipGetLastError();
  return status == 0 ? ffi::Error::Success() : ffi::Error::Internal(hipGetErrorName(status));
}

ffi::Error LaunchForward(hipStream_t stream, float epsilon, Input x, Output y) {
  return ForEachRow(x, [&](long rows, long width) {
    Forward<<<rows, kThreads, 0, stream>>>(x.typed_data(), y->typed_data(), width, epsilon);
  });
}

ffi::Error LaunchBackward(hipStream_t stream, float epsilon, Input x, Input dy, Output dx) {
  return ForEachRow(x, [&](long rows, long width) {
    Backward<<<rows, kThreads, 0, stream>>>(x.typed_data(), dy.typed_data(), dx->typed_data(), width, epsilon);
  });
}

auto Common() { return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<hipStream_t>>().Attr<float>("epsilon").Arg<Input>(); }

XLA_FFI_DEFINE_HANDLER_SYMBOL(RmsNorm, LaunchForward, Common().Ret<Input>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(RmsNormGradient, LaunchBackward, Common().Arg<Input>().Ret<Input>());

#endif
