"""One cut: who trains, and who is held out."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, splitmix, x64
from somatize_jax._jax import arrays
from somatize_jax._random import permutation
from somatize_jax._util import checks
from somatize_jax.errors import PartitionError


class Fold(tuple[Any, Any]):
    """`(train, test)`: ascending indices from `folds`, or bool masks from `masks`. A pytree."""

    largest: int | None = None
    """For masks, the size of the largest training set. It is static, and fixes `batches`' shape."""

    def __new__(cls, train: Any, test: Any, largest: int | None = None) -> "Fold":
        """A fold of your own. Traced masks cannot be counted, so give those a `largest`."""
        if largest is None and getattr(train, "dtype", None) == np.bool_ and not x64.traced(train):
            largest = int(np.asarray(train).sum(axis=-1).max())
        self = super().__new__(cls, (train, test))
        self.largest = largest
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (*self, self.largest)

    def __repr__(self) -> str:
        return f"Fold(train={self.train!r}, test={self.test!r})"

    @property
    def train(self) -> Any:
        """The samples to train on."""
        return self[0]

    @property
    def test(self) -> Any:
        """The samples that are held out."""
        return self[1]

    def batches(self, key: splitmix.Seed, size: int) -> tuple[Array, Array]:
        """One shuffled epoch of a mask's training rows: indices and weights, `[batches, size]`.

        Every index is a training row. The slots that the rows do not fill repeat one with weight
        0, and are spread over the batches, so weight the loss: `(loss * w).sum() / w.sum()`.
        A fold with fewer rows than batches gives each batch one row, and shares that row's weight
        of 1 between its batches.
        """
        size = checks.whole(size, "a batch's size", PartitionError, 1, limits.SAMPLES)
        if self.train.dtype != bool:
            raise PartitionError("batches needs a fold of masks. Get one from partition.masks.")
        largest = self.largest or self.train.shape[-1]
        return _batches(self.train, splitmix.key(key), largest, size, x64.widest(float))


of_indices = functools.partial(tuple.__new__, Fold)
"""A fold from `(train, test)` as indices, with none of the work that masks need."""


def _unflatten(largest: int | None, masks: tuple[Any, Any]) -> Fold:
    fold = tuple.__new__(Fold, masks)
    fold.largest = largest
    return fold


jax.tree_util.register_pytree_node(Fold, lambda fold: (tuple(fold), fold.largest), _unflatten)


@x64.kernel("largest", "size", "dtype")
def _batches(
    train: Array, key: Any, largest: int, size: int, dtype: np.dtype
) -> tuple[Array, Array]:
    count = -(-largest // size)

    def epoch(train: Array, key: Array) -> tuple[Array, Array]:
        place = jnp.where(train, jnp.cumsum(train, dtype=jnp.int32) - 1, largest)
        sample = jnp.arange(len(train), dtype=jnp.int32)
        rows = jnp.zeros(largest, jnp.int32).at[place].set(sample, mode="drop")
        n = train.sum(dtype=jnp.int32)
        order = permutation.places(splitmix.state(key), n, largest)
        # Rows are dealt to the batches like cards, so no batch is all padding.
        turn = jnp.arange(count * size, dtype=jnp.int32).reshape(size, count).T
        dealt, lap = jnp.maximum(n, count), jnp.maximum(n, 1)
        repeats = (dealt - 1 - turn % lap) // lap + 1
        weights = jnp.where((turn < dealt) & (n > 0), 1 / repeats.astype(dtype), 0)
        return arrays.look_up(rows, arrays.look_up(order, turn % lap)), weights

    return jnp.vectorize(epoch, signature="(n),(2)->(b,s),(b,s)")(train, key)
