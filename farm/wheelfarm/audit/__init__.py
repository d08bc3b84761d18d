"""Checking that a wheel fits a torch build.

The names here are the static audit, which needs no toolchain and no torch. `wheelfarm.audit.full` also loads the wheel.
"""

from wheelfarm.audit.expected import Expected
from wheelfarm.audit.facts import TorchFacts
from wheelfarm.audit.report import Check, Finding, Outcome, Report
from wheelfarm.audit.static import audit_static

__all__ = ["Check", "Expected", "Finding", "Outcome", "Report", "TorchFacts", "audit_static"]
