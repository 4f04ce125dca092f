"""A space as the unit cube in which models work. A `Cube` lives inside a kernel."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from somatize_jax import x64
from somatize_jax._random.rng import Rng
from somatize_jax.sampler.history import hash_points
from somatize_jax.space import Space, allowed, scale
from somatize_jax.space.slot import Layout

_OPTION_GAP = 0.55  # how far apart two options are, where a range is 1 wide
_COLUMNS = 64  # a choice with more options than this shares columns between them


def axis_count(layout: Layout) -> int:
    """How many axes `Cube.embed` has: one for a range, and one for each column of a choice."""
    return sum(min(len(slot.options), _COLUMNS) or 1 for slot in layout.slots)


class Cube:
    """Converts between numbers and units `[..., knobs]`. In both, an inactive knob is NaN.

    A knob's number is its value, or the position of its option. Its unit is where that lies in
    its range, from 0 to 1 on the knob's own scale.
    """

    def __init__(self, space: Space) -> None:
        self.layout, self.knobs = space.layout, len(space)
        self.forms, self.row = scale.Forms.of(space.layout), scale.rows(space.table)
        self._table = space.table
        self.varies = self.row.high > self.row.low
        self.levels = scale.levels(self.forms, self.row).astype(jnp.float32)
        self.choice = np.array([slot.kind == "choice" for slot in space.layout])
        self.ranges = np.flatnonzero(~self.choice)
        widths = [min(len(slot.options), _COLUMNS) for slot in space.layout]
        self.owners = np.repeat(np.arange(self.knobs), widths)
        """The knob of each column of `one_hot`."""
        self.options = np.concatenate([np.arange(width) for width in widths])
        """The option of each column of `one_hot`."""

    def numbers(self, units: Array) -> Array:
        """The numbers at units from 0 to 1, inactive knobs included."""
        return scale.from_unit(self.forms, self.row, units.astype(jnp.float64))

    def masked(self, numbers: Array) -> Array:
        """Numbers, with NaN for the knobs that are inactive at them."""
        return jnp.where(scale.active(self.layout, numbers), numbers, jnp.nan)

    def breaks_a_rule(self, numbers: Array) -> Array:
        """Which of some points the space's rules forbid."""
        return ~allowed.allows(self.layout, numbers)

    def mended(self, numbers: Array, rng: Rng) -> Array:
        """Numbers in which the points that break a rule have had its knobs drawn again."""
        return allowed.redrawn(self.layout, self._table, numbers, rng.words(numbers.shape[:-1]))

    def units(self, numbers: Array, dtype: DTypeLike = jnp.float32) -> Array:
        """Where numbers lie. A level lies in the middle of the units that give it."""
        return scale.to_unit(self.forms, self.row, numbers).astype(dtype)

    def active_units(self, numbers: Array) -> Array:
        """`units`, for numbers whose inactive knobs are not NaN yet."""
        return self.units(self.masked(numbers))

    def hashes(self, numbers: Array) -> Array:
        """The hashes by which a history knows the points at these numbers."""
        words = x64.pack(self.masked(numbers))
        return hash_points(words.reshape(*numbers.shape[:-1], 2 * self.knobs))

    def centred(self, units: Array) -> tuple[Array, Array]:
        """The ranges' units less a half, and whether each counts. One that does not is 0."""
        ranges = units[..., self.ranges] if len(self.owners) else units
        counts = ~jnp.isnan(ranges) & self.varies[self.ranges]
        return jnp.where(counts, ranges - 0.5, 0), counts.astype(jnp.float32)

    def embed(self, units: Array) -> Array:
        """`[..., axes]`: coordinates in which distances mean something, for any kind of knob."""
        return jnp.hstack([self.centred(units)[0], self.one_hot(units) * (_OPTION_GAP / 2**0.5)])

    def one_hot(self, units: Array) -> Array:
        """The choices, as a column for each option. An inactive or frozen one is all 0."""
        chosen = jnp.floor(units[..., self.owners] * self.levels[self.owners]) % _COLUMNS
        return ((chosen == self.options) & self.varies[self.owners]).astype(jnp.float32)
