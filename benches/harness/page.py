"""Rewrites the figures of docs/performance.md, and its chart, from the results file."""

from harness import chart, records, tables
from harness.discovery import Suite
from harness.lab import BENCHES
from harness.records import Record

PAGE = BENCHES.parent / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
START = "<!-- benches/run writes everything from here -->"
END = "<!-- to here -->"


def redraw(suites: list[Suite]) -> None:
    stored = records.load()
    rows = [row for suite in suites for row in suite.rows if row.name in stored]
    blocks = [_conditions({row.name: stored[row.name] for row in rows})]

    panels = {row.title: stored[row.name].result.table for row in rows if row.charted}
    if any(panels.values()):
        CHART.write_text(chart.draw({title: table for title, table in panels.items() if table}))
        blocks.append(f"![Requests a second and CPU a request, beside the peers]({CHART.name})")

    targets = [(row, target) for row in rows for target in stored[row.name].result.targets]
    missed = [f"- {row.title}. {target.claim}." for row, target in targets if not target.met]
    summary = f"Seawall meets {len(targets) - len(missed)} of the {len(targets)} targets below."
    blocks += [f"{summary} It misses:", "\n".join(missed)] if missed else [summary]

    for suite in suites:
        measured = [row for row in suite.rows if row.name in stored]
        blocks += [f"## {suite.title}"] if measured else []
        for row in measured:
            method = f"`benches/run {row.name}`. {row.method}"
            blocks += [f"### {row.title}", method, tables.render(stored[row.name].result)]

    text = PAGE.read_text()
    before, after = text[: text.index(START)], text[text.index(END) :]
    PAGE.write_text("\n\n".join([before + START, *filter(None, blocks), after]))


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
