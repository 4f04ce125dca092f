"""What a sampler can learn from trials that are not of its own space, or not of its own search.

Such a trial is told as a *hint*: a guessed score, with a doubt, at a point that stays untried.
Hints serve until the search has enough trials of its own.
"""

import dataclasses
from typing import Any, Self

import numpy as np

from somatize_jax.errors import GoalError, StudyError
from somatize_jax.space import Point, Space, allowed, carry
from somatize_jax.state import State
from somatize_jax.trials import ranking
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.objectives import Objectives
from somatize_jax.trials.table import TrialTable

MOST = 64
"""The most hints, and how many trials of its own a search has when it no longer gets any."""

DOUBT = 3.0
"""The doubt of a score that has been moved across a whole range."""

_FIRST_POINTS = 2


def chosen(ranked: Rows, most: int) -> Rows:
    """Of some trials, best first: the best few, and others from all through the ranking."""
    return ranking.thinned(ranked, most, most // 2)


@dataclasses.dataclass(frozen=True)
class WarmStart:
    """Some completed trials of a related search, best first, carried into this one's space.

    Attributes:
        numbers: `[trials, knobs]`.
        scores: `[trials, objectives]`, as that search measured them.
        distances: How far each trial had to be moved.
    """

    numbers: np.ndarray
    scores: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, source: TrialTable, space: Space, objectives: Objectives) -> Self:
        """What another search's table has to offer."""
        columns = _matching(source.objectives, objectives)
        known = {name for each in source.points.spaces for name in each.names()}
        if not known & set(space.names()):
            raise StudyError(
                f"the search in warm_start= has the knobs {sorted(known)}, and none of "
                f"{space.names()}, so nothing can be learned from it."
            )
        ranked = ranking.top(source, source.size)
        if not len(ranked):
            count = len(source.having(State.COMPLETED))
            cause = f"none of its {count} is feasible" if count else "it has no completed trial"
            raise StudyError(f"nothing can be learned from the search in warm_start=: {cause}.")
        rows = chosen(ranked, MOST).tolist()
        fills = carry.defaults(space) | source.points.fills()
        found = [
            carry.carried(source.point(row), source.points.space_of(row), space, fills, row)
            for row in rows
        ]
        numbers, distances = map(np.array, zip(*found, strict=True))
        return cls(numbers, source.scores[rows][:, columns].clip(-1e300, 1e300), distances)

    @classmethod
    def from_json(cls, trials: list[Any], stored: Space, space: Space) -> Self:
        """What `for_json` gave for the space `stored`, which may have been edited since."""
        names, scores, before = zip(*trials, strict=True)
        fills = carry.defaults(space)
        found = [
            carry.carried(stored._read(name), stored, space, fills, turn)
            for turn, name in enumerate(names)
        ]
        numbers, distances = map(np.array, zip(*found, strict=True))
        return cls(numbers, np.array(scores, float), np.minimum(np.hypot(before, distances), 1))

    def for_json(self, space: Space) -> list[Any]:
        """Each trial's name, scores and distance."""
        each = zip(self.points(space), self.scores.tolist(), self.distances.tolist(), strict=True)
        return [[str(point), scores, distance] for point, scores, distance in each]

    def points(self, space: Space) -> list[Point]:
        """The trials' points."""
        return [Point(space.layout, numbers) for numbers in self.numbers.tolist()]

    def first_points(self, space: Space) -> list[Point]:
        """The best few points that differ and meet the rules, which a search tries first."""
        obeys = allowed.holds(space.layout, self.numbers).tolist()
        points = (point for point, ok in zip(self.points(space), obeys, strict=True) if ok)
        return list(dict.fromkeys(points))[:_FIRST_POINTS]


def _matching(theirs: Objectives, ours: Objectives) -> list[int]:
    """Where each of our objectives is among another search's: by its name, or else in order."""
    by_name = set(ours.names) <= set(theirs.names)
    columns = list(map(theirs.names.index, ours.names) if by_name else range(len(theirs.names)))
    if tuple(theirs.goals[column] for column in columns) != ours.goals:
        described = [dict(zip(x.names, map(str, x.goals), strict=True)) for x in (theirs, ours)]
        raise GoalError(
            f"the search in warm_start= has the objectives {described[0]}, which do not match "
            f"{described[1]}."
        )
    return columns
