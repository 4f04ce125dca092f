"""The user's `init` and `step`, traced for one group of trials and checked."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax._sweep import trees
from somatize_jax._sweep.common import Common
from somatize_jax._sweep.metrics import metrics_of
from somatize_jax._sweep.training import SweepTrial, Training
from somatize_jax.errors import SweepError

_MODELS = 1  # random search draws from word 0 of a seed, so the models take word 1


class Lane(NamedTuple):
    """What tells one trial of a group from another."""

    index: Any
    params: dict[str, Any]


class Model:
    """`init` and `step` for a chunk of trials on every fold and repeat, on lists of arrays."""

    def __init__(
        self,
        training: Training,
        common: Common,
        params: Mapping[str, Any],
        objectives: tuple[str, ...],
    ) -> None:
        """`params` has the value of each static knob, and the dtype of each traced one."""
        self._training, self.common, self._params = training, common, params
        self._objectives = objectives
        dtypes = {knob: value for knob, value in params.items() if isinstance(value, np.dtype)}
        self.lane = Lane(
            _scalar(np.int32), {knob: _scalar(dtype) for knob, dtype in dtypes.items()}
        )
        key, data, folds = common.arrays
        run = (
            *[_scalar(np.int32)] * 2,
            [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in folds],
        )
        self._init, self._step = jax.jit(self._init_one), jax.jit(self._step_one)
        with _explained(dtypes):
            self.state = self._init.eval_shape(self.lane, run, (key, data))
            traced = self._step.trace((self.lane, self.state), run, (key, data, _scalar(np.int32)))
        self.jaxpr = traced.jaxpr.jaxpr

    def init(self, lanes: Lane, common: Any) -> list[Array]:
        """The first states: each array is `[trials, runs, ...]`."""
        key, data, folds = common
        return self._everywhere(self._init, 0, lanes, folds, (key, data))

    def step(self, state: list[Array], lanes: Lane, step: Array, common: Any) -> Any:
        """The next states, and the metrics as `[trials, runs, metrics]`."""
        key, data, folds = common
        return self._everywhere(self._step, (None, 0), (lanes, state), folds, (key, data, step))

    def _everywhere(
        self, function: Callable[..., Any], axes: Any, own: Any, folds: list[Array], shared: Any
    ) -> Any:
        repeats = self.common.repeats
        numbers = np.divmod(np.arange(self.common.runs, dtype=np.int32), np.int32(repeats))
        runs = (*numbers, [jnp.repeat(x, repeats, axis=0) if repeats > 1 else x for x in folds])
        per_trial = jax.vmap(function, (axes or None, 0, None))
        return jax.vmap(per_trial, (0, None, None))(own, runs, shared)

    def _trial(self, lane: Lane, run: Any, shared: Any, turn: Any) -> SweepTrial:
        (fold, repeat, masks), (key, data, step) = run, shared
        params = {knob: lane.params.get(knob, value) for knob, value in self._params.items()}
        path = (_MODELS, lane.index, fold, repeat, turn)
        common = self.common
        return SweepTrial(
            params, lane.index, step, common.fold.fill(masks), common.data.fill(data), key, path
        )

    def _init_one(self, lane: Lane, run: Any, shared: Any) -> list[Array]:
        state = self._training.init(self._trial(lane, run, (*shared, jnp.int32(0)), 0))
        arrays, self.skeleton = trees.split(state, numbers=True)
        return [jnp.asarray(array, array.dtype) for array in arrays]

    def _step_one(self, own: tuple[Lane, list[Array]], run: Any, shared: Any) -> Any:
        lane, before = own
        trial = self._trial(lane, run, shared, shared[-1] + 1)
        answer = self._training.step(self.skeleton.fill(before), trial)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise SweepError(f"step must return (state, score), not {trees.shapes(answer)}.")
        after, skeleton = trees.split(answer[0], numbers=True)
        if (skeleton.structure, trees.shapes(after)) != (
            self.skeleton.structure,
            trees.shapes(before),
        ):
            raise SweepError(
                "step must return a state like the one from init, in structure, shapes and dtypes. "
                f"It was given {trees.shapes(self.skeleton.fill(before))} "
                f"and returned {trees.shapes(answer[0])}."
            )
        metrics = metrics_of(answer[1], self._objectives)
        self.metrics = tuple(metrics)
        return after, jnp.stack(list(metrics.values()))


def _scalar(dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((), dtype)


@contextlib.contextmanager
def _explained(traced: dict[str, np.dtype]) -> Iterator[None]:
    """Turn JAX's complaint that it needed a Python value into the way out."""
    try:
        yield
    except (TypeError, IndexError) as error:
        ours = isinstance(error, jax.errors.JAXTypeError) or "trace" in str(error).lower()
        if not ours or not traced:
            raise
        named = [knob for knob in traced if f".params[{knob!r}]" in str(error)]
        named = sorted(named or traced, key=lambda knob: traced[knob].kind != "i")
        advice = (
            " Each of its values is compiled, so give a real a few (step=), or keep it traced by "
            "computing with jnp.where."
        )
        raise SweepError(
            f"a traced value was used where Python needs a plain one, as in a shape, a range or an "
            f"if. If that is one of the knobs {named}, name it in static=, "
            f"as in static=[{named[0]!r}].{advice * (traced[named[0]].kind == 'f')}"
        ) from error
