"""The whole audit: the static checks, then the wheel loaded in a clean environment."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wheelfarm.audit import loading
from wheelfarm.audit.expected import Expected
from wheelfarm.audit.facts import FORMAT, TorchFacts
from wheelfarm.audit.linking import other_major
from wheelfarm.audit.report import Check, Finding, Report
from wheelfarm.audit.static import examine
from wheelfarm.errors import WheelfarmError
from wheelfarm.files import write_atomically
from wheelfarm.job import Job
from wheelfarm.toolchain import conda
from wheelfarm.toolchain.environments import Environment


def audit_job(wheel: Path, job: Job, environment: Environment) -> Report:
    """Audit a job's finished wheel. `environment` holds its torch and its run-time requirements."""
    archs = job.archs if job.recipe.has_device_code else ()
    expected = Expected(torch_facts(environment), archs, job.recipe, built_here=True)
    return audit(wheel, expected, environment, lambda: conda.install(job.toolchain, environment.cache))


def audit(
    wheel: Path,
    expected: Expected,
    environment: Environment,
    toolchain: Callable[[], Path],
    setup: Iterable[Finding] = (),
) -> Report:
    """`toolchain` supplies the stub of the driver on demand. `setup` holds what went wrong in making `environment`."""
    report, subject = examine(wheel, expected, wheel.name)
    if subject is None:
        return report
    findings = (*setup, *loading.find(wheel, subject, expected.recipe, environment, toolchain))
    load = Check("load", "its libraries load and its packages import", findings)
    return replace(report, checks=(*report.checks, load))


def torch_facts(environment: Environment) -> TorchFacts:
    """A CUDA library that a requirement adds counts as torch's, unless it is of another major than torch's own."""
    facts = _kept_facts(environment.site)[0]
    if environment.torch_site is None:
        return facts
    alone = _kept_facts(environment.torch_site)[0]
    return replace(facts, libraries=frozenset(name for name in facts.libraries if not other_major(name, alone)))


def torch_facts_bytes(environment: Environment) -> bytes:
    """The facts as the store keeps them. They serve every wheel of a channel, so they are of torch alone."""
    return _kept_facts(environment.torch_site or environment.site)[1]


def _kept_facts(site: Path) -> tuple[TorchFacts, bytes]:
    """The facts about the torch in `site` are read once, and then kept beside it."""
    kept = site.with_name(f"{site.name}.facts{FORMAT}.json.gz")
    with suppress(OSError, WheelfarmError):
        data = kept.read_bytes()
        return TorchFacts.from_bytes(data), data
    found = TorchFacts.read(site)
    write_atomically(kept, data := found.to_bytes())
    return found, data
