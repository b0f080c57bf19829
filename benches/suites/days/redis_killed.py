"""Redis dies under load."""

import random
import time

from harness import seawall, wrk
from harness.contest import P99, RATE
from harness.lab import Lab, require
from harness.origins import FastOrigin
from harness.redis import Redis
from harness.row import Figures, Result, none, row
from harness.wrk import Load, Wrk, numbered


@row("redis-killed", "Redis killed while a third of the answers are L2 hits")
def redis_killed(lab: Lab) -> Result:
    """Keys are drawn at random from half as many again as L1 holds. Redis gets SIGKILL one second
    into the second run.
    """
    origin, redis = FastOrigin(lab), Redis(lab)
    sidecar = seawall.launch(lab, origin, redis, seawall.l1(8) + seawall.ITEMS)
    sidecar.wait_for_fleet()
    wrk.replay(lab, sidecar.port, Load(numbered("/items/", 12_000)))
    time.sleep(1)  # The gauge lags.
    paths = numbered("/items/", int(1.5 * sidecar.metric("seawall_l1_entries")))
    load = Load(random.Random(1).choices(paths, k=100_000))
    wrk.replay(lab, sidecar.port, load)

    def play(seconds: int, kill: bool) -> Figures:
        before = sidecar.outcomes()
        run = Wrk(lab, sidecar.port, load, seconds)
        if kill:
            time.sleep(1)
            redis.process.kill()
        totals = run.totals()
        outcomes = sidecar.outcomes() - before
        return {
            RATE: totals.rate,
            "L2 hits %": outcomes["l2_hit"] / outcomes.total() * 100,
            "Misses %": outcomes["miss"] / outcomes.total() * 100,
            P99: totals.p99_ms,
            "Slowest ms": totals.slowest_ms,
            "Failed": totals.failed,
        }

    usual = play(lab.settings.seconds, kill=False)
    require(28 <= usual["L2 hits %"] <= 40, f"{usual['L2 hits %']:.0f}% were L2 hits, not a third")
    killed = play(1 + 2 * lab.settings.seconds, kill=True)
    failed = int(usual["Failed"] + killed["Failed"])
    return Result({"Redis up": usual, "Redis killed": killed}, [none("Requests failed", failed)])
