"""Turning a column of labels of any type into int32 codes, on the host."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from somatize_jax import limits, x64
from somatize_jax._jax import arrays
from somatize_jax.errors import SamplesError

Labels = ArrayLike | Sequence[Hashable]
"""One label for each sample: a list, or a numpy, JAX, pandas, polars or torch column."""

_SEARCHED = 2**12  # among more distinct labels than this, a search is slower than a sort


class Encoded(NamedTuple):
    """Labels as codes that count from 0 in their sorted order."""

    codes: np.ndarray  # int32[n]
    distinct: np.ndarray  # each code's label


def read(given: Labels, n: int, what: str, columns: bool = False) -> np.ndarray:
    """A label for each of `n` samples or, if `columns` are allowed, perhaps a row of them."""
    if isinstance(given, range):
        _refuse_length(len(given), n, what)  # before it is listed
    if isinstance(given, list | tuple):
        labels = _from_list(given)
    elif x64.traced(given):
        raise SamplesError(f"{what} are traced. Build Samples outside jit, and pass it in.")
    else:
        labels = _from_array(given)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 and not (columns and labels.ndim == 2 and labels.shape[1]):
        shape = labels.shape or type(given).__name__
        raise SamplesError(f"{what} must be one label for each sample, not {shape}.")
    _refuse_length(len(labels), n, what)
    return labels


def encode(labels: np.ndarray, what: str) -> Encoded:
    """The codes of one column. `what` names it in a message."""
    if labels.dtype.kind in "OUST":
        return _encode_objects(labels.tolist(), what)
    _refuse_missing(labels != labels, what)  # NaN and NaT
    return _encode_numbers(labels)


def crossed(columns: Sequence[Encoded]) -> Encoded:
    """The codes of the rows of some columns. In place of its label, each has one of its samples."""
    codes, count = columns[0].codes, len(columns[0].distinct)
    for column in columns[1:]:
        codes, pairs = _encode_numbers(codes * np.int64(len(column.distinct)) + column.codes)
        count = len(pairs)
    examples = np.empty(count, np.int64)
    examples[codes] = np.arange(len(codes))
    return Encoded(codes, examples)


def _from_array(given: Any) -> np.ndarray:
    """A masked entry becomes None. `np.asarray` would give the value under the mask."""
    if isinstance(given, np.ma.MaskedArray) and np.count_nonzero(given.mask):
        return np.array(given.tolist(), object)
    if hasattr(given, "toarray"):
        if np.prod(given.shape, dtype=float) > limits.CELLS:
            raise SamplesError(
                f"a sparse matrix of labels of shape {given.shape} has more than "
                f"{limits.CELLS:,} entries. Keep the columns that matter most."
            )
        return given.toarray()
    if getattr(getattr(given, "dtype", None), "tz", None):  # pandas' dates in a time zone
        return given.to_numpy(f"datetime64[{given.dtype.unit}]")  # in UTC, and not as objects
    return arrays.to_numpy(given)


def _from_list(given: Sequence[object]) -> np.ndarray:
    """Left to itself, numpy would make strings of 1 and NaN, and floats of 64-bit ints."""
    types = set(map(type, given))
    if types <= {int, bool}:
        labels = np.array(given)
        if labels.dtype.kind in "bi":
            return labels
    if any(hasattr(kind, "shape") for kind in types):
        given = [_from_array(label).tolist() for label in given]
    return np.array(given, object)


def _encode_numbers(labels: np.ndarray) -> Encoded:
    keys = labels.view(np.int64) if labels.dtype.kind in "mM" else labels
    counted = _by_counting(keys) if keys.dtype.kind in "biu" else None
    codes, distinct = counted or _by_sorting(keys)
    return Encoded(codes, distinct.astype(labels.dtype))


def _by_counting(keys: np.ndarray) -> Encoded | None:
    """For ints that lie on a short grid, as classes and dates do. It beats sorting."""
    low, high, stride = int(keys.min()), int(keys.max()), 1
    if high >= 2**63 or high - low >= 2**63:
        return None
    places = keys.astype(np.int64, copy=False) - low
    if high - low > 4 * len(keys):
        stride = int(np.gcd.reduce(places[:_SEARCHED], initial=high - low))
        offsets, places = places, places // stride
        if high - low > 4 * len(keys) * stride or not np.array_equal(places * stride, offsets):
            return None
    present = np.zeros((high - low) // stride + 1, bool)
    present[places] = True
    codes = np.cumsum(present, dtype=np.int32) - 1
    return Encoded(codes.take(places), np.flatnonzero(present) * stride + low)


def _by_sorting(keys: np.ndarray) -> Encoded:
    if len(np.unique(keys[: 2 * _SEARCHED])) > _SEARCHED:
        distinct, places = np.unique(keys, return_inverse=True)
    else:
        distinct = np.unique(keys)
        places = np.searchsorted(distinct, keys)
    return Encoded(places.astype(np.int32), distinct)


def _encode_objects(labels: list[Any], what: str) -> Encoded:
    first_seen: dict[Any, int] = {}  # the position at which each label first occurs
    try:
        firsts = np.fromiter(map(first_seen.setdefault, labels, itertools.count()), np.int32)
        if any(map(_is_missing, first_seen)):
            _refuse_missing(np.array([_is_missing(label) for label in labels]), what)
        distinct = sorted(first_seen)
    except TypeError:
        types = sorted({type(label).__name__ for label in labels})
        raise SamplesError(
            f"{what} must be single values that sort, and these are {' and '.join(types)}. "
            "Convert them to one type."
        ) from None
    codes = np.empty(len(labels), np.int32)
    codes[np.fromiter(map(first_seen.__getitem__, distinct), np.int32)] = np.arange(len(distinct))
    return Encoded(codes[firsts], np.fromiter(distinct, object))


def _is_missing(label: object) -> bool:
    same = label == label  # NaN answers False, and pandas' NA answers with itself
    return label is None or not isinstance(same, bool | np.bool_) or not same


def _refuse_length(length: int, n: int, what: str) -> None:
    if length != n:
        raise SamplesError(f"there are {n} samples but {length} {what}. Give one for each.")


def _refuse_missing(missing: np.ndarray, what: str) -> None:
    if missing.any():
        raise SamplesError(
            f"{what} has no value at position {missing.argmax()} ({missing.sum()} missing in all). "
            "Drop those samples, or give them a label."
        )
