"""A sweep's record, in arrays. No trial is a Python object until someone reads it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from somatize_jax import x64
from somatize_jax.goal import loss
from somatize_jax.pruner.curves import Scoring
from somatize_jax.reason import Kind, Verdicts
from somatize_jax.space import Point
from somatize_jax.space.slot import Layout
from somatize_jax.state import STATES, State
from somatize_jax.trials.lessons import Ended
from somatize_jax.trials.rules import Rules
from somatize_jax.trials.trial import Trial


class Ledger:
    """One row for each trial. Threads may write to it at once, each to its own rows."""

    def __init__(self, layout: Layout, trials: int, steps: int, runs: int, rules: Rules) -> None:
        self.layout, self.goal, self.scoring = layout, rules.goal, rules.scoring
        self.objectives, self.rules, self.steps = rules.objectives, rules, steps
        self.size = 0
        """How many trials have a point."""
        self.numbers = np.zeros((trials, len(layout)))  # NaN for an inactive knob
        self.states = np.full(trials, State.PENDING.code, np.int8)
        self.lengths = np.zeros(trials, np.int32)
        self.all_scores = np.zeros((trials, len(self.objectives.names)))
        self._metrics: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # values, and who has them
        self.curves = self._metric(rules.watched, (trials, steps))[0]
        """The reports of the watched objective, which `scores` and `fold_scores` are of too."""
        self.fold_scores = np.zeros((trials, runs))
        self.durations, self.started = np.zeros(trials), np.zeros(trials)
        self.reasons = Verdicts(
            np.zeros(trials, np.int8), self.lengths, np.zeros((trials, 3, 2), np.uint32)
        )

    @property
    def scores(self) -> np.ndarray:
        """Each trial's score on the watched objective."""
        return self.all_scores[:, self.objectives.watched]

    def open(self, numbers: np.ndarray) -> np.ndarray:
        """Give the next trials their points, and return their indices."""
        rows = np.arange(self.size, self.size + len(numbers))
        self.numbers[rows] = numbers
        self.size += len(numbers)
        return rows

    def report(
        self, rows: np.ndarray, step: int, names: Sequence[str], values: np.ndarray, seconds: float
    ) -> np.ndarray:
        """Record a step's metrics `[rows, runs, names]`, and return whose score it now is.

        The objectives come first among the names.
        """
        runs = np.ascontiguousarray(values.transpose(2, 0, 1), np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            means, fold_scores = runs.mean(axis=-1), runs[self.objectives.watched]
            if self.scoring is Scoring.MEAN and step:
                fold_scores = (self.fold_scores[rows] * step + fold_scores) / (step + 1)
        self.lengths[rows] = step + 1
        if not step:
            self.started[rows] = time.time() - seconds
        self.durations[rows] += seconds / len(rows)
        for name, mean in zip(names, means, strict=True):
            table, reported = self._metric(name, self.curves.shape)
            table[rows, step], reported[rows] = mean, True
        counts = np.ones(len(rows), bool)
        if self.scoring is Scoring.BEST and step:
            losses = loss(self.goal, self.curves[rows, :step])
            latest = loss(self.goal, self.curves[rows, step])
            counts = latest < np.fmin.reduce(losses, axis=1, initial=np.inf)
        self.fold_scores[rows[counts]] = fold_scores[counts]
        self.all_scores[rows] = self.scores_at(rows, step + 1)
        return counts

    def scores_at(self, rows: np.ndarray, reports: int) -> np.ndarray:
        """`[rows, objectives]`: the scores that some trials had after so many reports."""
        needed = slice(reports - 1 if self.scoring is Scoring.LAST else 0, reports)
        names = self.objectives.names
        return self.rules.scores([self._metrics[name][0][rows, needed] for name in names])

    def end(self, rows: np.ndarray, state: State, reasons: Verdicts | None = None) -> None:
        """End some trials. Those that have diverged are pruned, whatever `state` says."""
        if reasons is not None:
            self.reasons.code[rows], self.reasons.evidence[rows] = reasons.code, reasons.evidence
        if state is State.COMPLETED:
            at, objective = np.nonzero(self.objectives.diverged(self.all_scores[rows]))
            self.reasons.code[rows[at]] = Kind.DIVERGED.code
            self.reasons.evidence[rows[at], 0] = x64.to_pairs(self.all_scores[rows[at], objective])
        self.states[rows] = np.where(self.diverged(rows), State.PRUNED.code, state.code)

    def reopen(self, rows: np.ndarray) -> None:
        """Make some trials running again, whatever had been decided of them."""
        self.states[rows], self.reasons.code[rows] = State.RUNNING.code, 0

    def ended(self, first: int, rung: int | None) -> Ended:
        """The trials from `first` on, between waves. With a rung, their scores are those there."""
        rows = np.arange(first, self.size)
        states = np.where(self.diverged(rows), State.FAILED.code, self.states[rows])
        scores = self.scores_at(rows, rung) if rung and len(rows) else self.all_scores[rows]
        return Ended(self.numbers[rows], states, self.lengths[rows], scores)

    def diverged(self, rows: np.ndarray) -> np.ndarray:
        """Which of these trials have diverged."""
        return self.reasons.code[rows] == Kind.DIVERGED.code

    def score(self, index: int) -> float | tuple[float, ...]:
        """One trial's score, or a tuple of them if there are several objectives."""
        scores = self.all_scores[index].tolist()
        return tuple(scores) if len(scores) > 1 else scores[0]

    def where(self, state: State) -> np.ndarray:
        """The trials that are in a state."""
        return np.flatnonzero(self.states[: self.size] == state.code)

    def running(self, rows: np.ndarray) -> np.ndarray:
        """Which of these trials are running."""
        return self.states[rows] == State.RUNNING.code

    def point(self, index: int) -> Point:
        """One trial's point."""
        return Point(self.layout, self.numbers[index].tolist())

    def trial(self, index: int) -> Trial:
        """One trial, as plain data."""
        length = self.lengths[index]
        metrics = {
            name: table[index, :length].tolist()
            for name, (table, reported) in self._metrics.items()
            if reported[index] or name in self.objectives.names
        }
        return Trial(
            index=index,
            params=self.point(index),
            state=STATES[self.states[index]],
            score=self.score(index) if length else None,
            metrics=metrics,
            duration=float(self.durations[index]),
            started=float(self.started[index]) or None,
            reason=self.reasons.reason(index),
            fold_scores=self.fold_scores[index].tolist() if length else (),
        )

    def columns(self, trials: range) -> dict[str, np.ndarray]:
        """Views of everything that is known of some trials, by name."""
        names = ("numbers", "states", "lengths", "all_scores", "fold_scores", "durations")
        arrays = {name: getattr(self, name) for name in names}
        arrays |= {"reasons": self.reasons.code, "evidence": self.reasons.evidence}
        for name, (table, reported) in list(self._metrics.items()):
            arrays |= {f"metric/{name}": table, f"reported/{name}": reported}
        return {name: array[trials.start : trials.stop] for name, array in arrays.items()}

    def fill(self, trials: range, columns: Mapping[str, np.ndarray]) -> None:
        """Put back what `columns` gave."""
        for name in columns:
            if name.startswith("metric/"):
                self._metric(name.removeprefix("metric/"), self.curves.shape)
        for name, view in self.columns(trials).items():
            view[...] = columns[name]

    def enter(self, trial: Trial) -> None:
        """Put back what `trial` gave."""
        at, why = trial.index, trial.reason
        self.numbers[at], self.states[at] = trial.params.numbers, trial.state.code
        self.all_scores[at], self.fold_scores[at] = trial.score, trial.fold_scores
        self.durations[at] = trial.duration
        for name, values in trial.metrics.items():
            table, reported = self._metric(name, self.curves.shape)
            table[at, : len(values)], reported[at], self.lengths[at] = values, True, len(values)
        if why:
            evidence: Any = self.reasons.evidence
            self.reasons.code[at] = why.kind.code
            evidence[at] = x64.to_pairs([why.value, why.bar or 0, why.count])

    def _metric(self, name: str, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        if name not in self._metrics:  # `setdefault` settles a race between threads
            self._metrics.setdefault(name, (np.zeros(shape), np.zeros(shape[0], bool)))
        return self._metrics[name]
