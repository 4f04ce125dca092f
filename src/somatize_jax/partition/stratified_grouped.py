"""Whole groups, with the classes as even as that allows."""

import jax.numpy as jnp
from jax import Array

from somatize_jax import limits, scheme
from somatize_jax._jax import arrays
from somatize_jax.errors import PartitionError
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Fault, Need
from somatize_jax.partition.placing import place_groups
from somatize_jax.partition.samples import Padded

_PAIRS = 2**30


@scheme.scheme("stratified-grouped:{k}")
class StratifiedGrouped(Base):
    """Never splits a group, and sends each to the fold that has least of its classes.

    The best balance is a bin packing, so this is greedy and approximate.
    """

    keys = ("classes", "groups")
    k: int = scheme.count(2, static=True)

    def _cut(self, samples: Padded) -> tuple[Array, list[Need]]:
        _, classes, groups = samples.sizes
        if groups * classes > _PAIRS:
            raise PartitionError(
                f"a table for {groups:,} groups by {classes:,} classes has more than {_PAIRS:,} "
                "entries. Merge classes, or use Partition.grouped."
            )
        contents = samples.tally(samples.groups * classes + samples.classes, groups * classes)
        contents = contents.reshape(groups, classes)
        rarity = 2**32 // jnp.maximum(contents.sum(axis=0, dtype=jnp.int64), 1)

        def choose(held: Array, content: Array) -> Array:
            overlap = (held * (content * rarity)).sum(axis=1)
            sizes = held.sum(axis=1, dtype=jnp.int32)
            return arrays.first_lowest(jnp.where(overlap == overlap.min(), sizes, limits.SAMPLES))

        fold, need = place_groups(samples, self.k, contents, choose)
        rarest, spread = samples.fewest((contents > 0).sum(axis=0))
        return fold, [need, Need(Fault.CLASS_IN_FEW_GROUPS, spread, self.k, rarest)]

    def _largest(self, n: int) -> None:
        return None
