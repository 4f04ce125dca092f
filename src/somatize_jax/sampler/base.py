"""The base class of all samplers: the kernel `draw`, and the shells that serve plain Python.

A sampler implements `_propose`, which runs inside a kernel. Every way of asking goes through it.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from somatize_jax import limits, x64
from somatize_jax._jax import arrays, runtime
from somatize_jax._util import checks
from somatize_jax.errors import SamplerError
from somatize_jax.sampler.history import Finished, History
from somatize_jax.scheme import Scheme
from somatize_jax.space import Point, Points, Space
from somatize_jax.space.points import masked_pairs

_PAGE = 32  # trials that `ask` draws at once
_CHUNK = 2**17  # values that `_ask_numbers` draws at once

T = TypeVar("T")


class Base(Scheme):
    """A sampler, which says where to look. Make one with `Sampler`.

    Attributes:
        guided: Whether its points depend on what has been tried.
    """

    guided: ClassVar[bool] = False
    _error = SamplerError
    _effort: ClassVar[runtime.Effort] = "small"  # with which `ask` is compiled

    def ask(self, space: Space, trial: int, finished: Finished = ()) -> Point | None:
        """The point for one trial.

        Args:
            space: The space to search.
            trial: The trial's index, from 0 to 2^32 - 1.
            finished: The trials so far, as a `History` or a list of `(point, score)` in which a
                running trial has the score None. Only a guided sampler reads it.

        Returns:
            The point, or None once the sampler has run out.

        Raises:
            SamplerError: If the space has no knobs, or the index is out of range.
            HistoryError: If `finished` is from another space, or has other objectives.

        Examples:
            >>> from somatize_jax import Sampler, Space
            >>> Sampler.grid(3).ask(Space().real("x", 0, 1), 1)
            Point({'x': 0.5})
        """
        trial = checks.trial(trial, SamplerError)
        numbers = self._ask_one(self._searchable(space), trial, finished).tolist()
        if math.isnan(numbers[0]):
            return None
        return Point(space.layout, numbers)

    def ask_many(self, space: Space, trials: Iterable[int], finished: Finished = ()) -> Points:
        """The points for many trials. A guided sampler takes the earlier ones to be running.

        Args:
            space: The space to search.
            trials: The trials' indices, as a range, a list or an array of any shape.
            finished: The trials so far, as for `ask`.

        Returns:
            The points, in the shape of `trials`. Those past the sampler's end are not `valid`.

        Raises:
            SamplerError: If the space has no knobs, an index is out of range, or the points would
                have more than 2^32 values.
            HistoryError: If `finished` is from another space, or has other objectives.

        Examples:
            >>> from somatize_jax import Sampler, Space
            >>> Sampler.grid(3).ask_many(Space().real("x", 0, 1), range(3))["x"].tolist()
            [0.0, 0.5, 1.0]
        """
        return self._ask_many(space, _indices(trials, self._searchable(space)), finished)

    def draw(
        self, space: Space, index: ArrayLike | Iterable[int], history: Finished | None = None
    ) -> Points:
        """The kernel behind `ask` and `ask_many`. It works under `jit`, `vmap` and `scan`.

        Args:
            space: The space to search.
            index: A trial's index, or an array of them.
            history: The trials so far. Only a guided sampler reads it.

        Returns:
            The points, in the shape of `index`. Under a trace nothing can be raised, so a point is
            not `valid` if its index is out of range, or its history has overflowed or has other
            bounds.

        Raises:
            SamplerError: As for `ask_many`.
            HistoryError: As for `ask_many`.

        Examples:
            >>> import jax
            >>> from somatize_jax import Sampler, Space
            >>> float(jax.jit(Sampler.grid(3).draw)(Space().real("x", 0, 1), 2)["x"])
            1.0
        """
        self._searchable(space)
        finished = () if history is None else history
        if not runtime.is_tracer(index):
            return self._draw(space, _indices(index, space), finished)
        if not jnp.issubdtype(index.dtype, jnp.integer):
            raise SamplerError(f"a trial's index must be a whole number, not {index.dtype}.")
        return self._draw(space, index, finished)

    def total(self, space: Space) -> int | None:
        """How many points the sampler has.

        Args:
            space: The space to search.

        Returns:
            The count, or None if the points never run out. Only a grid's do.

        Examples:
            >>> from somatize_jax import Sampler, Space
            >>> Sampler.sobol().total(Space().real("x", 0, 1)) is None
            True
        """
        return None

    def _searchable(self, space: Space) -> Space:
        """`space`, if this sampler can search it."""
        return searchable(space)

    def _propose(self, space: Space, index: Array, context: Any) -> tuple[Array, Array | bool]:
        """In a kernel: the numbers `[..., knobs]` for uint32 indices, and which rows exist.

        `context` is what a guided sampler knows of the history, and None for the others.
        """
        raise NotImplementedError

    def _ask_numbers(self, space: Space, trials: range, history: History | None) -> np.ndarray:
        """For the loops: float64 `[trials, knobs]`, with NaN for an inactive knob."""
        size = min(limits.capacity(len(trials), 64), max(64, _CHUNK // len(space)))
        run = draw_numbers.on_host_unoptimized if size >= len(trials) else draw_numbers.on_host
        numbers = np.empty((len(trials), len(space)))
        for start in range(0, len(trials), size):
            chunk = trials[start : start + size]
            index = (chunk.start + chunk.step * np.arange(size)).astype(np.uint32)
            numbers[start : start + size] = x64.from_pairs(run(self, space, index))[: len(chunk)]
        return numbers

    def _ask_numbers_after(
        self, first: np.ndarray, space: Space, trials: range, history: History | None
    ) -> np.ndarray:
        """`_ask_numbers`, for trials of which the earliest are to have the numbers `first`."""
        if len(first) == len(trials):
            return first
        if history is not None and len(first):
            history = history._with_running(first)
        return np.vstack([first, self._ask_numbers(space, trials[len(first) :], history)])

    def _wave_size(self, space: Space) -> int | None:
        """For the loops: how many trials it is best to ask for at once, if any count is."""
        return None

    def _needs_every_trial(self, history: History) -> bool:
        """For the loops: whether a long history's older, poorer trials may not be left out."""
        return True

    def _history_capacity(self, n_trials: int) -> int | None:
        """For the loops: the capacity to give `History.empty`, for a search of so many trials."""
        return None

    def _ask_one(self, space: Space, trial: int, finished: Finished) -> np.ndarray:
        return _page(self, space, trial // _PAGE)[trial % _PAGE]

    def _ask_many(self, space: Space, index: np.ndarray, finished: Finished) -> Points:
        spare = limits.capacity(index.size, _PAGE) - index.size
        padded = np.pad(index.ravel(), (0, spare), "edge" if index.size else "constant")
        return jax.tree.map(
            lambda leaf: leaf[: index.size].reshape(index.shape + leaf.shape[1:]),
            self._on_host(draw_points, space, padded, finished),
        )

    def _draw(self, space: Space, index: Array | np.ndarray, finished: Finished) -> Points:
        return draw_points(self, space, index)

    def _on_host(
        self, kernel: x64.Kernel[..., T], space: Space, index: ArrayLike, finished: Finished
    ) -> T:
        """Run `draw_points` or `draw_numbers` now, on the CPU."""
        return kernel.on_host(self, space, index)


def searchable(space: Space) -> Space:
    """`space`, if it is one and has something to search."""
    if not isinstance(space, Space):
        raise SamplerError(f"a sampler needs a Space, not {space!r}.")
    if not len(space):
        raise SamplerError(
            "the space has no knobs. Each call gives a new space, so keep it: "
            "space = space.real(...)."
        )
    return space


def _indices(trials: object, space: Space) -> np.ndarray:
    """Trial indices as uint32, refused if they are out of range or too many."""

    def check_range(indices: Iterable[object]) -> None:
        for index in indices:
            checks.trial(index, SamplerError)

    def check_count(count: int) -> None:
        if count * len(space) > limits.CELLS:
            raise SamplerError(
                f"{count:,} points of {len(space)} knobs are more than {limits.CELLS:,} values. "
                "Ask for them in parts."
            )

    if isinstance(trials, range):
        check_range([*trials[:1], *trials[-1:]])
        check_count(len(trials))
        if trials and trials.step == 1:
            return np.arange(trials.start, trials.stop, dtype=np.uint32)
    given = arrays.to_numpy(trials)
    whole_numbers = given.dtype.kind in "iu" and given.size
    check_range((given.min(), given.max()) if whole_numbers else given.flat)
    check_count(given.size)
    return given.astype(np.uint32)


def in_range(index: ArrayLike) -> Array:
    """In a kernel: which indices are legal."""
    wide = jnp.asarray(index).astype(jnp.int64)
    return (wide >= 0) & (wide <= limits.LAST_TRIAL)


def _points(sampler: Base, space: Space, index: ArrayLike, context: object = None) -> Points:
    sampler.refuse_stack()
    numbers, exists = sampler._propose(space, jnp.asarray(index).astype(jnp.uint32), context)
    return Points.at(space.layout, numbers, in_range(index) & exists)


draw_points = x64.kernel(effort="small")(_points)
"""The one kernel behind every way of asking."""


@x64.kernel(effort="small")
def draw_numbers(sampler: Base, space: Space, index: ArrayLike, context: object = None) -> Array:
    """`draw_points` as one array of pairs, since fetching an array can cost more than drawing it.

    An inactive knob is NaN. The first knob is always active, so it is NaN only in a row that is
    not valid.
    """
    return masked_pairs(_points(sampler, space, index, context).drawn)


@functools.lru_cache(16)
def _page(sampler: Base, space: Space, page: int) -> np.ndarray:
    """The numbers of a page of trials. Calling the kernel costs more than drawing all of them.

    The key holds all that a page depends on: samplers compare by their type and their fields.
    """
    index = np.arange(page * _PAGE, (page + 1) * _PAGE, dtype=np.uint32)
    pairs = draw_numbers._on_host(sampler._effort, sampler, space, index)
    return x64.from_pairs(pairs)
