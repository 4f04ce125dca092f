"""The pruners' constructors."""

from somatize_jax import scheme
from somatize_jax.goal import Goal
from somatize_jax.pruner.base import Base
from somatize_jax.pruner.patience import Patience
from somatize_jax.pruner.percentile import Percentile
from somatize_jax.pruner.threshold import Threshold


class Pruner(scheme.Family):
    """When to give up on a trial.

    Every pruner has `verdict` for one trial and `judge` for a population. All of them prune a
    latest report that is NaN, and those with a goal prune an infinitely bad one too.

    Examples:
        >>> print(Pruner.patience(2, "min").verdict([0.9, 0.5, 0.6, 0.5]))
        patience at step 4: 2 reports have not improved on 0.5; the latest is 0.5
    """

    @staticmethod
    def median(goal: str, warmup: int = 0, startup: int = 5) -> Percentile:
        """Prune a trial whose best score so far is worse than the median of the completed trials'.

        This is the median stopping rule of Golovin et al., "Google Vizier" (KDD 2017), with each
        trial's best score in place of its running mean.

        Args:
            goal: `"min"` or `"max"`.
            warmup: How many reports a trial makes before it can be pruned.
            startup: How many other trials must have got as far before any is pruned.

        Returns:
            The pruner.

        Raises:
            GoalError: If `goal` is neither.
            PrunerError: If a count is negative or not whole.

        Examples:
            >>> Pruner.median("min", startup=2).verdict([0.9], [[0.25], [0.75]]).bar
            0.5
        """
        return Percentile(50, Goal.read(goal), warmup, startup)

    @staticmethod
    def percentile(p: float, goal: str, warmup: int = 0, startup: int = 5) -> Percentile:
        """Prune a trial whose best score so far is outside the completed trials' best `p` percent.

        Args:
            p: The share to keep, from 0 to 100. A smaller one prunes more.
            goal: `"min"` or `"max"`.
            warmup: How many reports a trial makes before it can be pruned.
            startup: How many other trials must have got as far before any is pruned.

        Returns:
            The pruner.

        Raises:
            GoalError: If `goal` is neither.
            PrunerError: If a number is out of range.

        Examples:
            >>> Pruner.percentile(25, "min", startup=2).verdict([0.5], [[0.0], [1.0]]).bar
            0.25
        """
        return Percentile(p, Goal.read(goal), warmup, startup)

    @staticmethod
    def threshold(lower: float | None = None, upper: float | None = None) -> Threshold:
        """Prune a trial whose latest report is outside bounds that are known to be hopeless.

        Args:
            lower: The lowest report that goes on, or None for no bound.
            upper: The highest report that goes on, or None for no bound.

        Returns:
            The pruner.

        Raises:
            PrunerError: If `lower` is above `upper`.

        Examples:
            >>> print(Pruner.threshold(upper=10).verdict([3, 12]))
            threshold at step 2: the score, 12, is beyond the bound of 10
        """
        return Threshold(lower, upper)

    @staticmethod
    def diverged() -> Threshold:
        """Prune only a trial that reports NaN.

        Returns:
            The pruner, which is a threshold with no bounds.

        Examples:
            >>> print(Pruner.diverged().verdict([0.9, float("nan")]))
            diverged at step 2: the score is nan
        """
        return Threshold()

    @staticmethod
    def patience(steps: int, goal: str, min_delta: float = 0) -> Patience:
        """Prune a trial that has stopped improving on itself.

        Pass it as `stop=` for early stopping, where such a trial completes and can be the best.

        Args:
            steps: How many reports in a row may fail to improve.
            goal: `"min"` or `"max"`.
            min_delta: How much better a report must be to count as an improvement.

        Returns:
            The pruner.

        Raises:
            GoalError: If `goal` is neither.
            PrunerError: If `steps` is below 1, or `min_delta` is negative.

        Examples:
            >>> Pruner.patience(2, "max", min_delta=0.1).verdict([0.5, 0.55, 0.58]).count
            2
        """
        return Patience(steps, Goal.read(goal), min_delta)

    @staticmethod
    def read(name: str) -> Base:
        """Make a pruner from its name.

        Args:
            name: What `str(pruner)` gave.

        Returns:
            An equal pruner.

        Raises:
            ReadError: If it is not the name of one of the library's pruners.

        Examples:
            >>> Pruner.read("patience:3:delta:0:min") == Pruner.patience(3, "min")
            True
        """
        return scheme.read(name, Percentile, Threshold, Patience)


Pruner.register(Base)
