"""The admin port."""

import json
import time
from contextlib import closing

from harness import seawall, wrk
from harness.client import Client
from harness.lab import Lab, require
from harness.origins import FastOrigin
from harness.paced import percentile
from harness.row import Figures, Result, row
from harness.wrk import Load


@row("admin", "Purges and scrapes")
def admin(lab: Lab) -> Result:
    """One call at a time, to a sidecar with 50 routes that have all had hits and misses."""
    routes = "".join(seawall.route(f"/api/kind{n}/{{id}}") for n in range(50))
    sidecar = seawall.start(lab, FastOrigin(lab), routes)
    wrk.replay(lab, sidecar.port, Load([f"/api/kind{n % 50}/{n}" for n in range(1000)] * 2))
    many = [f"/api/kind{n % 50}/{n}" for n in range(10_000)]
    calls = {
        "A purge of one path": (1000, "POST", "/v1/purge", {"paths": many[:1]}),
        "A purge of 10,000 paths": (10, "POST", "/v1/purge", {"paths": many}),
        "A scrape": (100, "GET", "/metrics", None),
    }
    table: dict[str, Figures] = {}
    with closing(Client(sidecar.admin_port)) as client:
        for name, (count, method, path, fields) in calls.items():
            body = json.dumps(fields).encode() if fields else None
            times, cpu = [], sidecar.process.cpu_seconds()
            for _ in range(count):
                began = time.perf_counter()
                answer = client.send(method, path, body, {"Content-Type": "application/json"})
                times.append((time.perf_counter() - began) * 1000)
                require(answer.status == 200, f"{name} got {answer.status}")
            cpu = (sidecar.process.cpu_seconds() - cpu) / count * 1000
            table[name] = {"p50 ms": percentile(times, 50), "CPU ms": cpu}
    return Result(table, [])
