"""What every sampler shares: the kernel `draw`, and the shells around it."""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import arrays, check, limits, x64
from somatize_jax.errors import SamplerError
from somatize_jax.scheme import Scheme
from somatize_jax.space import Point, Points, Space


class Base(Scheme):
    """A sampler: where to look."""

    _error = SamplerError
    guided: ClassVar[bool] = False
    """Whether its points depend on what has been tried."""

    def ask(self, space: Space, trial: int, finished: Any = ()) -> Point | None:
        """The point for a trial, or None once the sampler has run out."""
        index = np.uint32(check.whole(trial, "a trial's index", SamplerError, 0, limits.LAST_TRIAL))
        history = self._history(searchable(space), finished)
        found = _ask.on_host(self, space, index, history)
        *numbers, valid = np.frombuffer(found, np.float64).tolist()
        return Point(space.layout, numbers) if valid else None

    def ask_many(self, space: Space, trials: Iterable[int], finished: Any = ()) -> Points:
        """The points for a range or an array of trials."""
        history = self._history(searchable(space), finished)
        return self._ask_many(space, indices(trials, space), history)

    def draw(self, space: Space, index: Any, history: Any = None) -> Points:
        """The kernel: the points for an index, or for an array of them."""
        searchable(space)
        if not isinstance(index, jax.core.Tracer):
            index = indices(index, space)
        elif not jnp.issubdtype(index.dtype, jnp.integer):
            raise SamplerError(f"a trial's index must be a whole number, not {index.dtype}.")
        return self._draw(space, index, self._history(space, () if history is None else history))

    def total(self, space: Space) -> int | None:
        """How many points there are, or None if they never run out."""
        return None

    def _propose(self, space: Space, index: Array, history: Any) -> tuple[Array, Array | bool]:
        """In a kernel: the numbers `[..., knobs]` for uint32 indices, and which rows exist."""
        raise NotImplementedError

    def _history(self, space: Space, finished: Any) -> Any:
        """What `_propose` is told of the finished trials."""
        return None

    def _draw(self, space: Space, index: Any, history: Any) -> Points:
        return draw(self, space, index, history)

    def _ask_many(self, space: Space, index: np.ndarray, history: Any) -> Points:
        flat = arrays.padded(index.ravel(), limits.capacity(index.size, 16))
        return jax.tree.map(
            lambda leaf: np.asarray(leaf)[: index.size].reshape(index.shape + leaf.shape[1:]),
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
            check.whole(end, "a trial's index", SamplerError, 0, limits.LAST_TRIAL)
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
    return given.astype(np.uint32, copy=False)


def in_range(index: Array) -> Array:
    """In a kernel: which indices are legal."""
    wide = index.astype(jnp.int64)
    return (wide >= 0) & (wide <= limits.LAST_TRIAL)


@x64.kernel()
def draw(sampler: Base, space: Space, index: Any, history: Any) -> Points:
    """The one kernel behind every way of asking."""
    return _points(sampler, space, index, history)


def _points(sampler: Base, space: Space, index: Array, history: Any) -> Points:
    numbers, exists = sampler._propose(space, index.astype(jnp.uint32), history)
    return Points.at(space.layout, numbers, in_range(index) & exists)


@x64.kernel()
def _ask(sampler: Base, space: Space, index: Any, history: Any) -> Any:
    """One point in one array, since each array that is fetched costs as much as the work."""
    numbers, active, valid = _points(sampler, space, index, history).drawn
    return x64.pack(jnp.append(jnp.where(active, x64.unpack(numbers), jnp.nan), valid))
