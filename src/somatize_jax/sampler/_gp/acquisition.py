"""What a model predicts at a point, and what it would be worth to try that point."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax._jax.arrays import dot
from somatize_jax.sampler._gp.covariance import Features
from somatize_jax.sampler._gp.fitting import Model
from somatize_jax.sampler._model.observations import directions

Predict = Callable[[Features], tuple[Array, Array]]
"""Gives the mean and the standard deviation of the residual at each point."""

Acquisition = Callable[[Features, Array, Array | float], Array]
"""Gives each point's worth, from its chance of not failing and log chance of being feasible."""

OPTIMISM = 1.0  # in standard deviations


def posterior(model: Model, trials: Features, known: Array) -> tuple[Array, Predict]:
    """The mean at the trials, and the predictions elsewhere.

    The trials past those that the model was fitted to are running. Each is believed to score what
    is predicted for it, which leaves the mean alone and takes away the variance around it.
    """
    covariance, ended = model.covariance, len(model.residuals)
    within = covariance.between(trials, trials)
    doubts = jnp.pad(model.doubts, (0, len(known) - ended))
    whitener = covariance.whitener(within, known, doubts)
    alpha = dot(dot(whitener[:ended, :ended], model.residuals), whitener[:ended])

    def predict(at: Features) -> tuple[Array, Array]:
        across = covariance.between(at, trials) * known
        explained = (dot(whitener, across.T) ** 2).sum(axis=0)
        return dot(across, alpha), jnp.sqrt(jnp.maximum(covariance.variance(at) - explained, 1e-8))

    return dot(within, alpha), predict


def improvement(model: Model, trials: Features, known: Array, feasible: Array) -> Acquisition:
    """The logarithm of the expected improvement on the best `feasible` trial.

    See Jones et al., "Efficient Global Optimization of Expensive Black-Box Functions" (1998).
    """
    believed, predict = posterior(model, trials, known)
    best = jnp.min(believed, where=feasible, initial=jnp.inf)

    def acquire(at: Features, safety: Array, log_feasible: Array | float) -> Array:
        mean, std = predict(at)
        z = (best - mean) / std
        near = jnp.maximum(z, -3.5)  # beyond this float32 cancels, and a line keeps the order
        density = jnp.exp(-(near**2) / 2) / math.sqrt(2 * math.pi)
        gain = near * lax.erfc(-near / 2**0.5) / 2 + density
        log_gain = jnp.log(std * gain) + 4 * (z - near)
        return log_gain + 3 * jnp.log(safety + 1e-30) + log_feasible

    return acquire


def volume_gain(
    models: list[Model], trials: Features, known: Array, feasible: Array
) -> Acquisition:
    """The hypervolume that a hopeful prediction adds, measured along rays from a reference point.

    See Golovin and Zhang, "Random Hypervolume Scalarizations for Provable Multi-Objective Black Box
    Optimization" (arXiv 2006.04655).
    """
    fitted = [posterior(model, trials, known) for model in models]
    means = [model.warp.undo(mean) for model, (mean, _) in zip(models, fitted, strict=True)]
    believed = jnp.stack(means, axis=1)  # [trials, objectives]
    beaten = ((believed[:, None] > believed).all(axis=2) & feasible).any(axis=1)
    ideal = jnp.min(believed, axis=0, where=known[:, None], initial=jnp.inf)
    nadir = jnp.max(believed, axis=0, where=(feasible & ~beaten)[:, None], initial=-jnp.inf)
    worst = jnp.max(believed, axis=0, where=known[:, None], initial=-jnp.inf)
    reference = nadir + 0.1 * (worst - ideal)
    rays = directions(len(models), 128) * (reference - ideal + 1e-9)

    def reach(excess: Array) -> Array:
        return ((reference - excess)[:, None] / rays).min(axis=2)  # [points, rays]

    covered = jnp.max(reach(believed), axis=0, where=feasible[:, None], initial=0)

    def acquire(at: Features, safety: Array, log_feasible: Array | float) -> Array:
        predicted = [predict(at) for _, predict in fitted]
        hoped = [
            model.warp.undo(mean - OPTIMISM * std)
            for model, (mean, std) in zip(models, predicted, strict=True)
        ]
        reached = reach(jnp.stack(hoped, axis=1))
        gain = (jnp.maximum(reached, covered) ** len(models) - covered ** len(models)).mean(axis=1)
        shortfall = (reached - covered).max(axis=1)  # negative where nothing is gained
        hoped_for = gain * safety**3 * jnp.exp(log_feasible)
        worth = jnp.where(gain > 0, hoped_for, shortfall) + jnp.minimum(log_feasible + 4, 0)
        return worth - 100 * (safety == 0)

    return acquire
