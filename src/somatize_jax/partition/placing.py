"""The two ways in which schemes place things in folds. Everything here runs inside a kernel.

`kfold` and `stratified` line the samples up and cut the line into blocks. `grouped` and
`stratified_grouped` place whole groups, one after another.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import splitmix
from somatize_jax._jax import arrays
from somatize_jax._random import permutation
from somatize_jax.partition.samples import PaddedSamples


def places(shuffle: Array | None, samples: PaddedSamples) -> Array:
    """Each sample's place in the line."""
    if shuffle is None:
        return samples.position
    return permutation.places(shuffle, samples.n, samples.capacity.samples)


def block(place: Array, members: Array, first: Array | int, k: int) -> Array:
    """The block, of `k`, at a place in a line of `members`.

    What does not divide goes one each to the blocks from `first` on, wrapping round to block 0.
    """
    size = lax.div(members, jnp.int32(k))
    extra = members - size * k
    wrapped = jnp.maximum(first + extra - k, 0)
    # Blocks come in four runs: long, short, long, short. Find the run that holds `place`.
    run_block, run_place, length = jnp.int32(0), jnp.int32(0), size + 1
    for first_block, long_blocks_before, is_long in (
        (wrapped, wrapped, 0),
        (first, wrapped, 1),
        (first + extra - wrapped, extra, 0),
    ):
        first_place = first_block * size + long_blocks_before
        reached = place >= first_place
        run_block = jnp.where(reached, first_block, run_block)
        run_place = jnp.where(reached, first_place, run_place)
        length = jnp.where(reached, size + is_long, length)
    # Unlike integer division this vectorises, and the half keeps it exact.
    return run_block + (((place - run_place).astype(jnp.float64) + 0.5) / length).astype(jnp.int32)


def rotated(folds: Array, k: int, shuffle: Array | None) -> Array:
    """Folds whose numbers start at random, since the first to be placed always goes to fold 0."""
    if shuffle is None:
        return folds
    start = splitmix.output(splitmix.stream(shuffle, 2), 0) % jnp.uint64(k)
    return ((folds + start.astype(jnp.int64)) % k).astype(jnp.int32)


def place_groups(
    contents: Array, k: int, choose: Callable[[Array, Array], Array], shuffle: Array | None
) -> tuple[Array, Array]:
    """Place the groups from the largest down, each in the fold that `choose` names.

    Args:
        contents: `[groups, classes]`: how many samples of each class each group has.
        k: The number of folds.
        choose: Takes what the folds hold so far, `[k, classes]`, and one row of `contents`.
        shuffle: If given, each size is first multiplied by a random factor from 1 to 4. So the
            order changes, and the small groups that even the folds out still come last.

    Returns:
        Each group's fold, and what the folds hold in the end.
    """
    group = jnp.arange(len(contents), dtype=jnp.int64)
    sizes = contents.sum(axis=1, dtype=jnp.int64)
    if shuffle is None:
        order = lax.sort(-sizes << 32 | group).astype(jnp.int32)  # the low half is the group
    else:
        factors = 2**30 + 3 * (splitmix.output(shuffle, group) >> 34).astype(jnp.int64)
        order = lax.sort((-sizes * factors, group.astype(jnp.int32)), num_keys=2)[1]

    def place(held: Array, content: Array) -> tuple[Array, Array]:
        fold = choose(held, content)
        return held + (jnp.arange(k, dtype=jnp.int32) == fold)[:, None] * content, fold

    empty = jnp.zeros((k, contents.shape[1]), jnp.int32)
    held, folds = lax.scan(place, empty, arrays.look_up(contents, order))
    return arrays.put(order, order, folds), held
