"""The scheme behind `Partition.stratified`: a k-fold inside each class."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import scheme, splitmix
from somatize_jax._jax import arrays, runtime
from somatize_jax._random import permutation
from somatize_jax.partition import placing
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Fault, Requirement
from somatize_jax.partition.samples import PaddedSamples


@scheme.scheme("stratified:{k}[:shuffled:{shuffle}]")
class Stratified(Base):
    """Keeps each class's share in every fold.

    Each class's remainder starts at the fold where the last one's ended, so the folds' sizes
    differ by at most one.

    Args:
        k: The number of folds.
        shuffle: A seed to shuffle the samples by, or None to keep their order.

    Examples:
        >>> str(Stratified(5))
        'stratified:5'
    """

    _labels_needed = ("classes",)
    k: int = scheme.count(2, static=True)
    shuffle: splitmix.Seed | None = scheme.seed(default=None)

    def _cut(self, samples: PaddedSamples) -> tuple[Array, list[Requirement]]:
        place = placing.places(self.shuffle, samples)
        line = arrays.put(samples.classes, place, samples.classes)  # the class at each place
        zeros = jnp.zeros(samples.capacity.classes, jnp.int32)
        rank, members = runtime.by_platform(line, zeros, cpu=_rank_by_loop, default=_rank_by_sort)
        # The padding is at the end of the line, and was counted as class 0.
        members -= jnp.where(jnp.arange(len(zeros)) == 0, len(line) - samples.n, 0)
        first = (jnp.cumsum(members, dtype=jnp.int32) - members) % self.k
        fold = placing.block(
            arrays.look_up(rank, place),
            arrays.look_up(members, samples.classes),
            arrays.look_up(first, samples.classes),
            self.k,
        )
        smallest, size = samples.fewest(members)
        return fold, [Requirement(Fault.SMALL_CLASS, size, self.k, smallest)]


@jax.custom_batching.sequential_vmap
def _rank_by_loop(classes: Array, zeros: Array) -> tuple[Array, Array]:
    """How many earlier places have the same class, and how many in all have each."""

    def count(seen: Array, label: Array) -> tuple[Array, Array]:
        seen = arrays.put(seen, label, arrays.look_up(seen, label) + 1)
        return seen, arrays.look_up(seen, label) - 1  # read after the write, or XLA copies `seen`

    members, rank = lax.scan(count, zeros, classes)
    return rank, members


def _rank_by_sort(classes: Array, zeros: Array) -> tuple[Array, Array]:
    """The same, for devices on which a long loop is slow."""
    place = jnp.arange(len(classes), dtype=jnp.int32)
    ordered, order = lax.sort((classes, place), num_keys=2)
    starts = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), place, 0))
    return (place - starts)[permutation.inverse(order)], zeros.at[classes].add(1)
