"""The cost of a fleet."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from harness import seawall
from harness.client import get
from harness.lab import Lab, require
from harness.origins import ScriptedOrigin
from harness.paced import paced, percentile, write_other_keys
from harness.redis import Redis
from harness.row import Figures, Result, at_most, row

SIZES = (3, 10, 30)
WRITES_A_SECOND, FEW_WRITES = 200, 20
STAMPEDES, STAMPEDE_CLIENTS = 5, 90
ROUTES = seawall.ITEMS + seawall.route("/after/{ms}/{id}")
LARGER_FLEETS = (
    "[The simulation](../docs/internals/consistency.md#the-cost-of-a-large-fleet) has 200 sidecars."
)

ADDED_P50 = "Added to a write, p50 ms"
ADDED_P99 = "Added, p99 ms"
IDLE_COMMANDS = "Redis commands/s, idle"
BUSY_COMMANDS = "Redis commands/s, writing"
REDIS_CPU = "Redis CPU %, writing"
FETCHES = "Fetches a stampede"


@row("fleet-cost", "3, 10 and 30 sidecars")
def cost(lab: Lab) -> Result:
    """200 writes a second are spread over the fleet. What strong consistency adds is their latency
    less that in a fleet with `consistency = "eventual"`. All sidecars share one core, so the
    larger fleets also wait for each other's CPU. Redis's count includes the commands inside
    scripts. A stampede is 90 concurrent requests, over all sidecars, for a new key that takes the
    origin 100 ms.
    """
    by_size = {size: measure(lab, size) for size in SIZES}
    most_fetches = max(figures[FETCHES] for figures in by_size.values())
    return Result(
        {f"{size} sidecars": figures for size, figures in by_size.items()},
        [
            at_most("Added to a write at p50, 3 sidecars", by_size[3][ADDED_P50], 5, " ms"),
            at_most("Origin fetches a stampede, at any size", most_fetches, 1),
        ],
        LARGER_FLEETS,
    )


@row("fleet-commands", "Commands of 30 sidecars")
def commands(lab: Lab) -> Result:
    """A check of [the simulation](../docs/internals/consistency.md#the-cost-of-a-large-fleet),
    at a rate that 30 sidecars on one core keep up with. The count includes the commands inside
    scripts.
    """
    with running(lab, ScriptedOrigin(lab), SIZES[-1], "strong") as (redis, ports):
        with redis_rates(redis) as idle:
            time.sleep(5 * lab.settings.seconds)
        with paced(ports, FEW_WRITES, write_other_keys) as timings, redis_rates(redis) as busy:
            time.sleep(5 * lab.settings.seconds)
        timings.require_steady(FEW_WRITES)
    figures = {IDLE_COMMANDS: idle["commands"], BUSY_COMMANDS: busy["commands"]}
    return Result({f"{FEW_WRITES} writes a second": figures}, [])


def measure(lab: Lab, size: int) -> Figures:
    origin, seconds = ScriptedOrigin(lab), lab.settings.seconds
    with running(lab, origin, size, "eventual") as (_, ports):
        eventual = time_writes(ports, 2 * seconds)
    with running(lab, origin, size, "strong") as (redis, ports):
        with redis_rates(redis) as idle:
            time.sleep(seconds)
        with redis_rates(redis) as busy:
            strong = time_writes(ports, 2 * seconds)
        return {
            ADDED_P50: percentile(strong, 50) - percentile(eventual, 50),
            ADDED_P99: percentile(strong, 99) - percentile(eventual, 99),
            IDLE_COMMANDS: idle["commands"],
            BUSY_COMMANDS: busy["commands"],
            REDIS_CPU: busy["cpu"] * 100,
            FETCHES: fetches_a_stampede(origin, ports),
        }


@contextmanager
def running(
    lab: Lab, origin: ScriptedOrigin, size: int, consistency: str
) -> Iterator[tuple[Redis, list[int]]]:
    redis = Redis(lab)
    fleet = seawall.start_fleet(lab, origin, redis, size, ROUTES, f'consistency = "{consistency}"')
    ports = [sidecar.port for sidecar in fleet]
    # Opens the connections to the origin, and lets the log's new epoch outlive its first window.
    with paced(ports, WRITES_A_SECOND, write_other_keys):
        time.sleep(0.5)
    time.sleep(0.3)
    yield redis, ports
    for sidecar in fleet:
        sidecar.process.kill()


@contextmanager
def redis_rates(redis: Redis) -> Iterator[Figures]:
    """Commands and CPU seconds, each per second of the block."""
    rates: Figures = {}
    commands, cpu, began = redis.commands(), redis.process.cpu_seconds(), time.perf_counter()
    yield rates
    seconds = time.perf_counter() - began
    rates["commands"] = (redis.commands() - commands) / seconds
    rates["cpu"] = (redis.process.cpu_seconds() - cpu) / seconds


def time_writes(ports: list[int], seconds: int) -> list[float]:
    with paced(ports, WRITES_A_SECOND, write_other_keys) as timings:
        time.sleep(seconds)
    timings.require_steady(WRITES_A_SECOND)
    return timings.milliseconds


def fetches_a_stampede(origin: ScriptedOrigin, ports: list[int]) -> float:
    origin.take_tally()
    clients = [ports[n % len(ports)] for n in range(STAMPEDE_CLIENTS)]
    with ThreadPoolExecutor(STAMPEDE_CLIENTS) as pool:
        for key in range(STAMPEDES):
            # Host is part of the key, and behind a load balancer every sidecar sees the same one.
            ask = partial(get, path=f"/after/100/{key}", headers={"Host": "api.example"})
            statuses = {answer.status for answer in pool.map(ask, clients)}
            require(statuses == {200}, f"a stampede got {statuses}")
    return origin.take_tally().requests / STAMPEDES
