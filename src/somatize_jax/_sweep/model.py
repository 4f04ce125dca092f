"""The user's functions, traced and checked for one group of trials, on lists of arrays."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import x64
from somatize_jax._sweep import diagnostics, trees
from somatize_jax._sweep.inputs import Inputs, Shared
from somatize_jax._sweep.training import PyTree, SweepTrial, Training
from somatize_jax._sweep.trees import Leaves
from somatize_jax._util.scores import by_name
from somatize_jax.errors import SweepError
from somatize_jax.trials.objectives import Objectives

_NUMBER = jax.Array | np.ndarray | np.generic | int | float


class Lane(NamedTuple):
    """What tells one trial of a group from another. In a chunk, each leaf has an axis of trials."""

    trial: Any
    params: dict[str, Any]  # the traced knobs


class Run(NamedTuple):
    """What tells one run of a trial from another."""

    fold: Any
    repeat: Any
    masks: Leaves


class Moment(NamedTuple):
    """What all the runs of a chunk have in common at one step."""

    key: Any
    data: Leaves
    step: Any
    batch: Leaves


Stage = Callable[[Leaves, Lane, Run, Moment], Any]


class Model:
    """`init`, `step` and `evaluate` for one run, each with the signature of a `Stage`.

    Attributes:
        state: The shape of each array of one run's state.
        skeleton: The rest of a state.
        metrics: The names of what is reported, with the objectives first.
        jaxprs: The traced program of each stage.
    """

    def __init__(
        self,
        training: Training,
        inputs: Inputs,
        objectives: Objectives,
        params: Mapping[str, Any],
        example: Lane,
    ) -> None:
        """`params` has a value for each active knob, and `example` is one trial's traced ones."""
        self.training, self.inputs, self.lane = training, inputs, example
        self._params, self._objectives = params, objectives
        self.init, self.step = jax.jit(self._init), jax.jit(self._step)
        self.evaluate = jax.jit(self._evaluate) if training.evaluate else None
        run, moment = self.run(0, 0, jax.tree.map(_one_row, inputs.shared.folds)), self.moment(0)
        self.state: Leaves = []
        self.jaxprs = []
        for stage in filter(None, (self.init, self.step, self.evaluate)):
            try:
                traced = stage.trace(self.state, example, run, moment)
            except (TypeError, IndexError) as error:
                diagnostics.explain_traced(
                    error, inspect.unwrap(stage), self.state, example, run, moment
                )
                raise
            self.jaxprs.append(traced.jaxpr)
            if stage is self.init:
                self.state = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in traced.out_info]

    def run(self, fold: int, repeat: int, masks: Leaves) -> Run:
        """One run."""
        return Run(np.int32(fold), np.int32(repeat), masks)

    def moment(self, step: int) -> Moment:
        """One step, with its batch."""
        shared = self.inputs.shared
        return Moment(shared.key, shared.data, np.int32(step), self.inputs.batch_at(step))

    def over_chunk(
        self, stage: Stage, state: Leaves, lanes: Lane, shared: Shared, step: Array, batch: Leaves
    ) -> Any:
        """A stage for every trial and run of a chunk. Its arrays lead with `[trials, runs]`."""
        repeats, masks = self.inputs.repeats, shared.folds
        if repeats > 1:
            masks = [jnp.repeat(mask, repeats, axis=0) for mask in masks]
        runs = Run(
            *np.divmod(np.arange(self.inputs.runs, dtype=np.int32), np.int32(repeats)), masks
        )
        over_runs = jax.vmap(stage, (0, None, 0, None))
        moment = Moment(shared.key, shared.data, step, batch)
        return jax.vmap(over_runs, (0, 0, None, None))(state, lanes, runs, moment)

    def _trial(self, lane: Lane, run: Run, moment: Moment, step: Any, *turn: Any) -> SweepTrial:
        return SweepTrial(
            params={knob: lane.params.get(knob, value) for knob, value in self._params.items()},
            index=lane.trial,
            step=step,
            fold=self.inputs.fold.fill(run.masks),
            repeat=run.repeat,
            data=self.inputs.data.fill(moment.data),
            batch=self.inputs.batch.fill(moment.batch),
            _seed=moment.key,
            _fold=run.fold,
            _turn=turn,
        )

    def _init(self, _: Leaves, lane: Lane, run: Run, moment: Moment) -> Leaves:
        state = self.training.init(self._trial(lane, run, moment, jnp.int32(0), 0))
        arrays, self.skeleton = trees.split(state, "the state", numbers=True)
        return [jnp.asarray(array, array.dtype) for array in arrays]

    def _step(self, before: Leaves, lane: Lane, run: Run, moment: Moment) -> tuple[Leaves, Any]:
        """The next state and, unless there is an `evaluate`, the metrics."""
        trial = self._trial(lane, run, moment, moment.step, moment.step + 1)
        state, metrics = self.training.step(self.skeleton.fill(before), trial), None
        if self.training.evaluate is None:
            if not isinstance(state, tuple | list) or len(state) != 2:
                raise SweepError(
                    f"step must return (state, score), not {diagnostics.brief(state)}."
                )
            state, metrics = state[0], self._stacked(state[1], "step")
        after, skeleton = trees.split(state, "the state", numbers=True)
        diagnostics.refuse_changed_state(self.skeleton, before, skeleton, after)
        return after, metrics

    def _evaluate(self, state: Leaves, lane: Lane, run: Run, moment: Moment) -> Array:
        """The metrics after the step of `moment`."""
        assert self.training.evaluate is not None
        trial = self._trial(lane, run, moment, moment.step + 1, moment.step + 1, 0)
        return self._stacked(self.training.evaluate(self.skeleton.fill(state), trial), "evaluate")

    def _stacked(self, reported: PyTree, source: str) -> Array:
        metrics = _read_metrics(reported, self._objectives, source)
        self.metrics = tuple(metrics)
        return jnp.stack([jnp.asarray(x, x64.widest(float)).reshape(()) for x in metrics.values()])


def _one_row(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape[1:], array.dtype)


def _read_metrics(reported: PyTree, objectives: Objectives, source: str) -> dict[str, Any]:
    """What was reported, by name, with the objectives first."""
    names, metrics = objectives.names, by_name(reported)
    if metrics is None:
        metrics = {"score": reported}
    elif objectives.unnamed and isinstance(reported, tuple) and "score" not in metrics:
        metrics["score"] = reported if len(reported) > 1 else reported[0]  # a named tuple, in order
    if "score" in metrics and not metrics.keys() & set(names):
        scores = metrics.pop("score")
        if not objectives.unnamed and (inner := by_name(scores)) is not None:
            metrics |= inner
        else:
            metrics |= zip(names, _each_score(scores, len(names), source), strict=True)
    for name in names:
        if name not in metrics:
            wanted = "score" if objectives.unnamed else name
            raise SweepError(
                f'{source} reported {list(metrics)}. One of them must be named "{wanted}".'
            )
    for name, value in metrics.items():
        if not isinstance(value, _NUMBER) or np.size(value) != 1 or np.ma.is_masked(value):
            raise SweepError(
                f"{name} must be one number, not {trees.shapes(value)}. Take its mean."
            )
    return {str(name): value for name, value in (dict.fromkeys(names) | metrics).items()}


def _each_score(scores: PyTree, count: int, source: str) -> list[Any]:
    if count == 1 or scores is None:
        scores = [scores]
    elif not isinstance(scores, tuple | list):
        scores = list(jnp.ravel(scores))
    if len(scores) != count:
        raise SweepError(f"{source} reported {len(scores)} scores, for {count} goals.")
    return list(scores)
