"""Users' pytrees as lists of plain arrays, which can be stacked, sliced and kept anywhere."""

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from somatize_jax._jax import arrays
from somatize_jax._sweep.training import PyTree
from somatize_jax.errors import SweepError

Leaves = list[Any]
"""A pytree's arrays: on the host, on a device, traced, or only their shapes."""

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random


class _ArrayLeaf(NamedTuple):
    key_type: Any  # the implementation, if the array is a `jax.random` key


class Skeleton(NamedTuple):
    """A pytree without its arrays. Leaves that are not arrays, such as functions, stay in it."""

    structure: Any
    leaves: tuple[object, ...]

    def fill(self, values: Sequence[Any]) -> PyTree:
        """The pytree with these arrays."""
        remaining = iter(values)

        def restore(leaf: object) -> object:
            if not isinstance(leaf, _ArrayLeaf):
                return leaf
            if leaf.key_type is None:
                return next(remaining)
            return jax.random.wrap_key_data(next(remaining), impl=leaf.key_type)

        return self.structure.unflatten(map(restore, self.leaves))


def split(tree: PyTree, what: str, numbers: bool) -> tuple[Leaves, Skeleton]:
    """A pytree's arrays, and the rest. `numbers` says whether Python numbers count as arrays."""
    leaves, structure = jax.tree.flatten(tree, lambda node: isinstance(node, Iterator))
    values, kept = list[Any](), list[object]()
    for leaf in leaves:
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            values.append(jax.random.key_data(leaf))
            kept.append(_ArrayLeaf(jax.random.key_impl(leaf)))
        elif isinstance(leaf, jax.Array):
            values.append(leaf)
            kept.append(_ArrayLeaf(None))
        elif _is_array(leaf) or (numbers and isinstance(leaf, int | float)):
            values.append(_on_host(leaf, what))
            kept.append(_ArrayLeaf(None))
        else:
            _refuse_stream(leaf, what)
            kept.append(leaf)
    return values, Skeleton(structure, tuple(kept))


def shapes(tree: PyTree) -> PyTree:
    """A pytree with each array's dtype and shape in its place, for a message."""
    return jax.tree.map(describe, tree)


def describe(leaf: Any) -> object:
    """An array's dtype and shape, or any other leaf as it is."""
    return f"{leaf.dtype}{list(leaf.shape)}" if hasattr(leaf, "shape") else leaf


def _is_array(leaf: object) -> bool:
    return hasattr(leaf, "__array__") and not isinstance(leaf, type)


def _refuse_stream(leaf: object, what: str) -> None:
    """A step is traced once, so what it draws from a Python object is the same at every step."""
    stream = hasattr(leaf, "__next__") or (
        isinstance(leaf, Iterable) and not isinstance(leaf, Collection)
    )
    if (stream and not isinstance(leaf, type)) or isinstance(leaf, _GENERATORS):
        raise SweepError(
            f"{what} holds a {type(leaf).__name__}, of which every step would get the same first "
            "item. Pass arrays, load a batch for each step with batches=, or draw from trial.key."
        )


def _on_host(leaf: object, what: str) -> np.ndarray:
    value = arrays.to_numpy(leaf)
    if value.dtype.kind in "OUSM":
        raise SweepError(
            f"{what} holds an array of {value.dtype}, or one with missing values. "
            "Encode it as numbers."
        )
    narrow = value.astype(jax.dtypes.canonicalize_dtype(value.dtype), copy=False)
    if value.dtype.kind in "iu" and narrow is not value and (narrow != value).any():
        raise SweepError(
            f"{what} holds ints up to {np.abs(value).max()}, which do not fit in {narrow.dtype}. "
            "Make them smaller, or turn on jax_enable_x64."
        )
    return narrow
