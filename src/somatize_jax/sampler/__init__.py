"""Where to look."""

from somatize_jax.sampler.base import Base
from somatize_jax.sampler.family import Sampler
from somatize_jax.sampler.grid import Grid
from somatize_jax.sampler.halton import Halton
from somatize_jax.sampler.random import Random
from somatize_jax.sampler.sobol import Sobol

__all__ = ["Base", "Grid", "Halton", "Random", "Sampler", "Sobol"]
