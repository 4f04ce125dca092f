"""Samplers, which say where to look. `Sampler` makes them, and each has a file of its own.

`grid`, `random`, `halton` and `sobol` give a trial's point from its index alone. The others are
guided: they learn from a `history`, with what they share in `_model`.
"""

from somatize_jax.sampler.auto import Auto
from somatize_jax.sampler.base import Base
from somatize_jax.sampler.cmaes import Cmaes
from somatize_jax.sampler.family import Sampler
from somatize_jax.sampler.gp import Gp
from somatize_jax.sampler.grid import Grid
from somatize_jax.sampler.halton import Halton
from somatize_jax.sampler.nsga2 import Nsga2
from somatize_jax.sampler.random import Random
from somatize_jax.sampler.sobol import Sobol
from somatize_jax.sampler.tpe import Tpe

__all__ = [
    "Auto",
    "Base",
    "Cmaes",
    "Gp",
    "Grid",
    "Halton",
    "Nsga2",
    "Random",
    "Sampler",
    "Sobol",
    "Tpe",
]
