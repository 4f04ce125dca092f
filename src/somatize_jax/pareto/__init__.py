"""Comparing trials on several objectives at once.

One point dominates another if it is no worse on every objective, and better on some. The Pareto
front is the points that none dominates. `measures` has the functions that users call, and `sorting`
and `volume` have their kernels.
"""

from somatize_jax.pareto.measures import crowding, front, hypervolume, ranks

__all__ = ["crowding", "front", "hypervolume", "ranks"]
