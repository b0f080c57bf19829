"""Requests at a steady rate in the background, each of them timed."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPException

from harness.client import Answer, Client
from harness.lab import require

CONNECTIONS = 30

Call = Callable[[Client, int], Answer]
"""Sends the nth request."""


@dataclass
class Timings:
    milliseconds: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    seconds: float = 0

    def require_steady(self, rate: int) -> None:
        require(not self.failures, f"paced requests failed: {self.failures[:3]}")
        reached = len(self.milliseconds) / self.seconds
        require(reached >= 0.95 * rate, f"sent {reached:.0f} requests a second, not {rate}")


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


@contextmanager
def paced(ports: Sequence[int], rate: int, call: Call) -> Iterator[Timings]:
    """Spreads `rate` calls a second over the ports, for as long as the block runs."""
    timings = Timings()
    stop = threading.Event()

    def keep_pace(client: Client, first: int) -> None:
        for n in itertools.count(first, CONNECTIONS):
            if stop.wait(start + n / rate - time.perf_counter()):
                return
            sent = time.perf_counter()
            try:
                status = call(client, n).status
            except (OSError, HTTPException) as error:
                timings.failures.append(repr(error))
                return
            timings.milliseconds.append((time.perf_counter() - sent) * 1000)
            if status != 200:
                timings.failures.append(f"status {status}")

    with ExitStack() as stack:
        clients = [
            stack.enter_context(closing(Client(ports[n % len(ports)]))) for n in range(CONNECTIONS)
        ]
        start = time.perf_counter()
        for first, client in enumerate(clients):
            thread = threading.Thread(target=keep_pace, args=(client, first))
            thread.start()
            stack.callback(thread.join)
        stack.callback(stop.set)
        yield timings
        timings.seconds = time.perf_counter() - start


def write_other_keys(client: Client, n: int) -> Answer:
    """Updates items that no row reads."""
    return client.send("PUT", f"/items/{1_000_000 + n}", b'{"name":"new"}')


@contextmanager
def steady_writes(port: int, rate: int) -> Iterator[None]:
    with paced([port], rate, write_other_keys) as timings:
        yield
    timings.require_steady(rate)
