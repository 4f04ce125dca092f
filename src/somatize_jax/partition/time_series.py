"""Growing prefixes."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import scheme
from somatize_jax.lazy import Lazy
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Fault, Need
from somatize_jax.partition.fold import Fold
from somatize_jax.partition.samples import Padded, Samples

_SHARED = 2**14  # from this many samples on, the folds are views of one array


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
            Need(Fault.GAP_TOO_WIDE, self._start(n, 0), n * 0 + self.gap + 1),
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
        self._check(samples)
        indices: Callable[[int, int], np.ndarray] = np.arange
        if samples.n >= _SHARED:
            shared = np.arange(samples.n)
            shared.flags.writeable = False  # or shuffling one fold in place would leak into another
            indices = functools.partial(_view, shared)
        return Lazy(self.k, functools.partial(self._fold, samples.n, indices), "folds")

    def _fold(self, n: int, indices: Callable[[int, int], np.ndarray], fold: int) -> Fold:
        start, end = self._start(n, fold), self._start(n, fold + 1)
        return Fold(indices(0, start - self.gap), indices(start, end))


def _view(shared: np.ndarray, start: int, end: int) -> np.ndarray:
    return shared[start:end]
