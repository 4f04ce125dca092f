"""Successive halving."""

import numpy as np

from somatize_jax import scheme
from somatize_jax.budget.base import Base
from somatize_jax.goal import Goal


@scheme.scheme("halving:{factor}:{goal}:from:{min_steps}")
class Halving(Base):
    """One bracket: every trial gets `min_steps`, and one in `factor` goes on from each rung."""

    goal: Goal = scheme.direction()
    factor: int = scheme.count(2, default=3)
    min_steps: int = scheme.count(1, default=1)

    def brackets(self, steps: int) -> np.ndarray:
        """Every trial is in the bracket that has all the rungs."""
        return np.zeros(1, int)
