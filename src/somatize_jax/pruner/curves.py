"""What trials have reported, as the arrays that pruners and budgets read."""

import enum
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from somatize_jax import x64
from somatize_jax._jax import arrays
from somatize_jax._util import scores
from somatize_jax.errors import ScoreError
from somatize_jax.goal import Goal, loss


@jax.tree_util.register_pytree_node_class
class Curves:
    """The reports of some trials, in an array of a fixed shape. It is a pytree.

    Scores from the host keep all their 64 bits in it, even across a `jit` with x64 off.

    Args:
        values: The scores, `[..., capacity]`.
        lengths: `[...]`: how many of each row's first scores count. By default all do.

    Raises:
        ScoreError: If `values` is one number, or a length is out of range.

    Examples:
        >>> from somatize_jax import Pruner
        >>> curves = Curves([[0.5, 2.0], [0.5, 2.0]], lengths=[1, 2])
        >>> Pruner.threshold(upper=1).judge(curves).pruned.tolist()
        [False, True]
    """

    def __init__(self, values: ArrayLike, lengths: ArrayLike | None = None) -> None:
        self.values = scores.crossing(values)
        shape = self.values.shape
        if self.values.dtype == np.uint32:  # pairs have an axis of their own
            shape = shape[:-1]
        if not shape:
            raise ScoreError("a curve is every report so far, not one score. Pass a list of them.")
        *trials, capacity = shape
        if x64.traced(lengths):
            self.lengths: Any = jnp.broadcast_to(jnp.asarray(lengths), trials).astype(np.int32)
            return
        counts = arrays.to_numpy(capacity if lengths is None else lengths)
        if counts.size and not 0 <= counts.min() <= counts.max() <= capacity:
            raise ScoreError(
                f"lengths run from {counts.min()} to {counts.max()}, "
                f"but the curves hold {capacity} reports."
            )
        self.lengths = np.broadcast_to(counts, trials).astype(np.int32)

    @classmethod
    def of(cls, given: Any) -> "Curves":
        """Gather curves that may differ in length.

        Args:
            given: A list or mapping of curves, one curve, an array `[..., reports]`, or `Curves`.

        Returns:
            The same curves in one array.

        Raises:
            ScoreError: If a curve is not a list of numbers.

        Examples:
            >>> Curves.of([[0.9, 0.5], [0.7]]).lengths.tolist()
            [2, 1]
        """
        if isinstance(given, Curves):
            return given
        if isinstance(given, list | tuple) and x64.traced(given):
            return cls(jnp.array(given))
        if hasattr(given, "shape") or not isinstance(given, Iterable):
            return cls(given)
        items = list(given.values() if isinstance(given, Mapping) else given)
        if items and not np.shape(items[0]):
            return cls(items)
        return cls(*scores.matrix(items))

    def reports(self) -> Array:
        """Read the scores, in the `_judge` of a pruner.

        Returns:
            float64 `[..., capacity]`, with NaN where nothing was reported.

        Examples:
            >>> with jax.enable_x64(True):  # as it is in a kernel
            ...     Curves([0.5, 0.4], lengths=1).reports().tolist()
            [0.5, nan]
        """
        values = x64.unpack(self.values)
        if not values.shape[-1]:
            return jnp.full((*values.shape[:-1], 1), jnp.nan)
        return jnp.where(jnp.arange(values.shape[-1]) < self.lengths[..., None], values, jnp.nan)

    def latest(self) -> Array:
        """Read each curve's last report, in the `_judge` of a pruner.

        Returns:
            float64 `[...]`, with NaN for a curve that is empty.

        Examples:
            >>> with jax.enable_x64(True):  # as it is in a kernel
            ...     Curves([[0.5, 0.4], [0.9, 0.8]], lengths=[1, 2]).latest().tolist()
            [0.5, 0.8]
        """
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
    def read(cls, text: object) -> "Scoring":
        """The rule that `text` names."""
        if text not in tuple(cls):
            raise ScoreError(f'score must be "last", "best" or "mean", not {text!r}.')
        return cls(str(text))

    def of(self, reports: np.ndarray, goal: Goal) -> np.ndarray:
        """On the host: the score of each curve `[..., reports]`. NaN if the last report is."""
        last = reports[..., -1]
        if self is Scoring.LAST:
            return last
        if self is Scoring.MEAN:
            with np.errstate(invalid="ignore", over="ignore"):
                return np.ascontiguousarray(reports).mean(axis=-1)
        best = loss(goal, np.fmin.reduce(loss(goal, reports), axis=-1))
        return np.where(np.isnan(last), last, best)


def as_matrix(given: object) -> tuple[np.ndarray, np.ndarray]:
    """On the host: curves in any form as float64 `[trials, reports]`, and their lengths."""
    if not isinstance(given, Curves):
        return scores.matrix(given)
    values = np.asarray(given.values)
    if values.dtype == np.uint32:
        values = x64.from_pairs(values)
    return scores.floats(values).reshape(given.lengths.size, -1), np.ravel(given.lengths)


def padded(values: np.ndarray, lengths: ArrayLike, trials: int, reports: int) -> Curves:
    """On the host: curves with empty ones added up to `trials`, and cut or padded to `reports`."""
    room = arrays.aligned((trials, reports), np.float64)
    room[: len(values), : values.shape[1]] = values[:, :reports]
    counts = np.zeros(trials, np.int32)
    counts[: len(values)] = np.minimum(lengths, reports)
    return Curves.tree_unflatten(None, (x64.to_pairs(room), counts))
