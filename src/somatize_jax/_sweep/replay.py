"""Running one trial alone, on one fold, with the keys and the batches that it had."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np

from somatize_jax._sweep.lineage import Lineage
from somatize_jax._sweep.model import Model
from somatize_jax._sweep.training import PyTree


def replay(
    model: Model, lineage: Lineage, trial: int, fold: int, repeat: int, steps: int, jit: bool
) -> tuple[PyTree, dict[str, list[float]]]:
    """A run's state after so many steps, and each metric's reports."""
    training, shared = model.training, model.inputs.shared
    key, data, masks = jax.device_put((shared.key, shared.data, [x[fold] for x in shared.folds]))
    run, reports, changes = model.run(fold, repeat, masks), list[jax.Array](), 0
    with contextlib.nullcontext() if jit else jax.disable_jit():
        for step in range(steps):
            if step == changes:
                lanes, changes = lineage.lanes(np.array([trial]), step), lineage.boundary(step)
                lane = jax.tree.map(lambda column: jnp.asarray(column[0]), lanes)
            moment = model.moment(step)._replace(key=key, data=data)
            moment = moment if jit else jax.device_put(moment)
            if not step:
                state = model.init([], lane, run, moment)
            state, metrics = model.step(state, lane, run, moment)
            if model.evaluate and training._reports_at(step + 1) > len(reports):
                metrics = model.evaluate(state, lane, run, moment)
            if metrics is not None:
                reports.append(metrics)
    columns = np.reshape(jax.device_get(reports), (-1, len(model.metrics))).T.tolist()
    return model.skeleton.fill(state), dict(zip(model.metrics, columns, strict=True))
