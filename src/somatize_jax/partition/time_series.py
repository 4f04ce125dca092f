"""Growing prefixes."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import scheme
from somatize_jax._util.lazy import Lazy
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Fault, Need
from somatize_jax.partition.fold import Fold, of_indices
from somatize_jax.partition.samples import Padded, Samples

_SHARED = 2**14  # from this many samples on, the folds are views of one array
_KEPT = 2**22  # up to this many, that array is kept for the next call


@scheme.scheme("timeseries:{k}[:gap:{gap}]")
class TimeSeries(Base):
    """Trains on the past and holds out what follows, with `gap` samples dropped in between.

    The first block has no past, so it is never held out.
    """

    k: int = scheme.count(1, static=True)
    gap: int = scheme.count(0, default=0)

    def _start(self, n: Any, fold: Any) -> Any:
        """Where a fold's test set starts, and the one before it ends. For ints and arrays alike."""
        return n - (self.k - fold) * (n // (self.k + 1))

    def _needs(self, n: Any) -> list[Need]:
        return [
            Need(Fault.TOO_FEW_SAMPLES, n, self.k + 1),
            Need(Fault.GAP_TOO_WIDE, self._start(n, 0) - 1, self.gap),
        ]

    def _cut(self, samples: Padded) -> tuple[Array, list[Need]]:
        first, second = self._start(samples.n, 0), self._start(samples.n, 1)
        return jnp.maximum((samples.position - first) // (second - first), -1), []

    def _trains(self, test: Array) -> Array:
        k, n = test.shape
        return jnp.arange(n) < self._start(n, jnp.arange(k))[:, None] - self.gap

    def _largest(self, n: int) -> int:
        return self._start(n, self.k - 1)  # without the gap, which is not static

    def _folds(self, samples: Samples) -> Lazy[Fold]:
        if (n := samples.n) < _SHARED:
            return _copied(self, n)
        self._check(samples)
        indices = _indices(n) if n <= _KEPT else _indices.__wrapped__(n)
        return Lazy(self.k, lambda fold: of_indices(self._sides(indices, fold)), "folds")

    def _sides(self, indices: np.ndarray, fold: int) -> tuple[np.ndarray, np.ndarray]:
        start, end = self._start(len(indices), fold), self._start(len(indices), fold + 1)
        return indices[: start - self.gap], indices[start:end]


@functools.lru_cache(8)
def _copied(series: TimeSeries, n: int) -> Lazy[Fold]:
    """Folds that are fresh copies each time that they are read, so they can be kept and shared."""
    series._check(Samples(n))
    sides = [series._sides(_indices(n), fold) for fold in range(series.k)]

    def copy(fold: int) -> Fold:
        train, test = sides[fold]
        return of_indices((train.copy(), test.copy()))

    return Lazy(series.k, copy, "folds")


@functools.lru_cache(1)
def _indices(n: int) -> np.ndarray:
    indices = np.arange(n)
    indices.flags.writeable = False  # or shuffling one fold in place would leak into the others
    return indices
