"""`Sampler`, the named constructors by which users make every sampler."""

from collections.abc import Sequence

from somatize_jax import scheme
from somatize_jax.goal import Goal, read_goals
from somatize_jax.sampler.auto import Auto
from somatize_jax.sampler.base import Base
from somatize_jax.sampler.cmaes import Cmaes
from somatize_jax.sampler.gp import Gp
from somatize_jax.sampler.grid import Grid
from somatize_jax.sampler.halton import Halton
from somatize_jax.sampler.nsga2 import Nsga2
from somatize_jax.sampler.random import Random
from somatize_jax.sampler.sobol import Sobol
from somatize_jax.sampler.tpe import Tpe
from somatize_jax.splitmix import Seed


class Sampler(scheme.Family):
    """The samplers, which say where to look.

    Each constructor gives a frozen `sampler.Base`, which has `ask`, `ask_many` and `draw`.

    Examples:
        >>> from somatize_jax import Space
        >>> space = Space().int("depth", 1, 8).choice("act", ["relu", "gelu"])
        >>> print(Sampler.sobol(seed=0).ask(space, 0))
        depth=4,act=gelu
    """

    @staticmethod
    def grid(steps: int = 5, shuffle: Seed | None = None) -> Grid:
        """Every combination of a few levels of each knob, once.

        Args:
            steps: How many levels a range gets, on its own scale and with both ends exact. A
                choice or a stepped knob gets all of its values.
            shuffle: A seed by which to shuffle the order. With None, the first knob turns fastest.

        Returns:
            The sampler.

        Raises:
            SamplerError: If `steps` is not from 1 to 65,536.
            SeedError: If the seed is out of range.

        Examples:
            >>> from somatize_jax import Space
            >>> Sampler.grid(steps=5).total(Space().real("x", 0, 1).choice("act", ["relu", "gelu"]))
            10
        """
        return Grid(steps, shuffle)

    @staticmethod
    def random(seed: Seed = 0) -> Random:
        """Independent uniform draws.

        See Bergstra and Bengio, "Random Search for Hyper-Parameter Optimization" (2012).

        Args:
            seed: An int from 0 to 2^64 - 1, or a key.

        Returns:
            The sampler.

        Raises:
            SeedError: If the seed is out of range.

        Examples:
            >>> from somatize_jax import Space
            >>> space = Space().real("x", 0, 1)
            >>> Sampler.random(seed=0).ask(space, 7) == Sampler.random(seed=0).ask(space, 7)
            True
        """
        return Random(seed)

    @staticmethod
    def halton(seed: Seed = 0) -> Halton:
        """A scrambled Halton sequence: more even than random, however early it is cut off.

        See Halton, "On the Efficiency of Certain Quasi-Random Sequences of Points in Evaluating
        Multi-Dimensional Integrals" (1960).

        Args:
            seed: An int from 0 to 2^64 - 1, or a key.

        Returns:
            The sampler.

        Raises:
            SeedError: If the seed is out of range.

        Examples:
            >>> from somatize_jax import Space
            >>> points = Sampler.halton(seed=0).ask_many(Space().int("n", 1, 8), range(8))
            >>> sorted(points["n"].tolist())
            [1, 2, 3, 4, 5, 6, 7, 8]
        """
        return Halton(seed)

    @staticmethod
    def sobol(seed: Seed = 0) -> Sobol:
        """A shifted Sobol sequence: more even than random, and most of all at powers of two.

        The direction numbers are those of Joe and Kuo, "Constructing Sobol Sequences with Better
        Two-Dimensional Projections" (2008).

        Args:
            seed: An int from 0 to 2^64 - 1, or a key.

        Returns:
            The sampler.

        Raises:
            SeedError: If the seed is out of range.

        Examples:
            >>> from somatize_jax import Space
            >>> points = Sampler.sobol(seed=0).ask_many(Space().int("n", 1, 8), range(8))
            >>> sorted(points["n"].tolist())
            [1, 2, 3, 4, 5, 6, 7, 8]
        """
        return Sobol(seed)

    @staticmethod
    def tpe(
        goal: str | Sequence[str],
        seed: Seed = 0,
        startup: int = 10,
        candidates: int = 24,
        quantile: float = 0.15,
    ) -> Tpe:
        """A tree-structured Parzen estimator, for thousands of trials with many choices.

        See Bergstra et al., "Algorithms for Hyper-Parameter Optimization" (2011).

        Args:
            goal: `"min"` or `"max"`, or a list of them for several objectives.
            seed: An int from 0 to 2^64 - 1, or a key.
            startup: How many trials must have a score before they are modelled. Until then it is
                `random`, except that it keeps out of regions that fail.
            candidates: How many points are drawn for each proposal, of which the best is taken.
            quantile: The share of the trials that count as good. At most 25 do.

        Returns:
            The sampler.

        Raises:
            GoalError: If a goal is not one.
            SeedError: If the seed is out of range.
            SamplerError: If another setting is out of range.

        Examples:
            >>> from somatize_jax import Space
            >>> finished = [({"n": 1}, 0.9), ({"n": 3}, 0.4)]
            >>> Sampler.tpe("min").ask(Space().int("n", 1, 3), 2, finished)
            Point({'n': 2})
        """
        return Tpe(read_goals(goal), seed, startup, candidates, quantile)

    @staticmethod
    def gp(goal: str | Sequence[str], seed: Seed = 0) -> Gp:
        """A Gaussian process, which needs the fewest trials and a few milliseconds for each.

        See Snoek et al., "Practical Bayesian Optimization of Machine Learning Algorithms" (arXiv
        1206.2944).

        Args:
            goal: `"min"` or `"max"`, or a list of them for several objectives.
            seed: An int from 0 to 2^64 - 1, or a key.

        Returns:
            The sampler.

        Raises:
            GoalError: If a goal is not one.
            SeedError: If the seed is out of range.

        Examples:
            >>> from somatize_jax import Space
            >>> finished = [({"n": 1}, 0.9), ({"n": 3}, 0.4)]
            >>> Sampler.gp("min").ask(Space().int("n", 1, 3), 2, finished)
            Point({'n': 2})
        """
        return Gp(read_goals(goal), seed)

    @staticmethod
    def cmaes(goal: str, seed: Seed = 0, population: int = 0) -> Cmaes:
        """The CMA evolution strategy with restarts, for thousands of trials over ranges.

        See Hansen, "The CMA Evolution Strategy: A Tutorial" (arXiv 1604.00772).

        Args:
            goal: `"min"` or `"max"`.
            seed: An int from 0 to 2^64 - 1, or a key.
            population: How many trials a generation has before the first restart, and at least 4.
                At 0 it is `4 + 3 ln(knobs)`.

        Returns:
            The sampler.

        Raises:
            GoalError: If the goal is not one.
            SeedError: If the seed is out of range.
            SamplerError: If `population` is not from 0 to 65,536.

        Examples:
            >>> from somatize_jax import Space
            >>> finished = [({"n": 1}, 0.9), ({"n": 3}, 0.4)]
            >>> Sampler.cmaes("min").ask(Space().int("n", 1, 3), 2, finished)
            Point({'n': 2})
        """
        return Cmaes(Goal.read(goal), seed, population)

    @staticmethod
    def nsga2(goals: Sequence[str], seed: Seed = 0, population: int = 50) -> Nsga2:
        """A genetic algorithm, for several objectives and thousands of trials.

        See Deb et al., "A Fast and Elitist Multiobjective Genetic Algorithm: NSGA-II" (2002).

        Args:
            goals: `"min"` or `"max"` for each objective.
            seed: An int from 0 to 2^64 - 1, or a key.
            population: How many trials a generation has, and how many survive it.

        Returns:
            The sampler.

        Raises:
            GoalError: If a goal is not one.
            SeedError: If the seed is out of range.
            SamplerError: If `population` is not from 2 to 65,536.

        Examples:
            >>> from somatize_jax import Space
            >>> finished = [({"n": 1}, (0.9, 5)), ({"n": 3}, (0.4, 2))]
            >>> Sampler.nsga2(["min", "max"]).ask(Space().int("n", 1, 3), 2, finished)
            Point({'n': 2})
        """
        return Nsga2(read_goals(goals), seed, population)

    @staticmethod
    def auto(goal: str | Sequence[str], seed: Seed = 0) -> Auto:
        """The guided sampler that suits the space and the history so far. Start with this one.

        It starts as `gp`. With one goal, once the history has more than 128 trials, two in three
        come from a local search that refines the best. After 1024 trials it is `nsga2` for several
        goals; `cmaes`, from the best point so far, if every knob is an unconditional range and one
        is a real with no step; and otherwise `tpe` beside the local search.

        Args:
            goal: `"min"` or `"max"`, or a list of them for several objectives.
            seed: An int from 0 to 2^64 - 1, or a key.

        Returns:
            The sampler.

        Raises:
            GoalError: If a goal is not one.
            SeedError: If the seed is out of range.

        Examples:
            >>> from somatize_jax import Space
            >>> finished = [({"n": 1}, 0.9), ({"n": 3}, 0.4)]
            >>> Sampler.auto("min").ask(Space().int("n", 1, 3), 2, finished)
            Point({'n': 2})
        """
        return Auto(read_goals(goal), seed)

    @staticmethod
    def read(name: str) -> Base:
        """The sampler that has a name.

        Args:
            name: What `str` gives for the sampler. Case and spaces do not matter.

        Returns:
            The sampler.

        Raises:
            ReadError: If no sampler has this name.

        Examples:
            >>> Sampler.read("sobol:7") == Sampler.sobol(seed=7)
            True
        """
        return scheme.read(name, Grid, Random, Halton, Sobol, Tpe, Gp, Cmaes, Nsga2, Auto)


Sampler.register(Base)
