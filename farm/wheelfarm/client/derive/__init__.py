"""A matrix from a project's own requirements."""

from wheelfarm.client.derive.matrix_text import matrix_text
from wheelfarm.client.derive.stacks import Derived, derive
from wheelfarm.client.derive.wishes import Wishes

__all__ = ["Derived", "Wishes", "derive", "matrix_text"]
