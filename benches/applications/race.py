"""Readers that never pause for writes, judged afterwards by the application's own answers.

One writer makes each write in turn, and then asks the application for every answer. State n is
what follows the nth write. A read may give any state from the last write that had ended when it
began, to the last that had begun when it ended.
"""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from applications.replay import difference
from applications.stand import Seen, Stand
from applications.workload import Draw, Read
from harness.lab import require

READERS, DISTINCT_READS, ROWS = 4, 16, 2


@dataclass(frozen=True)
class Observation:
    read: Read
    seen: Seen
    first_state: int
    last_state: int


@dataclass(frozen=True)
class Race:
    reads: int
    hits: int
    during_writes: int
    wrong: list[str]


def race(stand: Stand, writes: int, seed: int) -> Race:
    draw = Draw(f"race {seed}")
    draw.most = ROWS
    reads: list[Read] = []
    while len(reads) < DISTINCT_READS:
        if (read := stand.application.read(draw)) not in reads:
            reads.append(read)
    states = [{read: stand.read(stand.direct.port, read) for read in reads}]
    begun = ended = 0
    over = threading.Event()
    distinct: dict[tuple[Seen, str], Seen] = {}

    def reader(choices: random.Random) -> list[Observation]:
        observed = []
        while not over.wait(0.005):
            read, first = choices.choice(reads), ended
            seen = stand.read(choices.choice(stand.sidecars).port, read)
            seen = distinct.setdefault((seen, seen.cache_status), seen)  # Keeps each body once.
            observed.append(Observation(read, seen, first, begun))
        return observed

    with ThreadPoolExecutor(READERS) as threads:
        readers = [threads.submit(reader, random.Random(n)) for n in range(READERS)]
        try:
            for _ in range(writes):
                if draw.random() < 0.5:  # An empty cache makes fills overlap the write.
                    require(stand.admin("purge", {"all": True}), "a purge failed")
                    time.sleep(draw.uniform(0, 0.05))
                begun += 1
                stand.write(draw)
                ended += 1
                states.append({read: stand.read(stand.direct.port, read) for read in reads})
        finally:
            over.set()
    return judge([one for done in readers for one in done.result()], states)


def judge(observed: list[Observation], states: list[dict[Read, Seen]]) -> Race:
    overlapping = [one for one in observed if one.first_state < one.last_state]
    # A fetch that overlaps a write may see half of it. The application itself gave that answer,
    # so it is right for as long as that write lasts, unless it is just an older state.
    halfway = {
        (one.read, one.seen, write)
        for one in overlapping
        if one.seen.fetched and one.seen.status < 500
        if all(one.seen != state[one.read] for state in states[: one.first_state])
        for write in range(one.first_state + 1, one.last_state + 1)
    }
    wrong = []
    for one in observed:
        allowed = range(one.first_state, one.last_state + 1)
        if not any(one.seen == states[n][one.read] for n in allowed) and not any(
            (one.read, one.seen, write) in halfway for write in allowed[1:]
        ):
            own = states[one.first_state][one.read]
            wrong.append(
                f"states {allowed[0]}-{allowed[-1]}: {one.read}: {difference(one.seen, own)}"
            )
    hits = sum("; hit" in one.seen.cache_status for one in observed)
    return Race(len(observed), hits, len(overlapping), wrong)
