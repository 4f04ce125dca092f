"""Bounds on metrics, which a trial must meet to be among the best."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from somatize_jax import limits
from somatize_jax._util import checks
from somatize_jax.errors import GoalError

GivenConstraints = Mapping[str, Sequence[float | None]]
"""The `(lower, upper)` bounds of each metric, with None for no bound."""


class Bound(NamedTuple):
    """One side of a constraint. A value is past it by `sign * (value - limit)`."""

    metric: str
    sign: int
    limit: float

    def __str__(self) -> str:
        return f"{self.metric} {'<=' if self.sign > 0 else '>='} {self.limit:g}"


@dataclasses.dataclass(frozen=True)
class Constraints:
    """The bounds of a search, in the order of their metrics' names."""

    bounds: tuple[Bound, ...] = ()

    @classmethod
    def of(cls, given: GivenConstraints | None) -> Self:
        """The constraints as a user gave them."""
        given = {} if given is None else given
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise GoalError(
                "constraints= maps each metric to its (lower, upper) bounds, as in "
                f'{{"latency_ms": (None, 20)}}, not {given!r}.'
            )
        bounds = [bound for metric in sorted(given) for bound in _bounds(metric, given[metric])]
        if len(bounds) > limits.CONSTRAINTS:
            raise GoalError(f"a search has at most {limits.CONSTRAINTS} bounds, not {len(bounds)}.")
        return cls(tuple(bounds))

    def __len__(self) -> int:
        return len(self.bounds)

    @property
    def metrics(self) -> list[str]:
        """The metrics that have a bound."""
        return list(dict.fromkeys(bound.metric for bound in self.bounds))

    def for_json(self) -> dict[str, list[float | None]]:
        """What `of` takes."""
        pairs: dict[str, list[float | None]] = {metric: [None, None] for metric in self.metrics}
        for metric, sign, limit in self.bounds:
            pairs[metric][sign > 0] = limit
        return pairs

    def __str__(self) -> str:
        return " and ".join(map(str, self.bounds))


def _bounds(metric: str, pair: object) -> list[Bound]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise GoalError(
            f"the constraint on {metric!r} is a pair (lower, upper), with None for no bound, "
            f"not {pair!r}."
        )
    bounds = [
        Bound(metric, sign, checks.real(limit, f"a bound on {metric!r}", GoalError, -1e308, 1e308))
        for sign, limit in zip((-1, 1), pair, strict=True)
        if limit is not None and limit != sign * float("inf")
    ]
    if not bounds:
        raise GoalError(f"the constraint on {metric!r} has no bound. Give one, or leave it out.")
    if bounds[0].limit > bounds[-1].limit:
        raise GoalError(f"the constraint on {metric!r} has {pair[0]} above {pair[1]}. Swap them.")
    return bounds
