"""A child process on one core, and what it costs."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

MIB = 1 << 20


class Process:
    def __init__(
        self, command: Sequence[str], core: int, log: Path, environment: Mapping[str, str]
    ) -> None:
        self.log = log
        # The parent-death signal ends it even if the harness is killed outright.
        wrapper = ["setpriv", "--pdeathsig", "TERM", "taskset", "--cpu-list", str(core)]
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                [*wrapper, *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                env={**os.environ, **environment},
                start_new_session=True,
            )
        self.pid = self._child.pid

    def running(self) -> bool:
        return self._child.poll() is None

    def wait(self, seconds: float) -> int:
        return self._child.wait(seconds)

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def kill(self) -> None:
        if self.running():
            for pid in self._family():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._child.wait()

    def cpu_seconds(self) -> float:
        """User and system time of every thread, its children's included."""
        # This is the id that clock_getcpuclockid(3) gives. /proc counts only in ticks.
        return sum(time.clock_gettime((~pid << 3) | 2) for pid in self._family())

    def proportional_bytes(self) -> int:
        """PSS with its children's, so that a page that they share counts once."""
        return sum(_size(pid, "smaps_rollup", "Pss") for pid in self._family())

    def resident_bytes(self) -> int:
        return _size(self.pid, "smaps_rollup", "Rss")

    def peak_resident_bytes(self) -> int:
        return _size(self.pid, "status", "VmHWM")

    def _family(self) -> list[int]:
        children: dict[int, list[int]] = {}
        for stat in Path("/proc").iterdir():
            if stat.name.isdigit():
                with suppress(OSError):
                    parent = (stat / "stat").read_bytes().rpartition(b")")[2].split()[1]
                    children.setdefault(int(parent), []).append(int(stat.name))
        family = [self.pid]
        for pid in family:
            family.extend(children.get(pid, []))
        return family


def _size(pid: int, file: str, field: str) -> int:
    text = Path(f"/proc/{pid}/{file}").read_text()
    return sum(int(kib) for kib in re.findall(rf"^{field}:\s+(\d+) kB", text, re.M)) * 1024
