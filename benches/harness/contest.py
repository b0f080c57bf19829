"""Alternating rounds of load on several proxies, each round checked, reduced to medians."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from statistics import median
from typing import Literal

from harness import bodies, h2load, wrk
from harness.client import Client
from harness.lab import Lab, require
from harness.origins import FastOrigin
from harness.process import MIB
from harness.proxy import Proxy
from harness.row import Figures, Result, Target, at_least
from harness.seawall import Seawall

RATE = "Requests/s"
CPU = "CPU µs/request"
P99 = "p99 ms"
BUSY = "Core busy %"
MEMORY = "Memory MiB"
REDIS = "Redis commands/request"

Outcome = Literal["l1_hit", "l2_hit", "miss", "bypass", "refused"]

LEAST_SHARE = 0.99
SATURATED_PERCENT = 90
CHECKED_PATHS = 1000


@dataclass(frozen=True)
class Entrant:
    proxy: Proxy
    load: wrk.Load
    outcome: Outcome = "l1_hit"
    """What 99% of the answers must be. For a peer, only the origin's count can tell."""
    label: str = ""
    status: int = 200
    body: bytes = bodies.SMALL
    meanwhile: Callable[[], AbstractContextManager[None]] = nullcontext
    verified: float = 0
    """The share of its hits that Seawall is set to fetch again."""

    @property
    def name(self) -> str:
        return self.label or self.proxy.name

    @property
    def needs_h2load(self) -> bool:
        return self.load.transport == "http2" or self.status == 304


@dataclass(frozen=True)
class Standings:
    rounds: dict[str, list[Figures]]

    def __getitem__(self, name: str) -> Figures:
        rounds = self.rounds[name]
        return {column: median(figures[column] for figures in rounds) for column in rounds[0]}

    def speed_target(self, name: str, rival: str, factor: float) -> Target:
        """Compares rates, unless the load's core held either side back."""
        ours, theirs = self[name], self[rival]
        what = f"{name} against {rival}"
        if min(ours[BUSY], theirs[BUSY]) >= SATURATED_PERCENT:
            return at_least(f"{what}, by requests a second", ours[RATE] / theirs[RATE], factor, "×")
        return at_least(f"{what}, by CPU a request", theirs[CPU] / ours[CPU], factor, "×")

    def lead_target(self, factor: float) -> Target:
        """The fastest peer's CPU a request over Seawall's."""
        peer = min(set(self.rounds) - {"Seawall"}, key=lambda name: self[name][CPU])
        lead = self[peer][CPU] / self["Seawall"][CPU]
        return at_least(f"{peer}'s CPU a request over Seawall's", lead, factor, "×")

    def result(self, *targets: Target) -> Result:
        table = {name: self[name] for name in self.rounds}
        for figures in table.values():
            figures.pop(REDIS, None)
        return Result(table, list(targets), rounds=self.rounds)


def contest(lab: Lab, origin: FastOrigin, entrants: Sequence[Entrant], rounds: int) -> Standings:
    played: dict[str, list[Figures]] = {entrant.name: [] for entrant in entrants}
    for entrant in entrants:
        _warm(lab, entrant)
    for turn in range(rounds):
        for entrant in reversed(entrants) if turn % 2 else entrants:
            played[entrant.name].append(_play(lab, origin, entrant))
    for entrant in entrants:
        _check_answers(entrant)
    return Standings(played)


def _warm(lab: Lab, entrant: Entrant) -> None:
    _check_answers(entrant)
    if entrant.load.transport == "http2":  # HAProxy has other keys for it.
        h2load.run(lab, entrant.proxy.port, entrant.load, 1)
    elif len(entrant.load.paths) > CHECKED_PATHS:
        wrk.replay(lab, entrant.proxy.port, entrant.load)


def _check_answers(entrant: Entrant) -> None:
    """wrk reads no bodies, and lets any status under 400 pass."""
    load = entrant.load
    with closing(Client(entrant.proxy.port, load.transport == "tls")) as client:
        for path, headers in itertools.islice(load.requests(), CHECKED_PATHS):
            answer = client.send(load.method, path, load.body, headers)
            if answer.status == 200 != entrant.status:  # A miss may ignore the condition.
                answer = client.send(load.method, path, load.body, headers)
            is_right = answer.status == entrant.status
            require(is_right, f"{entrant.name} gave {answer.status} for {path}")
            intact = answer.body == entrant.body or "Content-Encoding" in answer.headers
            require(intact, f"{entrant.name} gave a wrong body for {path}")


def _play(lab: Lab, origin: FastOrigin, entrant: Entrant) -> Figures:
    proxy = entrant.proxy
    before = _counts(origin, proxy)
    with entrant.meanwhile():
        cpu_before = proxy.process.cpu_seconds()
        run = h2load.run if entrant.needs_h2load else wrk.run
        totals = run(lab, proxy.port, entrant.load, lab.settings.seconds)
        cpu = proxy.process.cpu_seconds() - cpu_before
    counts = _counts(origin, proxy) - before
    _check_round(entrant, totals, counts)
    figures = {
        RATE: totals.rate,
        CPU: cpu / totals.requests * 1e6,
        P99: totals.p99_ms,
        BUSY: cpu / totals.seconds * 100,
        MEMORY: proxy.memory_bytes() / MIB,
    }
    if entrant.needs_h2load:
        del figures[P99]
    if isinstance(proxy, Seawall):
        figures[REDIS] = counts["redis"] / totals.requests
    return figures


def _counts(origin: FastOrigin, proxy: Proxy) -> Counter[str]:
    counts = Counter(origin=origin.requests())
    if isinstance(proxy, Seawall):
        counts += proxy.outcomes()
        counts["redis"] = proxy.redis.commands() if proxy.redis else 0
    return counts


def _check_round(entrant: Entrant, totals: wrk.Totals, counts: Counter[str]) -> None:
    name, outcome = entrant.name, entrant.outcome
    wrong = totals.requests - totals.bad_status if outcome == "refused" else totals.bad_status
    require(wrong == 0, f"{name} gave {wrong} answers with a wrong status")
    require(totals.broken == 0, f"{name} broke or timed out {totals.broken} connections")

    writes = 0 if outcome == "bypass" else counts["bypass"]
    fetched = (counts["origin"] - writes) / totals.requests
    share = fetched if outcome in ("miss", "bypass") else 1 - fetched + entrant.verified
    require(share >= LEAST_SHARE, f"{name} sent {fetched:.1%} of requests to the origin")
    if isinstance(entrant.proxy, Seawall):
        share = counts[outcome] / totals.requests
        require(share >= LEAST_SHARE, f"{name} had only {share:.1%} {outcome}: {dict(counts)}")
