"""What the user of a sweep writes: one trial, on one fold."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from somatize_jax import limits, splitmix
from somatize_jax._util import checks
from somatize_jax.errors import SweepError


@dataclasses.dataclass(frozen=True)
class SweepTrial:
    """What `init` and `step` are told."""

    params: Mapping[str, Any]
    """Each active knob: a traced scalar, or a Python value if the knob is static."""
    index: Array
    step: Array
    """How many steps came before this one."""
    fold: Any
    """This run's slice of `folds`, or None."""
    data: Any
    _seed: Array
    _path: tuple[Any, ...]

    @property
    def key(self) -> Array:
        """A `jax.random` key that differs for every seed, trial, fold, repeat and step."""
        path = jnp.stack([jnp.asarray(turn, jnp.uint32) for turn in self._path])
        return jax.random.wrap_key_data(splitmix.descend(self._seed, path), impl="threefry2x32")


@dataclasses.dataclass(frozen=True)
class Training:
    """`init(trial)` gives a state, and `step(state, trial)` gives the next state and a score.

    The score may be a dict of metrics, of which the one named `"score"` is the score.
    """

    init: Callable[[SweepTrial], Any]
    step: Callable[[Any, SweepTrial], tuple[Any, Any]]
    steps: int

    def __post_init__(self) -> None:
        if not (callable(self.init) and callable(self.step)):
            raise SweepError(
                f"init and step must be functions, not {self.init!r} and {self.step!r}."
            )
        vars(self)["steps"] = checks.whole(self.steps, "steps", SweepError, 1, limits.STEPS)

    @classmethod
    def of(cls, given: Any) -> "Training":
        """A `Training`, or a plain `objective(trial)` as one step with no state."""
        if isinstance(given, Training):
            return given
        if not callable(given):
            raise SweepError(f"a sweep runs a Training or an objective(trial), not {given!r}.")
        return cls(lambda trial: None, lambda state, trial: (None, given(trial)), 1)
