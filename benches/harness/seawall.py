"""A Seawall process, and its metrics."""

import re
from collections import Counter
from dataclasses import dataclass

from harness.client import get, get_text
from harness.lab import Lab, configuration, require, wait_for
from harness.origins import Origin
from harness.proxy import Proxy
from harness.redis import Redis

LISTENING = re.compile(r"listening public=\S+:(\d+) admin=\S+:(\d+)\s")


@dataclass
class Seawall(Proxy):
    admin_port: int
    redis: Redis | None

    def metric(self, name: str) -> float:
        """The sum of all its series."""
        values = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self._metrics(), re.M)
        require(bool(values), f"Seawall has no metric {name}")
        return sum(map(float, values))

    def outcomes(self, route: str = "") -> Counter[str]:
        """Requests so far by outcome, on one route or on all."""
        counts: Counter[str] = Counter()
        for labels, count in re.findall(
            r"^seawall_requests_total{(.*)} (\d+)$", self._metrics(), re.M
        ):
            label = dict(re.findall(r'(\w+)="([^"]*)"', labels))
            if route in ("", label["route"]):
                counts[label["outcome"]] += int(count)
        return counts

    def wait_for_fleet(self) -> None:
        if self.redis:
            wait_for("Redis", lambda: self.metric("seawall_fleet_connected"), pause=0.02)

    def wait_for_filter(self) -> None:
        wait_for("the filter", lambda: self.metric("seawall_filter_ready"), pause=0.01)

    def _metrics(self) -> str:
        return get_text(self.admin_port, "/metrics")


def launch(
    lab: Lab, origin: Origin, redis: Redis | None, toml: str, redis_keys: str = "", server: str = ""
) -> Seawall:
    """Returns as soon as /readyz passes. `toml` follows conf/seawall.toml, and `server` joins
    its table of that name.
    """
    text = configuration("seawall.toml", origin=origin.address, server=server)
    if redis:
        text += f'[redis]\nurl = "{redis.url}"\nnamespace = "bench"\n{redis_keys}\n'
    directory = lab.directory("seawall")
    (directory / "seawall.toml").write_text(text + toml)
    command = [str(lab.settings.binary), "run", "--config", "seawall.toml"]
    process = lab.spawn(command, directory, under_test=True)

    def ports() -> re.Match[str] | None:
        require(process.running(), "Seawall exited")
        return LISTENING.search(process.output())

    public, admin = map(int, wait_for("Seawall to listen", ports).groups())
    wait_for("/readyz", lambda: get(admin, "/readyz").status == 200)
    return Seawall("Seawall", process, public, admin, redis)


def start(lab: Lab, origin: Origin, toml: str, redis_keys: str = "", server: str = "") -> Seawall:
    """A sidecar that has joined a Redis of its own."""
    seawall = launch(lab, origin, Redis(lab), toml, redis_keys, server)
    seawall.wait_for_fleet()
    return seawall


def start_fleet(
    lab: Lab, origin: Origin, redis: Redis, size: int, toml: str, redis_keys: str = ""
) -> list[Seawall]:
    fleet = [launch(lab, origin, redis, toml, redis_keys) for _ in range(size)]
    for sidecar in fleet:
        sidecar.wait_for_fleet()
    return fleet


def route(path: str, *keys: str, ttl: str = "1h") -> str:
    return "\n".join(["[[routes]]", f'path = "{path}"', f'ttl = "{ttl}"', *keys, ""])


def guarded_route(path: str) -> str:
    """A route whose {id} is a positive integer that the filter `ids` must know."""
    rule = 'params.id = { type = "integer", min = 1 }'
    return route(path, rule, 'exists = { filter = "ids", id = "{id}" }')


def id_filter(source: str) -> str:
    return f'[filters.ids]\nsource = "{source}"\n'


def l1(size_mib: int) -> str:
    return f'[l1]\nsize = "{size_mib}MiB"\n'


ITEMS = route("/items/{id}")
