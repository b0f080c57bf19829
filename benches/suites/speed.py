"""Speed."""

import base64
import hmac
import itertools
import json
import random
from collections.abc import Sequence

from harness import bodies, certificate, peers, seawall, wrk
from harness.contest import MEMORY, P99, REDIS, Entrant, Outcome, contest
from harness.lab import Lab
from harness.origins import FastOrigin
from harness.paced import steady_writes
from harness.process import MIB
from harness.proxy import Proxy
from harness.row import Figures, Result, at_least, at_most, row
from harness.wrk import Load, numbered

THOUSAND_ITEMS = Load(numbered("/items/", 1000))
SMALLEST_L1_MIB = 1
JSON = {"Content-Type": "application/json"}

BROWSER = {
    "Connection": "keep-alive",
    "sec-ch-ua-platform": '"Linux"',
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36",
    "sec-ch-ua": '"Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140"',
    "sec-ch-ua-mobile": "?0",
    "Accept": "application/json, text/plain, */*",
    "Sec-Fetch-Site": "same-origin",
    "Sec-Fetch-Mode": "cors",
    "Sec-Fetch-Dest": "empty",
    "Referer": "https://shop.example/shops?page=2",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en;q=0.9",
    "Cookie": "_ga=GA1.1.1486290377.1767225600; _gid=GA1.1.904127733.1767225600",
}


@row("hits", "L1 hits, 1 KiB", compared=True)
def hits(lab: Lab) -> Result:
    """1 KiB of JSON over 1,000 keys. Redis sees only the sidecar's regular look at the log."""
    origin = FastOrigin(lab)
    rivals = peers.all_three(lab, origin)
    proxies = [seawall.start(lab, origin, seawall.ITEMS), *rivals]
    entrants = [Entrant(proxy, THOUSAND_ITEMS) for proxy in proxies]
    standings = contest(lab, origin, entrants, lab.settings.rounds)
    best_p99 = min(standings[rival.name][P99] for rival in rivals)
    return standings.result(
        standings.lead_target(1.35),
        at_most("p99 against the best peer's", standings["Seawall"][P99] / best_p99, 1, "×"),
        at_most("Redis commands per 1,000 hits", standings["Seawall"][REDIS] * 1000, 10),
    )


@row("floor", "The least that a hit can cost")
def floor(lab: Lab) -> Result:
    """The first row's load, on two servers that have no cache and send one fixed answer
    ([`floor.rs`](floor.rs)). One doesn't even parse the request, and the other leaves
    that to hyper. Such servers may outrun wrk, so compare CPU a request.
    """
    origin = FastOrigin(lab)
    proxies = [peers.floor(lab, "sockets"), peers.floor(lab, "hyper")]
    proxies += [seawall.start(lab, origin, seawall.ITEMS), *peers.all_three(lab, origin)]
    entrants = [Entrant(proxy, THOUSAND_ITEMS) for proxy in proxies]
    return contest(lab, origin, entrants, lab.settings.rounds).result()


@row("browser", "L1 hits with a browser's headers, guards and 50 routes", compared=True)
def browser(lab: Lab) -> Result:
    """Requests carry Chrome's 13 headers, analytics cookies included, and are spread over 50
    routes, each with a parameter rule and a filter. HAProxy has no routes or guards. It sends the
    body as the origin did, while Seawall may send a compressed copy.
    """
    origin = FastOrigin(lab)
    toml = seawall.id_filter(origin.publish_ids("ids", range(1, 100_001)))
    for n in range(50):
        toml += seawall.guarded_route(f"/api/kind{n}/{{id}}")
    sidecar = seawall.start(lab, origin, toml)
    sidecar.wait_for_filter()
    load = Load([f"/api/kind{n % 50}/{n}" for n in range(1, 1001)], headers=BROWSER)
    entrants = [Entrant(sidecar, load), Entrant(peers.haproxy(lab, origin), load)]
    standings = contest(lab, origin, entrants, lab.settings.rounds)
    return standings.result(standings.lead_target(1.35))


@row("mixed", "L1 hits from mixed clients behind a balancer", compared=True)
def mixed(lab: Lab) -> Result:
    """No two requests in a row have the same header names: Chrome, an app and curl take turns, each
    with its own address and request id.
    """
    app = {"Accept": "application/json", "User-Agent": "okhttp/4.12.0", "Accept-Encoding": "gzip"}
    kinds = [BROWSER, app, {"User-Agent": "curl/8.5.0", "Accept": "*/*"}]
    callers = [
        kinds[n % 3] | {"X-Forwarded-For": f"203.0.113.{n % 250}", "X-Request-Id": f"{n:032x}"}
        for n in range(1000)
    ]
    origin = FastOrigin(lab)
    proxies = [seawall.start(lab, origin, seawall.ITEMS), peers.haproxy(lab, origin)]
    return _lead(lab, origin, proxies, Load(THOUSAND_ITEMS.paths, callers=callers), 1)


@row("http2", "L1 hits over HTTP/2", compared=True)
def http2(lab: Lab) -> Result:
    """The first row's keys from h2load, on 8 connections of 16 streams, without TLS."""
    origin = FastOrigin(lab)
    proxies = [seawall.start(lab, origin, seawall.ITEMS), peers.haproxy(lab, origin)]
    load = Load(THOUSAND_ITEMS.paths, connections=8, transport="http2")
    return _lead(lab, origin, proxies, load, 0.8)


@row("tls", "L1 hits over TLS", compared=True)
def tls(lab: Lab) -> Result:
    """The first row's load, on kept-alive TLS 1.3 connections."""
    origin, pem = FastOrigin(lab), certificate.self_signed(lab)
    server, tuning = f'tls = {{ cert = "{pem}", key = "{pem}.key" }}', peers.Tuning(certificate=pem)
    proxies: list[Proxy] = [seawall.start(lab, origin, seawall.ITEMS, server=server)]
    proxies += [peers.haproxy(lab, origin, tuning), peers.nginx(lab, origin, tuning)]
    return _lead(lab, origin, proxies, Load(THOUSAND_ITEMS.paths, transport="tls"), 1.6)


@row("connections", "L1 hits, one request a connection", compared=True)
def connections(lab: Lab) -> Result:
    """The first row's load with `Connection: close`."""
    origin = FastOrigin(lab)
    load = Load(THOUSAND_ITEMS.paths, headers={"Connection": "close"})
    return _lead(lab, origin, _two_peers(lab, origin), load, 1)


@row("per-user", "Per-user hits with a token of 800 bytes", compared=True)
def per_user(lab: Lab) -> Result:
    """1,000 keys of 100 users, whose tokens nginx has in its cache key too."""
    origin = FastOrigin(lab)
    toml = seawall.route("/items/{id}", 'credentials = "per-user"')
    nginx = peers.nginx(lab, origin, peers.Tuning(nginx_key="$http_authorization"))
    load = Load(THOUSAND_ITEMS.paths, callers=[_bearer(f"user{n}") for n in range(100)])
    return _lead(lab, origin, [seawall.start(lab, origin, toml), nginx], load, 2)


@row("not-modified", "L1 hits that are a 304", compared=True)
def not_modified(lab: Lab) -> Result:
    """Each request has the entry's ETag in If-None-Match. The load is from h2load, in HTTP/1.1."""
    origin = FastOrigin(lab)
    proxies = _two_peers(lab, origin, seawall.route("/tagged/{id}"))
    load = Load(numbered("/tagged/", 1000), headers={"If-None-Match": '"v1"'})
    entrants = [Entrant(proxy, load, status=304, body=b"") for proxy in proxies]
    standings = contest(lab, origin, entrants, lab.settings.few_rounds)
    return standings.result(standings.lead_target(1))


@row("queries", "L1 hits on POST queries", compared=True)
def queries(lab: Lab) -> Result:
    """A GraphQL query of 512 bytes on 1,000 paths. nginx keys by the body, and doesn't parse it."""
    origin = FastOrigin(lab)
    fields = " ".join(f"field{n}" for n in range(57))
    query = json.dumps({"query": f"query Item {{ item(id: 7) {{ {fields} }} }}"}).ljust(512)
    toml = seawall.route("/items/{id}", 'cache_methods = ["GET", "POST"]')
    nginx = peers.nginx(lab, origin, peers.Tuning(nginx_key="$request_body"))
    load = Load(THOUSAND_ITEMS.paths, headers=JSON, method="POST", body=query.encode())
    return _lead(lab, origin, [seawall.start(lab, origin, toml), nginx], load, 1)


@row("misses", "Misses, each on a new URL", compared=True)
def misses(lab: Lab) -> Result:
    """Every response is stored: by Seawall in memory and in Redis, whose CPU is not counted."""
    origin = FastOrigin(lab)
    return _lead(lab, origin, _two_peers(lab, origin), Load(random_prefix="/items/"), 0.7, "miss")


@row("writes", "Writes of 512 bytes on a cached route", compared=True)
def writes(lab: Lab) -> Result:
    """PUTs to 1,000 paths. Seawall purges through Redis before it answers. The peers don't."""
    origin = FastOrigin(lab)
    body = json.dumps({"name": "x" * 500}).encode()
    load = Load(THOUSAND_ITEMS.paths, headers=JSON, method="PUT", body=body)
    return _lead(lab, origin, _two_peers(lab, origin), load, 0.8, "bypass")


def _two_peers(lab: Lab, origin: FastOrigin, toml: str = seawall.ITEMS) -> list[Proxy]:
    return [seawall.start(lab, origin, toml), peers.haproxy(lab, origin), peers.nginx(lab, origin)]


def _lead(
    lab: Lab,
    origin: FastOrigin,
    proxies: Sequence[Proxy],
    load: Load,
    factor: float,
    outcome: Outcome = "l1_hit",
) -> Result:
    entrants = [Entrant(proxy, load, outcome) for proxy in proxies]
    standings = contest(lab, origin, entrants, lab.settings.rounds)
    return standings.result(standings.lead_target(factor))


@row("jwt", "L1 hits with a JSON Web Token")
def jwt(lab: Lab) -> Result:
    """The first row's keys on one sidecar, without credentials and with a token of 800 bytes on a
    route with `share_by`. A token is verified once, so its algorithm makes no difference.
    """
    origin = FastOrigin(lab)
    toml = '[auth]\njwt.secret = "bench"\nfields.role = "/role"\n' + seawall.ITEMS
    toml += seawall.route(
        "/items/by-role/{id}", 'credentials = "authenticated"', 'share_by = ["role"]'
    )
    sidecar = seawall.start(lab, origin, toml)
    token = _bearer("ann")
    entrants = [
        Entrant(sidecar, THOUSAND_ITEMS, label="No credentials"),
        Entrant(
            sidecar, Load(numbered("/items/by-role/", 1000), headers=token), label="With a token"
        ),
    ]
    return contest(lab, origin, entrants, lab.settings.rounds).result()


def _bearer(user: str) -> dict[str, str]:
    claims = {"sub": user, "role": "buyer", "exp": 2**32, "scope": "x" * 475}
    return {"Authorization": f"Bearer {_signed(claims, b'bench')}"}


def _signed(claims: object, secret: bytes) -> str:
    def encoded(part: bytes) -> bytes:
        return base64.urlsafe_b64encode(part).rstrip(b"=")

    message = b".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "HS256"}, claims))
    return (message + b"." + encoded(hmac.digest(secret, message, "sha256"))).decode()


@row("hits-among-writes", "L1 hits while other keys are written")
def hits_among_writes(lab: Lab) -> Result:
    """The same sidecar, quiet and with 200 PUTs a second to other keys of the same route."""
    origin = FastOrigin(lab)
    sidecar = seawall.start(lab, origin, seawall.ITEMS)
    quiet = Entrant(sidecar, THOUSAND_ITEMS, label="Quiet")
    written = Entrant(
        sidecar,
        THOUSAND_ITEMS,
        label="With writes",
        meanwhile=lambda: steady_writes(sidecar.port, 200),
    )
    standings = contest(lab, origin, [quiet, written], lab.settings.rounds)
    return standings.result(standings.speed_target(written.name, quiet.name, 0.9))


@row("large", "L1 hits, 100 KiB", compared=True)
def large(lab: Lab) -> Result:
    """100 KiB of JSON over 1,000 keys. nginx uses `sendfile`, and HAProxy 128 KiB buffers."""
    origin = FastOrigin(lab)
    rivals = peers.all_three(lab, origin, peers.Tuning(large_bodies=True))
    proxies = [seawall.start(lab, origin, seawall.route("/large/{id}")), *rivals]
    load = Load(numbered("/large/", 1000))
    entrants = [Entrant(proxy, load, body=bodies.LARGE) for proxy in proxies]
    standings = contest(lab, origin, entrants, lab.settings.few_rounds)
    return standings.result(standings.lead_target(1))


@row("pass", "Passed reads", compared=True)
def pass_through(lab: Lab) -> Result:
    """1 KiB answers on a path that nobody caches, over kept-alive connections to the origin."""
    origin = FastOrigin(lab)
    proxies = [seawall.start(lab, origin, seawall.ITEMS), *peers.all_three(lab, origin)]
    load = Load(numbered("/pass/", 1000))
    entrants = [Entrant(proxy, load, "bypass") for proxy in proxies]
    standings = contest(lab, origin, entrants, lab.settings.rounds)
    return standings.result(standings.lead_target(1))


@row("l2", "L2 hits, beside Varnish's memory hits", compared=True)
def l2(lab: Lab) -> Result:
    """Seawall has the smallest `l1.size` and 150,000 keys, so that 99% of its answers come from
    Redis, whose own CPU is not counted. Varnish serves 1,000 keys from memory.
    """
    origin = FastOrigin(lab)
    sidecar = seawall.start(lab, origin, seawall.l1(SMALLEST_L1_MIB) + seawall.ITEMS)
    entrants = [
        Entrant(sidecar, Load(numbered("/items/", 150_000)), "l2_hit"),
        Entrant(peers.varnish(lab, origin), THOUSAND_ITEMS),
    ]
    standings = contest(lab, origin, entrants, lab.settings.few_rounds)
    return standings.result(
        standings.speed_target("Seawall", "Varnish", 1),
        at_most("Redis commands a hit, the log's included", standings["Seawall"][REDIS], 1.01),
    )


@row("zipf", "Hit rate with memory for a tenth of the keys")
def zipf(lab: Lab) -> Result:
    """100,000 keys with Zipf popularity (exponent 1), and a cache size of 16 MiB for each proxy.
    All get the same 100,000 requests to warm up and the same 100,000 to count. Seawall has no
    Redis here, which would hold every key. Seawall counts its bookkeeping against that size, while
    Varnish keeps its own outside it.
    """
    origin = FastOrigin(lab)
    paths = numbered("/items/", 100_000)
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(paths) + 1)))
    rng, count = random.Random(1), lab.settings.sized(100_000)
    warming, counted = (Load(rng.choices(paths, cum_weights=weights, k=count)) for _ in range(2))

    rivals = peers.all_three(lab, origin, peers.Tuning(memory_mib=16))
    table: dict[str, Figures] = {}
    for proxy in [seawall.launch(lab, origin, None, seawall.l1(16) + seawall.ITEMS), *rivals]:
        wrk.replay(lab, proxy.port, warming)
        before = origin.requests()
        requests = wrk.replay(lab, proxy.port, counted).requests
        hit_rate = 100 * (1 - (origin.requests() - before) / requests)
        table[proxy.name] = {"Hits %": hit_rate, MEMORY: proxy.memory_bytes() / MIB}
    best = max(table[rival.name]["Hits %"] for rival in rivals)
    ours = table["Seawall"]["Hits %"]
    return Result(table, [at_least("Hit rate against the best peer's", ours / best, 1, "×")])
