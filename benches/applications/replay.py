"""One operation at a time, with each read asked of the application, Seawall and Varnish."""

from collections import Counter
from dataclasses import dataclass, field

from applications.stand import Seen, Stand
from applications.workload import Draw, Read

WRITE_SHARE = 0.03


@dataclass
class Replay:
    reads: int = 0
    ceiling: int = 0
    """Reads whose caller got the same answer the time before."""
    wrong: list[str] = field(default_factory=list)
    wrong_fetches: int = 0
    """Those of them that the application gave, and no cache."""
    varnish_wrong: int = 0
    fetches: int = 0
    awaited_fetches: int = 0
    """The others were made in the background, to check or refresh an entry."""
    varnish_fetches: int = 0
    cpu_seconds: float = 0
    direct_cpu_seconds: float = 0
    misses: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Reads that count towards the ceiling and that Seawall fetched, by kind and Cache-Status."""


def replay(stand: Stand, operations: int, seed: int) -> Replay:
    result, draw = Replay(), Draw(seed)
    direct, cached = stand.direct.process, stand.behind_seawall.process
    previous: dict[Read, bytes] = {}
    last_write: object = None

    def count_totals(sign: int) -> None:
        # Counting in the application's log makes a verified hit a miss.
        result.fetches += sign * stand.behind_seawall.fetches()
        result.varnish_fetches += sign * stand.mirror.fetches
        result.cpu_seconds += sign * cached.cpu_seconds()
        result.direct_cpu_seconds += sign * direct.cpu_seconds()

    count_totals(-1)
    for operation in range(operations):
        if draw.random() < WRITE_SHARE:
            # A write is made only once, behind Seawall, and its time counts on both sides.
            before = cached.cpu_seconds()
            last_write = stand.write(draw)
            result.direct_cpu_seconds += cached.cpu_seconds() - before
            continue
        read = stand.application.read(draw)
        seen = stand.read(draw.choice(stand.sidecars).port, read)
        own = stand.read(stand.direct.port, read)
        repeated = previous.get(read) == own.digest
        previous[read] = own.digest
        result.reads += 1
        result.ceiling += repeated
        stand.mirror.answer = own.answer
        result.varnish_wrong += stand.read(stand.varnish.port, read) != own
        result.awaited_fetches += seen.fetched
        if repeated and seen.fetched:
            result.misses[read.kind, seen.cache_status] += 1
        if seen != own:
            result.wrong_fetches += seen.fetched
            result.wrong.append(f"{operation}: {read} after {last_write}: {difference(seen, own)}")
    count_totals(+1)
    return result


def difference(seen: Seen, own: Seen) -> str:
    pairs = enumerate(zip(seen.answer.body, own.answer.body, strict=False))
    start = max(0, next((at for at, (a, b) in pairs if a != b), 0) - 30)
    got, expected = (
        f"{one.status} {one.answer.body[start : start + 100]!r}" for one in (seen, own)
    )
    return f"[{seen.cache_status}] gave {got}, and the application {expected}"
