"""What trials have reported, as arrays."""

import enum
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import goal, x64
from somatize_jax._jax import arrays
from somatize_jax._util import scores
from somatize_jax.errors import ScoreError


@jax.tree_util.register_pytree_node_class
class Curves:
    """Curves of scores, `[..., capacity]`, of which the first `lengths[...]` count. A pytree.

    Without `lengths`, every curve is full. Host values keep all 64 bits across a `jit`.
    """

    def __init__(self, values: Any, lengths: Any = None) -> None:
        values = scores.crossing(values)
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
        flat = curves and not np.shape(curves[0])
        return cls(curves) if flat else cls(*scores.extended(scores.EMPTY, curves))

    def reports(self) -> Array:
        """In a kernel: float64 `[..., capacity]`, with NaN where nothing was reported."""
        values = x64.unpack(self.values)
        if not values.shape[-1]:
            return jnp.full((*values.shape[:-1], 1), jnp.nan)
        return jnp.where(jnp.arange(values.shape[-1]) < self.lengths[..., None], values, jnp.nan)

    def latest(self) -> Array:
        """In a kernel: each curve's last report, or NaN if it has none."""
        last = jnp.maximum(self.lengths - 1, 0)
        if not last.ndim:  # which is quicker to compile
            return lax.dynamic_index_in_dim(self.reports(), last, keepdims=False)
        return jnp.take_along_axis(self.reports(), last[..., None], axis=-1, mode="clip")[..., 0]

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

    def of_each(self, tables: list[np.ndarray], watched: int, direction: goal.Goal) -> np.ndarray:
        """On the host: `[trials, objectives]`, from each objective's full curves.

        Under "best", every objective is read at the report where the watched one was best.
        """
        if self is not Scoring.BEST:
            return np.stack([self.of(table, direction) for table in tables], axis=1)
        curves = tables[watched]
        hits = curves == self.of(curves, direction)[:, None]
        at = np.where(hits.any(axis=1), hits.argmax(axis=1), curves.shape[1] - 1)
        rows = np.arange(len(at))
        return np.stack([table[rows, np.minimum(at, table.shape[1] - 1)] for table in tables], 1)


def table(curves: Any) -> scores.Table:
    """On the host: `Curves`, or many curves in any other form, as a table."""
    if not isinstance(curves, Curves):
        return scores.table(curves)
    values = np.asarray(curves.values)
    values = x64.from_pairs(values) if values.dtype == np.uint32 else values
    return scores.floats(values).reshape(curves.lengths.size, -1), np.ravel(curves.lengths)


def padded(values: np.ndarray, lengths: Any, trials: int, reports: int) -> Curves:
    """On the host: a table with empty curves added up to `trials`, cut or padded to `reports`."""
    room, counts = arrays.aligned((trials, reports), np.float64), np.zeros(trials, np.int32)
    room[: len(values), : values.shape[1]] = values[:, :reports]
    counts[: len(values)] = np.minimum(lengths, reports)
    return Curves.tree_unflatten(None, (x64.to_pairs(room), counts))
