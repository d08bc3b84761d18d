#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "rms_norm.h"

namespace {

constexpr int kWarp = 32;
constexpr int kThreads = 256;

__device__ float warp_sum(float value) {
  for (int offset = kWarp / 2; offset > 0; offset /= 2) value += __shfl_xor_sync(0xffffffff, value, offset);
  return value;
}

// One block for each row.
template <typename T>
__global__ void __launch_bounds__(kThreads) rms_norm(const T* x, const T* weight, T* out, int64_t width, float eps) {
  __shared__ float sums[kThreads / kWarp];
  x += blockIdx.x * width;
  out += blockIdx.x * width;

  float squares = 0;
  for (int64_t i = threadIdx.x; i < width; i += kThreads) squares += float(x[i]) * float(x[i]);
  squares = warp_sum(squares);
  const int lane = threadIdx.x % kWarp;
  if (lane == 0) sums[threadIdx.x / kWarp] = squares;
  __syncthreads();
  squares = warp_sum(lane < kThreads / kWarp ? sums[lane] : 0.0f);

  const float scale = rsqrtf(squares / width + eps);
  for (int64_t i = threadIdx.x; i < width; i += kThreads) out[i] = T(float(x[i]) * scale * float(weight[i]));
}

}  // namespace

template <typename T>
cudaError_t launch_rms_norm(const T* x, const T* weight, T* out, int64_t rows, int64_t width, float eps,
                            cudaStream_t stream) {
  rms_norm<T><<<rows, kThreads, 0, stream>>>(x, weight, out, width, eps);
  return cudaGetLastError();
}

#define INSTANTIATE(T) template cudaError_t launch_rms_norm(const T*, const T*, T*, int64_t, int64_t, float, cudaStream_t)
INSTANTIATE(float);
INSTANTIATE(c10::Half);
INSTANTIATE(c10::BFloat16);
