"""Which way is better. A goal is always told, and never inferred."""

import enum
import functools
from typing import Any

import numpy as np

from somatize_jax import limits
from somatize_jax.errors import GoalError


class Goal(enum.StrEnum):
    """`"min"` or `"max"`."""

    MIN = "min"
    MAX = "max"

    @classmethod
    def read(cls, text: Any) -> "Goal":
        """The goal that `"min"`, `"max"`, `"minimize"` or `"maximize"` names."""
        word = text.strip().lower() if isinstance(text, str) else None
        for goal in cls:
            if word in (goal, f"{goal}imize", f"{goal}imise"):
                return goal
        raise GoalError(f'{text!r} is not a goal. Say "min" or "max".')

    @functools.cached_property
    def sign(self) -> int:
        """What to multiply a score by to get a loss, for which lower is better."""
        return 1 if self is Goal.MIN else -1


Goals = Goal | tuple[Goal, ...]


def read_goals(given: Any) -> Goals:
    """One goal, or a tuple of several from a list or from text such as `"min+max"`."""
    each = given.split("+") if isinstance(given, str) else given
    each = each if isinstance(each, list | tuple) else [each]
    if not 1 <= len(each) <= limits.OBJECTIVES:
        raise GoalError(f"give from 1 to {limits.OBJECTIVES} goals, not {len(each)}.")
    return tuple(map(Goal.read, each)) if len(each) > 1 else Goal.read(each[0])


def signs(goals: Goals) -> Any:
    """int32: the sign of a goal, or of each of several."""
    each = [goal.sign for goal in goals] if isinstance(goals, tuple) else goals.sign
    return np.array(each, np.int32)[()]


def loss(goal: Any, scores: Any) -> Any:
    """Scores turned so that lower is better, or turned back. In a kernel a goal is its sign."""
    return scores * (goal.sign if isinstance(goal, Goal) else goal)


def agree(goal: Goals, *schemes: Any) -> None:
    """Refuse any scheme that was given another goal."""
    for scheme in schemes:
        if (theirs := read_goals(getattr(scheme, "goal", goal))) != goal:
            raise GoalError(
                f'the goal is "{write(goal)}", but {scheme} was given "{write(theirs)}". '
                "Give both the same goal."
            )


def write(goals: Goals) -> str:
    """The text that `read_goals` reads."""
    return "+".join(goals) if isinstance(goals, tuple) else str(goals)
