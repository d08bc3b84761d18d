"""Compare Transformer Engine's LayerNorm and Linear with torch's own, forward and backward."""

import sys

import torch
import transformer_engine.pytorch as te


def main(device: str) -> None:
    torch.manual_seed(0)
    ours = torch.nn.Sequential(te.LayerNorm(128, device=device), te.Linear(128, 64, device=device))
    plain = torch.nn.Sequential(torch.nn.LayerNorm(128, device=device), torch.nn.Linear(128, 64, device=device))
    with torch.no_grad():
        for name, parameter in plain.named_parameters():
            ours.get_parameter(name).copy_(parameter)
    x, grad = torch.randn(32, 128, device=device, requires_grad=True), torch.randn(32, 64, device=device)

    def passes(model: torch.nn.Module) -> list[torch.Tensor]:
        out = model(x)
        return [out, *torch.autograd.grad(out, [x, *map(model.get_parameter, ("0.weight", "1.weight"))], grad)]

    # Transformer Engine multiplies float32 matrices in TF32.
    torch.testing.assert_close(passes(ours), passes(plain), rtol=2e-2, atol=2e-2)


if __name__ == "__main__":
    main(sys.argv[1])
