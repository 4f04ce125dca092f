"""A k-fold inside each class."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import scheme, splitmix
from somatize_jax._jax import arrays, runtime
from somatize_jax._random import permutation
from somatize_jax.partition import blocks
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Fault, Need
from somatize_jax.partition.samples import Padded


@scheme.scheme("stratified:{k}[:shuffled:{shuffle}]")
class Stratified(Base):
    """Keeps each class's share in every fold.

    Each class's remainder starts at the fold where the last one's ended, so the folds' sizes
    differ by at most one.
    """

    keys = ("classes",)
    k: int = scheme.count(2, static=True)
    shuffle: splitmix.Seed | None = scheme.seed(default=None)

    def _cut(self, samples: Padded) -> tuple[Array, list[Need]]:
        place = blocks.places(self.shuffle, samples)
        row = arrays.put(samples.classes, place, samples.classes)  # the class at each place
        none = jnp.zeros(samples.sizes.classes, jnp.int32)
        # The padding is at the end, and of class 0.
        rank, members = runtime.by_platform(row, none, cpu=_rank_by_loop, default=_rank_by_sort)
        members -= jnp.where(jnp.arange(len(none)) == 0, len(row) - samples.n, 0)
        first = (jnp.cumsum(members, dtype=jnp.int32) - members) % self.k
        fold = blocks.block(
            arrays.look_up(rank, place),
            arrays.look_up(members, samples.classes),
            arrays.look_up(first, samples.classes),
            self.k,
        )
        smallest, size = samples.fewest(members)
        return fold, [Need(Fault.SMALL_CLASS, size, self.k, smallest)]


@jax.custom_batching.sequential_vmap
def _rank_by_loop(classes: Array, none: Array) -> tuple[Array, Array]:
    """How many earlier places have the same class, and how many in all have each."""

    def count(seen: Array, label: Array) -> tuple[Array, Array]:
        seen = arrays.put(seen, label, arrays.look_up(seen, label) + 1)
        return seen, arrays.look_up(seen, label) - 1  # read after the write, or XLA copies `seen`

    return lax.scan(count, none, classes)[::-1]


def _rank_by_sort(classes: Array, none: Array) -> tuple[Array, Array]:
    """The same, for devices on which a long loop is slow."""
    place = jnp.arange(len(classes), dtype=jnp.int32)
    ordered, order = lax.sort((classes, place), num_keys=2)
    starts = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), place, 0))
    return (place - starts)[permutation.inverse(order)], none.at[classes].add(1)
