"""Users' pytrees as lists of plain arrays, which can be stacked, sliced and kept anywhere."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from somatize_jax._jax import arrays
from somatize_jax.errors import SweepError


class _Array(NamedTuple):
    key_type: Any  # the implementation, if the array is a `jax.random` key


class Skeleton(NamedTuple):
    """A pytree without its arrays. Leaves that are not arrays, such as functions, stay in it."""

    structure: Any
    leaves: tuple[Any, ...]

    def fill(self, values: Sequence[Any]) -> Any:
        """The pytree with these arrays."""
        remaining = iter(values)

        def restore(leaf: Any) -> Any:
            if not isinstance(leaf, _Array):
                return leaf
            value = next(remaining)
            return (
                value
                if leaf.key_type is None
                else jax.random.wrap_key_data(value, impl=leaf.key_type)
            )

        return self.structure.unflatten(map(restore, self.leaves))


def split(tree: Any, numbers: bool) -> tuple[list[Any], Skeleton]:
    """A pytree's arrays, and the rest. `numbers` says whether Python numbers count as arrays."""
    leaves, structure = jax.tree.flatten(tree)
    values: list[Any] = []
    kept = []
    for leaf in leaves:
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            values.append(jax.random.key_data(leaf))
            kept.append(_Array(jax.random.key_impl(leaf)))
        elif hasattr(leaf, "__array__") or (numbers and isinstance(leaf, int | float)):
            values.append(leaf if isinstance(leaf, jax.Array) else _host(leaf))
            kept.append(_Array(None))
        else:
            kept.append(leaf)
    return values, Skeleton(structure, tuple(kept))


def _host(leaf: Any) -> np.ndarray:
    value = arrays.to_numpy(leaf)
    narrow = value.astype(jax.dtypes.canonicalize_dtype(value.dtype), copy=False)
    if value.dtype.kind in "iu" and narrow is not value and (narrow != value).any():
        raise SweepError(
            f"an array holds ints up to {np.abs(value).max()}, which do not fit in {narrow.dtype}. "
            "Make them smaller, or turn on jax_enable_x64."
        )
    return narrow


def shapes(tree: Any) -> Any:
    """A pytree with each array's dtype and shape in its place, for a message."""
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else x, tree)
