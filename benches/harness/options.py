"""The command line."""

import argparse
from dataclasses import dataclass

from harness.discovery import Suite
from harness.row import Row


@dataclass(frozen=True)
class Options:
    rows: list[Row]
    rounds: int
    seconds: int
    smoke: bool
    save: bool
    redraw: bool


def parse(suites: list[Suite]) -> Options:
    listing = "\n".join(
        f"{suite.name}\n" + "\n".join(f"  {row.name:<20}{row.title}" for row in suite.rows)
        for suite in suites
    )
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Runs benchmarks, saves their results and redraws the pages that show them.\n"
        "Measures $SEAWALL_BIN if that is set, and otherwise builds the release binary.\n"
        "Exits with 1 if a target is missed or a run is invalid.",
        epilog=f"suites and their rows:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="SUITE|ROW", help="what to run (default: everything)")
    add("--rounds", type=positive, default=5, help="rounds in a close contest (default: 5)")
    add("--seconds", type=positive, default=2, help="length of a round (default: 2)")
    add("--no-save", action="store_true", help="only print the results")
    add(
        "--smoke",
        action="store_true",
        help="see that rows run: one short round, less data, unsaved",
    )
    add("--redraw", action="store_true", help="only redraw the page from the saved results")
    given = parser.parse_args()

    known = {suite.name for suite in suites} | {row.name for suite in suites for row in suite.rows}
    if unknown := set(given.names) - known:
        parser.error(f"no suite or row is named {', '.join(sorted(unknown))}; --help lists them")
    wanted = set(given.names) or known
    return Options(
        rows=[row for suite in suites for row in suite.rows if wanted & {suite.name, row.name}],
        rounds=1 if given.smoke else given.rounds,
        seconds=1 if given.smoke else given.seconds,
        smoke=given.smoke,
        save=not (given.smoke or given.no_save),
        redraw=given.redraw,
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)
