"""Hyperband (Li et al., arXiv 1603.06560)."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, scheme, x64
from somatize_jax._random import permutation
from somatize_jax.budget.base import Base
from somatize_jax.errors import BudgetError
from somatize_jax.goal import Goal


@scheme.scheme("hyperband:{factor}:{goal}[:from:{min_steps}]")
class Hyperband(Base):
    """The budget that `Budget.hyperband` makes."""

    goal: Goal = scheme.direction()
    factor: int = scheme.count(2, default=3)
    min_steps: int | None = scheme.count(1, default=None)

    def brackets(self, steps: int) -> np.ndarray:  # noqa: D102, as in the base
        # The slots are shuffled, so that any number of trials gets a fair mix.
        return _cycle(len(self.rungs(steps)), self.factor)


@functools.lru_cache(16)
def _cycle(rungs: int, factor: int) -> np.ndarray:
    """The array is shared between callers, and so is read-only."""
    slots = [-(-rungs * factor ** (used - 1) // used) for used in range(rungs, 0, -1)]
    if (total := sum(slots)) > limits.TRIALS:
        raise BudgetError(
            f"{rungs} rungs with factor {factor} make a cycle of {total:,} trials, more than "
            f"{limits.TRIALS:,}. Raise min_steps, or lower the factor."
        )
    cycle = np.empty(total, int)
    places = np.asarray(_places.on_host_unoptimized(total, limits.capacity(total, 1024)))
    cycle[places[:total]] = np.repeat(np.arange(rungs), slots)
    cycle.flags.writeable = False
    return cycle


@x64.kernel("capacity")
def _places(n: int, capacity: int) -> Array:
    return permutation.places(jnp.uint64(0), n, capacity)
