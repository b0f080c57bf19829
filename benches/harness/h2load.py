"""HTTP/2 load from h2load."""

import re

from harness.lab import LOOPBACK, Lab, require
from harness.wrk import Load, Totals

STREAMS = 16


def run(lab: Lab, port: int, load: Load, seconds: int) -> Totals:
    """Each connection keeps 16 streams open. h2load gives no percentiles, so p99 is 0."""
    directory = lab.directory("h2load")
    urls = (f"http://{LOOPBACK}:{port}{path}\n" for path in load.paths)
    (directory / "urls").write_text("".join(urls))
    command = ["h2load", f"-c{load.connections}", f"-m{STREAMS}", f"-D{seconds}", "-i", "urls"]
    process = lab.spawn(command, directory)
    require(process.wait(seconds + 30) == 0, "h2load failed")
    found = re.findall(r"(\d+) (done|errored|timeout|2xx)", process.output())
    counts = {name: int(count) for count, name in found}
    require(counts.get("done", 0) > 0, "h2load got no answer")
    return Totals(
        requests=counts["done"],
        seconds=seconds,
        bad_status=max(counts["done"] - counts["2xx"], 0),
        broken=counts["errored"] + counts["timeout"],
        p99_ms=0,
        slowest_ms=0,
    )
