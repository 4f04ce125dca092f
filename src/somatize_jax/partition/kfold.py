"""The plain cut."""

import numpy as np
from jax import Array

from somatize_jax import scheme, splitmix
from somatize_jax._util.lazy import Lazy
from somatize_jax.partition import blocks
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Need
from somatize_jax.partition.fold import Fold, of_indices
from somatize_jax.partition.samples import Padded, Samples


@scheme.scheme("kfold:{k}[:shuffled:{shuffle}]")
class KFold(Base):
    """`k` blocks of samples, each held out in turn. Leave-one-out is `k = n`."""

    k: int = scheme.count(2, static=True)
    shuffle: splitmix.Seed | None = scheme.seed(default=None)

    def _cut(self, samples: Padded) -> tuple[Array, list[Need]]:
        return blocks.block(blocks.places(self.shuffle, samples), samples.n, 0, self.k), []

    def _folds(self, samples: Samples) -> Lazy[Fold]:
        if self.shuffle is not None:
            return super()._folds(samples)
        # In order a fold is one run of samples, and slicing it out beats scanning for it.
        held_out, rows = self._held_out(samples), np.arange(samples.n)
        ends = [*held_out.searchsorted(np.arange(self.k, dtype=held_out.dtype)).tolist(), len(rows)]

        def fold(at: int) -> Fold:
            start, end = ends[at : at + 2]
            return of_indices((np.concatenate((rows[:start], rows[end:])), rows[start:end].copy()))

        return Lazy(self.k, fold, "folds")
