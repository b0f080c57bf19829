"""Runs the chosen rows, one after another."""

import datetime
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from http.client import HTTPException
from pathlib import Path

from harness import cargo, machine, options, page, records, tables
from harness.discovery import find_suites
from harness.lab import InvalidRun, Lab, Settings
from harness.row import Result, Row, Target


def main() -> int:
    suites = find_suites()
    chosen = options.parse(suites)
    if chosen.redraw:
        page.redraw(suites)
        return 0

    binary = seawall_binary()
    settings = Settings(binary, chosen.rounds, chosen.seconds, chosen.smoke, *take_cores())
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    conditions = machine.describe(binary)
    print(conditions)

    passed = True
    for row in chosen.rows:
        print(f"\n{row.name}: {row.title}", flush=True)
        started = time.monotonic()
        result = measure(row, settings)
        print(f"\n{tables.render(result)}\n\n({time.monotonic() - started:.0f} s)", flush=True)
        # A smoke run is too short and small to judge by, so it only has to be valid.
        passed &= result.valid if chosen.smoke else all(t.met for t in result.targets)
        if chosen.save:
            today = datetime.date.today().isoformat()
            record = records.Record(today, conditions, chosen.rounds, chosen.seconds, result)
            records.save(row.name, record)
            page.redraw(suites)
    return 0 if passed else 1


def seawall_binary() -> Path:
    if given := os.environ.get("SEAWALL_BIN"):
        return Path(shutil.which(given) or sys.exit(f"SEAWALL_BIN: can't run {given}")).resolve()
    try:
        return cargo.release_build() / "seawall"
    except InvalidRun as error:
        sys.exit(f"Can't build Seawall: {error}. SEAWALL_BIN may name a release binary.")


def take_cores() -> tuple[int, int]:
    """Returns the proxy's core and the load's, and moves the harness to the load's."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("The benchmarks need two cores.")
    os.sched_setaffinity(0, {cores[1]})
    return cores[0], cores[1]


def measure(row: Row, settings: Settings) -> Result:
    with Lab(settings) as lab:
        try:
            return row.measure(lab)
        except (InvalidRun, OSError, HTTPException, subprocess.TimeoutExpired) as error:
            lab.print_last_output()
            return Result({}, [Target("A valid run", str(error), met=False)], valid=False)


if __name__ == "__main__":
    # Leaving by an exception lets each lab stop its processes.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda received, _frame: sys.exit(128 + received))
    sys.exit(main())
