"""The user's `init` and `step`, traced for one group of trials and checked."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import check, splitmix
from somatize_jax.errors import SweepError
from somatize_jax.partition import Fold
from somatize_jax.sweep import trees
from somatize_jax.sweep.training import SweepTrial, Training

_MODELS = 1  # random search draws from word 0 of a seed, so the models take word 1


class Lane(NamedTuple):
    """What tells one trial of a group from another."""

    index: Any
    params: dict[str, Any]


class Common:
    """What every trial is given: the seed, the data and the folds, on the device."""

    def __init__(self, seed: splitmix.Seed, data: Any, folds: Any, repeats: int | None) -> None:
        key = splitmix.key(seed)
        if key.shape != (2,):
            raise SweepError(f"a sweep takes one seed, not {key.shape[:-1]} of them.")
        self.repeats = check.whole(
            1 if repeats is None else repeats, "repeats", SweepError, 1, 2**16
        )
        data_arrays, self.data = trees.split(data, numbers=False)
        fold_arrays, self.fold = trees.split(folds, numbers=False)
        self.folds = 1 if folds is None else _fold_count(folds, fold_arrays)
        self.stacked = folds is not None or self.repeats > 1
        """Whether a state has a leading axis of runs."""
        for array in data_arrays:
            if array.dtype.kind in "OUSM":
                raise SweepError(f"data holds an array of {array.dtype}. Encode it as numbers.")
        self.arrays = jax.device_put((key, data_arrays, fold_arrays))

    @property
    def runs(self) -> int:
        """How many times each trial is run."""
        return self.folds * self.repeats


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
        with _explained(sorted(dtypes, key=lambda knob: dtypes[knob].kind != "i")):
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
            raise SweepError(f"step must return (state, score), not {_shapes(answer)}.")
        after, skeleton = trees.split(answer[0], numbers=True)
        if (skeleton.structure, _shapes(after)) != (self.skeleton.structure, _shapes(before)):
            raise SweepError(
                "step must return a state like the one from init, in structure, shapes and dtypes. "
                f"It was given {_shapes(self.skeleton.fill(before))} "
                f"and returned {_shapes(answer[0])}."
            )
        metrics = _metrics(answer[1], self._objectives)
        self.metrics = tuple(metrics)
        return after, jnp.stack(list(metrics.values()))


def _metrics(reported: Any, objectives: tuple[str, ...]) -> dict[str, Array]:
    """What a step reported, as scalars, with the objectives first."""
    metrics = dict(reported) if isinstance(reported, Mapping) else {"score": reported}
    if "score" in metrics and not metrics.keys() & set(objectives):
        scores = metrics.pop("score")
        if len(objectives) == 1 or scores is None:
            scores = [scores]
        elif not isinstance(scores, tuple | list):
            scores = list(jnp.ravel(scores))
        if len(scores) != len(objectives):
            raise SweepError(f"step reported {len(scores)} scores, for {len(objectives)} goals.")
        metrics.update(zip(objectives, scores, strict=True))
    for name in objectives:
        if name not in metrics:
            name = name.partition("[")[0]
            raise SweepError(f'step reported {list(metrics)}. One of them must be named "{name}".')
    for name, value in metrics.items():
        if (
            not isinstance(value, jax.Array | np.ndarray | np.generic | int | float)
            or np.size(value) != 1
        ):
            raise SweepError(f"{name} must be one number, not {_shapes(value)}. Take its mean.")
    dtype = jax.dtypes.canonicalize_dtype(float)
    return {
        name: jnp.asarray(metrics[name], dtype).reshape(())
        for name in dict.fromkeys(objectives) | metrics
    }


def _fold_count(folds: Any, arrays: list[Any]) -> int:
    sizes = {array.shape[:1] for array in arrays}
    if (
        len(sizes) != 1
        or sizes & {(), (0,)}
        or (isinstance(folds, list) and isinstance(folds[0], Fold))
    ):
        raise SweepError(
            "folds must be a pytree of arrays that share a leading axis, such as "
            f"partition.masks(samples), not {_shapes(folds)}."
        )
    if isinstance(folds, Fold):
        if folds.train.ndim != 2:
            raise SweepError("folds is a single Fold. Pass all of partition.masks(samples).")
        if not all(np.asarray(side).any(axis=1).all() for side in folds):
            raise SweepError(
                "a fold has no samples on one side. partition.fault(samples) says why."
            )
    return len(arrays[0])


def _scalar(dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((), dtype)


def _shapes(tree: Any) -> Any:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else x, tree)


@contextlib.contextmanager
def _explained(traced: list[str]) -> Iterator[None]:
    """Turn JAX's complaint that it needed a Python value into the way out."""
    try:
        yield
    except (TypeError, IndexError) as error:
        ours = isinstance(error, jax.errors.JAXTypeError) or "trace" in str(error).lower()
        if not ours or not traced:
            raise
        named = [knob for knob in traced if f".params[{knob!r}]" in str(error)] or traced
        raise SweepError(
            f"a traced value was used where Python needs a plain one, as in a shape, a range or an "
            f"if. If that is one of the knobs {named}, name it in static=, "
            f"as in static=[{named[0]!r}]."
        ) from error
