"""`Study.confirm`: the repeats as the trials of a small study, and then as one trial for each."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from somatize_jax.errors import StudyError
from somatize_jax.report.results import Results
from somatize_jax.space import Point
from somatize_jax.state import State
from somatize_jax.study.execution import Objective
from somatize_jax.study.trial import LiveTrial
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.policy import plain_endings
from somatize_jax.trials.scoring import other_metrics
from somatize_jax.trials.table import Endings, TrialTable

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


@dataclasses.dataclass(frozen=True)
class Repeated:
    """An objective that runs one of some points in turn. It can be sent to another process."""

    objective: Objective
    points: list[Any]

    def __call__(self, trial: LiveTrial) -> object:
        """Run the objective on the point whose turn it is."""
        trial.params = self.points[trial.index % len(self.points)]
        return self.objective(trial)

    def digest(self, repeats: int) -> str:
        """What tells this work from other work, as a folder's name."""
        name = getattr(self.objective, "__qualname__", type(self.objective).__qualname__)
        points = _ADDRESS.sub("", repr(self.points))  # of an option that is an object
        return hashlib.sha256(f"({name!r}, {points}, {repeats})".encode()).hexdigest()[:12]


def runnable(table: TrialTable, row: int) -> Mapping[str, Any]:
    """A trial's values for the knobs that there are now, even where those are out of range."""
    space, point = table.space, table.point(row)
    nearest = Point(space.layout, table.numbers(np.array([row]))[0].tolist())
    added = set(space.names()) - set(table.points.space_of(row).names())
    fills = table.points.fills()
    values = {name: x for name, x in point.named.items() if name in space.layout.positions}
    values |= {name: fills.get(name, x) for name, x in nearest.named.items() if name in added}
    if nearest.named == values:
        return nearest
    for slot in space.layout:
        if slot.objects and slot.name in values:
            if values[slot.name] not in slot.options:
                raise StudyError(
                    f"trial {row} cannot be run again, since {slot.name!r} no longer has the "
                    f"option {values[slot.name]!r}. Put it back, or discard the trial."
                )
            values[slot.name] = slot.given(slot.options.index(values[slot.name]))
    return values


class Confirmed(Results):
    """The best few trials of a study, with the scores of their repeats alone."""

    def __init__(self, source: TrialTable, rows: Rows, runs: TrialTable, repeats: int) -> None:
        """Row `i` of `runs` is a repeat of trial `rows[i % len(rows)]` of `source`."""
        self.space, self.objectives = source.space, source.objectives
        self._table = table = TrialTable(
            source.space, source.objectives, source.scoring, source.constraints, len(rows)
        )
        table.append(source.numbers(rows))
        table.indices, table.points = rows, source.points.take(rows)
        for row in range(len(rows)):
            self._gather(row, runs, np.arange(row, runs.size, len(rows)), repeats)
        table.commit(np.flatnonzero(table.states > State.RUNNING.code))

    def _gather(self, row: int, runs: TrialTable, own: Rows, repeats: int) -> None:
        table, rows = self._table, np.array([row])
        table.durations[row] = runs.durations[own].sum()
        ended = own[runs.states[own] > State.RUNNING.code]
        spoilt = ended[runs.states[ended] != State.COMPLETED.code][:1]
        if len(spoilt):  # a mean of the repeats that went well would flatter it
            table.kinds = runs.kinds
            table.end(Endings(rows, runs.states[spoilt], runs.reasons[spoilt]))
            for ours, theirs in ((table.errors, runs.errors), (table.messages, runs.messages)):
                if spoilt.item() in theirs:
                    ours[row] = theirs[spoilt.item()]
        elif len(ended) == repeats:
            table.scores[row], table.scored[row] = runs.scores[own].mean(axis=0), True
            table.fold_scores.assign(row, runs.scores[own, runs.objectives.watched].tolist())
            for metric, values in other_metrics(runs, own).items():
                table.curve(metric).assign(row, [values.mean()])
            table.end(plain_endings(rows, State.COMPLETED))
