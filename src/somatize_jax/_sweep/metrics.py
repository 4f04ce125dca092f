"""What a user's step reported, checked and put in order."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import x64
from somatize_jax._sweep import trees
from somatize_jax.errors import SweepError

_NUMBER = jax.Array | np.ndarray | np.generic | int | float


def metrics_of(reported: Any, objectives: tuple[str, ...]) -> dict[str, Array]:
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
        if not isinstance(value, _NUMBER) or np.size(value) != 1:
            shapes = trees.shapes(value)
            raise SweepError(f"{name} must be one number, not {shapes}. Take its mean.")
    ordered = dict.fromkeys(objectives) | metrics
    return {name: jnp.asarray(x, x64.widest(float)).reshape(()) for name, x in ordered.items()}
