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

PyTree = Any
_MODELS = 1  # random search draws from word 0 of a seed, so the models take word 1


@dataclasses.dataclass(frozen=True)
class SweepTrial:
    """What `init`, `step` and `evaluate` are told. A run is one trial on one fold and repeat.

    Attributes:
        params: Each active knob: a traced scalar, or a Python value if the knob is static.
        index: The trial's index.
        step: How many steps came before this call.
        fold: This run's slice of `folds`, or None.
        repeat: Which of the `repeats` this run is, counted from 0.
        data: The sweep's `data`.
        batch: What `batches` gave for this step, or None. `init` gets the first step's, and
            `evaluate` that of the step before it.
    """

    params: Mapping[str, Any]
    index: Array
    step: Array
    fold: PyTree
    repeat: Array
    data: PyTree
    batch: PyTree
    _seed: Array
    _fold: Array
    _turn: tuple[Array | int, ...]

    @property
    def key(self) -> Array:
        """A `jax.random` key that differs for every seed, trial, fold, repeat and call."""
        places = (_MODELS, self.index, self._fold, self.repeat, *self._turn)
        path = jnp.stack([jnp.asarray(place, jnp.uint32) for place in places])
        return jax.random.wrap_key_data(splitmix.descend(self._seed, path), impl="threefry2x32")


@dataclasses.dataclass(frozen=True)
class Training:
    """How to train one trial on one fold, in JAX. Each function takes a `SweepTrial`.

    A score is one number, or a dict of metrics in which the one named `"score"` is the score.

    Args:
        init: `init(trial)` gives the first state, which is any pytree.
        step: `step(state, trial)` gives the next state and a score. With `evaluate`, it gives the
            state alone. The state must keep its structure, shapes and dtypes.
        steps: How many steps a whole trial takes.
        evaluate: `evaluate(state, trial)` gives a score.
        every: With `evaluate`: a report is made after every so many steps, and after the last.

    Raises:
        SweepError: If a function is not one, or a count is out of range.

    Examples:
        >>> training = Training(
        ...     init=lambda trial: jnp.ones(2),
        ...     step=lambda w, trial: w - trial.params["lr"] * w,
        ...     steps=250,
        ...     evaluate=lambda w, trial: w @ w,
        ...     every=100,
        ... )
        >>> training.reports
        3
    """

    init: Callable[[SweepTrial], PyTree]
    step: Callable[[PyTree, SweepTrial], Any]
    steps: int
    evaluate: Callable[[PyTree, SweepTrial], Any] | None = None
    every: int = 1

    def __post_init__(self) -> None:
        functions = [self.init, self.step, *([] if self.evaluate is None else [self.evaluate])]
        if not all(map(callable, functions)):
            raise SweepError(f"init, step and evaluate must be functions, not {functions}.")
        for count in ("steps", "every"):
            vars(self)[count] = checks.whole(vars(self)[count], count, SweepError, 1, limits.STEPS)
        if self.every > 1 and self.evaluate is None:
            raise SweepError("every= says how often to call evaluate=, so give that too.")

    @property
    def reports(self) -> int:
        """How many reports a whole trial makes. Pruners and budgets count these."""
        return -(-self.steps // self.every)

    def _steps_at(self, reports: int) -> int:
        """How many steps lie behind so many reports."""
        return min(reports * self.every, self.steps)

    def _reports_at(self, steps: int) -> int:
        """How many reports so many steps have made."""
        return self.reports if steps == self.steps else steps // self.every


def as_training(given: Training | Callable[[SweepTrial], Any]) -> Training:
    """A `Training`, or a plain `objective(trial)` as one step with no state."""
    if isinstance(given, Training):
        return given
    if not callable(given):
        raise SweepError(f"a sweep runs a Training or an objective(trial), not {given!r}.")
    return Training(lambda trial: None, lambda state, trial: (None, given(trial)), 1)
