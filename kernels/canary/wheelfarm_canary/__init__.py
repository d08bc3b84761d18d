"""RMSNorm for float32, float16 and bfloat16, on CUDA and on the CPU."""

from typing import Any

import torch

from wheelfarm_canary import _C  # noqa: F401 - registers the operator


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        ctx.eps = eps
        return torch.ops.wheelfarm_canary.rms_norm(x, weight, eps)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        x, weight = (saved.float() for saved in ctx.saved_tensors)
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + ctx.eps)
        normed, weighted = x * scale, grad.float() * weight
        grad_x = scale * (weighted - normed * (weighted * normed).mean(-1, keepdim=True))
        grad_weight = (grad.float() * normed).reshape(-1, x.shape[-1]).sum(0)
        return grad_x.to(grad.dtype), grad_weight.to(grad.dtype), None


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    """Scale the last dimension of `x` to a root mean square of one, and multiply it by `weight`."""
    return _RmsNorm.apply(x, weight, eps)
