"""Checks on the numbers that people pass as settings."""

import math
import numbers
import operator
from typing import Any

import numpy as np

from somatize_jax import limits
from somatize_jax.errors import SomatizeError


def plain(value: Any) -> Any:
    """A numpy, JAX or torch scalar as the Python value that it holds; anything else as it is."""
    return value.item() if getattr(value, "shape", None) == () else value


def whole(value: Any, what: str, error: type[SomatizeError], low: int, high: int) -> int:
    """`value` as an int from `low` to `high`. A whole float such as `1e4` will do."""
    if type(value) is not int:
        value = plain(value)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, bool) or not hasattr(value, "__index__") or np.ndim(value):
            raise error(f"{what} must be a whole number, not {value!r}.")
        value = operator.index(value)
    if not low <= value <= high:
        raise error(f"{what} must be from {low:,} to {high:,}, not {value:,}.")
    return value


def trial(value: Any, error: type[SomatizeError]) -> int:
    """`value` as a trial's index."""
    return whole(value, "a trial's index", error, 0, limits.LAST_TRIAL)


def real(
    value: Any,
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
