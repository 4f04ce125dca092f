"""Scores as people hold them, read as float64."""

import dataclasses
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import x64
from somatize_jax._jax import arrays
from somatize_jax.errors import ScoreError

_NUMBERS = frozenset({float, int, np.float32, np.float64})


def floats(scores: object) -> np.ndarray:
    """On the host: float64 from a score, or any array or nested list of them."""
    if isinstance(scores, list | tuple):
        if _NUMBERS.issuperset(map(type, scores)):
            return np.array(scores, np.float64)
        each = [floats(score) for score in scores]
        shapes = sorted({score.shape for score in each})
        if len(shapes) > 1:
            raise ScoreError(f"these scores differ in shape: {shapes}.")
        return np.array(each)
    if x64.traced(scores):
        raise ScoreError(
            "these scores are traced. Under a trace, call the kernel and not its shell."
        )
    values = arrays.to_numpy(scores)
    if values.dtype.kind not in "biuf" and not jnp.issubdtype(values.dtype, jnp.floating):
        raise ScoreError(f"a score must be a number, not {scores!r}.")
    return values.astype(np.float64, copy=False)


def exactly(count: int, scores: object) -> list[float]:
    """On the host: `count` floats, from numbers of any kind."""
    values = [scores] if type(scores) is float else floats(scores).ravel().tolist()
    if len(values) != count:
        raise ScoreError(f"{len(values)} numbers were given where {count} belong.")
    return values


def by_name(scores: Any) -> dict[str, Any] | None:
    """Each score under its name, or None if they have no names.

    Mappings, named tuples, dataclasses, numpy's records, and pandas' series and rows have names.
    """
    if isinstance(scores, Mapping):
        return dict(scores)
    if dataclasses.is_dataclass(scores):
        return {field.name: getattr(scores, field.name) for field in dataclasses.fields(scores)}
    if hasattr(scores, "_asdict"):
        return dict(scores._asdict())
    names = getattr(getattr(scores, "dtype", None), "names", None)
    if hasattr(scores, "keys"):
        names = list(scores.keys())
    if names and any(isinstance(name, str) for name in names):
        return {name: scores[name] for name in names}
    return None


def crossing(scores: object) -> Array | np.ndarray:
    """Scores in a form that enters a kernel whole: a JAX array as floats, and the rest as pairs."""
    if not isinstance(scores, jax.Array):
        return x64.to_pairs(floats(scores))
    if jnp.issubdtype(scores.dtype, jnp.floating):
        return scores
    return scores.astype(x64.widest(float))


def curve(reports: object) -> np.ndarray:
    """On the host: one trial's reports as float64 `[reports]`."""
    values = floats(reports)
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if values.ndim != 1:
        raise ScoreError(
            f"a curve is a list with one score for each report, not of shape {values.shape}."
        )
    return values


def matrix(curves: object) -> tuple[np.ndarray, np.ndarray]:
    """On the host: many trials' curves as float64 `[trials, reports]`, and their lengths."""
    if getattr(curves, "ndim", None) == 2:
        values = floats(curves)
        return values, np.full(len(values), values.shape[1])
    if not isinstance(curves, Iterable):
        raise ScoreError(f"the others must be a list of curves, not {curves!r}.")
    each = list(map(_as_bytes, curves.values() if isinstance(curves, Mapping) else curves))
    lengths = np.fromiter(map(len, each), int, len(each)) // 8
    longest = int(lengths.max(initial=0))
    joined = b"".join([reports.ljust(8 * longest, b"\0") for reports in each])
    return np.frombuffer(joined).reshape(len(each), longest), lengths


def _as_bytes(reports: object) -> bytes:
    """A curve's float64 bytes. `struct` reads a list of floats five times faster than numpy."""
    if type(reports) is list and reports and isinstance(reports[0], float):
        try:
            return struct.pack(f"{len(reports)}d", *reports)
        except struct.error:
            pass  # `curve` names the cause
    return curve(reports).tobytes()
