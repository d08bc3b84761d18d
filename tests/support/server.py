"""Running a real `wheelfarm serve` on loopback.

with serving(store, "--upstream", other_index) as server:
    run(BIN / "uv", "add", "demo", "--index", server.index(CHANNEL))
"""

import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.cli import BIN
from wheelfarm_index.views import MAX_AGE


@dataclass
class Server:
    url: str
    """It ends in a slash."""
    process: subprocess.Popen
    log_file: Path

    def index(self, channel, view="simple", token=None):
        """The URL of a channel's `simple`, `all`, `flat` or `upload`, with the token in it if one is given."""
        root = self.url.replace("://", f"://__token__:{token}@") if token else self.url
        return f"{root}{channel}/{view}/"

    @property
    def log(self):
        return self.log_file.read_text()

    def catch_up(self):
        """Wait until the server is sure to see what was just written to the store."""
        time.sleep(MAX_AGE)

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()


@contextmanager
def serving(store, *options, port=0, env=None, program=BIN / "wheelfarm"):
    """Serve a store, given as a location or a `Store`. `options` are further arguments of `wheelfarm serve`."""
    argv = [program, "serve", "--store", getattr(store, "location", store), "--port", port, *options]
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    with (
        tempfile.NamedTemporaryFile(prefix="wheelfarm-serve-", suffix=".log") as log,
        subprocess.Popen(
            list(map(str, argv)), stdout=subprocess.PIPE, stderr=log, env=environment, text=True
        ) as process,
    ):
        server = Server("", process, Path(log.name))
        try:
            first_line = process.stdout.readline()
            assert first_line.startswith("Serving "), server.log
            server.url = first_line.split()[-1]
            yield server
        finally:
            server.stop()
