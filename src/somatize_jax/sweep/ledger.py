"""A sweep's record, in arrays. No trial is a Python object until someone reads it."""

from collections.abc import Sequence

import numpy as np

from somatize_jax import x64
from somatize_jax.curves import Scoring
from somatize_jax.goal import Goal, loss
from somatize_jax.reason import Kind, Verdicts
from somatize_jax.record import Trial
from somatize_jax.space import Point
from somatize_jax.space.slot import Layout
from somatize_jax.state import STATES, State


class Ledger:
    """One row for each trial. Threads may write to it at once, each to its own rows."""

    def __init__(
        self, layout: Layout, trials: int, steps: int, runs: int, goal: Goal, scoring: Scoring
    ) -> None:
        self.layout, self.goal, self.scoring = layout, goal, scoring
        self.size = 0
        """How many trials have a point."""
        self.numbers = np.zeros((trials, len(layout)))  # NaN for an inactive knob
        self.states = np.full(trials, State.PENDING.code, np.int8)
        self.lengths = np.zeros(trials, np.int32)
        self.curves = np.zeros((trials, steps))
        self.scores = np.zeros(trials)
        self.fold_scores = np.zeros((trials, runs))
        self.durations = np.zeros(trials)
        self.reasons = Verdicts(
            np.zeros(trials, np.int8), self.lengths, np.zeros((trials, 3, 2), np.uint32)
        )
        self._metrics: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # values, and who has them

    def open(self, numbers: np.ndarray) -> np.ndarray:
        """Give the next trials their points, and return their indices."""
        rows = np.arange(self.size, self.size + len(numbers))
        self.numbers[rows] = numbers
        self.size += len(numbers)
        return rows

    def report(
        self, rows: np.ndarray, step: int, names: Sequence[str], values: np.ndarray, seconds: float
    ) -> np.ndarray:
        """Record a step's metrics `[rows, runs, names]`, and return whose score it now is."""
        runs = np.ascontiguousarray(values.transpose(2, 0, 1), np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            scores, *others = runs.mean(axis=-1)
            fold_scores = runs[0]
            if self.scoring is Scoring.MEAN and step:
                fold_scores = (self.fold_scores[rows] * step + fold_scores) / (step + 1)
        self.curves[rows, step], self.lengths[rows] = scores, step + 1
        self.durations[rows] += seconds / len(rows)
        for name, means in zip(names[1:], others, strict=True):
            table, reported = self._metric(name)
            table[rows, step], reported[rows] = means, True
        counts = np.ones(len(rows), bool)
        if self.scoring is not Scoring.LAST:
            curves = self.curves[rows, : step + 1]
            if self.scoring is Scoring.BEST and step:
                losses = loss(self.goal, curves)
                counts = losses[:, -1] < np.fmin.reduce(losses[:, :-1], axis=1, initial=np.inf)
            scores = self.scoring.of(curves, self.goal)
        self.scores[rows], self.fold_scores[rows[counts]] = scores, fold_scores[counts]
        return counts

    def end(self, rows: np.ndarray, state: State, reasons: Verdicts | None = None) -> None:
        """End some trials. Those that have diverged are pruned, whatever `state` says."""
        if reasons is not None:
            self.reasons.code[rows], self.reasons.evidence[rows] = reasons.code, reasons.evidence
        if state is State.COMPLETED:
            unusable = rows[~(loss(self.goal, self.scores[rows]) < np.inf)]
            self.reasons.code[unusable] = Kind.DIVERGED.code
            self.reasons.evidence[unusable, 0] = x64.to_pairs(self.scores[unusable])
        diverged = self.reasons.code[rows] == Kind.DIVERGED.code
        self.states[rows] = np.where(diverged, State.PRUNED.code, state.code)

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
        metrics = {"score": self.curves[index, :length].tolist()}
        for name, (table, reported) in self._metrics.items():
            if reported[index]:
                metrics[name] = table[index, :length].tolist()
        return Trial(
            index=index,
            params=self.point(index),
            state=STATES[self.states[index]],
            score=float(self.scores[index]) if length else None,
            metrics=metrics,
            duration=float(self.durations[index]),
            reason=self.reasons.reason(index),
            fold_scores=self.fold_scores[index].tolist() if length else (),
        )

    def _metric(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        if name not in self._metrics:  # `setdefault` settles a race between threads
            self._metrics.setdefault(
                name, (np.zeros(self.curves.shape), np.zeros(len(self.curves), bool))
            )
        return self._metrics[name]
