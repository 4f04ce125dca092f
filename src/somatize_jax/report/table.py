"""Trials as a table: for pandas, for a spreadsheet and for a page."""

import csv
from typing import IO, Any

import numpy as np

from somatize_jax._util import notation
from somatize_jax._util.extras import need
from somatize_jax.reason import KINDS
from somatize_jax.report.view import View
from somatize_jax.state import STATES, State

_FACTS = "trial", "state", "reports", "duration", "reason", "error"


def columns(view: View, at: np.ndarray | None = None) -> dict[str, Any]:
    """A column for each fact of the trials `at`. A knob is `params.name`, and None if inactive."""
    known = view.columns
    at = np.arange(len(known.states)) if at is None else at
    table: dict[str, Any] = {
        "trial": at,
        "state": np.array(list(map(str, STATES)), object)[known.states[at]],
    }
    for metric, scores in zip(view.objectives.names, known.scores[at].T, strict=True):
        taken = metric in _FACTS or metric.startswith("params.")
        table[f"scores.{metric}" if taken else metric] = scores
    for slot, numbers in zip(view.layout, view.numbers(at).T, strict=True):
        absent = np.isnan(numbers)
        values: Any = numbers
        if slot.kind != "real":
            values = np.where(absent, 0, numbers).astype(np.int64)
            values = np.fromiter(slot.options, object)[values] if slot.options else values
            values = np.where(absent, None, values) if absent.any() else values
        table[f"params.{slot.name}"] = values
    errors = np.full(len(at), None)
    for row in np.flatnonzero(known.states[at] == State.FAILED.code):
        errors[row] = view.trials[int(at[row])].error
    reasons = np.array([kind and str(kind) for kind in KINDS], object)[known.reasons[at]]
    return table | {
        "reports": known.reports[at],
        "duration": known.durations[at],
        "reason": reasons,
        "error": errors,
    }


def dataframe(view: View) -> Any:
    """One row for each trial, indexed by trial."""
    frame = need("pandas", "pandas").DataFrame(columns(view)).set_index("trial")
    for slot in view.layout:
        key, kinds = f"params.{slot.name}", {type(option) for option in slot.options}
        if slot.kind == "int" or kinds == {int}:
            frame[key] = frame[key].astype("Int64" if slot.when else "int64")
        elif kinds in ({float}, {bool}):
            frame[key] = frame[key].astype(
                float if float in kinds else "boolean" if slot.when else bool
            )
    return frame


def text(value: Any) -> str:
    """A cell as a person reads it. What is missing is empty."""
    if value is None or value != value:
        return ""
    return value if isinstance(value, str) else notation.write(value)


def write_csv(view: View, file: IO[str]) -> None:
    """Write every trial. Text that a spreadsheet would run as a formula gets a leading `'`."""

    def cell(value: Any) -> str:
        risky = isinstance(value, str) and (
            value.lstrip()[:1] in tuple("=+-@") or value[:1] in tuple("\t\r")
        )
        return "'" * risky + text(value)

    table, writer = columns(view), csv.writer(file)
    writer.writerow(map(cell, table))
    writer.writerows(zip(*(map(cell, column.tolist()) for column in table.values()), strict=True))
