"""Reading what a model predicts: classes, a continuous target, or several columns of labels."""

import enum
import numbers
from typing import NamedTuple

import numpy as np

from somatize_jax._util import checks
from somatize_jax.errors import SamplesError
from somatize_jax.partition import labels
from somatize_jax.partition.labels import Encoded, Labels


class Form(enum.Enum):
    """What was given as `classes`, in the words of a message."""

    WHOLE = "whole numbers"
    CONTINUOUS = "continuous"
    NAMED = "not numbers"
    CROSSED = "several columns"
    MULTI_LABEL = "a multi-label matrix"


class Target(NamedTuple):
    """Each sample's class. With several columns, a class is a distinct row."""

    codes: np.ndarray  # int32[n]
    distinct: np.ndarray  # [classes], or [classes, columns]
    form: Form


def read(given: Labels, n: int) -> Target:
    """The target of `n` samples. Columns that hold only 0 and 1 are a multi-label matrix."""
    values = labels.read(given, n, "classes", columns=True)
    if values.ndim == 1:
        return _one_column(values)
    if values.dtype.kind in "biuf" and np.array_equal(values, has := values.astype(bool)):
        return _multi_label(has)
    columns = [_one_column(column) for column in values.T]
    if all(set(column.distinct.tolist()) <= {0, 1} for column in columns):
        return _multi_label(values.astype(bool))
    for position, column in enumerate(columns):
        if column.form is Form.CONTINUOUS:
            raise SamplesError(
                f"column {position} of classes is continuous. Bin it, for instance with "
                "np.digitize, or take the argmax if the columns are probabilities."
            )
    codes, examples = labels.crossed([Encoded(each.codes, each.distinct) for each in columns])
    return Target(codes, values[examples], Form.CROSSED)


def _one_column(values: np.ndarray) -> Target:
    codes, distinct = labels.encode(values, "classes")
    if distinct.dtype.kind in "biu":
        return Target(codes, distinct, Form.WHOLE)
    if distinct.dtype.kind != "f" and not isinstance(checks.plain(distinct[0]), numbers.Number):
        return Target(codes, distinct, Form.NAMED)
    with np.errstate(invalid="ignore"):  # an infinity is no whole number
        whole = (distinct % 1 == 0).all()
    return Target(codes, distinct, Form.WHOLE if whole else Form.CONTINUOUS)


def _multi_label(has: np.ndarray) -> Target:
    if np.count_nonzero(has) == len(has) and has.any(axis=1).all():  # one-hot
        return _one_column(has.argmax(axis=1))
    packed = np.packbits(has, axis=1)
    padded = np.zeros((len(has), -(-packed.shape[1] // 8) * 8), np.uint8)
    padded[:, : packed.shape[1]] = packed
    words = padded.view(">u8").astype(np.uint64)  # which sort as the rows do
    words[:, -1] >>= np.uint64(-has.shape[1] % 64)  # small numbers are counted, and not sorted
    codes, examples = labels.crossed([labels.encode(word, "classes") for word in words.T])
    return Target(codes, has[examples], Form.MULTI_LABEL)
