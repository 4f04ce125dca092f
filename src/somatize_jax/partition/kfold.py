"""The scheme behind `Partition.kfold`: the plain cut into blocks."""

import numpy as np
from jax import Array

from somatize_jax import scheme, splitmix
from somatize_jax._util.lazy import Lazy
from somatize_jax.partition import placing
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Requirement
from somatize_jax.partition.fold import Fold
from somatize_jax.partition.samples import PaddedSamples, Samples


@scheme.scheme("kfold:{k}[:shuffled:{shuffle}]")
class KFold(Base):
    """`k` blocks of samples, each held out in turn. Leave-one-out is `k = n`.

    Args:
        k: The number of folds.
        shuffle: A seed to shuffle the samples by, or None to keep their order.

    Examples:
        >>> str(KFold(5, shuffle=7))
        'kfold:5:shuffled:7'
    """

    k: int = scheme.count(2, static=True)
    shuffle: splitmix.Seed | None = scheme.seed(default=None)

    def _cut(self, samples: PaddedSamples) -> tuple[Array, list[Requirement]]:
        return placing.block(placing.places(self.shuffle, samples), samples.n, 0, self.k), []

    def _folds(self, samples: Samples) -> Lazy[Fold]:
        if self.shuffle is not None:
            return super()._folds(samples)
        # In order a fold is one run of samples, and slicing it out beats scanning for it.
        held_out = self._assign_on_host(samples)
        starts = held_out.searchsorted(np.arange(self.k, dtype=held_out.dtype))
        bounds = [*starts.tolist(), samples.n]
        rows = np.arange(samples.n)

        def fold(at: int) -> Fold:
            start, end = bounds[at : at + 2]
            return Fold(np.concatenate((rows[:start], rows[end:])), rows[start:end].copy())

        return Lazy(self.k, fold, "folds")
