"""Independent uniform draws."""

from jax import Array

from somatize_jax import scheme, splitmix
from somatize_jax.sampler._sequence import Sequence


@scheme.scheme("random:{seed}")
class Random(Sequence):
    """Uniform in every knob, with a stream of its own for each trial."""

    seed: splitmix.Seed = scheme.seed()

    def _units(self, constants: Array, index: Array) -> Array:
        trial = splitmix.output(splitmix.output(splitmix.state(self.seed), 0), index)
        return splitmix.unit(splitmix.output(trial[..., None], constants))
