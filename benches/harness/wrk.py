"""Load from wrk."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from harness.lab import BENCHES, LOOPBACK, Lab, Transport, require

LONGEST_REPLAY_SECONDS = 120


@dataclass(frozen=True)
class Load:
    """Either `paths`, requested in order, or random ten-digit ids after `random_prefix`."""

    paths: Sequence[str] = ()
    random_prefix: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    connections: int = 64
    method: str = "GET"
    """For `paths`, as are `body` and `callers`."""
    body: bytes | None = None
    callers: Sequence[Mapping[str, str]] = ({},)
    """More headers. The paths take these sets in turn."""
    transport: Transport = "http1"

    def requests(self) -> Iterator[tuple[str, Mapping[str, str]]]:
        for path, caller in zip(self.paths, itertools.cycle(self.callers)):
            yield path, {**self.headers, **caller}

    def on_wire(self, port: int) -> Iterator[bytes]:
        for path, headers in self.requests():
            length = {} if self.body is None else {"Content-Length": len(self.body)}
            lines = {"Host": f"{LOOPBACK}:{port}", **headers, **length}
            head = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
            yield f"{self.method} {path} HTTP/1.1\r\n{head}\r\n".encode() + (self.body or b"")


@dataclass(frozen=True)
class Totals:
    requests: int
    seconds: float
    bad_status: int
    """Answers with a status of 400 or more."""
    broken: int
    """Socket errors and time-outs."""
    p99_ms: float
    slowest_ms: float

    @property
    def failed(self) -> int:
        return self.bad_status + self.broken

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


class Wrk:
    """A run in the background."""

    def __init__(self, lab: Lab, port: int, load: Load, seconds: int, quota: int = 0) -> None:
        self._seconds = seconds
        directory = lab.directory("wrk")
        if load.random_prefix:
            script, arguments = "random.lua", [load.random_prefix, str(lab.serial())]
        else:
            (directory / "requests").write_bytes(b"\0".join(load.on_wire(port)))
            script, arguments = "requests.lua", ["requests", str(quota)]
        command = ["wrk", "-t1", f"-c{load.connections}", f"-d{seconds}s", "--timeout=10s"]
        for name, value in load.headers.items():
            command += ["-H", f"{name}: {value}"]
        scripts, scheme = BENCHES / "wrk", "https" if load.transport == "tls" else "http"
        command += ["-s", str(scripts / script), f"{scheme}://{LOOPBACK}:{port}", "--", *arguments]
        self._process = lab.spawn(command, directory, environment={"LUA_PATH": f"{scripts}/?.lua"})

    def totals(self) -> Totals:
        require(self._process.wait(self._seconds + 30) == 0, "wrk failed")
        report = json.loads(self._process.output().splitlines()[-1])
        require(report["requests"] > 0, "wrk got no answer")
        return Totals(
            requests=report["requests"],
            seconds=report["duration"] / 1e6,
            bad_status=report["bad_status"],
            broken=report["broken"],
            p99_ms=report["p99"] / 1e3,
            slowest_ms=report["slowest"] / 1e3,
        )


def run(lab: Lab, port: int, load: Load, seconds: int) -> Totals:
    return Wrk(lab, port, load, seconds).totals()


def replay(lab: Lab, port: int, load: Load) -> Totals:
    """Requests each of the load's paths once. Every request must succeed."""
    # A connection asks for its next request when its last one is answered.
    quota = len(load.paths) + load.connections + 1
    totals = Wrk(lab, port, load, LONGEST_REPLAY_SECONDS, quota).totals()
    require(totals.failed == 0, f"{totals.failed} of {totals.requests} requests failed")
    require(totals.requests >= len(load.paths), f"only {totals.requests} requests were answered")
    return totals


def numbered(prefix: str, count: int, first: int = 1) -> list[str]:
    return [f"{prefix}{n}" for n in range(first, first + count)]
