"""The two origins: nginx where speed matters, and a scripted one for slow, hung and huge."""

import itertools
import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from harness import bodies
from harness.client import get_text
from harness.lab import LOOPBACK, Lab, configuration, free_port, wait_for_listener


class Origin:
    def __init__(self) -> None:
        self.port = free_port()
        self.address = f"{LOOPBACK}:{self.port}"


class FastOrigin(Origin):
    """See conf/origin.conf for its paths. Those below /learned/ have the `report`."""

    def __init__(self, lab: Lab, report: str = "") -> None:
        super().__init__()
        self._directory = directory = lab.directory("origin")
        self._looks = 0
        (directory / "lists").mkdir()
        (directory / "large.json").write_bytes(bodies.LARGE)
        small = bodies.SMALL.decode()
        text = configuration("origin.conf", port=self.port, small_body=small, report=report)
        (directory / "nginx.conf").write_text(text)
        command = ["nginx", "-e", "stderr", "-p", str(directory), "-c", "nginx.conf"]
        wait_for_listener(lab.spawn(command, directory), self.port)

    def requests(self) -> int:
        self._looks += 1
        _accepted, _handled, requests = get_text(self.port, "/status").splitlines()[2].split()
        return int(requests) - self._looks

    def junk_requests(self) -> int:
        """Those for /junk/ and for shops that don't exist."""
        return (self._directory / "junk.log").stat().st_size

    def publish_ids(self, name: str, ids: Iterable[object]) -> str:
        """Serves the ids, one a line, at the path that it returns."""
        lines = map(str, ids)
        with (self._directory / "lists" / name).open("w") as file:
            while batch := "\n".join(itertools.islice(lines, 100_000)):
                file.write(batch + "\n")
        return f"/lists/{name}"


@dataclass(frozen=True)
class Tally:
    requests: int
    most_at_once: int
    busiest_second: int


class ScriptedOrigin(Origin):
    """See scripted_origin.py for its paths."""

    def __init__(self, lab: Lab, cache_control: str = "max-age=3600") -> None:
        super().__init__()
        command = [sys.executable, "-m", "harness.scripted_origin", str(self.port), cache_control]
        wait_for_listener(lab.spawn(command, lab.directory("origin")), self.port)

    def delay(self, milliseconds: int) -> None:
        get_text(self.port, f"/control/delay/{milliseconds}")

    def take_tally(self) -> Tally:
        """What it has seen since the last call."""
        return Tally(**json.loads(get_text(self.port, "/control/tally")))
