// A whole HIP program. It declares what it uses, so that it builds without ROCm's headers.

#include <stdio.h>

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

enum { HostToDevice = 1, DeviceToHost };
enum { MaxDynamicLds = 8, PreferredCarveout };

extern "C" {
int __hipPushCallConfiguration(dim3, dim3, size_t = 0, void * = 0);
int hipLaunchKernel(const void *, dim3, dim3, void **, size_t, void *);
int hipSetDevice(int), hipGetLastError(), hipMalloc(int **, size_t), hipFree(void *);
int hipMemcpy(void *, const void *, size_t, int);
int hipMemcpyToSymbol(const void *, const void *, size_t, size_t, int);
int hipMemcpyFromSymbol(void *, const void *, size_t, size_t, int);
int hipFuncSetAttribute(const void *, int, int);
const char *hipGetErrorName(int);
}

__device__ int scale, wave_size;

__global__ void reverse(int *values, int count) {
  extern __shared__ int staged[];
  int own = __builtin_amdgcn_workitem_id_x();
  staged[own] = values[own] * scale;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  values[own] = staged[count - 1 - own];
  wave_size = __builtin_amdgcn_wavefrontsize();
}

static void set_attribute(const void *function, int attribute, int value) {
  puts(hipGetErrorName(hipFuncSetAttribute(function, attribute, value)));
}

// Given any argument, it only sets attributes.
int main(int arguments, char **) {
  if (arguments > 1) {
    set_attribute((void *)reverse, MaxDynamicLds, 65536);
    set_attribute((void *)reverse, PreferredCarveout, -1);
    set_attribute((void *)reverse, MaxDynamicLds, -1);
    set_attribute((void *)reverse, PreferredCarveout, 101);
    set_attribute((void *)reverse, 0, 0);
    set_attribute((void *)set_attribute, MaxDynamicLds, 0);
    return 0;
  }
  for (int device = 0; hipSetDevice(device) == 0; device++) {
    int values[] = {1, 2, 3}, factor = 10 + device, lanes = 0, *on_device;
    hipMalloc(&on_device, sizeof values);
    hipMemcpy(on_device, values, sizeof values, HostToDevice);
    hipMemcpyToSymbol(&scale, &factor, sizeof factor, 0, HostToDevice);
    reverse<<<1, 3, sizeof values>>>(on_device, 3);
    hipMemcpy(values, on_device, sizeof values, DeviceToHost);
    hipMemcpyFromSymbol(&lanes, &wave_size, sizeof lanes, 0, DeviceToHost);
    hipFree(on_device);
    printf("%d %d %d %d %s\n", values[0], values[1], values[2], lanes, hipGetErrorName(hipGetLastError()));
  }
}
