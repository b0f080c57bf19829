"""Database changes."""

import random
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness import seawall
from harness.client import Answer, Client
from harness.lab import LOOPBACK, Lab, free_port, require, wait_for, wait_for_listener
from harness.origins import FastOrigin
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

SERVER_OPTIONS = ["--no-defaults", "--user=root", "--skip-name-resolve"]
MAPPING = """
[changes]
mysql = "mysql://root@{address}"
tables."shop.items" = {{ paths = ["/items/{{id}}"], tags = ["type:{{type_id}}"] }}
"""


class Database:
    """A MariaDB with a row-format binlog, and the table `items`."""

    def __init__(self, lab: Lab, rows: int) -> None:
        self._lab, self._port = lab, free_port()
        directory = lab.directory("mariadb", in_memory=True)
        options = [*SERVER_OPTIONS, f"--datadir={directory}/data"]
        install = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal"]
        require(lab.spawn(install, directory).wait(120) == 0, "mariadb-install-db failed")
        options += [f"--bind-address={LOOPBACK}", f"--port={self._port}"]
        options += [f"--socket={directory}/socket", "--log-bin=binlog", "--binlog-format=ROW"]
        wait_for_listener(lab.spawn(["mariadbd", *options], directory), self._port)
        self.mapping = MAPPING.format(address=f"{LOOPBACK}:{self._port}")
        self.session().run(
            "SET sql_log_bin = 0; CREATE DATABASE shop; USE shop;"
            "CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(50), type_id INT, price INT);"
            f"INSERT INTO items SELECT seq, CONCAT('item ', seq), seq % 100, 0 FROM seq_1_to_{rows}"
        )

    def session(self) -> "Session":
        command = ["mariadb", "--no-defaults", "-uroot", f"-h{LOOPBACK}", f"-P{self._port}", "-BNn"]
        client = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._lab.enter_context(client)
        self._lab.callback(client.kill)
        return Session(client)


class Session:
    def __init__(self, client: "subprocess.Popen[str]") -> None:
        self._client = client
        self.run("DO 0")

    def run(self, sql: str) -> None:
        """Returns once the statements have committed."""
        assert self._client.stdin and self._client.stdout
        print(f"{sql}; SELECT 'done';", file=self._client.stdin, flush=True)
        require(self._client.stdout.readline() == "done\n", f"MariaDB refused {sql}")

    def update(self, item: int) -> None:
        self.run(f"UPDATE shop.items SET price = price + 1 WHERE id = {item}")


def following(lab: Lab, database: Database, size: int, routes: str) -> list[Seawall]:
    fleet = seawall.start_fleet(lab, FastOrigin(lab), Redis(lab), size, database.mapping + routes)
    state = 'seawall_changes_state{state="following"}'
    wait_for("a follower", lambda: sum(sidecar.metric(state) for sidecar in fleet), pause=0.05)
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
    answered with a new fetch. The sidecars share one core; MariaDB, Redis, the origin and the
    clients share the other. MariaDB's files are in memory.
    """
    database = Database(lab, PROBED + BUSY)
    fleet = following(lab, database, SIDECARS, seawall.ITEMS)
    clients = [lab.enter_context(closing(Client(sidecar.port))) for sidecar in fleet]
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_steadily, database.session(), stop)
        try:
            delays = list(time_updates(database.session(), clients, 10 * lab.settings.seconds))
        finally:
            stop.set()
    rate = writing.result()
    require(rate >= 0.95 * ROWS_A_SECOND, f"changed only {rate:.0f} rows a second")
    figures = {
        "Updates timed": len(delays),
        "p50 ms": percentile(delays, 50),
        "p99 ms": percentile(delays, 99),
        "Slowest ms": max(delays),
    }
    target = at_most("From commit to fresh at p99", figures["p99 ms"], 100, " ms")
    return Result({f"{SIDECARS} sidecars": figures}, [target])


def write_steadily(session: Session, stop: threading.Event) -> float:
    """Returns the rate that it reached."""
    start, written = time.perf_counter(), 0
    while not stop.wait(start + written / ROWS_A_SECOND - time.perf_counter()):
        session.update(PROBED + 1 + written % BUSY)
        written += 1
    return written / (time.perf_counter() - start)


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


@row("bulk-update", "One UPDATE of a million rows")
def bulk_update(lab: Lab) -> Result:
    """The table has a path and a tag, and the tag's 100 values keep the follower reading every
    row. From the commit until the purge, it also gets 1,000 requests a second for an entry that
    the table doesn't name. Added memory is the peak resident size less that before the update.
    """
    rows = lab.settings.sized(BULK_ROWS)
    database = Database(lab, rows)
    [sidecar] = following(lab, database, 1, seawall.ITEMS + seawall.route("/shops/{id}"))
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
        wait_until_fresh(clients, "/items/1")
    added = (sidecar.process.peak_resident_bytes() - resident) / MIB
    require(sidecar.metric("seawall_changes_rows_total") == rows, "not every row was read")

    def figures(timings: Timings) -> Figures:
        return {
            "Seconds": timings.seconds,
            "Hits/s": len(timings.milliseconds) / timings.seconds,
            "Hit p50 ms": percentile(timings.milliseconds, 50),
            "Hit p99 ms": percentile(timings.milliseconds, 99),
        }

    misses = sidecar.outcomes("/shops/{id}")["miss"] - 1
    return Result(
        {"Before": figures(usual), "From commit to purge": figures(during)},
        [
            at_most("Memory added", added, 100, " MiB"),
            none("Other requests that failed or missed", len(during.failures) + misses),
        ],
    )
