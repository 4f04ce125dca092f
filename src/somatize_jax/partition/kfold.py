"""The scheme behind `Partition.kfold`: the plain cut into blocks."""

import numpy as np
from jax import Array

from somatize_jax import scheme
from somatize_jax._util.lazy import Lazy
from somatize_jax.partition import placing
from somatize_jax.partition.base import Cut
from somatize_jax.partition.fold import Fold
from somatize_jax.partition.samples import PaddedSamples, Samples
from somatize_jax.partition.shuffled import FOLDS, Shuffled


@scheme.scheme("kfold:{k}[:shuffled:{shuffle}]" + FOLDS)
class KFold(Shuffled):
    """`k` blocks of samples, each held out in turn. Leave-one-out is `k = n`.

    `Partition.kfold` makes one, and explains its fields.
    """

    def _cut(self, samples: PaddedSamples, shuffle: Array | None) -> Cut:
        return placing.block(placing.places(shuffle, samples), samples.n, 0, self.k), []

    def _folds(self, samples: Samples) -> Lazy[Fold]:
        if self.shuffle is not None:
            return super()._folds(samples)
        # In order a fold is one run of samples, and slicing it out beats scanning for it.
        [held_out] = self._cuts_on_host(samples)
        starts = held_out.searchsorted(np.arange(self.k, dtype=held_out.dtype))
        bounds = [*starts.tolist(), samples.n]
        rows = np.arange(samples.n)

        def fold(at: int) -> Fold:
            start, end = bounds[at : at + 2]
            return Fold(np.concatenate((rows[:start], rows[end:])), rows[start:end].copy())

        return Lazy(self.n_folds, fold, "folds")
