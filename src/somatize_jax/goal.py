"""Which way is better. A goal is always told, and never inferred."""

import enum
from typing import Any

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

    @property
    def sign(self) -> int:
        """What to multiply a score by to get a loss, for which lower is better."""
        return 1 if self is Goal.MIN else -1


def loss(goal: Any, scores: Any) -> Any:
    """Scores turned so that lower is better, or turned back. In a kernel a goal is its sign."""
    return scores * (goal.sign if isinstance(goal, Goal) else goal)


def agree(goal: Goal, *schemes: Any) -> None:
    """Refuse any scheme that was given the other goal."""
    for scheme in schemes:
        if Goal.read(theirs := getattr(scheme, "goal", goal)) != goal:
            raise GoalError(
                f'the goal is "{goal}", but {scheme} was given "{theirs}". Give both the same goal.'
            )
