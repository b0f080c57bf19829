"""Learned invalidation."""

import base64
import json
import time
import zlib
from contextlib import closing

from harness import seawall
from harness.client import Client
from harness.contest import CPU, Entrant, contest
from harness.databases import PostgreSQL
from harness.lab import Lab, require, wait_for
from harness.origins import FastOrigin
from harness.paced import percentile
from harness.row import Figures, Result, at_most, row
from harness.seawall import Seawall
from harness.wrk import Load, numbered

FILLS = 5000
COLUMNS = '"items"."id", "items"."name", "items"."type_id", "items"."price"'
CONDITIONS = [
    '"items"."id" = $1 LIMIT 21',
    '"items"."type_id" = $1 ORDER BY "items"."price" DESC LIMIT 10',
    '"items"."id" IN ($1, 11, 12, 13, 14, 15, 16, 17) ORDER BY "items"."name"',
    '"items"."type_id" = $1 AND "items"."price" > 10 AND "items"."name" LIKE \'item%\'',
]


def learning_sidecar(lab: Lab) -> tuple[FastOrigin, Seawall]:
    """`/items/{id}` has a plain route, and `/learned/{id}` one with a report of 20 statements."""
    statements = [
        {"sql": f'SELECT {COLUMNS} FROM "shop"."items" WHERE {CONDITIONS[n % 4]}', "params": [n]}
        for n in range(20)
    ]
    report = json.dumps({"v": 1, "complete": True, "statements": statements})
    origin = FastOrigin(lab, base64.b64encode(zlib.compress(report.encode())).decode())
    toml = PostgreSQL(lab, 1000).changes + 'report_key = "a-key-for-benchmarks"\n' + seawall.ITEMS
    sidecar = seawall.start(lab, origin, toml + seawall.route("/learned/{id}", "learn = true"))
    with closing(Client(sidecar.port)) as client:
        wait_for(
            "a learned hit",
            lambda: "hit" in client.send("GET", "/learned/first").headers["Cache-Status"],
            pause=0.05,
        )
    time.sleep(2)  # The follower adopts the patterns.
    return origin, sidecar


@row("learned-hits", "L1 hits on learned entries")
def learned_hits(lab: Lab) -> Result:
    """1 KiB over 1,000 keys on two routes of one sidecar, which follows an idle PostgreSQL. One
    route learns, from reports of 20 statements, and verifies 1% of its hits as it does by default.
    """
    origin, sidecar = learning_sidecar(lab)
    entrants = [
        Entrant(sidecar, Load(numbered("/items/", 1000)), label="Plain"),
        Entrant(sidecar, Load(numbered("/learned/", 1000)), label="Learned", verified=0.01),
    ]
    standings = contest(lab, origin, entrants, lab.settings.rounds)
    ratio = standings["Learned"][CPU] / standings["Plain"][CPU]
    return standings.result(at_most("A learned hit's CPU against a plain one's", ratio, 1.05, "×"))


@row("learned-fills", "What learning adds to a fill")
def learned_fills(lab: Lab) -> Result:
    """One client asks the same two routes in turn for new ids. The statements have no joins, so
    there is no look-up.
    """
    _, sidecar = learning_sidecar(lab)
    client = lab.enter_context(closing(Client(sidecar.port)))
    times: dict[str, list[float]] = {"items": [], "learned": []}
    for item in range(lab.settings.sized(FILLS)):
        for route, taken in times.items():
            sent = time.perf_counter()
            answer = client.send("GET", f"/{route}/{item}")
            taken.append((time.perf_counter() - sent) * 1000)
            require("stored" in answer.headers["Cache-Status"], f"/{route}/{item} was not stored")

    def figures(taken: list[float]) -> Figures:
        return {"p50 ms": percentile(taken, 50), "p99 ms": percentile(taken, 99)}

    table = {"Plain": figures(times["items"]), "Learned": figures(times["learned"])}
    added = table["Learned"]["p50 ms"] - table["Plain"]["p50 ms"]
    return Result(table, [at_most("Added at the median", added, 1, " ms")])
