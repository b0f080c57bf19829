"""Database changes."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import seawall
from harness.client import Answer, Client
from harness.databases import KINDS, Database, Session
from harness.lab import LOOPBACK, Lab, require, wait_for
from harness.origins import FastOrigin, Origin
from harness.paced import Timings, paced, percentile
from harness.process import MIB
from harness.redis import Redis
from harness.row import Figures, Result, at_most, none, row
from harness.seawall import Seawall

SIDECARS = 3
ROWS_A_SECOND = 500
PROBED, BUSY = 5000, 5000
"""How many rows are timed at most, and how many others take the steady writes."""
BULK_ROWS = 1_000_000
HITS_A_SECOND = 1000


def on_each(lab: Lab, measure: Callable[[Lab, type[Database]], Result]) -> Result:
    """Measures one kind of database after the other, each with processes of its own."""
    results = []
    for kind in KINDS:
        # After a failure it stays open, so that its processes' output can be shown.
        own = lab.enter_context(Lab(lab.settings))
        lab.processes = own.processes
        results.append(measure(own, kind))
        own.close()
    table = {name: figures for result in results for name, figures in result.table.items()}
    return Result(table, [target for result in results for target in result.targets])


def following(
    lab: Lab, origin: Origin, database: Database, size: int, routes: str
) -> list[Seawall]:
    fleet = seawall.start_fleet(lab, origin, Redis(lab), size, database.mapping + routes)
    up_to_date = "seawall_changes_up_to_date"
    wait_for("the feed", lambda: all(sidecar.metric(up_to_date) for sidecar in fleet), pause=0.05)
    time.sleep(1)  # The purge at the feed's start is repeated.
    return fleet


def is_from_l1(client: Client, path: str) -> bool:
    answer = client.send("GET", path)
    require(answer.status == 200, f"GET {path} gave {answer.status}")
    return "detail=l1" in answer.headers["Cache-Status"]


def hold(clients: list[Client], path: str) -> None:
    """Brings the path into every sidecar's L1."""
    wait_for("L1 hits", lambda: sum(is_from_l1(client, path) for client in clients) == len(clients))


def wait_until_fresh(clients: list[Client], path: str) -> None:
    def none_is_old() -> bool:
        old[:] = [client for client in old if is_from_l1(client, path)]
        return not old

    old = list(clients)
    wait_for("the purge", none_is_old, seconds=120, pause=0.001)


@row("commit-to-fresh", "From a commit to a fresh answer on every sidecar")
def commit_to_fresh(lab: Lab) -> Result:
    """One connection commits 500 single-row updates a second. Another updates a row that all three
    sidecars hold in L1, and the clock runs from sending that statement until the last of them has
    answered with a new fetch. The sidecars share one core; the database, Redis, the origin and the
    clients share the other. The database's files are in memory.
    """
    return on_each(lab, time_commits)


def time_commits(lab: Lab, kind: type[Database]) -> Result:
    database = kind(lab, PROBED + BUSY)
    fleet = following(lab, FastOrigin(lab), database, SIDECARS, seawall.ITEMS)
    clients = [lab.enter_context(closing(Client(sidecar.port))) for sidecar in fleet]
    with steady_commits(database.session()):
        delays = list(time_updates(database.session(), clients, 10 * lab.settings.seconds))
    figures = {
        "Updates timed": len(delays),
        "p50 ms": percentile(delays, 50),
        "p99 ms": percentile(delays, 99),
        "Slowest ms": max(delays),
    }
    name = kind.__name__
    target = at_most(f"From commit to fresh at p99 on {name}", figures["p99 ms"], 10, " ms")
    return Result({name: figures}, [target])


@contextmanager
def steady_commits(session: Session) -> Iterator[None]:
    stop = threading.Event()

    def write() -> float:
        start, written = time.perf_counter(), 0
        while not stop.wait(start + written / ROWS_A_SECOND - time.perf_counter()):
            session.update(PROBED + 1 + written % BUSY)
            written += 1
        return written / (time.perf_counter() - start)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            yield
        finally:
            stop.set()
    rate = writing.result()
    require(rate >= 0.95 * ROWS_A_SECOND, f"changed only {rate:.0f} rows a second")


def time_updates(session: Session, clients: list[Client], seconds: int) -> Iterator[float]:
    end, pauses = time.monotonic() + seconds, random.Random(1)
    for item in range(1, PROBED + 1):
        if time.monotonic() > end:
            return
        hold(clients, f"/items/{item}")
        time.sleep(pauses.uniform(0, 0.02))
        sent = time.perf_counter()
        session.update(item)
        wait_until_fresh(clients, f"/items/{item}")
        yield (time.perf_counter() - sent) * 1000


@row("feed-wait", "What the wait for the feed adds to a write")
def feed_wait(lab: Lab) -> Result:
    """The origin commits one row for each POST, and one client sends those to each of three
    sidecars in turn: first to a fleet without `[changes]`, then to one with it. Another connection
    commits 500 updates a second meanwhile. Cores and files are as in `commit-to-fresh`.
    """
    return on_each(lab, time_waits)


class WritingOrigin(Origin):
    """Updates a row for each POST. It takes one at a time."""

    def __init__(self, lab: Lab, session: Session) -> None:
        super().__init__()

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                session.update(random.randint(1, PROBED))
                self.send_response_only(204)
                self.end_headers()

        server = lab.enter_context(ThreadingHTTPServer((LOOPBACK, self.port), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lab.callback(server.shutdown)


def time_waits(lab: Lab, kind: type[Database]) -> Result:
    database = kind(lab, PROBED + BUSY)
    origin = WritingOrigin(lab, database.session())

    def time_writes(fleet: list[Seawall]) -> Figures:
        clients = [lab.enter_context(closing(Client(sidecar.port))) for sidecar in fleet]
        times: list[float] = []
        end, pauses = time.monotonic() + 3 * lab.settings.seconds, random.Random(1)
        with steady_commits(database.session()):
            while time.monotonic() < end:
                time.sleep(pauses.uniform(0, 0.01))
                sent = time.perf_counter()
                answer = clients[len(times) % len(clients)].send("POST", "/visits", b"")
                times.append((time.perf_counter() - sent) * 1000)
                require(answer.status == 204, f"a write gave {answer.status}")
        p50, p99 = percentile(times, 50), percentile(times, 99)
        return {"Writes": len(times), "p50 ms": p50, "p99 ms": p99}

    plain = seawall.start_fleet(lab, origin, Redis(lab), SIDECARS, seawall.ITEMS)
    before = time_writes(plain)
    for sidecar in plain:
        sidecar.process.kill()
    fleet = following(lab, origin, database, SIDECARS, seawall.ITEMS)
    after = time_writes(fleet)
    waits, timeouts = (
        int(sum(sidecar.metric(f"seawall_changes_wait_{series}") for sidecar in fleet))
        for series in ("seconds_count", "timeouts_total")
    )
    require(waits == after["Writes"], "not every write waited for the feed")
    name, added = kind.__name__, after["p50 ms"] - before["p50 ms"]
    return Result(
        {f"{name}, no feed": before, f"{name}, with the feed": after},
        [
            at_most(f"Added at the median on {name}", added, 5, " ms"),
            none(f"Waits that timed out on {name}", timeouts),
        ],
    )


@row("bulk-update", "One UPDATE of a million rows")
def bulk_update(lab: Lab) -> Result:
    """The table has a path and a tag, and the tag's 100 values keep the follower reading every
    row. From the commit until the purge, it also gets 1,000 requests a second for an entry that
    the table doesn't name. Added memory is the peak resident size less that before the update.
    """
    return on_each(lab, time_bulk_update)


def time_bulk_update(lab: Lab, kind: type[Database]) -> Result:
    rows, name = lab.settings.sized(BULK_ROWS), kind.__name__
    database, routes = kind(lab, rows), seawall.ITEMS + seawall.route("/shops/{id}")
    [sidecar] = following(lab, FastOrigin(lab), database, 1, routes)
    clients = [lab.enter_context(closing(Client(sidecar.port)))]
    hold(clients, "/items/1")
    hold(clients, "/shops/1")

    def hit(client: Client, _: int) -> Answer:
        return client.send("GET", "/shops/1")

    with paced([sidecar.port], HITS_A_SECOND, hit) as usual:
        time.sleep(lab.settings.seconds)
    resident = sidecar.process.resident_bytes()
    database.session().run("UPDATE shop.items SET price = price + 1")
    with paced([sidecar.port], HITS_A_SECOND, hit) as during:
        read = "seawall_changes_rows_total"
        wait_for("the purge", lambda: sidecar.metric(read), seconds=120, pause=0.05)
    require(not is_from_l1(clients[0], "/items/1"), "the updated row was not purged")
    added = (sidecar.process.peak_resident_bytes() - resident) / MIB
    require(sidecar.metric(read) == rows, "not every row was read")

    def figures(timings: Timings) -> Figures:
        return {
            "Seconds": timings.seconds,
            "Hits/s": len(timings.milliseconds) / timings.seconds,
            "Hit p50 ms": percentile(timings.milliseconds, 50),
            "Hit p99 ms": percentile(timings.milliseconds, 99),
        }

    misses = sidecar.outcomes("/shops/{id}")["miss"] - 1
    return Result(
        {f"{name}, before": figures(usual), f"{name}, from commit to purge": figures(during)},
        [
            at_most(f"Memory added on {name}", added, 100, " MiB"),
            none(f"Other requests that failed or missed on {name}", len(during.failures) + misses),
        ],
    )
