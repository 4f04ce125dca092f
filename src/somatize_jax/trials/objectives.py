"""The metrics that a search optimises, and which way each is better."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from somatize_jax.errors import GoalError, SomatizeError
from somatize_jax.goal import Goal, Goals, read_goals, signs


@dataclasses.dataclass(frozen=True)
class Objectives:
    """Each metric's name and goal."""

    names: tuple[str, ...]
    goals: tuple[Goal, ...]
    watched: int = 0
    """The one that pruners and budgets look at."""
    ambiguous: bool = dataclasses.field(default=False, compare=False)
    """Whether there are several, and nobody has said which to watch."""

    @classmethod
    def of(cls, goal: Any, watch: str | int | None) -> Self:
        """From a goal, a list of them, or the pairs or mapping of each metric and its goal."""
        named = _by_name(goal)
        read = read_goals(goal if named is None else list(named.values()))
        goals = read if isinstance(read, tuple) else (read,)
        numbered = [f"score[{at}]" for at in range(len(goals))] if len(goals) > 1 else ["score"]
        names = tuple(named or numbered)
        watched = cls(names, goals).position(watch, GoalError, "watch=")
        return cls(names, goals, watched, watch is None and len(goals) > 1)

    @property
    def given(self) -> Goals:
        """The goals as a sampler holds them."""
        return read_goals(self.goals)

    def position(self, which: str | int | None, error: type[SomatizeError], label: str = "") -> int:
        """The position of an objective, from that or its name. None is the watched one."""
        if which is None:
            return self.watched
        if which not in (*self.names, *range(len(self.names))):
            raise error(
                f"{label}{which!r} is not one of the objectives {list(self.names)}, "
                "or its position."
            )
        return self.names.index(which) if isinstance(which, str) else which

    def losses(self, scores: np.ndarray) -> np.ndarray:
        """Scores `[..., objectives]`, turned so that lower is better."""
        return scores * self._signs

    def diverged(self, scores: np.ndarray) -> np.ndarray:
        """Which scores `[..., objectives]` are NaN or infinitely bad."""
        return ~(self.losses(scores) < np.inf)

    @functools.cached_property
    def _signs(self) -> np.ndarray:
        return signs(self.goals).astype(float)


def _by_name(goal: Any) -> Mapping[str, Any] | None:
    """Each metric's goal, or None if the goals were given without names."""
    if isinstance(goal, list | tuple) and goal and all(isinstance(x, list | tuple) for x in goal):
        if any(len(pair) != 2 for pair in goal) or len(dict(goal)) < len(goal):
            raise GoalError(f"objectives are (metric, goal) pairs, each metric once, not {goal}.")
        goal = dict(goal)
    if not isinstance(goal, Mapping):
        return None
    if not all(isinstance(name, str) for name in goal):
        raise GoalError(f"a metric's name is a string, unlike some of {list(goal)}.")
    return goal
