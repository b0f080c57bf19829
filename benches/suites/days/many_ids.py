"""A filter of ten million ids."""

import time

from harness import seawall
from harness.lab import Lab
from harness.origins import FastOrigin
from harness.paced import paced, percentile
from harness.process import MIB
from harness.redis import Redis
from harness.row import Figures, Result, at_most, none, row

SECONDS = "Loaded in s"
FILTER = "Filter MB"
PEAK = "Peak memory MiB"
FAILED = "Requests failed"


@row("many-ids", "Ten million ids")
def many_ids(lab: Lab) -> Result:
    """The origin lists integers, one a line, while the sidecar serves 500 requests a second on
    the same core. The time runs from its start until the filter is ready. The targets
    allow 10% over the 18 MB that the error rate needs, and half as much again as a tenth of the
    time for a tenth of the ids.
    """
    origin = FastOrigin(lab)
    count = lab.settings.sized(10_000_000)
    tenth, full = load(lab, origin, count // 10), load(lab, origin, count)
    return Result(
        {f"{count // 10:,} ids": tenth, f"{count:,} ids": full},
        [
            at_most("Time to load", full[SECONDS], 15, " s"),
            at_most("The filter's size", full[FILTER], 19.8, " MB"),
            at_most("Peak resident memory", full[PEAK], 150, " MiB"),
            at_most("Time for a tenth of the ids", tenth[SECONDS] / full[SECONDS], 0.15, "×"),
            none("Requests failed meanwhile", int(tenth[FAILED] + full[FAILED])),
        ],
    )


def load(lab: Lab, origin: FastOrigin, count: int) -> Figures:
    source = origin.publish_ids(str(count), range(1, count + 1))
    toml = seawall.id_filter(source)
    toml += seawall.guarded_route("/shops/{id}")
    redis = Redis(lab)
    began = time.perf_counter()
    sidecar = seawall.launch(lab, origin, redis, toml)
    # A sidecar that is new to its Redis holds reads for 250 ms, with a filter or without.
    sidecar.wait_for_fleet()
    with paced(
        [sidecar.port], 500, lambda client, n: client.send("GET", f"/shops/{n % 100 + 1}")
    ) as served:
        sidecar.wait_for_filter()
        seconds = time.perf_counter() - began
    return {
        SECONDS: seconds,
        FILTER: sidecar.metric("seawall_filter_bytes") / 1e6,
        PEAK: sidecar.process.peak_resident_bytes() / MIB,
        "p99 ms meanwhile": percentile(served.milliseconds, 99),
        FAILED: len(served.failures),
    }
