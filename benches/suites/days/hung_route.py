"""One endpoint stops answering."""

import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import median

from harness import peers, seawall, wrk
from harness.client import get_text
from harness.lab import LOOPBACK, Lab
from harness.origins import ScriptedOrigin
from harness.proxy import Proxy
from harness.row import Figures, Result, at_most, none, row
from harness.wrk import Load

MISSES = Load(random_prefix="/after/10/", connections=16)
FIRST_WAVE, ARRIVALS_A_SECOND, MOST_CALLERS = 1000, 200, 5000

USUAL = "Usual p99 ms"
HUNG = "p99 ms during the hang"
FAILED = "Requests failed"


@row("hung-route", "One route hangs")
def hung_route(lab: Lab) -> Result:
    """16 connections make misses on a route that takes the origin 10 ms. Then 1,000 requests
    arrive on a route that never answers, and 200 more each second. Seawall has its default limits.
    The peers have none, so they pass every hung request to the origin. Varnish starts with the
    4,000 threads that this takes.
    """
    origin = ScriptedOrigin(lab)

    def rounds(proxy: Proxy) -> list[wrk.Totals]:
        return [wrk.run(lab, proxy.port, MISSES, 1) for _ in range(lab.settings.few_rounds)]

    def play(proxy: Proxy) -> Figures:
        usual = rounds(proxy)
        with hung_callers(proxy.port):
            began = time.perf_counter()
            get_text(proxy.port, "/after/10/first")
            first_ms = (time.perf_counter() - began) * 1000
            hung = rounds(proxy)
        proxy.process.kill()
        return {
            USUAL: median(totals.p99_ms for totals in usual),
            "First miss behind the 1,000, ms": first_ms,
            HUNG: median(totals.p99_ms for totals in hung),
            FAILED: sum(totals.failed for totals in usual + hung),
        }

    toml = seawall.route("/after/{ms}/{id}") + seawall.route("/hang/{id}")
    ours = play(seawall.start(lab, origin, toml))
    table = {
        "Seawall": ours,
        "nginx": play(peers.nginx(lab, origin)),
        "Varnish": play(peers.varnish(lab, origin, peers.Tuning(varnish_threads=4000))),
    }
    return Result(
        table,
        [
            at_most("The other route's p99 against its usual", ours[HUNG] / ours[USUAL], 2, "×"),
            none("Requests failed on the other route", int(ours[FAILED])),
        ],
    )


@contextmanager
def hung_callers(port: int) -> Iterator[None]:
    stop = threading.Event()
    with ExitStack() as callers, ThreadPoolExecutor(1) as background:

        def call(n: int) -> None:
            caller = callers.enter_context(socket.create_connection((LOOPBACK, port), timeout=10))
            caller.sendall(f"GET /hang/{n} HTTP/1.1\r\nHost: {LOOPBACK}:{port}\r\n\r\n".encode())

        def keep_arriving() -> None:
            for n in range(FIRST_WAVE, MOST_CALLERS):
                if stop.wait(1 / ARRIVALS_A_SECOND):
                    return
                call(n)

        for n in range(FIRST_WAVE):
            call(n)
        arrivals = background.submit(keep_arriving)
        try:
            yield
        finally:
            stop.set()
        arrivals.result()
