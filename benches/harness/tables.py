"""A result as Markdown, aligned so that it reads in a terminal too."""

from harness.row import Result, number


def render(result: Result) -> str:
    columns = list(dict.fromkeys(column for line in result.table.values() for column in line))
    figures = [
        [name, *(number(line[column]) if column in line else "" for column in columns)]
        for name, line in result.table.items()
    ]
    verdicts = [
        [target.claim, target.measured, "met" if target.met else "**missed**"]
        for target in result.targets
    ]
    blocks = [
        table(["", *columns], figures),
        table(["Target", "Measured", ""], verdicts),
        result.remark,
    ]
    return "\n\n".join(filter(None, blocks))


def table(headings: list[str], lines: list[list[str]]) -> str:
    if not lines:
        return ""
    first, *rest = (max(3, *map(len, column)) for column in zip(headings, *lines, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in rest)]
    padded = (
        [name.ljust(first), *map(str.rjust, cells, rest)]
        for name, *cells in (headings, rule, *lines)
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
