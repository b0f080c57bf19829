"""What the replay needs of an application."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from applications.database import Database
from applications.workload import Draw, HttpWrite, Read
from harness.lab import BENCHES, Lab, require
from harness.origins import Origin
from harness.process import Process

INSTALLED = Path(os.environ["INSTALLED"])
REPORTERS = BENCHES.parent / "reporters"


class Instance(Origin):
    """One running copy of an application. All copies share the database."""

    process: Process
    access_log: Path

    def fetches(self) -> int:
        return self.access_log.read_bytes().count(b"GET /")


class Application(ABC):
    """Making one installs it in a new database, with its seed data."""

    database: Database

    def __init__(self, lab: Lab) -> None:
        self.lab = lab

    @abstractmethod
    def start(self, environment: Mapping[str, str]) -> Instance: ...

    @abstractmethod
    def credentials(self, user: int, path: str) -> dict[str, str]: ...

    @abstractmethod
    def read(self, draw: Draw) -> Read: ...

    @abstractmethod
    def http_write(self, draw: Draw) -> HttpWrite: ...

    @abstractmethod
    def sql_write(self, draw: Draw) -> str: ...

    def run_to_end(self, command: Sequence[str], environment: Mapping[str, str]) -> str:
        """Returns the last line that the command prints."""
        process = self.lab.spawn(command, self.lab.directory("setup"), True, environment)
        require(process.wait(600) == 0, f"{' '.join(command)} failed")
        return process.output().strip().rpartition("\n")[2]
