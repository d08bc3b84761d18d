"""Compare causal_conv1d_fn with torch's own convolution, forward and backward."""

import sys

import torch
from causal_conv1d import causal_conv1d_fn
from torch.nn import functional


def main(device: str) -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    channels, length, width = 64, 136, 4
    for dtype, tolerance in ((torch.float32, 2e-3), (torch.float16, 2e-2), (torch.bfloat16, 1e-1)):
        shapes = ((2, channels, length), (channels, width), (channels,))
        ours = [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]
        x, weight, bias = plain = [tensor.detach().float().requires_grad_() for tensor in ours]
        got = causal_conv1d_fn(*ours, activation="silu")
        padded = functional.pad(x, (width - 1, 0))
        wanted = functional.silu(functional.conv1d(padded, weight[:, None], bias, groups=channels))
        grad = torch.randn_like(got)
        results = [got, *torch.autograd.grad(got, ours, grad)]
        expected = [wanted, *torch.autograd.grad(wanted, plain, grad.float())]
        torch.testing.assert_close(results, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


if __name__ == "__main__":
    main(sys.argv[1])
