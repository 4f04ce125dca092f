"""Cutting a row of samples into `k` blocks, as kfold and stratified both do."""

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import splitmix
from somatize_jax._random import permutation
from somatize_jax.partition.samples import Padded


def places(shuffle: splitmix.Seed | None, samples: Padded) -> Array:
    """Each sample's place in the row."""
    if shuffle is None:
        return samples.position
    return permutation.places(splitmix.state(shuffle), samples.n, samples.sizes.samples)


def block(place: Array, members: Array, first: Array | int, k: int) -> Array:
    """The block at a place among `members`. The remainder goes to blocks `first` on, in a ring."""
    size = lax.div(members, jnp.int32(k))
    extra = members - size * k
    wrapped = jnp.maximum(first + extra - k, 0)
    # Blocks come in four runs: long, short, long, short. Each has a first block and a first place.
    start, begins, length = jnp.int32(0), jnp.int32(0), size + 1
    for run, longer_before, long in (
        (wrapped, wrapped, 0),
        (first, wrapped, 1),
        (first + extra - wrapped, extra, 0),
    ):
        reached = place >= (at := run * size + longer_before)
        start, begins = jnp.where(reached, run, start), jnp.where(reached, at, begins)
        length = jnp.where(reached, size + long, length)
    # Unlike integer division this vectorises, and the half keeps it exact.
    return start + (((place - begins).astype(jnp.float64) + 0.5) / length).astype(jnp.int32)
