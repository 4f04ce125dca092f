"""The pruners, by name."""

from somatize_jax import scheme
from somatize_jax.goal import Goal
from somatize_jax.pruner.base import Base
from somatize_jax.pruner.patience import Patience
from somatize_jax.pruner.percentile import Percentile
from somatize_jax.pruner.threshold import Threshold


class Pruner(scheme.Family):
    """When to give up.

    >>> print(Pruner.patience(2, "min").verdict([0.9, 0.5, 0.6, 0.5]))
    patience at step 4: 2 reports have not improved on 0.5; the latest is 0.5
    """

    @staticmethod
    def median(goal: str, warmup: int = 0, startup: int = 5) -> Percentile:
        """Prune what is in the worse half of the others at the same step."""
        return Percentile(50, Goal.read(goal), warmup, startup)

    @staticmethod
    def percentile(p: float, goal: str, warmup: int = 0, startup: int = 5) -> Percentile:
        """Keep what is within the best `p` percent of the others, so a smaller `p` prunes more."""
        return Percentile(p, Goal.read(goal), warmup, startup)

    @staticmethod
    def threshold(lower: float | None = None, upper: float | None = None) -> Threshold:
        """Prune what leaves bounds that are known to be hopeless."""
        return Threshold(lower, upper)

    @staticmethod
    def diverged() -> Threshold:
        """Prune only what reports NaN, as every pruner does."""
        return Threshold()

    @staticmethod
    def patience(steps: int, goal: str, min_delta: float = 0) -> Patience:
        """Prune what has gone `steps` reports without improving by more than `min_delta`."""
        return Patience(steps, Goal.read(goal), min_delta)

    @staticmethod
    def read(name: str) -> Base:
        """The pruner for which `str` gives `name`."""
        return scheme.read(name, Percentile, Threshold, Patience)


Pruner.register(Base)
