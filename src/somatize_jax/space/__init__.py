"""What a search may try. A knob is one hyperparameter, and a point gives each knob a value.

A `Space` lists `knob.Knob`s. Each has a static `slot.Slot` and bounds that may be traced. Kernels
hold every value as a float64, its number: `scale` makes numbers of unit draws, and `Point` and
`Points` read them back as values.
"""

from somatize_jax.space.point import Point
from somatize_jax.space.points import Points
from somatize_jax.space.space import Space

__all__ = ["Point", "Points", "Space"]
