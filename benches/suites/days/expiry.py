"""Entries that were filled together expire together."""

import random

from harness import peers, seawall, wrk
from harness.contest import P99
from harness.lab import Lab, require
from harness.origins import ScriptedOrigin
from harness.proxy import Proxy
from harness.row import Figures, Result, at_most, none, row
from harness.wrk import Load, numbered

TTL_SECONDS = 8
MAX_CONCURRENT = 256  # Seawall's default.

REFRESHES = "Refreshes"
BUSIEST = "In the busiest second"
AT_ONCE = "Most at once"
FAILED = "Requests failed"


@row("expiry", "100,000 entries filled at once, then expiring")
def expiry(lab: Lab) -> Result:
    """Entries live 8 s and may then be served stale. After the fill the origin takes 50 ms an
    answer, and all keys are read in random order for 10 s. The peers are limited to 256 origin
    connections, as Seawall is by default.
    """
    paths = numbered("/items/", lab.settings.sized(100_000))
    reads = Load(random.Random(1).sample(paths, len(paths)))
    cache_control = f"max-age={TTL_SECONDS}, stale-while-revalidate=600"

    def play(origin: ScriptedOrigin, proxy: Proxy) -> Figures:
        wrk.replay(lab, proxy.port, Load(paths))
        origin.delay(50)
        origin.take_tally()
        totals = wrk.run(lab, proxy.port, reads, TTL_SECONDS + 2)
        tally = origin.take_tally()
        proxy.process.kill()
        require(tally.requests > 0, f"{proxy.name} refreshed nothing")
        return {
            REFRESHES: tally.requests,
            BUSIEST: tally.busiest_second,
            AT_ONCE: tally.most_at_once,
            "Requests/s": totals.rate,
            P99: totals.p99_ms,
            FAILED: totals.failed,
        }

    origin = ScriptedOrigin(lab, cache_control)
    toml = seawall.route("/items/{id}", 'stale = "10m"', ttl=f"{TTL_SECONDS}s")
    ours = play(origin, seawall.start(lab, origin, toml))
    table = {"Seawall": ours}
    for start in (peers.nginx, peers.varnish):
        origin = ScriptedOrigin(lab, cache_control)
        peer = start(lab, origin, peers.Tuning(memory_mib=512, origin_limit=MAX_CONCURRENT))
        table[peer.name] = play(origin, peer)
    return Result(
        table,
        [
            at_most("Requests at the origin at once", ours[AT_ONCE], MAX_CONCURRENT),
            at_most("Entries refreshed in one second", ours[BUSIEST] / len(paths) * 100, 10, "%"),
            none(FAILED, int(ours[FAILED])),
        ],
    )
