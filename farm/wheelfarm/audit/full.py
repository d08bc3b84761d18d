"""The whole audit: the static checks, then the wheel loaded in a clean environment."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wheelfarm.audit import facts, loading
from wheelfarm.audit.expected import Expected
from wheelfarm.audit.facts import TorchFacts
from wheelfarm.audit.report import Check, Report, unchecked
from wheelfarm.audit.static import examine
from wheelfarm.errors import WheelfarmError
from wheelfarm.files import write_atomically
from wheelfarm.job import Job
from wheelfarm.toolchain.environments import Environment


def audit_job(wheel: Path, job: Job, environment: Environment) -> Report:
    """Audit a job's finished wheel. `environment` holds its torch and its run-time requirements."""
    archs = job.archs if job.recipe.has_device_code else ()
    return audit(wheel, Expected(torch_facts(environment), archs, job.recipe, built_here=True), environment)


def audit(wheel: Path, expected: Expected, environment: Environment) -> Report:
    report, subject = examine(wheel, expected, wheel.name)
    if subject is None:
        findings = [unchecked("The wheel cannot be read.", "Download or build the wheel again.")]
    else:
        findings = list(loading.find(wheel, subject, expected.recipe, environment))
    load = Check("load", "its libraries load and its packages import", tuple(findings))
    return replace(report, checks=(*report.checks, load))


def torch_facts(environment: Environment) -> TorchFacts:
    """The facts about the torch of an environment from `provide`, read once and then kept in the cache."""
    kept = environment.cache / "torch-facts" / f"{environment.site.name}.v{facts.FORMAT}.json.gz"
    with suppress(OSError, WheelfarmError):
        return TorchFacts.from_bytes(kept.read_bytes())
    found = TorchFacts.read(environment.site)
    write_atomically(kept, found.to_bytes())
    return found
