"""The metrics that a search optimises, and which way each is better."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from somatize_jax.errors import GoalError, SomatizeError
from somatize_jax.goal import Goal, Goals, read_goals, signs

GivenGoals = str | Sequence[str] | Sequence[Sequence[str]] | Mapping[str, str]
"""A goal, a list of them, or the pairs or mapping of each metric and its goal."""


@dataclasses.dataclass(frozen=True)
class Objectives:
    """Each metric's name and goal.

    Attributes:
        watched: The position of the one that pruners and budgets look at.
        ambiguous: Whether there are several, and nobody has said which to watch.
    """

    names: tuple[str, ...]
    goals: tuple[Goal, ...]
    watched: int = 0
    ambiguous: bool = dataclasses.field(default=False, compare=False)

    @classmethod
    def of(cls, given: GivenGoals | None, watch: str | int | None = None) -> Self:
        """The objectives as a user gave them."""
        named = _by_name(given)
        read = read_goals(given if named is None else list(named.values()))
        goals = read if isinstance(read, tuple) else (read,)
        names = tuple(named or _default_names(len(goals)))
        watched = cls(names, goals).position(watch, GoalError, "watch=")
        return cls(names, goals, watched, ambiguous=watch is None and len(goals) > 1)

    @functools.cached_property
    def watched_name(self) -> str:
        """The name of the watched objective."""
        return self.names[self.watched]

    @functools.cached_property
    def watched_goal(self) -> Goal:
        """The goal of the watched objective."""
        return self.goals[self.watched]

    @property
    def unnamed(self) -> bool:
        """Whether only the goals were given, so that scores are matched to them by position."""
        return self.names == _default_names(len(self.names))

    @property
    def for_sampler(self) -> Goals:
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

    @functools.cached_property
    def _signs(self) -> np.ndarray:
        return signs(self.goals).astype(float)


def _default_names(count: int) -> tuple[str, ...]:
    return ("score",) if count == 1 else tuple(f"score[{at}]" for at in range(count))


def _by_name(given: Any) -> Mapping[str, str] | None:
    """Each metric's goal, or None if the goals were given without names."""
    listed = isinstance(given, list | tuple) and len(given) > 0
    if listed and all(isinstance(pair, list | tuple) for pair in given):
        if any(len(pair) != 2 for pair in given) or len(dict(given)) < len(given):
            raise GoalError(f"objectives are (metric, goal) pairs, each metric once, not {given}.")
        given = dict(given)
    if not isinstance(given, Mapping):
        return None
    if not all(isinstance(name, str) for name in given):
        raise GoalError(f"a metric's name is a string, unlike some of {list(given)}.")
    return given
