"""Choosing versions of a project's requirements that can be installed together, farm packages included.

uv does the choosing, from wheels alone. Whatever it could only read by building is shown to it as a wheel of metadata,
so no extension's setup.py is run.
"""

from wheelfarm.client.resolution.model import ConflictError, Gap, Offer, Release, Request, Resolution, WheelFile
from wheelfarm.client.resolution.solver import resolve

__all__ = ["ConflictError", "Gap", "Offer", "Release", "Request", "Resolution", "WheelFile", "resolve"]
