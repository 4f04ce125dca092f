"""Seeded permutations, which shuffle samples and a grid's points. All of it runs in a kernel."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import splitmix
from somatize_jax._jax import arrays, runtime

_ROUNDS = 48


def places(state: Array, n: Array | int, capacity: int) -> Array:
    """Where the Fisher-Yates shuffle (Durstenfeld, 1964) puts each of `n` items: `int32[capacity]`.

    The shuffle swaps item `i`, from `n - 1` down, with item `output(n - 1 - i) mod (i + 1)`.
    The padding past `n` stays where it is.
    """
    item = jnp.arange(capacity, dtype=jnp.uint64)
    last = jnp.asarray(n, jnp.uint64) - 1
    partner = jnp.where(
        item < last + 1, lax.rem(splitmix.output(state, last - item), item + 1), item
    )
    return runtime.by_platform(partner.astype(jnp.int32), cpu=_by_loop, default=_by_sort)


def place(state: Array, n: Array, item: Array) -> Array:
    """Where a shuffle of `n` items puts `item`, found without placing the others. All uint64.

    This is the swap-or-not network (Hoang, Morris and Rogaway, 2012): each round pairs the items
    off, and a coin that both members of a pair can compute says whether they trade places.
    """

    def swap_or_not(item: Array, key: Array) -> tuple[Array, None]:
        pivot = key % n
        partner = jnp.where(pivot >= item, pivot, pivot + n) - item
        coin = splitmix.output(key, jnp.maximum(item, partner)) & 1
        return jnp.where(coin == 1, partner, item), None

    return lax.scan(swap_or_not, item, splitmix.output(state, jnp.arange(_ROUNDS)))[0]


def inverse(permutation: Array) -> Array:
    """The permutation that undoes this one."""
    return arrays.put(permutation, permutation, jnp.arange(len(permutation), dtype=jnp.int32))


@jax.custom_batching.sequential_vmap  # a batched loop would scatter where this one stores
def _by_loop(partner: Array) -> Array:
    """The swaps in reverse order, which builds the inverse of the shuffled order in place."""
    size = len(partner)

    def swap(carry: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], None]:
        where, item, displaced = carry
        where = arrays.put(where, item, displaced)
        where = arrays.put(where, arrays.look_up(partner, item), item)
        # Reading after the writes, for the next turn, is what stops XLA from copying the array.
        following = jnp.minimum(item + 1, size - 1)
        return (where, following, arrays.look_up(where, arrays.look_up(partner, following))), None

    start = (jnp.zeros(size, jnp.int32), jnp.int32(0), jnp.int32(0))
    return lax.scan(swap, start, length=size)[0][0]


def _by_sort(partner: Array) -> Array:
    """The same permutation in logarithmic depth, for devices on which a long loop is slow."""
    size = len(partner)
    item = jnp.arange(size, dtype=jnp.int32)
    # Swap `i` takes from its partner's place whatever the last swap with that place left there.
    target, swap = lax.sort((partner, item), num_keys=2)
    follows = jnp.where(target[1:] == target[:-1], swap[1:], size)
    previous = arrays.put(item, swap, jnp.append(follows, jnp.int32(size)))
    # Swap `i` leaves behind what place `i` held, which came the same way from a higher place.
    writer = jnp.full(size, size, jnp.int32).at[jnp.where(partner < item, partner, size)]
    source = writer.min(item, mode="drop")
    origin = arrays.followed(jnp.where(source < size, source, item))
    return inverse(jnp.where(previous < size, origin[jnp.minimum(previous, size - 1)], partner))
