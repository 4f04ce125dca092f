"""Which way is better. A goal is always told, and never inferred.

Samplers, pruners and budgets all turn a score into a *loss*, for which lower is better, and so
need no second case for maximising.
"""

import enum
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from somatize_jax import limits
from somatize_jax.errors import GoalError


class Goal(enum.StrEnum):
    """Whether a lower or a higher score is better. It is a string, so `"min"` does as well.

    Attributes:
        MIN: `"min"`: lower is better.
        MAX: `"max"`: higher is better.

    Examples:
        >>> from somatize_jax import Goal
        >>> Goal.MIN == "min"
        True
    """

    MIN = "min"
    MAX = "max"

    @classmethod
    def read(cls, text: object) -> "Goal":
        """Read a goal from its name.

        Args:
            text: `"min"`, `"max"`, `"minimize"` or `"maximize"`, in any case and either spelling.

        Returns:
            The goal that it names.

        Raises:
            GoalError: If it names none.

        Examples:
            >>> from somatize_jax import Goal
            >>> Goal.read("Maximize")
            <Goal.MAX: 'max'>
        """
        word = text.strip().lower() if isinstance(text, str) else None
        for goal in cls:
            if word in (goal, f"{goal}imize", f"{goal}imise"):
                return goal
        raise GoalError(f'{text!r} is not a goal. Say "min" or "max".')

    @property
    def sign(self) -> int:
        """What to multiply a score by to get a loss, for which lower is better."""
        return 1 if self is Goal.MIN else -1


Goals = Goal | tuple[Goal, ...]


def read_goals(given: object) -> Goals:
    """One goal, or a tuple of several from a list or from text such as `"min+max"`."""
    if isinstance(given, str):
        given = given.split("+")
    names = given if isinstance(given, list | tuple) else [given]
    if not 1 <= len(names) <= limits.OBJECTIVES:
        raise GoalError(f"give from 1 to {limits.OBJECTIVES} goals, not {len(names)}.")
    return tuple(map(Goal.read, names)) if len(names) > 1 else Goal.read(names[0])


def signs(goals: Goals) -> np.ndarray:
    """int32: the sign of a goal, or of each of several."""
    each = [goal.sign for goal in goals] if isinstance(goals, tuple) else goals.sign
    return np.array(each, np.int32)[()]


def loss(goal: Goal | ArrayLike, scores: Any) -> Any:
    """Turn scores so that lower is better, or turn them back.

    Args:
        goal: A goal or, in a kernel, its sign, which is what a scheme's field holds there.
        scores: A number or an array of any kind.

    Returns:
        `scores` for `"min"`, and their negatives for `"max"`.

    Examples:
        >>> from somatize_jax.goal import Goal, loss
        >>> loss(Goal.MAX, 0.9)
        -0.9
    """
    return scores * (goal.sign if isinstance(goal, Goal) else goal)


def agree(goal: Goals, *schemes: object) -> None:
    """Refuse any scheme that was given another goal."""
    for scheme in schemes:
        theirs = read_goals(getattr(scheme, "goal", goal))
        if theirs != goal:
            raise GoalError(
                f'the goal is "{write(goal)}", but {scheme} was given "{write(theirs)}". '
                "Give both the same goal."
            )


def write(goals: Goals) -> str:
    """The text that `read_goals` reads."""
    return "+".join(goals) if isinstance(goals, tuple) else str(goals)
