"""Where a running trial reports: the report goes in the record, and then to the schemes."""

import copy
import math
from typing import Any

import numpy as np

from somatize_jax.curves import Scoring
from somatize_jax.errors import StudyError
from somatize_jax.reason import Kind, Reason
from somatize_jax.rules import Rules
from somatize_jax.state import State
from somatize_jax.store.book import Book, Row, number
from somatize_jax.store.journal import Journal

Verdict = tuple[State, Reason | None]
"""How a trial must end. Pending means that its claim has passed to another worker."""


class Desk:
    """All that a trial needs of its study, which is little enough to send to another process."""

    def __init__(self, rules: Rules, steps: int | None, journal: Journal) -> None:
        self.rules, self.steps, self.journal = rules, steps, journal
        self.watched = rules.objectives.names[rules.objectives.watched]

    def record(
        self, index: int, attempt: int, metric: str, value: float, step: int | None
    ) -> int | None:
        """Record a report and return its label, unless the attempt no longer holds the trial."""
        with self.journal as book:
            if not book.holds(index, attempt):
                return None
            if step is None:
                step = next(reversed(book.rows[index].reports.get(metric, {})), -1) + 1
            entry = {"trial": index, "metric": metric, "step": step, "value": number(value)}
            self.journal.append({"do": "report"} | entry)
            return step

    def report(
        self, index: int, attempt: int, metric: str, value: float, step: int | None
    ) -> tuple[int, Verdict | None]:
        """Record a report, and return its label and whether the trial must end."""
        rules = self.rules
        with self.journal as book:
            if (label := self.record(index, attempt, metric, value, step)) is None:
                return -1, (State.PENDING, None)
            row, step = book.rows[index], label
            if metric != self.watched or not (rules.judges or rules.budget):
                return step, None
            mine = row.curve(metric)
            compares = any(judge.compares for judge in rules.judges)
            completed = self._curves(book, len(mine), State.COMPLETED) if compares else {}
            at_rung = rules.budget and self.steps and len(mine) in rules.budget.rungs(self.steps)
            everyone = self._curves(book, len(mine), None) if at_rung else {}
        for position, judge in enumerate(rules.judges):
            if why := judge.verdict(mine, completed):
                stops = position >= len(rules.pruners) and why.kind is not Kind.DIVERGED
                return step, (State.COMPLETED if stops else State.PRUNED, why)
        if rules.budget and self.steps and at_rung:
            why = rules.budget.verdict(
                mine, everyone, trial=index, steps=self.steps, score=rules.scoring
            )
            return step, (State.PRUNED, why) if why else None
        return step, None

    def scores(self, row: Row, reports: int | None = None) -> list[float] | None:
        """The scores that a trial's first reports give, or None if an objective has no report."""
        rules = self.rules
        curves = [row.curve(name)[:reports] for name in rules.objectives.names]
        if not all(curves):
            return None
        if rules.scoring is not Scoring.BEST:
            return [float(rules.scoring.of(np.array(curve), rules.goal)) for curve in curves]
        watched = curves[rules.objectives.watched]
        best = float(rules.scoring.of(np.array(watched), rules.goal))
        at = len(watched) - 1 if math.isnan(best) else watched.index(best)
        return [curve[min(at, len(curve) - 1)] for curve in curves]

    def conclude(
        self, row: Row, state: State, reason: Reason | None, scores: list[float] | None
    ) -> tuple[State, Reason | None, Any]:
        """The state, reason and scores to record. Without a usable score it is not completed."""
        scores = scores or self.scores(row)
        if state is not State.COMPLETED:
            return state, reason, scores
        objectives = self.rules.objectives
        if scores is None:
            missing = next(name for name in objectives.names if name not in row.reports)
            raise StudyError(
                f"the trial ended without a score for {missing!r}; "
                f"it reported {list(row.reports)}. "
                "Return the score, tell it, or pass it to report_metric."
            )
        for goal, score in zip(objectives.goals, scores, strict=True):
            if not score * goal.sign < math.inf:
                return (
                    State.PRUNED,
                    Reason(Kind.DIVERGED, len(row.curve(self.watched)), score, None, 0),
                    scores,
                )
        return state, reason, scores

    def for_elsewhere(self, index: int) -> tuple[Rules, int | None, Any]:
        """A folder travels as its path. Memory travels as a copy of the rows that are needed."""
        if self.journal.folder:
            return self.rules, self.steps, self.journal
        with self.journal as book:
            needed = self.rules.budget or any(judge.compares for judge in self.rules.judges)
            excerpt = Book(book.space)
            for at in book.rows if needed else [index]:
                row = book.rows[at]
                excerpt.rows[at] = Row(
                    "", row.state, row.attempt, reports=copy.deepcopy(row.reports)
                )
            excerpt.running.add(index)
        return self.rules, self.steps, excerpt

    def _curves(self, book: Book, reports: int, state: State | None) -> dict[int, list[float]]:
        return {
            index: row.curve(self.watched)
            for index, row in book.rows.items()
            if (state is None or row.state is state)
            and len(row.reports.get(self.watched, ())) >= reports
        }
