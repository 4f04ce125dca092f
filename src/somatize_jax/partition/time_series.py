"""Growing prefixes."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import scheme
from somatize_jax.lazy import Lazy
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
        n, gap = samples.n, self.gap
        first, size = self._start(n, 0), n // (self.k + 1)
        if not size or first <= gap:
            self._check(samples)
        indices = _indices(n) if n <= _KEPT else _indices.__wrapped__(n)

        def fold(number: int) -> Fold:
            start = first + number * size
            sides = indices[: start - gap], indices[start : start + size]
            return of_indices(sides if n >= _SHARED else (sides[0].copy(), sides[1].copy()))

        return Lazy(self.k, fold, "folds")


@functools.lru_cache(1)
def _indices(n: int) -> np.ndarray:
    indices = np.arange(n)
    indices.flags.writeable = False  # or shuffling one fold in place would leak into the others
    return indices
