"""What every sampler shares: the kernel `draw`, and the shells around it."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, x64
from somatize_jax._jax import arrays, runtime
from somatize_jax._util import checks
from somatize_jax.errors import SamplerError
from somatize_jax.scheme import Scheme
from somatize_jax.space import Point, Points, Space
from somatize_jax.space.points import masked_pairs

_PAGE = 32


class Base(Scheme):
    """A sampler: where to look."""

    _error = SamplerError
    guided: ClassVar[bool] = False
    """Whether its points depend on what has been tried."""
    _effort: ClassVar[runtime.Effort] = "small"  # with which `ask` is compiled

    def ask(self, space: Space, trial: int, finished: Any = ()) -> Point | None:
        """The point for a trial, or None once the sampler has run out."""
        trial = checks.trial(trial, SamplerError)
        numbers = _page(self, searchable(space), trial // _PAGE)[trial % _PAGE].tolist()
        return None if math.isnan(numbers[0]) else Point(space.layout, numbers)

    def ask_many(self, space: Space, trials: Iterable[int], finished: Any = ()) -> Points:
        """The points for a range or an array of trials."""
        sampler, told = self._informed(searchable(space), finished)
        return sampler._ask_many(space, indices(trials, space), told)

    def draw(self, space: Space, index: Any, history: Any = None) -> Points:
        """The kernel: the points for an index, or for an array of them."""
        searchable(space)
        if not runtime.is_tracer(index):
            index = indices(index, space)
        elif not jnp.issubdtype(index.dtype, jnp.integer):
            raise SamplerError(f"a trial's index must be a whole number, not {index.dtype}.")
        sampler, told = self._informed(space, () if history is None else history)
        return sampler._draw(space, index, told)

    def total(self, space: Space) -> int | None:
        """How many points there are, or None if they never run out."""
        return None

    def _propose(self, space: Space, index: Array, history: Any) -> tuple[Array, Array | bool]:
        """In a kernel: the numbers `[..., knobs]` for uint32 indices, and which rows exist."""
        raise NotImplementedError

    def _informed(self, space: Space, finished: Any) -> tuple["Base", Any]:
        """The sampler that does the work, and what its `_propose` is told of `finished`."""
        return self, None

    def _draw(self, space: Space, index: Any, history: Any) -> Points:
        return draw(self, space, index, history)

    def _ask_many(self, space: Space, index: np.ndarray, history: Any) -> Points:
        spare = limits.capacity(index.size, _PAGE) - index.size
        flat = np.pad(index.ravel(), (0, spare), "edge" if index.size else "constant")
        return jax.tree.map(
            lambda leaf: leaf[: index.size].reshape(index.shape + leaf.shape[1:]),
            draw.on_host(self, space, flat, history),
        )


def searchable(space: Space) -> Space:
    """`space`, if it is one and has something to search."""
    if not isinstance(space, Space):
        raise SamplerError(f"a sampler needs a Space, not {space!r}.")
    if not space.layout.slots:
        raise SamplerError(
            "the space has no knobs. Each call gives a new space, so keep it: "
            "space = space.real(...)."
        )
    return space


def indices(trials: Any, space: Space) -> np.ndarray:
    """Trial indices as uint32, refused if they are out of range or too many."""

    def admit(size: int, ends: Iterable[Any]) -> None:
        for end in ends:
            checks.trial(end, SamplerError)
        if size * len(space) > limits.CELLS:
            raise SamplerError(
                f"{size:,} points of {len(space)} knobs are more than {limits.CELLS:,} values. "
                "Ask for them in parts."
            )

    if isinstance(trials, range):
        admit(0, [*trials[:1], *trials[-1:]])
        admit(len(trials), ())
        if trials and trials.step == 1:
            return np.arange(trials.start, trials.stop, dtype=np.uint32)
    given = arrays.to_numpy(trials)
    whole = given.dtype.kind in "iu" and given.size
    admit(given.size, (given.min(), given.max()) if whole else given.flat)
    return given.astype(np.uint32)


def in_range(index: Array) -> Array:
    """In a kernel: which indices are legal."""
    wide = index.astype(jnp.int64)
    return (wide >= 0) & (wide <= limits.LAST_TRIAL)


@x64.kernel(effort="small")
def draw(sampler: Base, space: Space, index: Any, history: Any) -> Points:
    """The one kernel behind every way of asking."""
    return _points(sampler, space, index, history)


@x64.kernel(effort="small")
def rows(sampler: Base, space: Space, index: Any, history: Any = None) -> Array:
    """`draw` as one array of pairs, since fetching an array can cost more than drawing it.

    An inactive knob is NaN. The first knob is always active, so it is NaN only in a row that is
    not valid.
    """
    return masked_pairs(_points(sampler, space, index, history).drawn)


def _points(sampler: Base, space: Space, index: Array, history: Any) -> Points:
    sampler.refuse_stack()
    numbers, exists = sampler._propose(space, index.astype(jnp.uint32), history)
    return Points.at(space.layout, numbers, in_range(index) & exists)


@functools.lru_cache(16)
def _page(sampler: Base, space: Space, page: int) -> np.ndarray:
    """The numbers of a page of trials. Calling the kernel costs more than drawing all of them."""
    index = np.arange(page * _PAGE, (page + 1) * _PAGE, dtype=np.uint32)
    return np.frombuffer(_pages(sampler, space)(index)).reshape(_PAGE, -1)


@functools.lru_cache(16)
def _pages(sampler: Base, space: Space) -> Callable[[np.ndarray], Any]:
    like = np.zeros(_PAGE, np.uint32)
    return x64.bound(rows, *runtime.placed((sampler, space)), like=like, effort=sampler._effort)
