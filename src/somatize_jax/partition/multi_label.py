"""Stratifying samples that each have a set of labels. Everything here runs inside a kernel.

The samples that share a set are cut into `k` equal blocks, which unbalances nothing. What does not
divide goes to the folds that have least of those labels, and the sets with rare labels choose
first, as in Sechidis et al., "On the Stratification of Multi-Label Data" (2011). Then each set
chooses again, now that it can see where all the others are.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import limits, splitmix
from somatize_jax._jax import arrays
from somatize_jax.errors import PartitionError
from somatize_jax.partition import placing
from somatize_jax.partition.samples import PaddedSamples

MAX_TABLE = 2**30
"""The most entries in a table that a scheme keeps, of label sets or groups by folds or classes."""

_PASSES = 2


def folds(
    samples: PaddedSamples, rank: Array, members: Array, k: int, shuffle: Array | None
) -> Array:
    """Each sample's fold, from its `rank` among the `members[sets]` that have its set of labels."""
    assert samples.label_sets is not None
    if len(members) * k * k > MAX_TABLE:
        raise PartitionError(
            f"{k:,} folds are too many to balance {len(members):,} sets of labels over. Use fewer."
        )
    turns = _turns(samples.label_sets, members, k, shuffle)
    size = arrays.look_up(members // k, samples.classes)
    spare = rank - size * k  # its turn, if it is one of those that do not divide
    in_turn = turns[samples.classes, jnp.clip(spare, 0, k - 1)]
    in_block = lax.div(rank, jnp.maximum(size, 1))
    return placing.rotated(jnp.where(spare < 0, in_block, in_turn), k, shuffle)


def _turns(label_sets: Array, members: Array, k: int, shuffle: Array | None) -> Array:
    """`[sets, k]`: the folds in the order in which each set's spare samples join them."""
    totals = (label_sets * members[:, None]).sum(axis=0, dtype=jnp.int64)  # [labels]
    rarity = 2**32 // jnp.maximum(totals, 1)
    by_size = 2**32 // members.sum(dtype=jnp.int64)  # as of a label that every sample has
    number, fold = jnp.arange(len(members), dtype=jnp.int32), jnp.arange(k, dtype=jnp.int32)
    rarest = jnp.where(label_sets, totals, limits.SAMPLES).min(axis=1)
    luck = 0 if shuffle is None else splitmix.output(splitmix.stream(shuffle, 3), number) >> 32
    order = lax.sort((rarest << 32 | jnp.asarray(luck, jnp.int64), number), num_keys=2)[1]

    def place(held: _Held, own: tuple[Array, Array, Array]) -> tuple[_Held, Array]:
        has, spare, earlier_turns = own  # [labels], [], [k]
        held = held.plus(-(earlier_turns < spare).astype(jnp.int32), has)
        cost = jnp.where(has, held.labels * rarity, 0).sum(axis=1) + held.sizes * by_size
        ahead = (cost < cost[:, None]) | ((cost == cost[:, None]) & (fold < fold[:, None]))
        turns = ahead.sum(axis=1, dtype=jnp.int32)
        return held.plus((turns < spare).astype(jnp.int32), has), turns

    def place_all(_: Array, placed: tuple[_Held, Array]) -> tuple[_Held, Array]:
        return lax.scan(place, placed[0], (label_sets[order], (members % k)[order], placed[1]))

    empty = _Held(jnp.zeros((k, len(totals)), jnp.int32), jnp.zeros(k, jnp.int32))
    nowhere = jnp.full((len(members), k), k, jnp.int32)
    turns = lax.fori_loop(0, _PASSES, place_all, (empty, nowhere))[1]  # [sets in order, k]
    return jnp.zeros_like(turns).at[order[:, None], turns].set(fold)


class _Held(NamedTuple):
    """The spare samples that each fold holds."""

    labels: Array  # [k, labels]
    sizes: Array  # [k]

    def plus(self, counts: Array, has: Array) -> "_Held":
        return _Held(self.labels + counts[:, None] * has, self.sizes + counts)
