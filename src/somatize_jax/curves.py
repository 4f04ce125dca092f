"""What trials have reported, as arrays."""

import enum
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import arrays, goal, x64
from somatize_jax.errors import ScoreError


@jax.tree_util.register_pytree_node_class
class Curves:
    """Curves of scores, `[..., capacity]`, of which the first `lengths[...]` count. A pytree.

    Without `lengths`, every curve is full. Host values keep all 64 bits across a `jit`.
    """

    def __init__(self, values: Any, lengths: Any = None) -> None:
        values = crossing(values)
        shape = values.shape[: -1 if values.dtype == np.uint32 else None]
        if not shape:
            raise ScoreError("a curve is every report so far, not one score. Pass a list of them.")
        lengths = shape[-1] if lengths is None else lengths
        if not x64.traced(lengths):
            lengths = arrays.to_numpy(lengths)
            if lengths.size and not 0 <= lengths.min() <= lengths.max() <= shape[-1]:
                raise ScoreError(
                    f"lengths run from {lengths.min()} to {lengths.max()}, "
                    f"but the curves hold {shape[-1]} reports."
                )
        xp: Any = jnp if x64.traced(lengths) else np
        self.values, self.lengths = values, xp.broadcast_to(lengths, shape[:-1]).astype(np.int32)

    @classmethod
    def of(cls, curves: Any) -> "Curves":
        """`Curves`, an array `[..., reports]`, or a list of curves of any lengths."""
        if isinstance(curves, Curves):
            return curves
        if isinstance(curves, list | tuple) and x64.traced(curves):
            return cls(jnp.array(curves))
        if hasattr(curves, "shape") or not isinstance(curves, Iterable):
            return cls(curves)
        curves = list(curves.values() if isinstance(curves, Mapping) else curves)
        single = curves and not np.shape(curves[0])
        return cls(curves) if single else cls(*table(curves))

    def reports(self) -> Array:
        """In a kernel: float64 `[..., capacity]`, with NaN where nothing was reported."""
        values = x64.unpack(self.values)
        if not values.shape[-1]:
            return jnp.full((*values.shape[:-1], 1), jnp.nan)
        return jnp.where(jnp.arange(values.shape[-1]) < self.lengths[..., None], values, jnp.nan)

    def latest(self) -> Array:
        """In a kernel: each curve's last report, or NaN if it has none."""
        last = jnp.maximum(self.lengths - 1, 0)[..., None]
        return jnp.take_along_axis(self.reports(), last, axis=-1, mode="clip")[..., 0]

    def tree_flatten(self) -> tuple[tuple[Any, Any], None]:
        """The pytree protocol."""
        return (self.values, self.lengths), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Any, Any]) -> "Curves":
        """The pytree protocol."""
        self = object.__new__(cls)
        self.values, self.lengths = leaves
        return self


class Scoring(enum.StrEnum):
    """Which of a trial's reports is its score."""

    LAST = "last"
    BEST = "best"
    MEAN = "mean"

    @classmethod
    def read(cls, text: Any) -> "Scoring":
        """The rule that `text` names."""
        if text not in tuple(cls):
            raise ScoreError(f'score must be "last", "best" or "mean", not {text!r}.')
        return cls(text)

    def of(self, reports: np.ndarray, direction: goal.Goal) -> np.ndarray:
        """On the host: each full curve's score, which is NaN if its last report is."""
        last = reports[..., -1]
        if self is Scoring.LAST:
            return last
        if self is Scoring.MEAN:
            with np.errstate(invalid="ignore", over="ignore"):
                return np.ascontiguousarray(reports).mean(axis=-1)
        best = goal.loss(direction, np.fmin.reduce(goal.loss(direction, reports), axis=-1))
        return np.where(np.isnan(last), last, best)


def floats(scores: Any) -> np.ndarray:
    """On the host: float64 from a score, or any array or nested list of them."""
    if isinstance(scores, list | tuple):
        if set(map(type, scores)) <= {float, int, np.float32, np.float64}:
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


def table(curves: Any) -> tuple[np.ndarray, np.ndarray]:
    """On the host: many trials' curves as float64 `[trials, reports]`, and their lengths."""
    if isinstance(curves, Curves):
        values = np.asarray(curves.values)
        values = x64.from_pairs(values) if values.dtype == np.uint32 else values
        return floats(values).reshape(curves.lengths.size, -1), np.ravel(curves.lengths)
    if getattr(curves, "ndim", None) == 2:
        values = floats(curves)
        return values, np.full(len(values), values.shape[1])
    if not isinstance(curves, Iterable):
        raise ScoreError(f"the others must be a list of curves, not {curves!r}.")
    each = list(map(_bytes, curves.values() if isinstance(curves, Mapping) else curves))
    lengths = np.fromiter(map(len, each), int, len(each)) // 8
    longest = int(lengths.max(initial=0))
    joined = b"".join([reports.ljust(8 * longest, b"\0") for reports in each])
    return np.frombuffer(joined).reshape(len(each), longest), lengths


def _bytes(reports: Any) -> bytes:
    """A curve's float64 bytes. `struct` reads a list of floats five times faster than numpy."""
    if type(reports) is list and reports and type(reports[0]) is float:
        try:
            return struct.pack(f"{len(reports)}d", *reports)
        except struct.error:
            pass  # `curve` names the cause
    return curve(reports).tobytes()


def padded(values: np.ndarray, lengths: Any, shape: tuple[int, ...]) -> Curves:
    """On the host: curves padded with empty ones, and cut or padded in length, to `shape`."""
    kept = tuple(slice(min(sizes)) for sizes in zip(values.shape, shape, strict=True))
    room, counts = np.zeros(shape), np.zeros(shape[:-1], np.int32)
    room[kept], counts[kept[:-1]] = values[kept], np.minimum(lengths, shape[-1])
    return Curves.tree_unflatten(None, (x64.to_pairs(room), counts))
