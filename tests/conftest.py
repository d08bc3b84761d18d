"""Fixtures that all tests share."""

import os
from pathlib import Path

import pytest

from support.s3 import location, s3_location, s3_server  # noqa: F401 - fixtures
from wheelfarm.files import default_cache_dir


@pytest.fixture(scope="session")
def cache():
    """Toolchains and downloads, kept between test runs."""
    return Path(os.environ.get("WHEELFARM_CACHE") or default_cache_dir()).resolve()
