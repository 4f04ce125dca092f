"""A convolution as one matrix product.

Under `vmap`, the convolutions of many trials become one with a group of channels for each, which
XLA's libraries are slow to compile and to run. A batch of matrix products is what they do best.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax._sweep import sizing

_MOST_WINDOWS = 49  # each is a copy of the input


def within(jaxprs: Iterable[Any]) -> list[Any]:
    """The convolutions of some traced functions."""
    return [x for x in sizing.equations(jaxprs) if x.primitive is lax.conv_general_dilated_p]


def suits(convolutions: list[Any]) -> bool:
    """Whether all of some convolutions gain by being products."""
    return all(0 < _window_count(equation) <= _MOST_WINDOWS for equation in convolutions)


def _window_count(equation: Any) -> int:
    _, rhs_spec, out_spec = equation.params["dimension_numbers"]
    kernel, out = equation.invars[1].aval, equation.outvars[0].aval
    taps = math.prod(kernel.shape[axis] for axis in rhs_spec[2:])
    places = math.prod(out.shape[axis] for axis in out_spec[2:])
    return min(taps, places) if kernel.size and out.size else 0


def as_product(
    lhs: Array,
    rhs: Array,
    *,
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: lax.ConvDimensionNumbers,
    feature_group_count: int,
    batch_group_count: int,
    precision: Any,
    preferred_element_type: Any,
    **_: object,
) -> Array:
    """What `lax.conv_general_dilated` gives."""
    lhs_spec, rhs_spec, out_spec = dimension_numbers
    groups = feature_group_count * batch_group_count
    image = lhs.transpose(lhs_spec[0], *lhs_spec[2:], lhs_spec[1])
    image = image.reshape(
        batch_group_count, -1, *image.shape[1:-1], feature_group_count, rhs.shape[rhs_spec[1]]
    )
    image = jnp.moveaxis(image, -2, 0)
    image = image.reshape(groups, *image.shape[2:])  # [groups, batch, *space, inputs]
    edges = [(*ends, gap - 1) for ends, gap in zip(padding, lhs_dilation, strict=True)]
    image = lax.pad(image, image.dtype.type(0), [(0, 0, 0), (0, 0, 0), *edges, (0, 0, 0)])

    kernel = rhs.transpose(*rhs_spec[2:], rhs_spec[1], rhs_spec[0])
    taps, inputs = kernel.shape[:-2], kernel.shape[-2]
    kernel = kernel.reshape(math.prod(taps) * inputs, groups, -1)
    reach = np.multiply(np.subtract(taps, 1), rhs_dilation)
    places = tuple((image.shape[2:-1] - reach - 1) // window_strides + 1)

    if math.prod(taps) <= math.prod(places):
        patches = jnp.stack(_windows(image, taps, rhs_dilation, places, window_strides), axis=-2)
    else:  # as in the gradient of a kernel
        patches = jnp.stack(_windows(image, places, window_strides, taps, rhs_dilation), axis=2)
    out = jnp.einsum(
        "gpk,kgo->pgo",
        patches.reshape(groups, -1, len(kernel)),
        kernel,
        precision=precision,
        preferred_element_type=preferred_element_type,
    )
    out = jnp.moveaxis(out.reshape(image.shape[1], *places, -1), -1, 1)
    return out.transpose(np.argsort(out_spec))


def _windows(
    image: Array,
    count: Sequence[int],
    apart: Sequence[int],
    size: Sequence[int],
    stride: Sequence[int],
) -> list[Array]:
    """Along each axis of space, `count` slices that start `apart`, of `size` with `stride`."""
    span = np.multiply(np.subtract(size, 1), stride) + 1
    starts = (np.multiply(index, apart) for index in np.ndindex(*count))
    return [
        lax.slice(
            image,
            (0, 0, *start, 0),
            (*image.shape[:2], *(start + span), image.shape[-1]),
            (1, 1, *stride, 1),
        )
        for start in starts
    ]
