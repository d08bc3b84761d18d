"""Compare the selective scan with the recurrence written in plain torch, forward and backward.

It calls the extension itself, since `import mamba_ssm` can fail for reasons outside the wheel.
"""

import importlib
import sys

import torch


def scan(u: torch.Tensor, delta: torch.Tensor, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
    state, outputs = u.new_zeros(u.shape[0], *a.shape), []
    for time in range(u.shape[-1]):
        step = delta[..., time, None]
        state = torch.exp(step * a) * state + step * b[..., time] * u[..., time, None]
        outputs.append((state * c[..., time]).sum(-1))
    return torch.stack(outputs, -1)


def main(device: str) -> None:
    extension = importlib.import_module("selective_scan_cuda")
    torch.manual_seed(0)
    batch, channels, states, length = 2, 8, 4, 64
    u = torch.randn(batch, channels, length, device=device)
    delta = torch.rand_like(u) / 2
    a = -torch.rand(channels, states, device=device)
    b, c = (torch.randn(batch, 1, states, length, device=device) for _ in range(2))
    grad = torch.randn_like(u)

    # The three Nones are the optional skip weight, gate and step bias.
    got, saved, *_ = extension.fwd(u, delta, a, b, c, None, None, None, False)
    grads = extension.bwd(u, delta, a, b, c, None, None, None, grad, saved, None, None, False, False)

    plain = [tensor.clone().requires_grad_() for tensor in (u, delta, a, b, c)]
    wanted = scan(*plain)
    expected = [wanted, *torch.autograd.grad(wanted, plain, grad)]
    torch.testing.assert_close([got, *grads[:5]], expected, rtol=5e-3, atol=5e-3)


if __name__ == "__main__":
    main(sys.argv[1])
