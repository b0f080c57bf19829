"""Bars of requests a second and CPU a request, one panel a row, as SVG."""

from html import escape

from harness.contest import CPU, RATE
from harness.row import Figures, number

WIDTH = 820
LINE = 20
NAMES_END = 90
LONGEST_BAR = 270
COLUMNS = {
    RATE: (100, "Requests a second (more is better)"),
    CPU: (470, "CPU µs a request (less is better)"),
}
OURS, THEIRS, INK = "#0b6e99", "#a9b4bd", "#1f2328"


def draw(panels: dict[str, dict[str, Figures]]) -> str:
    y = LINE + 6
    shapes = [_text(left, y, heading) for left, heading in COLUMNS.values()]
    for title, table in panels.items():
        y += LINE + 12
        shapes.append(_text(16, y, title, 'font-weight="bold"'))
        for name, figures in table.items():
            y += LINE
            shapes.append(_text(NAMES_END, y, name, 'text-anchor="end"'))
            for column, (left, _) in COLUMNS.items():
                most = max(line[column] for line in table.values())
                length = round(LONGEST_BAR * figures[column] / most)
                shapes.append(_bar(left, y, length, OURS if name == "Seawall" else THEIRS))
                shapes.append(_text(left + length + 6, y, number(figures[column])))
    height = y + LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{INK}">',
            f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


def _bar(x: int, baseline: int, length: int, colour: str) -> str:
    return f'<rect x="{x}" y="{baseline - 12}" width="{length}" height="15" fill="{colour}"/>'
