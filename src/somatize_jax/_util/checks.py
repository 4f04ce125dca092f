"""Checks on the numbers that people pass as settings.

Each check takes `what`, which names the setting in a message, and `error`, the type to raise.
"""

import math
import numbers
import operator
from typing import Any

import numpy as np

from somatize_jax import limits
from somatize_jax.errors import SomatizeError


def plain(value: Any) -> Any:
    """A numpy, JAX or torch scalar as the Python value that it holds; anything else as it is.

    A masked scalar holds none. It stays masked, and so fails every check for a plain value.
    """
    if getattr(value, "shape", None) != ():
        return value
    return np.ma.masked if np.ma.is_masked(value) else value.item()


def whole(value: object, what: str, error: type[SomatizeError], low: int, high: int) -> int:
    """`value` as an int from `low` to `high`. A whole float such as `1e4` will do."""
    number = plain(value)
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if isinstance(number, bool) or not hasattr(number, "__index__") or hasattr(number, "shape"):
        raise error(f"{what} must be a whole number, not {number!r}.")
    index = operator.index(number)
    if not low <= index <= high:
        raise error(f"{what} must be from {low:,} to {high:,}, not {index:,}.")
    return index


def trial(value: object, error: type[SomatizeError]) -> int:
    """`value` as a trial's index."""
    return whole(value, "a trial's index", error, 0, limits.LAST_TRIAL)


def real(
    value: object,
    what: str,
    error: type[SomatizeError],
    low: float = -math.inf,
    high: float = math.inf,
) -> float:
    """`value` as a float from `low` to `high`, and never NaN."""
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
        raise error(f"{what} must be a number, not {value!r}.")
    if isinstance(value, int) and value.bit_length() > 1023:
        raise error(f"{what} is too large for a float.")
    if not low <= value <= high:  # type: ignore[operator]
        raise error(f"{what} must be from {low:g} to {high:g}, not {value!r}.")
    return float(value) + 0.0  # adding zero turns -0.0 into 0.0, so that equal settings name alike
