"""The chance that a point meets the constraints, from a process that is fitted to each of them.

See Gardner et al., "Bayesian Optimization with Inequality Constraints" (2014).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax._jax import arrays
from somatize_jax.sampler._gp.acquisition import posterior
from somatize_jax.sampler._gp.covariance import Features
from somatize_jax.sampler._gp.fitting import Model, lower_quartile
from somatize_jax.sampler._model.observations import Observations


class Constraints(NamedTuple):
    """The violations as a process is fitted to them: above the lowest, in units of a quartile."""

    targets: Array  # [constraints, trials]
    present: Array  # [constraints, trials]
    bounds: Array  # [constraints]: where a violation of 0 lies

    @classmethod
    def of(cls, seen: Observations) -> "Constraints":
        """Those of some trials. An infinite violation counts as the worst, and past the bound."""
        present = seen.ended & ~jnp.isnan(seen.violations)
        finite = present & jnp.isfinite(seen.violations)
        lowest = arrays.lowest(jnp.where(finite, seen.violations, jnp.inf))[:, None]
        lowest = jnp.where(jnp.isinf(lowest), 0, lowest)
        above = jnp.where(finite, seen.violations - lowest, 0)
        reach = jnp.maximum(-arrays.lowest(-above)[:, None], 1e-300)
        above, bounds = (above / reach).astype(jnp.float32), (-lowest / reach).astype(jnp.float32)
        unit = jnp.minimum(lower_quartile(above, finite), 1)
        bounds = jnp.clip(bounds / unit, -1e6, 1e20)
        worst = jnp.maximum(1 / unit, 2 * bounds)
        targets = jnp.where(seen.violations == jnp.inf, worst, above / unit)
        return cls(jnp.minimum(targets, 1e20) * present, present, bounds[:, 0])


def log_chance(
    constraints: Constraints, models: list[Model], trials: Features, running: Array
) -> tuple[Array, Callable[[Features], Array]]:
    """Which `running` trials should turn out feasible, and a point's log chance of that."""
    ended = constraints.present.shape[1]
    bars = [model.warp.apply(at) for model, at in zip(models, constraints.bounds, strict=True)]
    fitted = [
        posterior(model, trials, jnp.append(present, running))
        for model, present in zip(models, constraints.present, strict=True)
    ]
    within = [means[ended:] <= bar for (means, _), bar in zip(fitted, bars, strict=True)]

    def chance(at: Features) -> Array:
        means, deviations = jnp.stack([jnp.stack(predict(at)) for _, predict in fitted], axis=1)
        z = (jnp.stack(bars)[:, None] - means) / deviations
        near = jnp.maximum(z, -5)  # beyond this float32 underflows, and a line keeps the order
        return (jnp.log(lax.erfc(-near / 2**0.5) / 2) + 5 * (z - near)).sum(axis=0)

    return running & jnp.stack(within).all(axis=0), chance
