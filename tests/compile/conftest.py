"""A workbench: shell commands run in a real build room, with the real driver behind nvcc and g++."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from support.farm import CANARY, Farm, write_files
from wheelfarm.archs import Arch
from wheelfarm.builder.compiling import build_variables, open_workshop
from wheelfarm.builder.engines import start_engine
from wheelfarm.builder.settings import Settings
from wheelfarm.compile.tally import Tally
from wheelfarm.job import Job
from wheelfarm.toolchain.environments import provide


@dataclass
class Ran:
    status: int
    output: str
    files: dict
    tally: Tally

    @property
    def compiled(self):
        return sorted(str(step.label) for step in self.tally.steps if not step.reused)


@dataclass
class Bench:
    job: Job
    settings: Settings

    def run(self, script, files, *, archs="sm_80", reuse=False, status=0, settings=None, **job_fields):
        job = replace(self.job, archs=tuple(map(Arch.parse, archs.split())), **job_fields)
        environment = provide(self.settings.cache, job.interpreter, job.torch, job.build_requirements)
        with (
            start_engine(replace(self.settings, **(settings or {})), print) as engine,
            open_workshop(
                job, lambda src: write_files(src, files), environment, engine, reuse_across_torch=reuse
            ) as shop,
            tempfile.TemporaryFile() as log,
        ):
            room = shop.room
            env = build_variables(job, room.root)
            done = room.run(["/bin/sh", "-ec", script], env=env, cwd=room.root / "src", stdout=log, stderr=log)
            log.seek(0)
            made = {path.name: path.read_bytes() for path in Path(room.host, "src").iterdir() if path.is_file()}
            ran = Ran(done.status, log.read().decode(), made, shop.tally)
        assert ran.status == status, ran.output
        return ran


@pytest.fixture(scope="session")
def canary_job(tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("job")
    return Farm(folder, cache, folder).write_matrix({"wheelfarm-canary": {"path": CANARY}}).plan().jobs[0]


@pytest.fixture
def bench(canary_job, cache, tmp_path):
    return Bench(canary_job, Settings(cache, str(tmp_path / "compile cache")))
