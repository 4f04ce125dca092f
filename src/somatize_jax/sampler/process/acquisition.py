"""What a model predicts at a point, and what it would be worth to try that point."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax._jax.arrays import dot
from somatize_jax.sampler import linear
from somatize_jax.sampler.evidence import directions
from somatize_jax.sampler.process.covariance import Places
from somatize_jax.sampler.process.fitting import Model

Predict = Callable[[Places], tuple[Array, Array]]
"""Gives the mean and the standard deviation of the residual at each point."""

Worth = Callable[[Places], Array]

OPTIMISM = 1.0  # in standard deviations


def posterior(model: Model, trials: Places, known: Array) -> tuple[Array, Predict]:
    """The mean at the trials, and the predictions elsewhere.

    The trials past those that the model was fitted to are running. Each is believed to score what
    is predicted for it, which leaves the mean alone and takes away the doubt around it.
    """
    covariance, ended = model.covariance, len(model.residuals)
    within = covariance.between(trials, trials)
    factor = covariance.factor(within, known)
    alpha = jnp.pad(linear.solve(factor[:ended, :ended], model.residuals), (0, len(known) - ended))

    def predict(at: Places) -> tuple[Array, Array]:
        across = covariance.between(at, trials) * known
        explained = (linear.whiten(factor, across.T) ** 2).sum(axis=0)
        return dot(across, alpha), jnp.sqrt(jnp.maximum(covariance.variance(at) - explained, 1e-8))

    return dot(within, alpha), predict


def improvement(model: Model, trials: Places, known: Array) -> Worth:
    """The logarithm of the expected improvement on the best trial."""
    believed, predict = posterior(model, trials, known)
    best = jnp.min(believed, where=known, initial=jnp.inf)

    def worth(at: Places) -> Array:
        mean, doubt = predict(at)
        z = (best - mean) / doubt
        near = jnp.maximum(z, -3.5)  # beyond this float32 cancels, and a line keeps the order
        density = jnp.exp(-(near**2) / 2) / math.sqrt(2 * math.pi)
        gain = near * lax.erfc(-near / 2**0.5) / 2 + density
        return jnp.log(doubt * gain) + 4 * (z - near)

    return worth


def volume_gain(models: list[Model], trials: Places, known: Array) -> Worth:
    """The hypervolume that a hopeful prediction adds, measured along rays from a reference point.

    See Golovin and Zhang, arXiv 2006.04655.
    """
    fitted = [posterior(model, trials, known) for model in models]
    believed = jnp.stack(
        [model.warp.undo(mean) for model, (mean, _) in zip(models, fitted, strict=True)], 1
    )
    beaten = ((believed[:, None] > believed).all(axis=2) & known).any(axis=1)
    ideal = jnp.min(believed, axis=0, where=known[:, None], initial=jnp.inf)
    nadir, worst = (
        jnp.max(believed, 0, where=x[:, None], initial=-jnp.inf) for x in (known & ~beaten, known)
    )
    reference = nadir + 0.1 * (worst - ideal)
    rays = directions(len(models), 128) * (reference - ideal + 1e-9)

    def reach(excess: Array) -> Array:
        return ((reference - excess)[:, None] / rays).min(axis=2)  # [points, rays]

    covered = jnp.max(reach(believed), axis=0, where=known[:, None], initial=0)

    def worth(at: Places) -> Array:
        predicted = [predict(at) for _, predict in fitted]
        hoped = [
            model.warp.undo(mean - OPTIMISM * doubt)
            for model, (mean, doubt) in zip(models, predicted, strict=True)
        ]
        reached = reach(jnp.stack(hoped, axis=1))
        gain = (jnp.maximum(reached, covered) ** len(models) - covered ** len(models)).mean(axis=1)
        return jnp.where(gain > 0, gain, (reached - covered).max(axis=1))

    return worth
