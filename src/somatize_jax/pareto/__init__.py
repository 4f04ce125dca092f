"""Comparing trials on several objectives at once."""

from somatize_jax.pareto.measures import crowding, hypervolume, ranks

__all__ = ["crowding", "hypervolume", "ranks"]
