"""The samplers, by name."""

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
    """Where to look.

    >>> from somatize_jax import Space
    >>> space = Space().int("depth", 1, 8).choice("act", ["relu", "gelu"])
    >>> print(Sampler.sobol(seed=0).ask(space, 0))
    depth=4,act=gelu
    """

    @staticmethod
    def grid(steps: int = 5, shuffle: Seed | None = None) -> Grid:
        """Every combination of `steps` levels of each range, in order or shuffled by a seed."""
        return Grid(steps, shuffle)

    @staticmethod
    def random(seed: Seed = 0) -> Random:
        """Independent uniform draws."""
        return Random(seed)

    @staticmethod
    def halton(seed: Seed = 0) -> Halton:
        """A scrambled Halton sequence: more even than random, however early it is cut off."""
        return Halton(seed)

    @staticmethod
    def sobol(seed: Seed = 0) -> Sobol:
        """A shifted Sobol sequence: more even than random, and most of all at powers of two."""
        return Sobol(seed)

    @staticmethod
    def tpe(
        goal: str | Sequence[str],
        seed: Seed = 0,
        startup: int = 10,
        candidates: int = 24,
        quantile: float = 0.15,
    ) -> Tpe:
        """A Parzen estimator of the best `quantile`; `random` until `startup` trials score."""
        return Tpe(read_goals(goal), seed, startup, candidates, quantile)

    @staticmethod
    def gp(goal: str | Sequence[str], seed: Seed = 0) -> Gp:
        """A Gaussian process, which needs the fewest trials and a few milliseconds for each."""
        return Gp(read_goals(goal), seed)

    @staticmethod
    def cmaes(goal: str, seed: Seed = 0, population: int = 0) -> Cmaes:
        """An evolution strategy, for thousands of trials. A `population` of 0 follows the space."""
        return Cmaes(Goal.read(goal), seed, population)

    @staticmethod
    def nsga2(goals: Sequence[str], seed: Seed = 0, population: int = 50) -> Nsga2:
        """A genetic algorithm, for several goals and thousands of trials."""
        return Nsga2(read_goals(goals), seed, population)

    @staticmethod
    def auto(goal: str | Sequence[str], seed: Seed = 0) -> Auto:
        """The guided sampler that suits the space and the history so far. Start with this one."""
        return Auto(read_goals(goal), seed)

    @staticmethod
    def read(name: str) -> Base:
        """The sampler for which `str` gives `name`."""
        return scheme.read(name, Grid, Random, Halton, Sobol, Tpe, Gp, Cmaes, Nsga2, Auto)


Sampler.register(Base)
