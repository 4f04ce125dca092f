"""Scores as people hold them, read as float64."""

import operator
import struct
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from somatize_jax import x64
from somatize_jax._jax import arrays
from somatize_jax.errors import ScoreError

Table = tuple[np.ndarray, np.ndarray]
"""Curves as float64 `[trials, reports]`, and their lengths."""

_NUMBERS = frozenset({float, int, np.float32, np.float64})
_LAST = threading.local()


def floats(scores: Any) -> np.ndarray:
    """On the host: float64 from a score, or any array or nested list of them."""
    if isinstance(scores, list | tuple):
        if _NUMBERS.issuperset(map(type, scores)):
            return np.array(scores, np.float64)
        each = [floats(score) for score in scores]
        if len({score.shape for score in each}) > 1:
            raise ScoreError(f"these scores differ in shape: {sorted({s.shape for s in each})}.")
        return np.array(each)
    if x64.traced(scores):
        raise ScoreError(
            "these scores are traced. Under a trace, call the kernel and not its shell."
        )
    values = arrays.to_numpy(scores)
    if values.dtype.kind not in "biuf" and not jnp.issubdtype(values.dtype, jnp.floating):
        raise ScoreError(f"a score must be a number, not {scores!r}.")
    return values.astype(np.float64, copy=False)


def crossing(scores: Any) -> Any:
    """Scores in a form that enters a kernel whole: a JAX array as floats, and the rest as pairs."""
    if not isinstance(scores, jax.Array):
        return x64.to_pairs(floats(scores))
    exact = jnp.issubdtype(scores.dtype, jnp.floating)
    return scores if exact else scores.astype(x64.widest(float))


def curve(reports: Any) -> np.ndarray:
    """On the host: one trial's reports as float64 `[reports]`."""
    values = floats(reports)
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if values.ndim != 1:
        raise ScoreError(
            f"a curve is a list with one score for each report, not of shape {values.shape}."
        )
    return values


def table(curves: Any) -> Table:
    """On the host: many trials' curves, from an array or from any collection of them."""
    if getattr(curves, "ndim", None) == 2:
        values = floats(curves)
        return values, np.full(len(values), values.shape[1])
    if not isinstance(curves, Iterable):
        raise ScoreError(f"the others must be a list of curves, not {curves!r}.")
    return _remembered(list(curves.values() if isinstance(curves, Mapping) else curves))


def extended(known: Table, curves: list[Any]) -> Table:
    """On the host: a table with more curves below it."""
    each = list(map(_bytes, curves))
    lengths = np.append(known[1], np.fromiter(map(len, each), int, len(each)) // 8)
    values = np.zeros((len(lengths), longest := int(lengths.max(initial=0))))
    joined = np.frombuffer(b"".join([reports.ljust(8 * longest, b"\0") for reports in each]))
    values[: len(known[0]), : known[0].shape[1]] = known[0]
    values[len(known[0]) :] = joined.reshape(len(each), longest)
    return values, lengths


EMPTY: Table = np.zeros((0, 0)), np.zeros(0, int)


def _remembered(curves: list[Any]) -> Table:
    """A loop passes the same lists again and again, and comparing is quicker than reading them.

    They are copied for that the second time that they are seen.
    """
    lists, copies, known = getattr(_LAST, "read", ([], [], EMPTY))
    again = bool(lists and curves) and all(map(operator.is_, lists, curves))
    if not (again and same(copies, curves[: len(copies)])):
        copies, known = [], EMPTY
    new = curves[len(copies) :]
    found = extended(known, new) if new else known
    if again and all(map(_immutable, new)):
        copies, known = copies + [reports[:] for reports in new], found
    _LAST.read = curves, copies, known
    return found


def same(seen: list[Any], given: list[Any]) -> bool:
    """Whether two lists are equal, and hold no array that makes that a question."""
    try:
        return seen == given
    except (ValueError, TypeError, RuntimeError):
        return False


def _immutable(reports: Any) -> bool:
    """Whether a copy of a curve keeps its values. A tensor's can change under it."""
    return type(reports) in (list, tuple) and _NUMBERS.issuperset(map(type, reports))


def _bytes(reports: Any) -> bytes:
    """A curve's float64 bytes. `struct` reads a list of floats five times faster than numpy."""
    if type(reports) is list and reports and isinstance(reports[0], float):
        try:
            return struct.pack(f"{len(reports)}d", *reports)
        except struct.error:
            pass  # `curve` names the cause
    return curve(reports).tobytes()
