"""The budgets' constructors."""

from somatize_jax import scheme
from somatize_jax.budget.auto import Auto
from somatize_jax.budget.base import Base
from somatize_jax.budget.halving import Halving
from somatize_jax.budget.hyperband import Hyperband
from somatize_jax.budget.pbt import Pbt
from somatize_jax.goal import Goal


class Budget(scheme.Family):
    """How to share steps out over a population of trials.

    Examples:
        >>> Budget.halving("min").plan(128, steps=2000)
        [[(128, 223), (42, 669), (14, 2000)]]
    """

    @staticmethod
    def auto(goal: str) -> Auto:
        """Give up on a trial when a forecast of its final score says that it will not be the best.

        The forecast is learned from the other trials' knobs and curves, so a trial that starts
        slowly is kept where such trials end well. A trial stops when its remaining steps are less
        likely to give a new best than as many steps on fresh trials. For the idea, see Domhan et
        al., "Speeding up Automatic Hyperparameter Optimization of Deep Neural Networks by
        Extrapolation of Learning Curves" (2015), and Swersky et al., arXiv 1406.3896.

        Args:
            goal: `"min"` or `"max"`.

        Returns:
            The budget.

        Raises:
            GoalError: If `goal` is neither.

        Examples:
            >>> Budget.auto("min").rungs(27)
            [2, 3, 5, 9, 14, 18, 22, 27]
        """
        return Auto(Goal.read(goal))

    @staticmethod
    def halving(goal: str, factor: int = 3, min_steps: int | None = None) -> Halving:
        """Start every trial, and at each rung keep only the best of every `factor`.

        This is successive halving: Jamieson and Talwalkar, arXiv 1502.07943.

        Args:
            goal: `"min"` or `"max"`.
            factor: How many trials reach a rung for each that goes on. Each rung is also this many
                times as far as the one before.
            min_steps: The first rung. By default it follows the length of the run: a ninth of it
                with a `factor` of 3, so that a warm-up is over and a ninth of the trials finish.

        Returns:
            The budget.

        Raises:
            GoalError: If `goal` is neither.
            BudgetError: If `factor` is below 2, or `min_steps` below 1.

        Examples:
            >>> Budget.halving("min", min_steps=1).plan(81, steps=50)
            [[(81, 1), (27, 3), (9, 9), (3, 27), (1, 50)]]
        """
        return Halving(Goal.read(goal), factor, min_steps)

    @staticmethod
    def hyperband(goal: str, factor: int = 3, min_steps: int | None = None) -> Hyperband:
        """Run halving in several brackets, from one that judges early to one that never does.

        That hedges against trials that start slowly and end well. See Li et al., arXiv 1603.06560.

        Args:
            goal: `"min"` or `"max"`.
            factor: How many trials reach a rung for each that goes on.
            min_steps: The first rung of the first bracket, with the default of `halving`.

        Returns:
            The budget.

        Raises:
            GoalError: If `goal` is neither.
            BudgetError: If `factor` is below 2, or `min_steps` below 1.

        Examples:
            >>> Budget.hyperband("min").plan(17, steps=90)
            [[(9, 10), (3, 30), (1, 90)], [(5, 30), (1, 90)], [(3, 90)]]
        """
        return Hyperband(Goal.read(goal), factor, min_steps)

    @staticmethod
    def pbt(goal: str, every: int, share: float = 0.25) -> Pbt:
        """Let the worst trials of a sweep copy the states of the best, and vary their knobs.

        This is population-based training: Jaderberg et al., arXiv 1711.09846. A trial copies only
        from one with the same static knobs. `trial.schedule` lists the points that led to its
        state.

        Args:
            goal: `"min"` or `"max"`.
            every: How many reports lie between one copying and the next.
            share: The share of the trials that copy, and of those that are copied, up to 0.5.

        Returns:
            The budget, which only `sweep` takes.

        Raises:
            GoalError: If `goal` is neither.
            BudgetError: If `every` or `share` is out of range.

        Examples:
            >>> Budget.pbt("max", every=10).plan(32, steps=25)
            [[(32, 10), (32, 20), (32, 25)]]
        """
        return Pbt(Goal.read(goal), every, share)

    @staticmethod
    def read(name: str) -> Base:
        """Make a budget from its name.

        Args:
            name: What `str(budget)` gave.

        Returns:
            An equal budget.

        Raises:
            ReadError: If it is not the name of one of the library's budgets.

        Examples:
            >>> Budget.read("halving:3:min:from:1") == Budget.halving("min", min_steps=1)
            True
        """
        return scheme.read(name, Auto, Halving, Hyperband, Pbt)


Budget.register(Base)
