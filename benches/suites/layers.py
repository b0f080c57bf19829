"""Live layers."""

import json
import random
import socket
import time
from collections.abc import Callable
from statistics import median
from typing import Any

from harness import seawall
from harness.lab import LOOPBACK, Lab, require, wait_for
from harness.origins import FastOrigin, ScriptedOrigin
from harness.row import Figures, Result, at_most, row

PART_MS = [20, 5, 5, 30, 25]
FLAGS = 30
LISTS = 200
MEDIAN = "Median ms"


class Caller:
    """One connection, with so little work of its own that a round trip's time is the server's."""

    def __init__(self, lab: Lab, port: int) -> None:
        self._socket = lab.enter_context(socket.create_connection((LOOPBACK, port), timeout=30))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def timed(self, method: str, path: str, body: object = None) -> tuple[float, Any]:
        """The milliseconds from the request's first byte to the answer's last, and the answer."""
        sent = b"" if body is None else json.dumps(body).encode()
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(sent)}\r\n\r\n"
        request = head.encode() + sent
        began = time.perf_counter()
        self._socket.sendall(request)
        reply, _, received = self._receive().partition(b"\r\n\r\n")
        length = int(reply.split(b"content-length: ")[1].split(b"\r")[0])
        while len(received) < length:
            received += self._receive()
        milliseconds = (time.perf_counter() - began) * 1000
        require(reply.startswith(b"HTTP/1.1 200"), f"{method} {path} gave {received[:200]!r}")
        return milliseconds, json.loads(received)

    def call(self, method: str, path: str, body: object = None) -> Any:
        return self.timed(method, path, body)[1]

    def _receive(self) -> bytes:
        received = self._socket.recv(1 << 16)
        require(bool(received), "Seawall hung up")
        return received


def spread(times: list[float]) -> Figures:
    return {MEDIAN: median(times), "p99 ms": sorted(times)[len(times) * 99 // 100]}


@row("page", "A page of five parts")
def page(lab: Lab) -> Result:
    """The origin takes 20, 5, 5, 30 and 25 ms for the parts, of 1 KiB each. Each cold page has a
    new id, so all five miss both tiers. One client asks for one thing at a time.
    """
    origin = ScriptedOrigin(lab)
    paths = [f"/after/{ms}/part{index}/{{id}}" for index, ms in enumerate(PART_MS)]
    toml = seawall.route("/after/{*rest}") + '[[routes]]\npath = "/pages/{id}"\n'
    toml += "".join(f'compose.part{index}.get = "{path}"\n' for index, path in enumerate(paths))
    caller = Caller(lab, seawall.start(lab, origin, toml).port)

    def whole(number: int) -> float:
        milliseconds, answer = caller.timed("GET", f"/pages/{number}")
        require(len(answer) == len(PART_MS), "a page lacks parts")
        return milliseconds

    def one_by_one(number: int) -> float:
        return sum(caller.timed("GET", path.format(id=f"own{number}"))[0] for path in paths)

    def measure(fetch: Callable[[int], float], numbers: list[int], fetches: int) -> Figures:
        figures = spread([fetch(number) for number in numbers])
        require(origin.take_tally().requests == fetches, "the origin saw other requests")
        return figures

    ids = list(range(lab.settings.sized(200)))
    few = ids[: len(ids) // 10]
    table = {
        "The parts one by one, cold": measure(one_by_one, few, len(few) * len(paths)),
        "Page, cold": measure(whole, ids, len(ids) * len(paths)),
        "Page, warm": measure(whole, ids * 10, 0),
    }
    cold = at_most("A cold page", table["Page, cold"][MEDIAN], 35, " ms")
    return Result(table, [cold, at_most("A warm page", table["Page, warm"][MEDIAN], 2, " ms")])


@row("flags", "30 flags in a batch")
def flags(lab: Lab) -> Result:
    """Each flag is in another set of 1,000 members, loaded before. One client alternates between a
    single flag and the batch.
    """
    origin = FastOrigin(lab)
    likers = origin.publish_ids("likers", [json.dumps([f"u{user}" for user in range(1000)])])
    toml = f'[sets.likes]\nload = "{likers}?blog={{id}}"\nflush = "/flush"\n'
    caller = Caller(lab, seawall.start(lab, origin, toml).admin_port)
    paths = [f"/v1/sets/likes/{blog}/u7" for blog in range(FLAGS)]
    batch = {"get": paths}
    present = [flag["present"] for flag in caller.call("POST", "/v1/batch", batch)]
    require(present == [True] * FLAGS, "the flags are wrong")

    single, batched = [], []
    for turn in range(lab.settings.sized(5000)):
        single.append(caller.timed("GET", paths[turn % FLAGS])[0])
        batched.append(caller.timed("POST", "/v1/batch", batch)[0])
    ratio = median(batched) / median(single)
    table = {"One flag": spread(single), f"{FLAGS} flags": spread(batched)}
    return Result(table, [at_most("The batch's time over one flag's", ratio, 3, "×")])


@row("write-behind", "10,000 increments of one counter")
def write_behind(lab: Lab) -> Result:
    """One client increments as fast as it can, with default settings. The origin counts its calls
    until nothing is left to flush.
    """
    origin = FastOrigin(lab)
    zero = origin.publish_ids("zero", [0])
    toml = f'[counters.views]\nload = "{zero}?blog={{id}}"\nflush = "/flush"\n'
    sidecar = seawall.start(lab, origin, toml)
    caller, count = Caller(lab, sidecar.admin_port), lab.settings.sized(10_000)
    caller.call("GET", "/v1/counters/views/7")
    before = origin.requests()
    times = [caller.timed("POST", "/v1/counters/views/7", {"by": 1})[0] for _ in range(count)]
    time.sleep(5.5)  # The last changes wait for flush_every, and the gauge may be as old.
    wait_for("the flush", lambda: not sidecar.metric("seawall_layer_unflushed_changes"), pause=0.1)
    require(caller.call("GET", "/v1/counters/views/7") == {"value": count}, "the count is wrong")
    calls = origin.requests() - before
    require(calls > 0, "nothing was flushed")
    table = {"Increments": {**spread(times), "Flush calls": calls}}
    return Result(table, [at_most("Flush calls", calls, count // 100 + 1)])


@row("fan-out", "A push to 10,000 inboxes")
def fan_out(lab: Lab) -> Result:
    """One call pushes an item to 10,000 lists that are at their `keep` of 20, so each also drops
    one. Another names 10,000 lists that aren't in Redis. Each is made 11 times.
    """
    origin = FastOrigin(lab)
    items = [{"member": f"old{score}", "score": score} for score in range(20)]
    feed = origin.publish_ids("feed", [json.dumps(items)])
    toml = f'[lists.feed]\nload = "{feed}?user={{id}}"\nkeep = 20\n'
    caller = Caller(lab, seawall.start(lab, origin, toml).admin_port)
    count = lab.settings.sized(10_000)
    for first in range(0, count, 250):
        paths = [f"/v1/lists/feed/{user}?limit=1" for user in range(first, first + 250)]
        caller.call("POST", "/v1/batch", {"get": paths})

    def measure(ids: range, outcome: str) -> Figures:
        times = []
        for score in range(100, 111):
            push = {"ids": list(ids), "member": f"new{score}", "score": score}
            milliseconds, answer = caller.timed("POST", "/v1/lists/feed", push)
            require(answer[outcome] == count, f"the push gave {answer}")
            times.append(milliseconds)
        return {MEDIAN: median(times), "Slowest ms": max(times)}

    table = {
        "In Redis": measure(range(count), "pushed"),
        "Not in Redis": measure(range(count, 2 * count), "skipped"),
    }
    return Result(table, [])


@row("ids", "An id from a sequence")
def sequence(lab: Lab) -> Result:
    """One client alternates between an L1 hit of 1 KiB and a call for one id, with the default
    `segment`.
    """
    origin = ScriptedOrigin(lab)
    sidecar = seawall.start(lab, origin, seawall.route("/after/{*rest}") + "[sequences.orders]\n")
    public, admin = Caller(lab, sidecar.port), Caller(lab, sidecar.admin_port)
    cached, count = "/after/1/hit", lab.settings.sized(20_000)
    public.call("GET", cached)

    hits, calls, given = [], [], set()
    for _ in range(count):
        hits.append(public.timed("GET", cached)[0])
        milliseconds, answer = admin.timed("POST", "/v1/sequences/orders", {"count": 1})
        calls.append(milliseconds)
        given.add(answer["first"])
    require(len(given) == count, "an id was given twice")
    require(origin.take_tally().requests == 1, "not every read was a hit")
    table = {"An L1 hit": spread(hits), "An id": spread(calls)}
    ratio = median(calls) / median(hits)
    return Result(table, [at_most("An id's time over a hit's", ratio, 2, "×")])


@row("merge", "A page merged from 20 lists")
def merge(lab: Lab) -> Result:
    """Each of 200 lists has 200 items with random times as scores, loaded before. One client
    alternates between 20 items of one list and 20 items merged from 20 lists, first pages and
    second ones.
    """
    origin, chance = FastOrigin(lab), random.Random(7)
    for number in range(LISTS):
        times = chance.sample(range(1_700_000_000, 1_800_000_000), 200)
        items = [{"member": number * 200 + n, "score": at} for n, at in enumerate(times)]
        origin.publish_ids(f"posts-{number}", [json.dumps(items)])
    toml = '[lists.posts]\nload = "/lists/posts-{id}"\n'
    caller = Caller(lab, seawall.start(lab, origin, toml).admin_port)

    def pages(number: int, merged: int) -> list[str]:
        others = ",".join(f"posts/{(number + step) % LISTS}" for step in range(1, merged))
        first = f"/v1/lists/posts/{number}?with={others}"
        return [first, f"{first}&cursor={caller.call('GET', first)['next']}"]

    names = ["One list", "One list, second page", "20 lists", "20 lists, second page"]
    paths = [pages(number, 1) + pages(number, 20) for number in range(LISTS)]
    taken: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(lab.settings.sized(3000)):
        for name, path in zip(names, paths[turn % LISTS], strict=True):
            milliseconds, answer = caller.timed("GET", path)
            require(len(answer["items"]) == 20, "a page is short")
            taken[name].append(milliseconds)
    plain, plain_second, merged, merged_second = (median(taken[name]) for name in names)
    targets = [
        at_most("A merged page's time over a plain one's", merged / plain, 3, "×"),
        at_most("The same for second pages", merged_second / plain_second, 3, "×"),
    ]
    return Result({name: spread(taken[name]) for name in names}, targets)
