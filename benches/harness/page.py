"""Rewrites benches/results.md, and the table and chart of docs/performance.md, from the results."""

from statistics import median

from harness import chart, records, tables
from harness.contest import CPU
from harness.discovery import Suite
from harness.lab import BENCHES
from harness.records import Record
from harness.row import Result, number

RESULTS = BENCHES / "results.md"
PAGE = BENCHES.parent / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
START = "<!-- benches/run writes everything from here -->"
END = "<!-- to here -->"


def redraw(suites: list[Suite]) -> None:
    stored = records.load()
    rows = [row for suite in suites for row in suite.rows if row.name in stored]
    compared = [row for row in rows if row.compared and stored[row.name].result.rounds]

    blocks = ["# Benchmark results", "`benches/run` writes this page."]
    blocks += [_conditions({row.name: stored[row.name] for row in rows})]
    for suite in suites:
        measured = [row for row in suite.rows if row.name in stored]
        blocks += [f"## {suite.title}"] if measured else []
        for row in measured:
            method = f"`benches/run {row.name}`. {row.method}"
            blocks += [f"### {row.title}", method, tables.render(stored[row.name].result)]
    RESULTS.write_text("\n\n".join(blocks) + "\n")

    headings = ["Work", "Seawall, µs", "Fastest peer", "Its µs", "Ratio", "Spread"]
    lines = [[row.title, *_comparison(stored[row.name].result)] for row in compared]
    CHART.write_text(chart.draw({row.title: stored[row.name].result.table for row in compared[:4]}))
    blocks = [
        _conditions({row.name: stored[row.name] for row in compared}),
        tables.table(headings, lines),
        f"![Requests a second and CPU a request, beside the peers]({CHART.name})",
    ]
    text = PAGE.read_text()
    before, after = text[: text.index(START)], text[text.index(END) :]
    PAGE.write_text("\n\n".join([before + START, *blocks, after]))


def _comparison(result: Result) -> list[str]:
    """Seawall against the fastest peer. The spread is the range of the rounds' ratios."""
    costs = {name: [it[CPU] for it in rounds] for name, rounds in result.rounds.items()}
    ours = costs.pop("Seawall")
    peer, theirs = min(costs.items(), key=lambda cost: median(cost[1]))
    ratios = [their / our for their, our in zip(theirs, ours, strict=True)]
    ratio, spread = median(theirs) / median(ours), f"{min(ratios):.2f}-{max(ratios):.2f}"
    return [number(median(ours)), peer, number(median(theirs)), f"**{ratio:.2f}**", spread]


def _conditions(stored: dict[str, Record]) -> str:
    """One sentence for each set of conditions, since rows can be run singly."""
    groups: dict[str, list[str]] = {}
    for name, record in stored.items():
        rounds = f"up to {record.rounds} rounds of {record.seconds} s"
        groups.setdefault(f"on {record.date}, in {rounds}, on {record.machine}", []).append(name)
    by_size = sorted(groups.items(), key=lambda group: -len(group[1]))
    return "\n\n".join(
        f"Measured {conditions}." if place == 0 else f"`{'`, `'.join(names)}`: {conditions}."
        for place, (conditions, names) in enumerate(by_size)
    )
