"""What an examination finds."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    """From the worst to the best."""

    FAULT = "fault"
    WARNING = "warning"
    UNCHECKED = "unchecked"
    OK = "ok"


@dataclass(frozen=True)
class Fix:
    advice: str
    command: str | None = None
    """For a shell. None where somebody else has to act first."""


@dataclass(frozen=True)
class Finding:
    code: str
    """Its kind, which scripts may rely on."""
    cause: str
    fix: Fix
    level: Level = Level.FAULT


@dataclass(frozen=True)
class Verdict:
    """The findings about a package, the driver or a project's file."""

    subject: str
    findings: tuple[Finding, ...]
    version: str | None = None
    summary: str = ""
    """What was seen to work."""

    @property
    def level(self) -> Level:
        found = {finding.level for finding in self.findings}
        return next((level for level in Level if level in found), Level.OK)
