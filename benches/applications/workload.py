"""Seeded choices, and the reads and writes that applications make of them."""

import json
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from harness.client import Answer, Client

HOST = "app.test"
USERS = 8
LOGGED_IN_SHARE = 0.3

T = TypeVar("T")


@dataclass(frozen=True)
class Read:
    kind: str
    path: str
    user: int | None


@dataclass(frozen=True)
class HttpWrite:
    method: str
    path: str
    user: int
    body: object
    headers: Mapping[str, str] = field(default_factory=dict)


class Draw(random.Random):
    serial = 0
    most = 1_000_000
    """Lowered, it makes reads and writes meet on a few rows."""

    def zipf(self, count: int) -> int:
        """From 1 to `count`, each with a weight of 1 / rank."""
        ranks = range(1, min(count, self.most) + 1)
        return self.choices(ranks, [1 / rank for rank in ranks])[0]

    def weighted(self, options: Mapping[str, tuple[int, T]]) -> tuple[str, T]:
        [name] = self.choices(list(options), [weight for weight, _ in options.values()])
        return name, options[name][1]

    def read(self, paths: Mapping[str, tuple[int, str]]) -> Read:
        """`paths` has a weight and a path for each kind of read."""
        user = self.zipf(USERS) if self.random() < LOGGED_IN_SHARE else None
        return Read(*self.weighted(paths), user)

    def text(self) -> str:
        """Never the same twice, so that every write changes something."""
        self.serial += 1
        return f"Text {self.serial} {self.getrandbits(24):x}"


def send(
    port: int, method: str, path: str, credentials: Mapping[str, str], body: object = None
) -> Answer:
    headers = {"Host": HOST, **credentials}
    if body is not None:
        headers["Content-Type"] = "application/json"
    client = Client(port)
    try:
        return client.send(
            method, path, None if body is None else json.dumps(body).encode(), headers
        )
    finally:
        client.close()
