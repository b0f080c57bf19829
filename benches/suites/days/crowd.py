"""A million URLs that nobody asks for twice, and connections that do nothing."""

import random
import socket
from contextlib import closing

from harness import peers, seawall, wrk
from harness.lab import LOOPBACK, Lab
from harness.origins import FastOrigin
from harness.process import MIB
from harness.proxy import Proxy
from harness.row import Figures, Result, at_least, at_most, row
from harness.wrk import Load, numbered

CACHE_MIB = 64
HOT = numbered("/items/", 10_000)
BATCHES = 10
IDLERS = 5000

HOT_HITS = "Hot set hits %"
HALFWAY = "Memory halfway MiB"
AT_END = "Memory at the end MiB"


@row("crowd", "A million distinct URLs, and 5,000 idle or slow connections")
def crowd(lab: Lab) -> Result:
    """Four requests in five are for a new URL, and the fifth is for one of 10,000 hot keys. Each
    cache has 64 MiB, and `redis.size` is 128 MiB. Only L1 hits count for Seawall. Half of the
    extra connections are silent and half never finish their request; those that a proxy closes are
    opened again ten times during the run. To save time the peers get a fifth of the URLs, which is
    still over three times what they can hold.
    """
    origin = FastOrigin(lab)
    urls = lab.settings.sized(1_000_000)
    toml = seawall.l1(CACHE_MIB) + seawall.ITEMS + seawall.route("/junk/{id}")
    sidecar = seawall.start(lab, origin, toml, 'size = "128MiB"')
    ours = play(lab, origin, sidecar, urls)
    peak = sidecar.process.peak_resident_bytes() / MIB
    if sidecar.redis:
        ours["Redis MiB"] = sidecar.redis.used_bytes() / MIB
    sidecar.process.kill()

    table = {"Seawall": ours}
    for start in (peers.nginx, peers.varnish):
        peer = start(lab, origin, peers.Tuning(memory_mib=CACHE_MIB))
        table[peer.name] = play(lab, origin, peer, urls // 5)
        peer.process.kill()
    return Result(
        table,
        [
            at_most("Peak resident memory", peak, 1.3 * CACHE_MIB + 100, " MiB"),
            at_most("Memory at the end against halfway", ours[AT_END] / ours[HALFWAY], 1.1, "×"),
            at_least("Hits on the hot set", ours[HOT_HITS], 95, "%"),
        ],
    )


def play(lab: Lab, origin: FastOrigin, proxy: Proxy, urls: int) -> Figures:
    def hot_misses() -> int:
        if isinstance(proxy, seawall.Seawall):
            outcomes = proxy.outcomes("/items/{id}")
            return outcomes.total() - outcomes["l1_hit"]
        return origin.requests() - origin.junk_requests()

    wrk.replay(lab, proxy.port, Load(HOT * 3))
    misses_before, hot_requests = hot_misses(), 0
    rng, size = random.Random(1), urls // BATCHES
    figures: Figures = {"Distinct URLs": urls}
    with closing(Idlers(proxy.port)) as idlers:
        for batch in range(1, BATCHES + 1):
            idlers.tend()
            hot = rng.choices(HOT, k=size // 4)
            paths = numbered("/junk/", size, first=batch * size) + hot
            rng.shuffle(paths)
            wrk.replay(lab, proxy.port, Load(paths))
            hot_requests += len(hot)
            if batch in (BATCHES // 2, BATCHES):
                figures[AT_END if batch == BATCHES else HALFWAY] = proxy.memory_bytes() / MIB
    figures[HOT_HITS] = 100 * (1 - (hot_misses() - misses_before) / hot_requests)
    return figures


class Idlers:
    """Connections that hold a place: even ones are silent, and odd ones drip a header."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._sockets: dict[int, socket.socket] = {}

    def tend(self) -> None:
        for n in range(IDLERS):
            if n not in self._sockets or not self._keep(n):
                self._sockets[n] = socket.create_connection((LOOPBACK, self._port), timeout=10)
                self._sockets[n].sendall(b"GET /items/1 HTTP/1.1\r\nX-Slow: " if n % 2 else b"")
                self._sockets[n].setblocking(False)

    def close(self) -> None:
        for connection in self._sockets.values():
            connection.close()

    def _keep(self, n: int) -> bool:
        """Anything to read, even an error, means that the proxy has given up on it."""
        connection = self._sockets[n]
        try:
            connection.send(b"z" if n % 2 else b"")
            connection.recv(1)
        except BlockingIOError:
            return True
        except ConnectionError:
            pass
        connection.close()
        return False
