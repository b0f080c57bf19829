"""The results file: the last run of each row."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from harness.lab import BENCHES
from harness.row import Result, Target

FILE = BENCHES / "results.json"


@dataclass(frozen=True)
class Record:
    date: str
    machine: str
    rounds: int
    seconds: int
    result: Result


def load() -> dict[str, Record]:
    stored = json.loads(FILE.read_text()) if FILE.exists() else {}
    return {name: _record(fields) for name, fields in stored.items()}


def save(name: str, record: Record) -> None:
    stored = {row: asdict(kept) for row, kept in (load() | {name: record}).items()}
    # Digits past the fourth decimal are noise, and would only bloat the file's diffs.
    rounded = json.loads(json.dumps(stored), parse_float=lambda text: round(float(text), 4))
    FILE.write_text(json.dumps(rounded, indent=1, ensure_ascii=False) + "\n")


def _record(fields: dict[str, Any]) -> Record:
    result = fields.pop("result")
    targets = [Target(**target) for target in result.pop("targets")]
    return Record(**fields, result=Result(**result, targets=targets))
