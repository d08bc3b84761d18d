#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

// Scales each of `rows` rows of `width` values to a root mean square of one, and multiplies it by `weight`.
template <typename T>
cudaError_t launch_rms_norm(const T* x, const T* weight, T* out, int64_t rows, int64_t width, float eps,
                            cudaStream_t stream);
