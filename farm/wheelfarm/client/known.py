"""What the client knows of particular packages, beyond their recipes and their metadata."""

from collections.abc import Iterator, Set

# A package and one of its extras -> the extension that the extra installs, and whether it has the package's version.
_BROUGHT_BY_EXTRA = {
    ("transformer-engine", "pytorch"): ("transformer-engine-torch", True),
    ("mamba-ssm", "causal-conv1d"): ("causal-conv1d", False),
}

TRANSFORMER_ENGINE = "transformer-engine"
TRANSFORMER_ENGINE_BINDING = "transformer-engine-torch"
TRANSFORMER_ENGINE_CORES = {"transformer-engine-cu12": 12, "transformer-engine-cu13": 13}
"""Its core library's distributions, with their CUDA major."""
FLASH_ATTN = "flash-attn"

TORCH_FAMILY = ("torch", "torchaudio", "torchvision")
"""Published anew for each build of torch, and usable only with that build."""
CUDA_LIBRARY_PREFIXES = ("nvidia-", "cuda-")
"""How the names of the packages start whose versions differ between builds of one torch."""
ONLY_IN_GIT = {"flash-attn-3": {"git": "https://github.com/Dao-AILab/flash-attention", "subdirectory": "hopper"}}
"""Extensions whose source is on no index, each with the start of its matrix entry."""


def brought_by(package: str, extras: Set[str]) -> Iterator[tuple[str, bool]]:
    """Each extension that `package[extras]` installs, and whether it has the package's own version."""
    return (brought for (name, extra), brought in _BROUGHT_BY_EXTRA.items() if name == package and extra in extras)
