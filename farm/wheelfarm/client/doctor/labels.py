"""What a wheel's local version says it was built for, in the spellings that publishers use."""

import re
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

_TORCH = re.compile(r"torch\.?([12])\.([0-9]+)(?:\.([0-9]+))?|(?<![a-z])pt([12])([0-9]{1,2})(?![0-9])")
_CUDA = re.compile(r"cu(?:da)?\.?(1[0-9])")
_STRING_ABI = re.compile(r"cxx11abi(true|false)")
_PATCH_RELEASES = range(10)


@dataclass(frozen=True)
class Label:
    torch: tuple[int, ...]
    """`(2, 8)` or `(2, 8, 0)`. Empty if it names none."""
    cuda_major: int | None
    cxx11_abi: bool | None

    @classmethod
    def of(cls, version: Version | None) -> "Label":
        """Read the likes of `+cu12torch2.8cxx11abiTRUE`, `+cu128torch2.8.0.a100` and `+pt28cu128`."""
        local = (version and version.local) or ""
        torch, cuda, abi = (pattern.search(local) for pattern in (_TORCH, _CUDA, _STRING_ABI))
        release = tuple(int(number) for number in torch.groups() if number) if torch else ()
        return cls(release, int(cuda[1]) if cuda else None, abi[1] == "true" if abi else None)

    @property
    def torch_text(self) -> str:
        return ".".join(map(str, self.torch))

    def fits(self, torch: Version) -> bool:
        return torch.release[: len(self.torch)] == self.torch

    def fits_one_of(self, allowed: SpecifierSet) -> bool:
        releases = [self.torch_text] if len(self.torch) > 2 else [f"{self.torch_text}.{n}" for n in _PATCH_RELEASES]
        return not self.torch or any(allowed.contains(release) for release in releases)
