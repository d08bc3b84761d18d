"""What other people publish: package indexes, torch releases and the files on them.

requests and pypi-simple are imported at the first request, so that a run with nothing to fetch starts quickly.
"""

from wheelfarm.upstream.downloads import fetch_sdist, fetch_wheel
from wheelfarm.upstream.errors import ImpossibleError, UnreachableError
from wheelfarm.upstream.index import Index
from wheelfarm.upstream.settings import default_index, uv_environment
from wheelfarm.upstream.torch_releases import DEFAULT_TORCH_INDEX, TorchReleases, resolve_torch, torch_index_url

__all__ = [
    "DEFAULT_TORCH_INDEX",
    "ImpossibleError",
    "Index",
    "TorchReleases",
    "UnreachableError",
    "default_index",
    "fetch_sdist",
    "fetch_wheel",
    "resolve_torch",
    "torch_index_url",
    "uv_environment",
]
