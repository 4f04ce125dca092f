"""Trials as rows and columns: for pandas, for a spreadsheet and for a page."""

import copy
import csv
import json
import re
import unicodedata
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from somatize_jax import reason
from somatize_jax._util import notation
from somatize_jax._util.extras import need
from somatize_jax.space.slot import Slot
from somatize_jax.state import STATES
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.scoring import other_metrics
from somatize_jax.trials.table import TrialTable
from somatize_jax.trials.trial import trial_seeds

if TYPE_CHECKING:
    import pandas

_FACTS = "trial", "state", "reports", "duration", "reason", "error"

# A spreadsheet may start a new cell after any of these separators, whatever the quotes say.
_CELL_START = re.compile(r"(?:^|[;,\t\r\n])(?=[ \"\xa0\u2000-\u200f\u2060\u3000\ufeff]*(.))")


def columns(table: TrialTable, rows: Rows | None = None) -> dict[str, np.ndarray]:
    """A column for each fact of some trials, or of all. A knob is `params.name`."""
    rows = np.arange(table.size) if rows is None else rows
    found = {
        "trial": rows if table.indices is None else table.indices[rows],
        "state": np.array(list(map(str, STATES)), object)[table.states[rows]],
    }
    scores = dict(zip(table.objectives.names, table.scores[rows].T, strict=True))
    for metric, values in (scores | other_metrics(table, rows)).items():
        taken = metric in _FACTS or metric.startswith(("params.", "scores."))
        found[f"scores.{metric}" if taken else metric] = values
    found |= {f"params.{name}": values for name, values in _params(table, rows).items()}
    kinds = np.array([str(kind) or None for kind in table.kinds], object)
    reasons = kinds[table.reasons[rows, reason.CODE].astype(int)].tolist()
    indices = rows.tolist()
    found |= {
        "reports": table.report_counts(rows),
        "duration": table.durations[rows],
        "reason": np.array(list(map(table.messages.get, indices, reasons)), object),
        "error": np.array(list(map(table.errors.get, indices)), object),
    }
    extras = _extras(table, rows)
    return found | {f"trial.{name}" if name in found else name: x for name, x in extras.items()}


def _params(table: TrialTable, rows: Rows) -> dict[str, np.ndarray]:
    """Each knob's values, those of earlier spaces among them."""
    knobs = zip(table.space.layout, table.numbers(rows).T, strict=True)
    found = {slot.name: _knob_values(slot, numbers) for slot, numbers in knobs}
    foreign = np.flatnonzero(table.points.foreign(rows))
    if not len(foreign):
        return found
    points = [table.point(row).named for row in rows[foreign].tolist()]
    for name in dict.fromkeys([*found, *(name for point in points for name in point)]):
        column = found.get(name, np.full(len(rows), None)).astype(object)
        column[foreign] = _objects(point.get(name) for point in points)
        found[name] = column
    return found


def _extras(table: TrialTable, rows: Rows) -> dict[str, np.ndarray]:
    """The columns that only some searches have."""
    found, indices = {}, rows.tolist()
    if table.constraints:
        found["feasible"] = table.feasible(rows)
    if table.fold_scores.lengths[: table.size].max(initial=0) > 1:
        found["stderr"] = np.full(len(rows), np.nan)
        for same, folds in table.fold_scores.by_length(rows, table.fold_scores.lengths[rows]):
            if folds.shape[1] > 1:
                with np.errstate(invalid="ignore", over="ignore"):
                    found["stderr"][same] = folds.std(axis=1, ddof=1) / folds.shape[1] ** 0.5
    if table.seeded.any():
        seeds = trial_seeds(table.seeds[rows], rows).astype(object)
        found["seed"] = np.where(table.seeded[rows], seeds, np.array(None))
    if table.home and (used := {each.name: str(each) for each in table.home().glob("*")}):
        found["dir"] = _objects(used.get(str(row)) for row in indices)
    notes = [table.notes.get(row, {}) for row in indices] if table.notes else []
    for name in dict.fromkeys(name for own in notes for name in own):
        found[f"notes.{name}"] = _objects(copy.deepcopy(own.get(name)) for own in notes)
    return found


def _objects(values: Iterable[object]) -> np.ndarray:
    return np.fromiter(values, object)


def dataframe(table: TrialTable) -> "pandas.DataFrame":
    """One row for each trial, indexed by trial."""
    frame = need("pandas", "pandas").DataFrame(columns(table)).set_index("trial")
    mixed = table.points.foreign(np.arange(table.size)).any()
    for key in frame.columns:
        if key.startswith("notes.") or key == "seed" or (mixed and key.startswith("params.")):
            frame[key] = _typed(frame[key])
    for slot in () if mixed else table.space.layout:
        key, kinds = f"params.{slot.name}", {type(option) for option in slot.options}
        if slot.kind == "int" or kinds == {int}:
            frame[key] = frame[key].astype("Int64" if slot.when else "int64")
        elif kinds == {bool}:
            frame[key] = frame[key].astype("boolean" if slot.when else bool)
        elif kinds == {float}:
            frame[key] = frame[key].astype(float)
    return frame


def _typed(column: "pandas.Series[Any]") -> "pandas.Series[Any]":
    """A column of objects as numbers or bools, if that is what it holds."""
    values = column.dropna().tolist()
    kinds = set(map(type, values))
    if kinds == {int} and max(map(abs, values)) < 2**63:
        return column.astype("Int64")
    if kinds == {bool}:
        return column.astype("boolean")
    return column.astype(float) if float in kinds and kinds <= {int, float} else column


def text(value: object) -> str:
    """A cell as a person reads it. What is missing is empty."""
    if value is None or value != value:
        return ""
    if isinstance(value, list | dict):  # a note
        return json.dumps(value, ensure_ascii=False)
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
    if not isinstance(value, str | tuple | list | dict):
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
