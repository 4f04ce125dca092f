"""The budgets, by name."""

from somatize_jax import scheme
from somatize_jax.budget.base import Base
from somatize_jax.budget.halving import Halving
from somatize_jax.budget.hyperband import Hyperband
from somatize_jax.goal import Goal


class Budget(scheme.Family):
    """How to share steps out over a population.

    >>> Budget.halving("min").plan(81, steps=50)
    [[(81, 1), (27, 3), (9, 9), (3, 27), (1, 50)]]
    """

    @staticmethod
    def halving(goal: str, factor: int = 3, min_steps: int = 1) -> Halving:
        """Keep the best of every `factor` trials at `min_steps`, at `factor` times that, and on."""
        return Halving(Goal.read(goal), factor, min_steps)

    @staticmethod
    def hyperband(goal: str, factor: int = 3, min_steps: int = 1) -> Hyperband:
        """Halving in several brackets, from one that judges early to one that never does."""
        return Hyperband(Goal.read(goal), factor, min_steps)

    @staticmethod
    def read(name: str) -> Base:
        """The budget for which `str` gives `name`."""
        return scheme.read(name, Halving, Hyperband)


Budget.register(Base)
