"""Compare the canary's RMSNorm with plain torch, forward and backward."""

import sys

import torch
from wheelfarm_canary import rms_norm


def main(device: str) -> None:
    torch.manual_seed(0)
    for dtype, tolerance in ((torch.float32, 1e-4), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)):
        ours = [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in ((3, 5, 777), (777,))]
        x, weight = plain = [tensor.detach().float().requires_grad_() for tensor in ours]
        got, wanted = rms_norm(*ours), x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight
        grad = torch.randn_like(got)
        results = [got, *torch.autograd.grad(got, ours, grad)]
        expected = [wanted, *torch.autograd.grad(wanted, plain, grad.float())]
        torch.testing.assert_close(results, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


if __name__ == "__main__":
    main(sys.argv[1])
