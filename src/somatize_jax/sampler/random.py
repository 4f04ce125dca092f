"""Random search: independent uniform draws, by the rule in docs/portable-seeds.md."""

import numpy as np
from jax import Array

from somatize_jax import scheme, splitmix
from somatize_jax.sampler._sequence import Sequence


@scheme.scheme("random:{seed}")
class Random(Sequence[np.ndarray]):
    """Uniform in every knob, with a stream of its own for each trial.

    `Sampler.random` makes one, and explains its fields.
    """

    seed: splitmix.Seed = scheme.seed()

    def _constants(self, knobs: range) -> np.ndarray:
        return np.array(knobs, np.uint32)

    def _units(self, constants: np.ndarray, index: Array) -> Array:
        trial = splitmix.output(splitmix.output(splitmix.state(self.seed), 0), index)
        return splitmix.unit(splitmix.output(trial[..., None], constants))
