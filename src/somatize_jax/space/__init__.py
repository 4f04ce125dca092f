"""Knobs, and the points that set them."""

from somatize_jax.space.point import Point
from somatize_jax.space.points import Points
from somatize_jax.space.space import Space

__all__ = ["Point", "Points", "Space"]
