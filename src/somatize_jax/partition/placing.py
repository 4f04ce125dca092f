"""Placing whole groups in folds, heaviest first, as grouped and stratified_grouped both do."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax._jax import arrays
from somatize_jax.partition.fault import Fault, Need
from somatize_jax.partition.samples import Padded


def place_groups(
    samples: Padded, k: int, contents: Array, choose: Callable[[Array, Array], Array]
) -> tuple[Array, Need]:
    """Each sample's fold, and the need for as many groups as folds.

    `contents` is `[groups, kinds]`: what each group holds. `choose` takes what the folds hold so
    far, `[k, kinds]`, and one group's contents, and names the fold for it.
    """
    group = jnp.arange(len(contents), dtype=jnp.int64)
    order = (lax.sort(-contents.sum(axis=1, dtype=jnp.int64) << 32 | group)).astype(jnp.int32)

    def place(held: Array, content: Array) -> tuple[Array, Array]:
        fold = choose(held, content)
        return held + (jnp.arange(k, dtype=jnp.int32) == fold)[:, None] * content, fold

    empty = jnp.zeros((k, contents.shape[1]), jnp.int32)
    folds = arrays.put(order, order, lax.scan(place, empty, arrays.look_up(contents, order))[1])
    return arrays.look_up(folds, samples.groups), Need(Fault.TOO_FEW_GROUPS, samples.counts[2], k)
