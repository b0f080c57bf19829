"""A crawler walks random ids."""

import random

from harness import peers, seawall
from harness.contest import Entrant, contest
from harness.lab import Lab
from harness.origins import FastOrigin
from harness.proxy import Proxy
from harness.row import Figures, Result, at_most, none, row
from harness.wrk import Load, Wrk, numbered

REAL_IDS = 100_000
ERROR_RATE, PROBES_A_SECOND = 0.001, 20  # Seawall's defaults.
FLOOD = Load(random_prefix="/shops/")

JUNK = "Junk requests"
LEAKED = "Reached the origin"
REAL = "Real requests"
REAL_FAILED = "Real requests failed"


@row("flood", "A flood of random ids among real traffic")
def flood(lab: Lab) -> Result:
    """64 connections ask for random ids while 8 ask for the 100,000 that exist, starting from an
    empty cache. The peers cache 404s, and have no filter. The bound on what reaches the origin is
    the probes, with one second's burst, plus twice `error_rate` of the flood.
    """
    origin = FastOrigin(lab)
    seconds = 2 * lab.settings.seconds
    real = Load(random.Random(1).sample(numbered("/shops/", REAL_IDS), REAL_IDS), connections=8)

    def play(proxy: Proxy) -> Figures:
        before = origin.junk_requests()
        runs = [Wrk(lab, proxy.port, load, seconds) for load in (real, FLOOD)]
        users, crawler = (run.totals() for run in runs)
        return {
            JUNK: crawler.requests,
            LEAKED: origin.junk_requests() - before,
            REAL: users.requests,
            REAL_FAILED: users.failed,
        }

    proxies = [guarded(lab, origin), peers.nginx(lab, origin), peers.varnish(lab, origin)]
    table = {proxy.name: play(proxy) for proxy in proxies}
    ours = table["Seawall"]
    allowed = PROBES_A_SECOND * (seconds + 1) + 2 * ERROR_RATE * ours[JUNK]
    return Result(
        table,
        [
            at_most("Junk that reaches the origin", ours[LEAKED], round(allowed)),
            none("Real requests refused or failed", int(ours[REAL_FAILED])),
        ],
    )


@row("refusals", "The speed of refusing that flood")
def refusals(lab: Lab) -> Result:
    """The same sidecar answers random ids, and hits on 1,000 real ones."""
    origin = FastOrigin(lab)
    sidecar = guarded(lab, origin)
    hits = Entrant(sidecar, Load(numbered("/shops/", 1000)), label="L1 hits")
    refused = Entrant(sidecar, FLOOD, "refused", label="Refusals")
    standings = contest(lab, origin, [hits, refused], lab.settings.few_rounds)
    return standings.result(standings.speed_target(refused.name, hits.name, 0.8))


def guarded(lab: Lab, origin: FastOrigin) -> seawall.Seawall:
    toml = seawall.id_filter(origin.publish_ids("shops", range(1, REAL_IDS + 1)))
    toml += seawall.guarded_route("/shops/{id}")
    sidecar = seawall.start(lab, origin, toml)
    sidecar.wait_for_filter()
    return sidecar
