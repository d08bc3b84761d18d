#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include <cmath>

#include "rms_norm.h"

namespace {

template <typename T>
void rms_norm_on_cpu(const T* x, const T* weight, T* out, int64_t rows, int64_t width, float eps) {
  for (int64_t row = 0; row < rows; ++row, x += width, out += width) {
    float squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += float(x[i]) * float(x[i]);
    const float scale = 1 / std::sqrt(squares / width + eps);
    for (int64_t i = 0; i < width; ++i) out[i] = T(float(x[i]) * scale * float(weight[i]));
  }
}

template <typename T>
void rms_norm_as(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& out, float eps) {
  const int64_t width = x.size(-1), rows = x.numel() / width;
  if (x.is_cpu()) return rms_norm_on_cpu(x.data_ptr<T>(), weight.data_ptr<T>(), out.data_ptr<T>(), rows, width, eps);
  const c10::cuda::CUDAGuard guard(x.device());
  C10_CUDA_CHECK(launch_rms_norm(x.data_ptr<T>(), weight.data_ptr<T>(), out.data_ptr<T>(), rows, width, eps,
                                 c10::cuda::getCurrentCUDAStream()));
}

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double eps) {
  TORCH_CHECK(x.dim() > 0 && weight.dim() == 1 && weight.size(0) == x.size(-1), "weight must match x's last dimension");
  TORCH_CHECK(weight.dtype() == x.dtype() && weight.device() == x.device(), "weight must have x's dtype and device");
  const at::Tensor out = x.new_empty(x.sizes());
  if (x.numel() == 0) return out;
  switch (x.scalar_type()) {
    case at::kFloat: rms_norm_as<float>(x.contiguous(), weight.contiguous(), out, eps); break;
    case at::kHalf: rms_norm_as<c10::Half>(x.contiguous(), weight.contiguous(), out, eps); break;
    case at::kBFloat16: rms_norm_as<c10::BFloat16>(x.contiguous(), weight.contiguous(), out, eps); break;
    default: TORCH_CHECK(false, "x must be float32, float16 or bfloat16");
  }
  return out;
}

}  // namespace

TORCH_LIBRARY(wheelfarm_canary, m) {
  m.def("rms_norm(Tensor x, Tensor weight, float eps) -> Tensor");
  m.impl("rms_norm", c10::DispatchKey::CPU, rms_norm);
  m.impl("rms_norm", c10::DispatchKey::CUDA, rms_norm);
}
