"""Owns the processes, files and ports of one row, and removes them when it ends."""

import itertools
import re
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from harness.process import Process

BENCHES = Path(__file__).resolve().parent.parent
LOOPBACK = "127.0.0.1"

T = TypeVar("T")
Transport = Literal["http1", "http2", "tls"]
"""How clients speak to a proxy. HTTP/2 is without TLS, and TLS carries HTTP/1.1."""


class InvalidRun(Exception):
    """The row did not measure what it claims to, so it has no figures."""


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise InvalidRun(otherwise)


@dataclass(frozen=True)
class Settings:
    binary: Path
    rounds: int
    seconds: int
    smoke: bool
    proxy_core: int
    load_core: int

    @property
    def few_rounds(self) -> int:
        """For comparisons that are not close."""
        return min(self.rounds, 3)

    def sized(self, full: int) -> int:
        return full // 10 if self.smoke else full


class Lab(ExitStack):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.processes: list[Process] = []
        self._serial = itertools.count(1)

    def serial(self) -> int:
        return next(self._serial)

    def directory(self, name: str, in_memory: bool = False) -> Path:
        parent = "/dev/shm" if in_memory else None
        temporary = tempfile.TemporaryDirectory(prefix=f"seawall-bench-{name}-", dir=parent)
        path = Path(self.enter_context(temporary))
        path.chmod(0o755)  # Started by root, nginx's workers run as nobody.
        return path

    def spawn(
        self,
        command: Sequence[str],
        directory: Path,
        under_test: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> Process:
        """Starts a process: one under test on the proxy's core, any other on the load's."""
        core = self.settings.proxy_core if under_test else self.settings.load_core
        log = directory / f"{Path(command[0]).name}.log"
        process = Process(command, core, log, environment or {})
        self.callback(process.kill)
        self.processes.append(process)
        return process

    def print_last_output(self) -> None:
        for process in self.processes:
            for line in process.output().splitlines()[-8:] if process.log.stem != "wrk" else []:
                print(f"{process.log.stem}: {line}", file=sys.stderr)


def configuration(name: str, **values: object) -> str:
    """A file of `conf`, with each @name@ filled in."""
    template = (BENCHES / "conf" / name).read_text()
    return re.sub(r"@(\w+)@", lambda match: str(values[match[1]]), template)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(
    what: str, probe: Callable[[], T | None], seconds: float = 30, pause: float = 0.002
) -> T:
    """Polls until the probe returns something true."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        require(time.monotonic() < deadline, f"waited {seconds:g} s for {what}")
        time.sleep(pause)
    return found


def wait_for_listener(process: Process, port: int, seconds: float = 30) -> None:
    def listening() -> bool:
        require(process.running(), f"{process.log.stem} exited")
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    wait_for(f"{process.log.stem} to listen", listening, seconds, pause=0.01)
