"""causal-conv1d: the depthwise convolution of Mamba models."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from wheelfarm.recipe import Recipe, Target


class CausalConv1d(Recipe):
    modules = ("causal_conv1d_cuda",)
    imports = ("causal_conv1d",)
    reuse_across_torch = True
    lean_torch_headers = True
    check = Path(__file__).with_name("check.py")

    def limits(self, target: Target) -> Iterator[str]:
        if any(arch.number == 103 for arch in target.archs):
            yield "its sm_103 code is reported to give wrong numbers; use sm_100, which runs on the same GPUs"

    def environment(self, target: Target) -> Mapping[str, str]:
        return {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}
