"""A batch of configurations, as arrays. It is what `draw` and `ask_many` give."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import x64
from somatize_jax.errors import SpaceError
from somatize_jax.space import scale
from somatize_jax.space.point import Point
from somatize_jax.space.slot import Layout


class Drawn(NamedTuple):
    """The leaves of a batch. Each begins with the batch's axes, so a batch can be vmapped over."""

    numbers: x64.Pairs  # [..., knobs, 2]
    active: np.ndarray | Array  # bool[..., knobs]
    valid: np.ndarray | Array  # bool[...]


class Points:
    """Points along any number of axes, none included. It is a pytree, and can be vmapped over.

    Get one from a sampler's `draw` or `ask_many`. `points[name]` is a knob's column, and iterating
    gives each row as a `Point`.

    Args:
        layout: The layout of the space that the points are in.
        drawn: The arrays that hold them.

    Examples:
        >>> from somatize_jax import Sampler, Space
        >>> points = Sampler.grid().ask_many(Space().int("depth", 1, 3), range(3))
        >>> points["depth"].tolist(), next(iter(points))
        ([1, 2, 3], Point({'depth': 1}))
    """

    def __init__(self, layout: Layout, drawn: Drawn) -> None:
        self.layout = layout
        self.drawn = drawn

    @classmethod
    def at(cls, layout: Layout, numbers: Array, valid: Array) -> "Points":
        """In a kernel: make a batch from float64 numbers, and work out which knobs are active.

        Args:
            layout: The space's layout.
            numbers: `[..., knobs]`: a real or an int as itself, and an option as its position.
            valid: Which rows hold a point. The others become NaN.

        Returns:
            The batch.

        Examples:
            >>> from somatize_jax import Space
            >>> layout = Space().int("depth", 1, 3).layout
            >>> with jax.enable_x64(True):
            ...     Points.at(layout, jnp.array([2.0]), jnp.array(True)).point()
            Point({'depth': 2})
        """
        valid = jnp.broadcast_to(valid, numbers.shape[:-1])
        active = scale.active(layout, numbers) & valid[..., None]
        pairs = x64.pack(jnp.where(valid[..., None], numbers, jnp.nan))
        return cls(layout, Drawn(pairs, active, valid))

    @classmethod
    def stack(cls, layout: Layout, points: Sequence[Point], shape: tuple[int, ...]) -> "Points":
        """On the host: make a batch from points of one space.

        Args:
            layout: The space's layout.
            points: The points.
            shape: The axes to lay them along.

        Returns:
            The batch.

        Examples:
            >>> from somatize_jax import Space
            >>> space = Space().int("depth", 1, 3)
            >>> Points.stack(space.layout, [space.read("depth=2")], (1,))["depth"].tolist()
            [2]
        """
        numbers = np.reshape([point.numbers for point in points], (*shape, len(layout)))
        return cls.of(layout, numbers)

    @classmethod
    def of(cls, layout: Layout, numbers: np.ndarray) -> "Points":
        """On the host: make a batch from numbers.

        Args:
            layout: The space's layout.
            numbers: `[..., knobs]`, as in `at`, with NaN for an inactive knob.

        Returns:
            The batch.

        Examples:
            >>> from somatize_jax import Space
            >>> Points.of(Space().choice("opt", ["adam", "sgd"]).layout, np.ones(1)).point()
            Point({'opt': 'sgd'})
        """
        active = ~np.isnan(numbers)
        pairs = x64.to_pairs(np.where(active, numbers, 0))
        return cls(layout, Drawn(pairs, active, np.ones(numbers.shape[:-1], bool)))

    @property
    def valid(self) -> np.ndarray | Array:
        """Which rows hold a point. The rest are past a grid's end, or were asked for wrongly."""
        return self.drawn.valid

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch's axes."""
        return tuple(self.valid.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single point has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Point | None]:
        if len(self.shape) != 1 or x64.traced(self.drawn):
            return map(self.point, range(len(self)))  # which says what is wrong
        rows = zip(masked(self.drawn), np.asarray(self.valid).tolist(), strict=True)
        return (Point(self.layout, row.tolist()) if valid else None for row, valid in rows)

    def __repr__(self) -> str:
        return f"Points({list(self.layout.positions)}, shape={getattr(self.valid, 'shape', None)})"

    def __getitem__(self, knob: str) -> Any:
        """A knob's values. Where it is inactive they mean nothing: see `active`."""
        position = self.layout.position(knob)
        slot = self.layout[position]
        dtype = slot.dtype()
        if slot.kind != "choice" and dtype is not None:
            return self._column(position, dtype)
        chosen = self.index(knob)
        if dtype is not None:
            options = np.array(slot.options, dtype)
            if x64.traced(chosen):
                return jnp.asarray(options)[chosen]
            return jax.device_put(options[np.asarray(chosen)])
        if x64.traced(chosen):
            raise SpaceError(
                f"the options of {knob!r} are not numbers, so a trace cannot hold them. "
                f"Use points.index({knob!r}), with lax.switch or an array of your own."
            )
        return np.fromiter(slot.objects or slot.options, object)[np.asarray(chosen)]

    def index(self, knob: str) -> Array:
        """Give the positions of a choice's chosen options, as `lax.switch` takes them.

        Args:
            knob: The choice's name.

        Returns:
            An int32 array of the batch's shape.

        Raises:
            SpaceError: If there is no such knob, or it is not a choice.

        Examples:
            >>> from somatize_jax import Sampler, Space
            >>> space = Space().choice("opt", ["adam", "sgd"])
            >>> Sampler.grid().ask_many(space, range(2)).index("opt").tolist()
            [0, 1]
        """
        position = self.layout.position(knob)
        if self.layout[position].kind != "choice":
            raise SpaceError(f"knob {knob!r} is not a choice. Read it as points[{knob!r}].")
        return self._column(position, np.dtype(np.int32))

    def active(self, knob: str) -> np.ndarray | Array:
        """Say where a knob exists. Elsewhere its column means nothing.

        Args:
            knob: The knob's name.

        Returns:
            A bool array of the batch's shape.

        Raises:
            SpaceError: If there is no such knob.

        Examples:
            >>> from somatize_jax import Sampler, Space
            >>> space = Space().int("depth", 1, 2).choice("skip", [True], when={"depth": 2})
            >>> points = Sampler.grid().ask_many(space, range(2))
            >>> points["depth"].tolist(), points.active("skip").tolist()
            ([2, 1], [True, False])
        """
        position = self.layout.position(knob)
        return self.drawn.active[..., position] if self.layout[position].when else self.valid

    def point(self, *at: int) -> Point | None:
        """Give one row at full precision, exactly as `ask` gives it.

        Args:
            *at: An index for each of the batch's axes.

        Returns:
            The point, or None if the row is not valid.

        Raises:
            SpaceError: If the number of indices is wrong, or the batch is traced.

        Examples:
            >>> from somatize_jax import Sampler, Space
            >>> Sampler.grid().ask_many(Space().int("depth", 1, 3), range(3)).point(2)
            Point({'depth': 3})
        """
        if len(at) != len(self.shape):
            raise SpaceError(
                f"points of shape {self.shape} need {len(self.shape)} indices, not {at}."
            )
        row = self._row(tuple(map(operator.index, at)))
        return Point(self.layout, masked(row).tolist()) if row.valid else None

    def _column(self, position: int, dtype: np.dtype) -> Array:
        pairs = self.drawn.numbers
        if not x64.traced(pairs):
            pairs = np.asarray(pairs)
        return x64.narrow(pairs[..., position, :], dtype)

    def _row(self, at: tuple[int, ...]) -> Drawn:
        if x64.traced(self.drawn):
            raise SpaceError("a Point holds Python values, so it cannot be read under a trace.")
        return Drawn(*(np.asarray(leaf)[at] for leaf in self.drawn))


def masked(drawn: Drawn) -> np.ndarray:
    """On the host: float64 `[..., knobs]`, with NaN for the inactive knobs."""
    return np.where(drawn.active, x64.from_pairs(drawn.numbers), np.nan)


def masked_pairs(drawn: Drawn) -> Array:
    """In a kernel: `masked`, as pairs."""
    return x64.pack(jnp.where(drawn.active, x64.unpack(drawn.numbers), jnp.nan))


P = TypeVar("P", bound=Points)


def register(cls: type[P]) -> type[P]:
    """Make a kind of batch a pytree, which comes out of any transformation as plain `Points`."""
    kind: type[Points] = cls
    jax.tree_util.register_pytree_node(
        kind,
        lambda points: (tuple(points.drawn), points.layout.static),
        lambda static, leaves: Points(static[0], Drawn(*leaves)),
    )
    return cls


register(Points)
