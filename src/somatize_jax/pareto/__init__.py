"""Comparing trials on several objectives at once."""

from somatize_jax.pareto.measures import crowding, front, hypervolume, ranks

__all__ = ["crowding", "front", "hypervolume", "ranks"]
