"""Successive halving."""

from somatize_jax import scheme
from somatize_jax.budget.base import Base
from somatize_jax.goal import Goal


@scheme.scheme("halving:{factor}:{goal}[:from:{min_steps}]")
class Halving(Base):
    """The budget that `Budget.halving` makes."""

    goal: Goal = scheme.direction()
    factor: int = scheme.count(2, default=3)
    min_steps: int | None = scheme.count(1, default=None)
