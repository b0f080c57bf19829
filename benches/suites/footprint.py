"""Footprint."""

import time
from statistics import median

from harness import seawall, wrk
from harness.client import get
from harness.lab import Lab, require
from harness.origins import FastOrigin, ScriptedOrigin
from harness.process import MIB
from harness.redis import Redis
from harness.row import Result, at_most, row
from harness.wrk import Load, numbered


@row("idle", "Starting and idling")
def idle(lab: Lab) -> Result:
    """A sidecar with one route and Redis. It is ready when `/readyz` passes, counted from before
    the process starts. Idle figures are taken once it follows the log.
    """
    origin, redis = FastOrigin(lab), Redis(lab)
    starts = []
    for _ in range(lab.settings.rounds):
        began = time.perf_counter()
        sidecar = seawall.launch(lab, origin, redis, seawall.ITEMS)
        starts.append((time.perf_counter() - began) * 1000)
        sidecar.process.kill()

    process = seawall.start(lab, origin, seawall.ITEMS).process
    seconds = 2 * lab.settings.seconds
    cpu_before = process.cpu_seconds()
    time.sleep(seconds)
    busy = (process.cpu_seconds() - cpu_before) / seconds * 100
    ready, resident = median(starts), process.resident_bytes() / MIB
    return Result(
        {},
        [
            at_most("Time until ready", ready, 100, " ms"),
            at_most("Resident memory", resident, 20, " MiB"),
            at_most("Share of a core", busy, 1, "%"),
        ],
    )


@row("entry", "Memory an entry")
def entry(lab: Lab) -> Result:
    """The growth of resident memory over 100,000 entries of 1 KiB, after a first 10,000 have
    brought buffers and connections to their working size.
    """
    origin = FastOrigin(lab)
    sidecar = seawall.start(lab, origin, seawall.l1(512) + seawall.ITEMS)

    def fill(first: int, count: int) -> tuple[float, int]:
        wrk.replay(lab, sidecar.port, Load(numbered("/items/", count, first)))
        time.sleep(1)  # The gauge lags, and writes to L2 are still under way.
        return sidecar.metric("seawall_l1_entries"), sidecar.process.resident_bytes()

    count = lab.settings.sized(100_000)
    entries_before, bytes_before = fill(1, 10_000)
    entries, size = fill(10_001, count)
    added = entries - entries_before
    require(added >= 0.99 * count, f"L1 kept only {added:.0f} of {count} entries")

    answer = get(origin.port, "/items/1")
    stored = [
        f"{name}: {value}\r\n" for name, value in answer.headers.items() if name != "Connection"
    ]
    payload = len(answer.body) + sum(map(len, stored))
    each = (size - bytes_before) / added
    return Result(
        {"Seawall": {"Bytes an entry": each, "Of which headers and body": payload}},
        [at_most("Beyond headers and body", each - payload, 600, " bytes")],
    )


@row("l1-size", "A full L1's memory against its size")
def l1_size(lab: Lab) -> Result:
    """Bodies of 1,900 bytes, whose entries the allocator rounds up by a fifth, until an L1 of
    64 MiB is full. There is no Redis.
    """
    sidecar = seawall.launch(
        lab, ScriptedOrigin(lab), None, seawall.l1(64) + seawall.route("/bytes/{size}/{id}")
    )
    wrk.replay(lab, sidecar.port, Load(["/bytes/1900/0"] * 1000))
    before = sidecar.process.resident_bytes()
    wrk.replay(lab, sidecar.port, Load(numbered("/bytes/1900/", lab.settings.sized(30_000))))
    added = (sidecar.process.resident_bytes() - before) / MIB
    table = {"Seawall": {"Entries": sidecar.metric("seawall_l1_entries"), "Added MiB": added}}
    return Result(table, [at_most("Memory added over `l1.size`", added / 64, 1.15, "×")])
