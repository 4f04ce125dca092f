"""What a partition gives: the samples to train on and those held out, and minibatches of them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, splitmix, x64
from somatize_jax._jax import arrays
from somatize_jax._random import permutation
from somatize_jax._util import checks
from somatize_jax.errors import PartitionError

Side = np.ndarray | Array


class Fold(tuple[Side, Side]):
    """The pair `(train, test)`: ascending indices from `folds`, or bool masks from `masks`.

    It is a pytree, so masks of shape `[k, n]` can be vmapped over, a fold at a time.

    Args:
        train: The samples to train on.
        test: The samples that are held out.
        largest: For masks, the size of the largest training set, which fixes the shape of
            `batches`. It is counted if it is not given. Traced masks cannot be counted, and
            without it get enough batches for all the samples.

    Examples:
        >>> early = np.arange(10) < 8
        >>> Fold(early, ~early).largest
        8
    """

    largest: int | None

    def __new__(cls, train: Side, test: Side, largest: int | None = None) -> "Fold":
        """Make a fold of your own."""
        is_mask = getattr(train, "dtype", None) == np.bool_
        if largest is None and is_mask and not x64.traced(train):
            largest = int(np.asarray(train).sum(axis=-1).max())
        return _unflatten(largest, (train, test))

    def __getnewargs__(self) -> tuple[Side, Side, int | None]:
        return self.train, self.test, self.largest

    def __repr__(self) -> str:
        return f"Fold(train={self.train!r}, test={self.test!r})"

    @property
    def train(self) -> Side:
        """The samples to train on."""
        return self[0]

    @property
    def test(self) -> Side:
        """The samples that are held out."""
        return self[1]

    def batches(self, key: splitmix.Seed, size: int) -> tuple[Array, Array]:
        """Shuffle a mask's training rows into one epoch of minibatches. It works under any trace.

        Every index is a training row. The slots that the rows do not fill repeat one with weight
        0, and are spread over the batches, so weight the loss: `(loss * w).sum() / w.sum()`.
        A fold with fewer rows than batches gives each batch one row, and shares that row's weight
        of 1 between its batches.

        Args:
            key: A seed or a JAX key, which decides the order.
            size: The number of rows in a batch.

        Returns:
            The rows' indices and their weights, each `[..., batches, size]`.

        Raises:
            PartitionError: If the fold holds indices and not masks, or `size` is less than 1.

        Examples:
            >>> early = np.arange(10) < 7
            >>> rows, weights = Fold(early, ~early).batches(0, 4)
            >>> rows.shape, sorted(rows[weights > 0].tolist())
            ((2, 4), [0, 1, 2, 3, 4, 5, 6])
        """
        size = checks.whole(size, "a batch's size", PartitionError, 1, limits.SAMPLES)
        if self.train.dtype != bool:
            raise PartitionError("batches needs a fold of masks. Get one from partition.masks.")
        largest = self.largest or self.train.shape[-1]
        return _batches(self.train, splitmix.key(key), largest, size, x64.widest(float))


def _unflatten(largest: int | None, sides: tuple[Side, Side]) -> Fold:
    fold = tuple.__new__(Fold, sides)
    fold.largest = largest
    return fold


jax.tree_util.register_pytree_node(Fold, lambda fold: (fold[:], fold.largest), _unflatten)


@x64.kernel("largest", "size", "dtype")
def _batches(
    train: Side, key: Side, largest: int, size: int, dtype: np.dtype
) -> tuple[Array, Array]:
    count = -(-largest // size)

    def epoch(train: Array, key: Array) -> tuple[Array, Array]:
        place = jnp.where(train, jnp.cumsum(train, dtype=jnp.int32) - 1, largest)
        sample = jnp.arange(len(train), dtype=jnp.int32)
        rows = jnp.zeros(largest, jnp.int32).at[place].set(sample, mode="drop")
        n = train.sum(dtype=jnp.int32)
        order = permutation.places(splitmix.state(key), n, largest)
        # Slots are numbered down the columns, so that no batch is all padding.
        slot = jnp.arange(count * size, dtype=jnp.int32).reshape(size, count).T  # [count, size]
        filled = jnp.maximum(n, count)
        period = jnp.maximum(n, 1)
        nth = slot % period
        repeats = (filled - 1 - nth) // period + 1
        weights = jnp.where((slot < filled) & (n > 0), 1 / repeats.astype(dtype), 0)
        return arrays.look_up(rows, arrays.look_up(order, nth)), weights

    return jnp.vectorize(epoch, signature="(n),(2)->(b,s),(b,s)")(train, key)
