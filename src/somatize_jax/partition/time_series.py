"""The scheme behind `Partition.time_series`: training sets that move on with time.

Everything is counted in *ticks*: the distinct times if the samples have them, and otherwise the
samples themselves.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import scheme
from somatize_jax._util.lazy import Lazy
from somatize_jax.partition.base import Base, Cut
from somatize_jax.partition.fault import Fault, Requirement
from somatize_jax.partition.fold import Fold
from somatize_jax.partition.samples import PaddedSamples, Samples

Count = Any
"""An int on the host, and an int64 array in a kernel."""


@scheme.scheme("timeseries:{k}[:gap:{gap}][:window:{window}][:test:{test_size}][:first:{kept}]")
class TimeSeries(Base):
    """Trains on the past and holds out what follows. The first block is never held out.

    `Partition.time_series` makes one, and explains its fields.
    """

    _labels_read = ("times",)
    k: int = scheme.count(1, static=True)
    gap: int = scheme.count(0, default=0)
    window: int | None = scheme.count(1, default=None)
    test_size: int | None = scheme.count(1, default=None)
    kept: int | None = scheme.count(1, default=None, static=True)

    def _start(self, ticks: Count, fold: Count) -> Count:
        """Where a fold's test set starts, and the one before it ends."""
        size = ticks // (self.k + 1) if self.test_size is None else self.test_size
        return ticks - (self.k - fold) * (size + 0 * ticks)  # which is as wide as `ticks`

    def _training_span(self, ticks: Count, fold: Count) -> tuple[Count, Count]:
        """Where a fold's training set starts, which may be before 0, and where it ends."""
        end = self._start(ticks, fold) - self.gap
        return 0 if self.window is None else end - self.window, end

    def _size_requirements(self, n: int | Array, n_times: int | Array) -> list[Requirement]:
        ticks = _ticks(n, n_times)
        return [
            Requirement(Fault.TOO_FEW_SAMPLES, ticks, self.k + 1),
            Requirement(
                Fault.TEST_SIZE_TOO_LARGE,
                (ticks - 1) // self.k,
                0 if self.test_size is None else self.test_size,
            ),
            Requirement(Fault.GAP_TOO_WIDE, self._start(ticks, 0) - 1, self.gap),
        ]

    def _cut(self, samples: PaddedSamples, shuffle: Array | None) -> Cut:
        tick, ticks = _clock(samples)
        first, second = self._start(ticks, 0), self._start(ticks, 1)
        return jnp.maximum((tick - first) // (second - first), -1), []

    def _training_masks(self, test: Array, samples: PaddedSamples) -> Array:
        (folds, n), (tick, ticks) = test.shape, _clock(samples)
        start, end = self._training_span(ticks, jnp.arange(folds)[:, None])
        return (tick[:n] >= start) & (tick[:n] < end)

    def _largest_training_set(self, samples: Samples) -> int | None:
        if samples.n_times or self.window is not None or self.test_size is not None:
            return None
        return self._start(samples.n, self.n_folds - 1)  # without the gap, which is not static

    def _folds(self, samples: Samples) -> Lazy[Fold]:
        self._check_size(samples)
        ticks = _ticks(samples.n, samples.n_times)
        times = None if samples.times is None else np.asarray(samples.times)

        def between(start: int, end: int) -> np.ndarray:
            if times is None:
                return np.arange(max(start, 0), end)
            return np.flatnonzero((times >= start) & (times < end))

        def fold(at: int) -> Fold:
            test = between(self._start(ticks, at), self._start(ticks, at + 1))
            return Fold(between(*self._training_span(ticks, at)), test)

        return Lazy(self.n_folds, fold, "folds")


def _ticks(n: Count, n_times: Count) -> Count:
    return n_times + (n_times == 0) * n


def _clock(samples: PaddedSamples) -> tuple[Array, Array]:
    """In a kernel: each sample's tick, and how many ticks there are."""
    tick = samples.position if samples.times is None else samples.times
    return tick, _ticks(samples.n, samples.n_times).astype(jnp.int64)
