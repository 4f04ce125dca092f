"""The scheme behind `Partition.time_series`: training sets that grow with time."""

from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import scheme
from somatize_jax._util.lazy import Lazy
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Fault, Requirement
from somatize_jax.partition.fold import Fold
from somatize_jax.partition.samples import PaddedSamples, Samples

Count = TypeVar("Count", int, Array)


@scheme.scheme("timeseries:{k}[:gap:{gap}]")
class TimeSeries(Base):
    """Trains on the past and holds out what follows. The first block is never held out.

    Args:
        k: The number of folds.
        gap: How many samples to drop from the end of each training set.

    Examples:
        >>> str(TimeSeries(5, gap=2))
        'timeseries:5:gap:2'
    """

    k: int = scheme.count(1, static=True)
    gap: int = scheme.count(0, default=0)

    def _start(self, n: Count | int, fold: Count | int) -> Count | int:
        """Where a fold's test set starts, and the one before it ends."""
        return n - (self.k - fold) * (n // (self.k + 1))

    def _size_requirements(self, n: int | Array) -> list[Requirement]:
        return [
            Requirement(Fault.TOO_FEW_SAMPLES, n, self.k + 1),
            Requirement(Fault.GAP_TOO_WIDE, self._start(n, 0) - 1, self.gap),
        ]

    def _cut(self, samples: PaddedSamples) -> tuple[Array, list[Requirement]]:
        first, second = self._start(samples.n, 0), self._start(samples.n, 1)
        return jnp.maximum((samples.position - first) // (second - first), -1), []

    def _training_masks(self, test: Array) -> Array:
        k, n = test.shape
        return jnp.arange(n) < self._start(n, jnp.arange(k)[:, None]) - self.gap

    def _largest_training_set(self, n: int) -> int:
        return self._start(n, self.k - 1)  # without the gap, which is not static

    def _folds(self, samples: Samples) -> Lazy[Fold]:
        self._check_size(samples)

        def fold(at: int) -> Fold:
            start, end = self._start(samples.n, at), self._start(samples.n, at + 1)
            return Fold(np.arange(start - self.gap), np.arange(start, end))

        return Lazy(self.k, fold, "folds")
