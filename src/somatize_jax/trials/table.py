"""The one record under every loop: a table with a row for each trial, held as columns."""

import copy
import math
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from somatize_jax import limits, reason
from somatize_jax._jax import arrays
from somatize_jax.pruner.curves import Scoring
from somatize_jax.reason import Kind, Reason
from somatize_jax.space import Point, Space
from somatize_jax.state import STATES, State
from somatize_jax.trials import scoring as scorings
from somatize_jax.trials.constraints import Constraints
from somatize_jax.trials.curves import CurveColumn, Fold, Rows
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.points import PointColumn
from somatize_jax.trials.trial import Trial


class Endings(NamedTuple):
    """How some trials end."""

    rows: Rows
    states: np.ndarray  # `State.code`
    reasons: np.ndarray  # [trials, reason.FIELDS], with codes among the table's `kinds`


class _Column:
    """A table's attribute that is the filled part of an array with room to grow."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, table: "TrialTable", owner: type) -> np.ndarray:
        return table._arrays[self._name][: table.size]


class TrialTable:
    """Every trial's point, curves, state and scores. No trial is a Python object until it is read.

    A trial that has ended is then committed, which shows it to samplers and pruners. A study
    commits each trial at once, and a sweep a whole wave in order, however its threads ran.

    Threads may write at once, each to rows of its own, as long as none adds a trial or a curve.

    Attributes:
        points: Each trial's point.
        states: Each trial's `State.code`.
        scores: `[trials, objectives]`, with NaN for none.
        scored: Whether a trial has scores, which may be NaN.
        reasons: `[trials, reason.FIELDS]`: why a trial ended early, or zeros.
        kinds: The reasons' kinds, by their codes.
        durations: Seconds.
        started: Seconds since 1970, or 0 if that is not known.
        seeds: The seed of the study that first ran a trial, if it is `seeded`.
        curves: The reports of each metric, and of each fold that has its own.
        fold_scores: The scores on the watched objective of which a trial's is the mean.
        errors: Why each failed trial failed.
        messages: The cause that was given for pruning a trial, or for discarding it.
        notes: What trials have noted.
        schedules: For a trial whose knobs have changed, each point and the report that it followed.
        revision: Counts the times that committed trials were taken back.
        home: In a study, gives the folder that holds each trial's own.
        indices: The index by which users know each row, if that is not its position.
    """

    states = _Column()
    scores = _Column()
    scored = _Column()
    reasons = _Column()
    durations = _Column()
    started = _Column()
    seeds = _Column()
    seeded = _Column()
    _order = _Column()

    def __init__(
        self,
        space: Space,
        objectives: Objectives,
        scoring: Scoring,
        constraints: Constraints,
        capacity: int = 64,
    ) -> None:
        self.points = PointColumn(space, capacity)
        self.objectives, self.scoring, self.constraints = objectives, scoring, constraints
        self.size = self.n_committed = self.revision = 0
        self._capacity = capacity
        self._arrays: dict[str, np.ndarray] = {
            "states": np.zeros(capacity, np.int8),
            "scores": np.zeros((capacity, len(objectives.names))),
            "scored": np.zeros(capacity, bool),
            "reasons": np.zeros((capacity, len(reason.FIELDS))),
            "durations": np.zeros(capacity),
            "started": np.zeros(capacity),
            "seeds": np.zeros(capacity, np.uint64),
            "seeded": np.zeros(capacity, bool),
            "_order": np.zeros(capacity, np.int64),
        }
        self.kinds = list(reason.KINDS)
        self.curves: dict[tuple[str, Fold], CurveColumn] = {}
        self.fold_scores = CurveColumn(capacity)
        self.errors: dict[int, str] = {}
        self.messages: dict[int, str] = {}
        self.schedules: dict[int, list[tuple[int, Point]]] = {}
        self.notes: dict[int, dict[str, Any]] = {}
        self.home: Callable[[], pathlib.Path] | None = None
        self.indices: np.ndarray | None = None

    @property
    def space(self) -> Space:
        """The space that is searched now."""
        return self.points.space

    def append(self, numbers: np.ndarray) -> Rows:
        """Add pending trials at `numbers[trials, knobs]`, in which an inactive knob is NaN."""
        start, end = self.size, self.size + len(numbers)
        self._make_room(end)
        self.points.put(slice(start, end), numbers)
        self._arrays["scores"][start:end] = np.nan
        self.size = end
        return np.arange(start, end)

    def append_one(self, point: Point | str, origin: int = 0) -> None:
        """Add a pending trial at a point, as `PointColumn.place` takes it."""
        row = self.size
        self._make_room(row + 1)
        self.points.place(row, point, origin)
        self._arrays["scores"][row] = np.nan
        self.size = row + 1

    def reschedule(self, row: int, schedule: list[tuple[int, Point]]) -> None:
        """Give a trial the points that led to its state. The last is its point from now on."""
        self.schedules[row] = schedule
        self.points.place(row, schedule[-1][1], 0)

    def curve(self, metric: str, fold: Fold = None, reports: int = 0) -> CurveColumn:
        """A metric's curves. If they are new, they get memory for so many `reports` in all."""
        if (metric, fold) not in self.curves:
            self.curves[metric, fold] = CurveColumn(self._capacity, reports)
        return self.curves[metric, fold]

    def curve_or_empty(self, metric: str, fold: Fold) -> CurveColumn:
        """A metric's curves, for reading."""
        return self.curves.get((metric, fold)) or CurveColumn(self.size)

    def first_curve(self, row: int) -> CurveColumn | None:
        """The curves of the watched objective in the first fold in which a trial has reports."""
        metric = self.objectives.watched_name
        columns = (self.curves[metric, fold] for fold in self.folds(metric))
        return next((column for column in columns if column.lengths[row]), None)

    def kind_code(self, kind: str) -> int:
        """The code of a reason's kind, which may be a user's own."""
        if kind not in self.kinds:
            self.kinds.append(kind)
        return self.kinds.index(kind)

    def end(self, endings: Endings) -> None:
        """Write how some trials end."""
        self.reasons[endings.rows] = endings.reasons
        self.states[endings.rows] = endings.states

    def commit(self, rows: Rows | list[int]) -> None:
        """Show trials that have ended to those who follow the table. A repeat changes nothing."""
        order, start = self._order, self.n_committed
        if len(rows) and not (start and order[start - 1] == rows[-1]):
            order[start : start + len(rows)] = rows
            self.n_committed = start + len(rows)

    def reopen(self, rows: Rows) -> None:
        """Make committed trials pending again. They keep their curves."""
        kept = self.committed[~np.isin(self.committed, rows)]
        self.revision += 1
        self._order[: len(kept)], self.n_committed = kept, len(kept)
        self.scores[rows], self.scored[rows], self.reasons[rows] = np.nan, False, 0
        for row in rows.tolist():
            self.errors.pop(row, None)
        self.states[rows] = State.PENDING.code

    def discard(self, row: int, why: str) -> None:
        """Set a trial aside, so that those who follow the table forget it."""
        if row not in self.committed:
            self.commit([row])
        self.revision += 1
        self.messages[row], self.states[row] = why, State.DISCARDED.code

    @property
    def committed(self) -> Rows:
        """The committed trials, in the order in which they were."""
        return self._order[: self.n_committed]

    def unfinished(self) -> Rows:
        """The trials that are pending or running."""
        if self.n_committed == self.size:
            return np.zeros(0, int)
        return np.flatnonzero(self.states <= State.RUNNING.code)

    def having(self, state: State, among: Rows | None = None) -> Rows:
        """The trials in a state: of all, or among some."""
        if among is None:
            return np.flatnonzero(self.states == state.code)
        return among[self.states[among] == state.code]

    def contenders(self, among: Rows | None = None) -> Rows:
        """The trials that can be the best, being completed and feasible: of all, or among some."""
        completed = self.having(State.COMPLETED, among)
        return completed[self.feasible(completed)] if self.constraints else completed

    def feasible(self, rows: Rows) -> np.ndarray:
        """Which of some trials are known to meet every constraint."""
        return np.all(scorings.violations(self, rows) <= 0, axis=1)

    def folds(self, metric: str) -> list[Fold]:
        """The folds in which a metric has been reported, in the order in which they first were."""
        return [fold for name, fold in self.curves if name == metric]

    def report_counts(self, rows: Rows) -> np.ndarray:
        """How often some trials have reported the watched objective, over all their folds."""
        metric, counts = self.objectives.watched_name, np.zeros(len(rows), np.int64)
        for fold in self.folds(metric):
            counts += self.curves[metric, fold].lengths[rows]
        return counts

    def numbers(self, rows: Rows) -> np.ndarray:
        """`[rows, knobs]`: some trials' points in `space`, with NaN for an inactive knob."""
        return self.points.numbers(rows)

    def point(self, row: int) -> Point:
        """One trial's point, in its own space."""
        return self.points.point(row)

    def score(self, row: int) -> float | tuple[float, ...] | None:
        """One trial's score, or a tuple of them if there are several objectives."""
        if not self.scored[row]:
            return None
        scores = self.scores[row].tolist()
        return tuple(scores) if len(scores) > 1 else scores[0]

    def trial(self, row: int) -> Trial:
        """One trial, as plain data."""
        point = self.point(row)
        why = reason.read_reason(self.reasons[row].tolist(), self.kinds)
        if row in self.messages:
            reports = self.report_counts(np.array([row])).item()
            kind = Kind.DISCARDED if self.states[row] == State.DISCARDED.code else Kind.REQUESTED
            why = Reason(kind, reports, math.nan, None, 0, self.messages[row])
        trial = Trial(
            index=row if self.indices is None else self.indices.item(row),
            params=point,
            state=STATES[self.states[row]],
            score=self.score(row),
            metrics=self._metrics(row),
            duration=self.durations.item(row),
            reason=why,
            error=self.errors.get(row),
            fold_scores=self.fold_scores.values(row).tolist(),
            started=self.started.item(row) or None,
            schedule=self.schedules.get(row) or [(0, point)],
            feasible=not self.constraints or self.feasible(np.array([row])).item(),
            notes=copy.deepcopy(self.notes[row]) if row in self.notes else {},
        )
        seed = self.seeds.item(row) if self.seeded[row] else None
        vars(trial).update(_study_seed=seed, _home=self.home)
        return trial

    def excerpt(self, rows: Rows) -> "TrialTable":
        """Some trials' points, states, scores and curves, which is enough to judge them."""
        excerpt = TrialTable(self.space, self.objectives, self.scoring, self.constraints, len(rows))
        excerpt.size = len(rows)
        excerpt.states[:], excerpt.scores[:] = self.states[rows], self.scores[rows]
        excerpt.points, excerpt.scored[:] = self.points.take(rows), self.scored[rows]
        excerpt.curves = {key: column.take(rows) for key, column in self.curves.items()}
        excerpt.commit(np.flatnonzero(excerpt.states > State.RUNNING.code))
        return excerpt

    def detached(self) -> "TrialTable":
        """A whole copy that refers to no journal and no folder."""
        bare = copy.copy(self)
        bare.points, bare.home = self.points.take(np.arange(self.size)), None
        return copy.deepcopy(bare, {id(bare.points): bare.points})

    def _metrics(self, row: int) -> dict[str, list[float]]:
        """Each metric's reports. For one that has only folds, their mean at each label."""
        metrics, by_label = {}, dict[str, dict[int, list[float]]]()
        for (metric, fold), column in list(self.curves.items()):
            if not column.lengths[row]:
                continue
            if fold is None:
                metrics[metric] = column.values(row).tolist()
            else:
                reports = zip(column.labels(row).tolist(), column.values(row).tolist(), strict=True)
                for label, value in reports:
                    by_label.setdefault(metric, {}).setdefault(label, []).append(value)
        for metric, values in by_label.items():
            means = [sum(values[label]) / len(values[label]) for label in sorted(values)]
            metrics.setdefault(metric, means)
        return metrics

    def _make_room(self, size: int) -> None:
        if size > self._capacity:
            capacity = limits.capacity(size)
            self._arrays = {name: arrays.padded(x, capacity) for name, x in self._arrays.items()}
            self.points.grow(capacity)
            for column in (self.fold_scores, *self.curves.values()):
                column.grow(capacity)
            self._capacity = capacity


class Follower:
    """Something that is worked out from a table's committed trials, reading each only once."""

    def __init__(self, table: TrialTable) -> None:
        self.table = table
        self._revision: int | None = None
        self._read = 0

    def catch_up(self) -> None:
        """Take in the trials that have been committed since the last time."""
        table = self.table
        if self._revision != table.revision:
            self._reset()
            self._read = 0
        if self._read < table.n_committed:
            self._revision = None  # so that Ctrl-C in the middle makes it start again
            self._extend(table.committed[self._read :])
        self._read, self._revision = table.n_committed, table.revision

    def _reset(self) -> None:
        raise NotImplementedError

    def _extend(self, rows: Rows) -> None:
        raise NotImplementedError
