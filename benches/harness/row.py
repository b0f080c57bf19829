"""What a suite declares, and what it hands back."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

from harness.lab import Lab

Figures = dict[str, float]
"""One line of a table. A key is a column's heading, with its unit."""


@dataclass(frozen=True)
class Target:
    claim: str
    measured: str
    met: bool


@dataclass(frozen=True)
class Result:
    table: dict[str, Figures]
    targets: list[Target]
    remark: str = ""
    rounds: dict[str, list[Figures]] = field(default_factory=dict)
    """The rounds behind the table's medians, kept in the results file."""
    valid: bool = True


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    method: str
    compared: bool
    """Whether the manual's table has it, beside its fastest peer."""
    measure: Callable[[Lab], Result]


def row(name: str, title: str, compared: bool = False) -> Callable[[Callable[[Lab], Result]], Row]:
    """Declares a benchmark. The function's docstring is its method on the results page."""
    return lambda measure: Row(name, title, inspect.getdoc(measure) or "", compared, measure)


def at_least(what: str, measured: float, bound: float, unit: str = "") -> Target:
    claim = f"{what}: at least {number(bound)}{unit}"
    return Target(claim, number(measured) + unit, measured >= bound)


def at_most(what: str, measured: float, bound: float, unit: str = "") -> Target:
    claim = f"{what}: at most {number(bound)}{unit}"
    return Target(claim, number(measured) + unit, measured <= bound)


def none(what: str, count: int) -> Target:
    return Target(f"{what}: none", number(count), count == 0)


def number(value: float) -> str:
    """Three significant digits, or the whole number if it is longer."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
