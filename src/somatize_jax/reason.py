"""Why a trial is not worth another step: a `Reason` for one trial, `Verdicts` for a population."""

import dataclasses
import enum
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from somatize_jax import x64
from somatize_jax.errors import PrunerError


class Kind(enum.StrEnum):
    """The rule that ended a trial. A pruner of your own may give any other text instead."""

    DIVERGED = "diverged"
    PERCENTILE = "percentile"
    THRESHOLD = "threshold"
    PATIENCE = "patience"
    HALVING = "halving"
    REQUESTED = "requested"  # by `raise Pruned("why")`
    FORECAST = "forecast"
    DISCARDED = "discarded"  # by `Study.discard`

    @property
    def code(self) -> int:
        """The kind as arrays hold it. 0 stands for no reason."""
        return KINDS.index(self)


KINDS: tuple[str, ...] = ("", *Kind)
"""The kinds by their codes. The code after the last stands for a kind of the user's own."""

CODE, STEP, VALUE, BAR, COUNT = FIELDS = range(5)
"""The columns of a float64 array that holds a reason in each row."""

Packed = dict[str, x64.Pairs]
"""Such an array as pairs, under the name of its kind: a dict's key can leave a kernel."""

_SENTENCES: dict[str, str] = {
    Kind.DIVERGED: "the score is {value:.6g}",
    Kind.PERCENTILE: "the best so far, {value:.6g}, is worse than the bar of {bar:.6g} "
    "set by {count} others",
    Kind.THRESHOLD: "the score, {value:.6g}, is beyond the bound of {bar:.6g}",
    Kind.PATIENCE: "{count} reports have not improved on {bar:.6g}; the latest is {value:.6g}",
    Kind.HALVING: "the score, {value:.6g}, missed the cut at {bar:.6g} among {count} trials",
    Kind.REQUESTED: "{message}",
    Kind.FORECAST: "it should end near {value:.6g}, and is unlikely to beat the best, {bar:.6g}",
}
_OWN_SENTENCE = "{value:.6g} against a bar of {bar:.6g}"


@dataclasses.dataclass(frozen=True)
class Reason:
    """Why one trial should stop, with the numbers behind it. It prints as a sentence.

    Attributes:
        kind: The rule that spoke: a `Kind`, or the text that a pruner of your own gave.
        step: The report at which it spoke, counted from 1. If the report was given a `step`
            in a `Study`, it is that label.
        value: The trial's own number. From `Budget.auto`, it is the forecast of its final score.
        bar: What that was held against. None if the trial diverged or asked to be pruned.
        count: How many trials set the bar or, for patience, the reports since it was set. For a
            forecast, how many completed trials it was learned from.
        message: What the trial's code gave to `Pruned`, or why it was discarded.
    """

    kind: str
    step: int
    value: float
    bar: float | None
    count: int
    message: str = ""

    def __str__(self) -> str:
        if self.kind == Kind.DISCARDED:
            return f"{self.kind}: {self.message}"
        sentence = _SENTENCES.get(self.kind, _OWN_SENTENCE).format(**vars(self))
        return f"{self.kind} at step {self.step}: {sentence}"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Verdicts:
    """A `Reason`, or none, for each curve of a population. It is a pytree.

    Attributes:
        code: `int32[...]`: 0 for a trial that goes on, and otherwise its kind's code.
        step: `int32[...]`: how many reports each trial had made.
        evidence: The value, the bar and the count, as float64 in pairs of uint32.
        kind: The kind of every pruned trial that has not diverged.
    """

    code: Array
    step: Array
    evidence: Array
    kind: str = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        kind: str,
        pruned: Array,
        step: ArrayLike,
        value: ArrayLike,
        bar: ArrayLike,
        count: ArrayLike,
    ) -> "Verdicts":
        """Make verdicts, in the `_judge` of a pruner.

        Args:
            kind: A `Kind`, or a name of your own such as `"relapse"`.
            pruned: `bool[...]`: which trials should stop.
            step: How many reports each has made.
            value: Each trial's own number.
            bar: What that was held against.
            count: How many trials or reports set the bar.

        Returns:
            The verdicts, in the shape of `pruned`.

        Raises:
            PrunerError: If `kind` is not a name.

        Examples:
            >>> import jax.numpy as jnp
            >>> with jax.enable_x64(True):  # as it is in a kernel
            ...     verdicts = Verdicts.of("relapse", jnp.array([True]), 3, 1.6, 1.5, 0)
            >>> print(verdicts.reason(0))
            relapse at step 3: 1.6 against a bar of 1.5
        """
        if not isinstance(kind, str) or not kind:
            raise PrunerError(f"a verdict's kind is a Kind or a name, not {kind!r}.")
        code = KINDS.index(kind) if kind in KINDS else len(KINDS)
        evidence = [jnp.full(pruned.shape, number, jnp.float64) for number in (value, bar, count)]
        return cls(
            code=jnp.where(pruned, code, 0).astype(jnp.int32),
            step=jnp.full(pruned.shape, step, jnp.int32),
            evidence=x64.pack(jnp.stack(evidence, axis=-1)),
            kind=str(kind),
        )

    @property
    def pruned(self) -> Array:
        """`bool[...]`: which trials should stop."""
        return self.code != 0

    def reason(self, *at: int) -> Reason | None:
        """Read one trial's reason, exactly as `verdict` gives it. This cannot be traced.

        Args:
            *at: The trial's position, with an index for each axis.

        Returns:
            Its reason, or None if it goes on.

        Examples:
            >>> from somatize_jax import Pruner
            >>> Pruner.threshold(upper=1).judge([[0.5], [2.0]]).reason(1).value
            2.0
        """
        code, step = np.asarray(self.code)[at], np.asarray(self.step)[at]
        evidence = x64.from_pairs(np.asarray(self.evidence)[at])
        return read_reason([code, step, *evidence.tolist()], (*KINDS, self.kind))

    def _unless_diverged(self, diverged: Array, value: Array) -> "Verdicts":
        """In a kernel: these verdicts, overruled for the trials that have diverged."""
        overruling = Verdicts.of(Kind.DIVERGED, diverged, self.step, value, 0, 0)
        code = jnp.where(diverged, overruling.code, self.code)
        evidence = jnp.where(diverged[..., None, None], overruling.evidence, self.evidence)
        return Verdicts(code, self.step, evidence, self.kind)

    def _packed(self) -> Packed:
        """In a kernel: the verdicts as one array, since fetching each costs more than deciding."""
        head = jnp.stack([self.code, self.step], axis=-1).astype(jnp.float64)
        return {self.kind: jnp.concatenate([x64.pack(head), self.evidence], axis=-2)}


def unpack(packed: Packed) -> tuple[str, np.ndarray]:
    """The kind and the float64 array that a kernel returned."""
    ((kind, pairs),) = packed.items()
    return kind, x64.from_pairs(pairs)


def unpack_reason(packed: Packed) -> Reason | None:
    """The reason in a kernel's verdict on one trial."""
    kind, row = unpack(packed)
    return read_reason(row.ravel().tolist(), (*KINDS, kind))


def read_reason(row: Sequence[float], kinds: Sequence[str]) -> Reason | None:
    """The reason in a row of `FIELDS`, whose code is a position among `kinds`."""
    code, step, value, bar, count = row
    if not code:
        return None
    kind = kinds[int(code)]
    if math.isnan(value):
        value = math.nan  # the one object, so that equal reasons compare equal
    return Reason(kind, int(step), value, None if kind == Kind.DIVERGED else bar, int(count))
