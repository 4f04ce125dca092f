"""Trials as rows and columns: for pandas, for a spreadsheet and for a page."""

import csv
import re
import unicodedata
from typing import IO, TYPE_CHECKING

import numpy as np

from somatize_jax import reason
from somatize_jax._util import notation
from somatize_jax._util.extras import need
from somatize_jax.space.slot import Slot
from somatize_jax.state import STATES
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.scoring import other_metrics
from somatize_jax.trials.table import TrialTable

if TYPE_CHECKING:
    import pandas

_FACTS = "trial", "state", "reports", "duration", "reason", "error"

# A spreadsheet may start a new cell after any of these separators, whatever the quotes say.
_CELL_START = re.compile(r"(?:^|[;,\t\r\n])(?=[ \"\xa0\u2000-\u200f\u2060\u3000\ufeff]*(.))")


def columns(table: TrialTable, rows: Rows | None = None) -> dict[str, np.ndarray]:
    """A column for each fact of some trials, or of all. A knob is `params.name`."""
    rows = np.arange(table.size) if rows is None else rows
    found = {"trial": rows, "state": np.array(list(map(str, STATES)), object)[table.states[rows]]}
    scores = dict(zip(table.objectives.names, table.scores[rows].T, strict=True))
    for metric, values in (scores | other_metrics(table, rows)).items():
        taken = metric in _FACTS or metric.startswith(("params.", "scores."))
        found[f"scores.{metric}" if taken else metric] = values
    for slot, numbers in zip(table.space.layout, table.numbers(rows).T, strict=True):
        found[f"params.{slot.name}"] = _knob_values(slot, numbers)
    kinds = np.array([str(kind) or None for kind in table.kinds], object)
    reasons = kinds[table.reasons[rows, reason.CODE].astype(int)].tolist()
    indices = rows.tolist()
    return found | {
        "reports": table.report_counts(rows),
        "duration": table.durations[rows],
        "reason": np.array(list(map(table.messages.get, indices, reasons)), object),
        "error": np.array(list(map(table.errors.get, indices)), object),
    }


def dataframe(table: TrialTable) -> "pandas.DataFrame":
    """One row for each trial, indexed by trial."""
    frame = need("pandas", "pandas").DataFrame(columns(table)).set_index("trial")
    for slot in table.space.layout:
        key, kinds = f"params.{slot.name}", {type(option) for option in slot.options}
        if slot.kind == "int" or kinds == {int}:
            frame[key] = frame[key].astype("Int64" if slot.when else "int64")
        elif kinds == {bool}:
            frame[key] = frame[key].astype("boolean" if slot.when else bool)
        elif kinds == {float}:
            frame[key] = frame[key].astype(float)
    return frame


def text(value: object) -> str:
    """A cell as a person reads it. What is missing is empty."""
    if value is None or value != value:
        return ""
    return value if isinstance(value, str) else notation.write(value)


def write_csv(table: TrialTable, file: IO[str]) -> None:
    """Write every trial. Text that a spreadsheet would run as a formula gets a `'` before it."""
    found, writer = columns(table), csv.writer(file)
    writer.writerow(map(_cell, found))
    writer.writerows(zip(*(map(_cell, column.tolist()) for column in found.values()), strict=True))


def _knob_values(slot: Slot, numbers: np.ndarray) -> np.ndarray:
    """A knob's values. Where it is inactive, a real is NaN and any other is None."""
    if slot.kind == "real":
        return numbers
    inactive = np.isnan(numbers)
    values = np.where(inactive, 0, numbers).astype(np.int64)
    if slot.options:
        values = np.fromiter(slot.options, object)[values]
    return np.where(inactive, np.array(None), values) if inactive.any() else values


def _cell(value: object) -> str:
    if not isinstance(value, str | tuple):
        return text(value)

    def guard(start: re.Match[str]) -> str:
        first = unicodedata.normalize("NFKC", start[1])  # which reads a full-width sign as plain
        if first not in tuple("=+-@") or (first == "-" and _is_listed_number(start)):
            return start[0]
        return f"{start[0]}'"

    guarded = _CELL_START.sub(guard, text(value))
    return f"'{guarded}" if guarded[:1] in ("\t", "\r") else guarded


def _is_listed_number(start: re.Match[str]) -> bool:
    """Whether a minus inside some text only starts a number, as in the option `(1,-2)`."""
    rest = start.string[start.start(1) :]
    return start.start() > 0 and re.match(r"-[\d.]+(e[+-]?\d+)?\)*(,|$)", rest) is not None
