"""Turning what a running trial reports and returns into entries, and asking the policy about it.

A reporter is all that a trial needs of its study, and it can be sent to an executor's process.
"""

import dataclasses
import functools
import json
import math
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from somatize_jax import limits, reason
from somatize_jax._jax import arrays
from somatize_jax._util import checks
from somatize_jax._util import scores as score_reading
from somatize_jax._util.waiting import LOG
from somatize_jax.errors import ScoreError, StudyError
from somatize_jax.space import Space
from somatize_jax.state import STATES, State
from somatize_jax.store.journal import Journal
from somatize_jax.store.state import Entry, end_entry, for_json
from somatize_jax.study import opening
from somatize_jax.trials.curves import Fold
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.policy import StoppingPolicy, plain_endings, unless_diverged
from somatize_jax.trials.rules import StoppingRules
from somatize_jax.trials.scoring import trial_scores
from somatize_jax.trials.table import TrialTable


class UsageError(StudyError):
    """The objective does not suit the study. Every trial would do the same, so it is raised."""


class Report(NamedTuple):
    """One call of `report_metric`."""

    metric: str
    value: float
    step: int | None = None
    fold: Fold = None


class Outcome(NamedTuple):
    """How an attempt ended. Pending hands the trial back."""

    state: State
    why: reason.Reason | None = None
    returned: dict[str, float] | None = None  # each metric that was returned or told
    message: str = ""  # given to `Pruned`
    error: str | None = None
    died: bool = False
    fold_scores: Sequence[float] = ()  # if they were not reported


class TrialReporter:
    """Writes a trial's reports and its end. Each method but `portable` runs in `journal.write`."""

    def __init__(self, rules: StoppingRules, journal: Journal) -> None:
        self.rules, self.journal, self._table = rules, journal, journal.table
        self._policy = StoppingPolicy(rules, journal.table, one_at_a_time=True)
        self._token = os.urandom(8)  # tells this study from a later one in the same folder
        self._heard_watched = False

    def record(self, row: int, report: Report) -> int:
        """Append a report, and return its label."""
        metric, value, label, fold = report
        column = self._table.curve(metric, fold)
        last, inherited = column.last_label(row), column.inherited.item(row)
        entry: Entry = {"do": "report", "trial": row, "metric": metric}
        if fold is not None:
            entry["fold"] = fold
        kept = None  # how many of the curve's reports stay, if not all
        if label is None and inherited:
            label = kept = 0
        elif label is None:
            label = 0 if last is None else last + 1
        elif last is not None and label <= last:
            kept = column.count_up_to(np.array([row]), label - 1).item()
            goes_back_to_a_report = kept > 0 and column.label_at(row, np.array(kept)) == label
            if not inherited and not goes_back_to_a_report:
                raise UsageError(
                    f"{metric!r} was reported at step {label} after step {last}, which would erase "
                    "its reports. If the steps start again in each fold, pass fold= to "
                    "report_metric. Otherwise give each report a later step."
                )
        if kept is not None:
            entry["keep"] = kept
        if self._restarts(row, report, kept):
            entry["restart"] = True
        if inherited or kept is not None:
            self._policy.forget(row, fold)
        self.journal.append(entry | {"step": label, "value": for_json([value])[0]})
        return label

    def note(self, row: int, notes: dict[str, Any]) -> None:
        """Append some notes."""
        if notes:
            self.journal.append({"do": "note", "trial": row, "notes": notes})

    def judge(self, row: int, report: Report) -> Outcome | None:
        """How a trial must end at the report that was just recorded, or None if it goes on."""
        rules, policy = self.rules, self._policy
        if not rules.ends_early or report.metric != rules.objectives.watched_name:
            return None
        if rules.stops and report.fold is not None:
            raise UsageError(
                "stop= would complete a trial on some of its folds only, so it cannot go with "
                "fold=. End each fold in your own loop, with the scheme's verdict."
            )
        rows = np.array([row])
        for endings in policy.judge(rows, report.fold) or policy.cut(rows, report.fold):
            why = reason.read_reason(endings.reasons[0].tolist(), self._table.kinds)
            if why and report.step is not None:
                why = dataclasses.replace(why, step=report.step)
            return Outcome(STATES[endings.states[0]], why)
        return None

    def end(self, row: int, outcome: Outcome, seconds: float) -> UsageError | None:
        """Append a trial's end, and return the mistake that it has shown up, if any."""
        table, mistake = self._table, self._unwatched(row, outcome)
        returned = outcome.returned or {}
        for metric in [name for name in returned if name not in table.objectives.names]:
            if table.curve(metric).values(row)[-1:].tolist() != [returned[metric]]:
                self.record(row, Report(metric, returned[metric]))
        # An attempt that completes with no report is taken to have resumed after the last one.
        stale = outcome.state is not State.COMPLETED and self._only_inherited(row)
        try:
            entry = conclude(table, row, outcome, seconds, use_reports=not stale)
        except UsageError as error:
            entry, mistake = end_entry(table, row, State.FAILED, seconds), error
            entry["error"] = str(error)
        if stale and outcome.state is State.PRUNED:
            entry["restart"] = True
        self.journal.append(entry)
        return mistake

    def portable(self, index: int) -> tuple[Callable[[], "TrialReporter"], int]:
        """What makes this reporter again in another process, and a trial's row there.

        A folder travels as its path. Memory travels as a copy of the curves that are needed.
        """
        journal, rules = self.journal, self.rules
        if journal.folder:
            address = _Address(self._token, journal.folder, self._table.space, rules)
            return functools.partial(_attach, address), index

        def excerpt() -> tuple[Callable[[], TrialReporter], int]:
            rows = np.arange(self._table.size) if rules.budget or rules.compares else [index]
            row, attempt = min(index, len(rows) - 1), journal.state.attempts[index]
            table = self._table.excerpt(np.array(rows))
            return functools.partial(_copy, rules, table, row, attempt), row

        return journal.read(excerpt)

    def _restarts(self, row: int, report: Report, kept: int | None) -> bool:
        """Whether a report shows that this attempt resumes nothing of the earlier ones."""
        table = self._table
        if self.journal.state.attempts[row] == 1 or report.metric != table.objectives.watched_name:
            return False
        if kept == 0:
            return table.curve(report.metric, report.fold) is table.first_curve(row)
        had = [
            fold for fold in table.folds(report.metric) if table.curve(report.metric, fold).has(row)
        ]
        return report.fold is not None and had == [None]  # the code has taken to folds since

    def _only_inherited(self, row: int) -> bool:
        columns = [column for column in self._table.curves.values() if column.lengths[row]]
        return bool(columns) and all(column.inherited[row] for column in columns)

    def _unwatched(self, row: int, outcome: Outcome) -> UsageError | None:
        """The error for a study whose schemes wait for a metric that this worker never reports."""
        rules, watched = self.rules, self.rules.objectives.watched_name
        if not rules.ends_early or self._heard_watched:
            return None
        reported = _reported(self._table, row)
        self._heard_watched = watched in reported
        if self._heard_watched or not reported:
            return None
        if outcome.state is not State.COMPLETED or not outcome.returned:
            return None
        return UsageError(
            f"{(*rules.judges, rules.budget)[0]} watches {watched!r}, but the trial "
            f"reported only {reported}, so nothing would ever be pruned. Report {watched!r}, or "
            f"name the metric in objectives=, as in [({reported[-1]!r}, "
            f"{str(rules.objectives.watched_goal)!r})]."
        )


def conclude(
    table: TrialTable, row: int, outcome: Outcome, seconds: float, use_reports: bool = True
) -> Entry:
    """The entry that ends a trial. Without a usable score, it does not complete."""
    names, returned = table.objectives.names, outcome.returned or {}
    reported: list[float | None] = [None] * len(names)
    fold_scores: list[float] = []
    in_folds = any(fold is not None for _, fold in table.curves)
    if use_reports and (in_folds or not returned.keys() >= set(names)):
        reported, fold_scores = trial_scores(table, row)
    each = [returned.get(name, score) for name, score in zip(names, reported, strict=True)]
    scores = [score for score in each if score is not None]
    scored = len(scores) == len(names)
    if not scored and outcome.state is State.COMPLETED:
        raise UsageError(
            f"the trial ended without a score for {names[each.index(None)]!r}; "
            f"it reported {_reported(table, row)}. "
            "Return the score, tell it, or pass it to report_metric."
        )
    for metric in table.constraints.metrics if outcome.state is State.COMPLETED else ():
        if metric not in names and metric not in _reported(table, row):
            raise UsageError(
                f"the trial ended without {metric!r}, which has a constraint; it gave "
                f"{list(dict.fromkeys([*returned, *_reported(table, row)]))}. Return it in a dict "
                "with the score, or pass it to report_metric."
            )
    state, why = outcome.state, None
    if given := outcome.why:
        code = table.kind_code(given.kind)
        why = np.array([code, given.step, given.value, given.bar or 0, given.count])
    if scored and not all(map(math.isfinite, scores)):
        ending = unless_diverged(table, plain_endings(np.array([row]), state), np.array([scores]))
        if ending.states[0] != state.code:
            state, why = STATES[ending.states[0]], ending.reasons[0]
    entry = end_entry(table, row, state, seconds, scores if scored else None, why)
    if fold_scores or outcome.fold_scores:
        entry["fold_scores"] = for_json(fold_scores or outcome.fold_scores)
    if outcome.message:
        entry["message"] = outcome.message
    if outcome.error is not None:
        entry["error"] = outcome.error
    return entry


def added_entry(
    rules: StoppingRules,
    space: Space,
    outcome: Outcome,
    metrics: Mapping[str, Sequence[float] | Mapping[int, float]],
    seconds: float,
) -> Entry:
    """The entry that ends a trial which was run elsewhere. It holds the trial's reports too."""
    alone, returned = rules.new_table(space, 1), outcome.returned or {}
    alone.append(np.zeros((1, len(space))))  # where it lies changes nothing
    extras = {name: [x] for name, x in returned.items() if name not in rules.objectives.names}
    entry: Entry = {"metrics": {}}
    for metric, reports in {**extras, **metrics}.items():
        labels = None
        if isinstance(reports, Mapping):
            by_label = {read_label(step): value for step, value in reports.items()}
            labels = entry.setdefault("steps", {})[metric] = sorted(by_label)
            reports = [by_label[label] for label in labels]
        values = score_reading.curve(reports).tolist()
        alone.curve(metric).assign(0, values, labels or None)
        entry["metrics"][metric] = for_json(values)
    return conclude(alone, 0, outcome, seconds) | entry


def read_label(step: object) -> int:
    """The `step` of a report, which JSON must hold exactly."""
    return checks.whole(step, "a report's step", ScoreError, -(2**53), 2**53)


def read_notes(notes: Mapping[str, object]) -> dict[str, Any]:
    """Notes as they will read back from JSON."""

    def plain(value: Any) -> object:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "shape") and arrays.to_numpy(value).dtype.kind in "biufU":
            return arrays.to_numpy(value).tolist()
        raise TypeError(f"it holds a {type(value).__name__}")

    read, room = {}, limits.NOTE_BYTES
    for name, value in notes.items():
        try:
            text = json.dumps(value, default=plain)
        except (TypeError, ValueError, RecursionError) as error:
            raise StudyError(f"the note {name!r} is no JSON value: {error}.") from None
        room -= len(text)
        if room < 0:
            raise StudyError(
                f"with {name!r}, the notes take more than {limits.NOTE_BYTES:,} bytes. "
                "Save it in trial.dir."
            )
        read[str(name)] = json.loads(text, parse_constant=lambda word: str(float(word)))
    return read


def read_returned(objectives: Objectives, value: Any) -> dict[str, float] | None:
    """What an objective returned, by metric. Scores that have names are read by those."""
    if value is None:
        return None
    names = objectives.names
    named = None if type(value) is float else score_reading.by_name(value)
    if named is None:
        return dict(zip(names, score_reading.exactly(len(names), value), strict=True))
    if objectives.unnamed and not named.keys() & set(names) and hasattr(value, "index"):
        # A named tuple or a series also has an order, which is all that these objectives have.
        in_order = score_reading.exactly(len(names), list(named.values()))
        named = dict(zip(names, in_order, strict=True)) | named
    if missing := [name for name in names if name not in named]:
        raise ScoreError(f"the scores {list(named)} lack the objective {missing[0]!r}.")
    returned = {}
    for metric, given in named.items():
        try:
            returned[str(metric)] = score_reading.exactly(1, given)[0]
        except ScoreError as error:
            if metric in names:
                raise ScoreError(f"for the objective {metric!r}, {error}") from None
            LOG.warning("the metric %r is left out, since it is not one number", metric)
    return returned


def _reported(table: TrialTable, row: int) -> list[str]:
    return list(dict.fromkeys(key[0] for key, column in table.curves.items() if column.has(row)))


@dataclasses.dataclass(frozen=True)
class _Address:
    token: bytes
    folder: pathlib.Path = dataclasses.field(compare=False)
    space: Space = dataclasses.field(compare=False)
    rules: StoppingRules = dataclasses.field(compare=False)


@functools.lru_cache(4)
def _attach(address: _Address) -> TrialReporter:
    """The one reporter that an executor's process keeps for a study, to read its journal once."""
    journal = opening.journal_in(address.folder, address.space, address.rules)
    return TrialReporter(address.rules, journal)


def _copy(rules: StoppingRules, table: TrialTable, row: int, attempt: int) -> TrialReporter:
    journal = Journal(table)
    journal.state.running[row], journal.state.attempts[row] = None, attempt
    return TrialReporter(rules, journal)
