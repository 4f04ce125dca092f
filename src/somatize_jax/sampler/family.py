"""The samplers, by name."""

from somatize_jax import scheme
from somatize_jax.sampler.base import Base
from somatize_jax.sampler.grid import Grid
from somatize_jax.sampler.halton import Halton
from somatize_jax.sampler.random import Random
from somatize_jax.sampler.sobol import Sobol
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
    def read(name: str) -> Base:
        """The sampler for which `str` gives `name`."""
        return scheme.read(name, Grid, Random, Halton, Sobol)


Sampler.register(Base)
