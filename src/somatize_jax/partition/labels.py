"""Labels of any type as dense codes, on the host."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from somatize_jax import x64
from somatize_jax._jax import arrays
from somatize_jax._util import checks
from somatize_jax.errors import SamplesError


class Dense(NamedTuple):
    """Codes that count from 0 in the labels' sorted order, and the label of each code."""

    codes: np.ndarray  # int32[n]
    labels: np.ndarray


def dense(given: Any, n: int, what: str) -> Dense:
    """The `classes` or `groups` of `n` samples."""
    labels = _column(given, n, what)
    if labels.dtype.kind in "OUST":
        found = _of_objects(labels.tolist(), what)
    else:
        _refuse_missing(labels != labels, what)  # NaN and NaT
        found = _of_numbers(labels)
    if what == "classes":
        _refuse_continuous(found.labels)
    return found


def _column(given: Any, n: int, what: str) -> np.ndarray:
    if isinstance(given, list | tuple):
        labels = _from_list(given)
    elif x64.traced(given):
        raise SamplesError(f"{what} are traced. Build Samples outside jit, and pass it in.")
    else:
        labels = arrays.to_numpy(given)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        advice = " If they are one-hot, take the argmax." * (what == "classes" and labels.ndim == 2)
        shape = labels.shape or type(given).__name__
        raise SamplesError(f"{what} must be one label for each sample, not {shape}.{advice}")
    if len(labels) != n:
        raise SamplesError(f"there are {n} samples but {len(labels)} {what}. Give one for each.")
    return labels


def _from_list(given: list[Any] | tuple[Any, ...]) -> np.ndarray:
    """Left to itself, numpy would make strings of 1 and NaN, and floats of 64-bit ints."""
    types = set(map(type, given))
    if types <= {int, bool} and (labels := np.array(given)).dtype.kind in "bi":
        return labels
    if any(hasattr(kind, "shape") for kind in types):
        given = [arrays.to_numpy(label).tolist() for label in given]
    return np.array(given, object)


def _of_numbers(labels: np.ndarray) -> Dense:
    if labels.dtype.kind in "biu":
        low, high = int(labels.min()), int(labels.max())
        if high - low <= 4 * len(labels) and high < 2**63:  # counting beats sorting
            offsets = labels.astype(np.int64, copy=False)
            offsets = offsets - low if low else offsets
            present = np.zeros(high - low + 1, bool)
            present[offsets] = True
            codes = offsets if present.all() else (np.cumsum(present, dtype=np.int32) - 1)[offsets]
            return Dense(
                codes.astype(np.int32), (np.flatnonzero(present) + low).astype(labels.dtype)
            )
    distinct = np.unique(labels)
    return Dense(np.searchsorted(distinct, labels).astype(np.int32), distinct)


def _of_objects(labels: list[Any], what: str) -> Dense:
    first: dict[Any, int] = {}  # where each label is first met
    try:
        met = np.fromiter(map(first.setdefault, labels, itertools.count()), np.int32, len(labels))
        if set(map(type, first)) != {str} and any(map(_missing, first)):
            _refuse_missing(np.array([_missing(label) for label in labels]), what)
        ordered = sorted(first)
    except TypeError:
        types = sorted({type(label).__name__ for label in labels})
        raise SamplesError(
            f"{what} must be single values that sort, and these are {' and '.join(types)}. "
            "Convert them to one type."
        ) from None
    codes = np.empty(len(labels), np.int32)
    codes[np.fromiter(map(first.__getitem__, ordered), np.int32)] = np.arange(len(ordered))
    return Dense(codes[met], np.fromiter(ordered, object))


def _missing(label: Any) -> bool:
    same = label == label  # pandas' NA answers with itself
    return label is None or not isinstance(same, bool | np.bool_) or not same


def _refuse_missing(missing: np.ndarray, what: str) -> None:
    if missing.any():
        raise SamplesError(
            f"{what} has no value at position {missing.argmax()} ({missing.sum()} missing in all). "
            "Drop those samples, or give them a label."
        )


def _refuse_continuous(labels: np.ndarray) -> None:
    if labels.dtype.kind in "fO":
        for label in map(checks.plain, labels):
            if isinstance(label, float) and not label.is_integer():
                raise SamplesError(
                    f"classes look continuous: one is {label}. Bin them, for instance with "
                    "np.digitize, or take the argmax if they are probabilities."
                )
