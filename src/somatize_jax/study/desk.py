"""Where a running trial reports: the report goes in the record, and then to the schemes."""

import copy
from typing import Any

import numpy as np

from somatize_jax.errors import StudyError
from somatize_jax.reason import Kind, Reason
from somatize_jax.state import State
from somatize_jax.store.book import Book, Row, number
from somatize_jax.store.journal import Journal
from somatize_jax.study.rivals import Completed, Rung
from somatize_jax.trials.rules import Rules

Verdict = tuple[State, Reason | None]
"""How a trial must end. Pending means that its claim has passed to another worker."""


class Desk:
    """All that a trial needs of its study, which is little enough to send to another process."""

    def __init__(self, rules: Rules, steps: int | None, journal: Journal) -> None:
        self.rules, self.steps, self.journal = rules, steps, journal
        self._completed = Completed(rules)
        rungs = rules.budget.rungs(steps) if rules.budget and steps else ()
        self._rungs = {rung: Rung(rules, rung) for rung in rungs}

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
        budget: Any = rules.budget
        with self.journal as book:
            if (step := self.record(index, attempt, metric, value, step)) is None:
                return -1, (State.PENDING, None)
            if metric != rules.watched or not (rules.judges or budget):
                return step, None
            mine, digests = book.rows[index].curve(metric), self._completed.digests(book)
            reports, field = len(mine), None
            if reports in self._rungs and budget.judges(index, reports, self.steps):
                field = self._rungs[reports].field(book)
        for judge, digest, state in zip(rules.judges, digests, rules.endings, strict=True):
            if why := judge.against(mine, digest):
                return step, (State.PRUNED if why.kind is Kind.DIVERGED else state, why)
        why = field and budget.among(*field, index, reports, self.steps)
        return step, (State.PRUNED, why) if why else None

    def scores(self, row: Row, reports: int | None = None) -> list[float] | None:
        """The scores that a trial's first reports give, or None if an objective has no report."""
        curves = [row.curve(name)[:reports] for name in self.rules.objectives.names]
        if not all(curves):
            return None
        return self.rules.scores([np.array([curve]) for curve in curves])[0].tolist()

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
        if (diverged := objectives.diverged(np.array(scores))).any():
            reports, score = len(row.curve(self.rules.watched)), scores[diverged.argmax()]
            return State.PRUNED, Reason(Kind.DIVERGED, reports, score, None, 0), scores
        return state, reason, scores

    def for_elsewhere(self, index: int) -> tuple[Rules, int | None, Any]:
        """A folder travels as its path. Memory travels as a copy of the rows that are needed."""
        if self.journal.folder:
            return self.rules, self.steps, self.journal
        with self.journal as book:
            excerpt, watched = Book(book.space), self.rules.watched
            needed = self.rules.budget or self.rules.compares
            for at, row in book.rows.items() if needed else ():
                reports = {watched: dict(row.reports.get(watched, {}))}
                excerpt.rows[at] = Row("", row.state, reports=reports)
            excerpt.ended = [at for at in excerpt.rows if at != index]
            excerpt.rows[index], excerpt.running = copy.deepcopy(book.rows[index]), {index}
        return self.rules, self.steps, excerpt
