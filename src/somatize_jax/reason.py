"""Why a trial is not worth another step: for one trial, and for a population."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from somatize_jax import x64


class Kind(enum.StrEnum):
    """What a trial fell foul of."""

    DIVERGED = "diverged"
    PERCENTILE = "percentile"
    THRESHOLD = "threshold"
    PATIENCE = "patience"
    HALVING = "halving"

    @property
    def code(self) -> int:
        """The kind as arrays hold it. 0 stands for no reason."""
        return KINDS.index(self)


KINDS: tuple[Any, ...] = (None, *Kind)

_SENTENCES = {
    Kind.DIVERGED: "the score is {value:.6g}",
    Kind.PERCENTILE: "the best so far, {value:.6g}, is worse than the bar of {bar:.6g} "
    "set by {count} others",
    Kind.THRESHOLD: "the score, {value:.6g}, is beyond the bound of {bar:.6g}",
    Kind.PATIENCE: "{count} reports have not improved on {bar:.6g}; the latest is {value:.6g}",
    Kind.HALVING: "the score, {value:.6g}, missed the cut at {bar:.6g} among {count} trials",
}


@dataclasses.dataclass(frozen=True)
class Reason:
    """Why one trial should stop, with the numbers behind it."""

    kind: Kind
    step: int
    """The report at which it was given, counted from 1."""
    value: float
    """The trial's own number."""
    bar: float | None
    """What that was held against. None if it diverged."""
    count: int
    """The trials that set the bar or, for patience, the reports since it was set."""

    def __str__(self) -> str:
        return f"{self.kind} at step {self.step}: {_SENTENCES[self.kind].format(**vars(self))}"


class Verdicts(NamedTuple):
    """A `Reason`, or none, for each curve of a population. A pytree."""

    code: Any  # int32[...]: a `Kind.code`, or 0
    step: Any  # int32[...]
    evidence: x64.Pairs  # [..., 3, 2]: the value, the bar and the count

    @classmethod
    def of(cls, kind: Kind, guilty: Array, step: ArrayLike, *evidence: ArrayLike) -> "Verdicts":
        """In a kernel: `kind` for the `guilty`, given the value, the bar and the count."""
        numbers = jnp.stack([jnp.full(guilty.shape, x, jnp.float64) for x in evidence], axis=-1)
        code = jnp.where(guilty, kind.code, 0).astype(jnp.int32)
        return cls(code, jnp.full(guilty.shape, step, jnp.int32), x64.pack(numbers))

    def unless_diverged(self, diverged: Array, value: Array) -> "Verdicts":
        """In a kernel: these verdicts, overruled for the trials that have diverged."""
        first = Verdicts.of(Kind.DIVERGED, diverged, self.step, value, 0, 0)
        evidence = jnp.where(diverged[..., None, None], first.evidence, self.evidence)
        return Verdicts(jnp.where(diverged, first.code, self.code), self.step, evidence)

    @property
    def pruned(self) -> Any:
        """`bool[...]`: which trials should stop."""
        return self.code != 0

    def packed(self) -> Array:
        """In a kernel: one verdict as one array, since fetching each costs more than deciding."""
        return jnp.vstack([jnp.stack([self.code, self.step]).astype(jnp.uint32), self.evidence])

    def reason(self, *at: int) -> Reason | None:
        """On the host: one trial's reason, exactly as `verdict` gives it."""
        return _reason(*(np.asarray(leaf)[at] for leaf in self))


def unpacked(verdict: Any) -> Reason | None:
    """On the host: the reason in what `Verdicts.packed` gave."""
    code, step = verdict[0].tolist()
    return _reason(code, step, verdict[1:])


def _reason(code: Any, step: Any, evidence: Any) -> Reason | None:
    if (kind := KINDS[code]) is None:
        return None
    value, bar, count = x64.from_pairs(evidence).tolist()
    return Reason(kind, int(step), value, None if kind is Kind.DIVERGED else bar, int(count))
