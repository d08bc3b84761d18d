"""The driver of a build in a container: it rewrites and schedules each compile, which then runs in the container."""

import hashlib
import socket
from pathlib import Path

from wheelfarm.compile import flags
from wheelfarm.compile.driver import Driver
from wheelfarm.compile.label import Label
from wheelfarm.compile.step import TOOLCHAIN
from wheelfarm.files import write_atomically
from wheelfarm.toolchain.sandbox import ROOT


class ContainerDriver(Driver):
    def _compile(self, connection: socket.socket, unit: flags.Unit, cwd: Path, env: dict[str, str]) -> bool:
        shop = self._shop
        file = shop.within_project(cwd / unit.source)
        stand_in = shop.job.recipe.stand_in(shop.job.target, file)
        argv = self._command(unit) if stand_in is None else self._command_for_stand_in(unit, stand_in)
        heaviest = "cicc" if unit.language == "cuda" and stand_in is None else "host"
        cost = shop.engine.history.cost(Label(shop.job.package, str(file), heaviest))
        self._count(asked=1)
        shop.tally.uncached.append(str(file))
        try:
            self._hand_over(connection, [*argv, "-o", unit.output], cost)
        finally:
            self._count(done=1)
        return True

    def _command(self, unit: flags.Unit) -> list[str]:
        options = flags.words(unit.options)
        if unit.language == "cuda":
            return [str(TOOLCHAIN / "bin" / "nvcc"), "-ccbin", str(self._shop.gcc("c++")), *options, unit.source]
        return [str(self._shop.gcc(unit.language)), *options, "-c", "-x", unit.language, unit.source]

    def _command_for_stand_in(self, unit: flags.Unit, text: str) -> list[str]:
        """Compile `text` as C++, with the include paths and macros of the file that it replaces."""
        name = Path("generated", f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.cpp")
        write_atomically(self._shop.room.mounts["cuda"] / name, text.encode())
        options = flags.words(filter(flags.only_preprocesses, unit.options))
        return [str(self._shop.gcc("c++")), *options, "-fPIC", "-c", str(ROOT / "cuda" / name)]
