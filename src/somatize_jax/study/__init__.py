"""The record of a search that runs one trial at a time."""

from somatize_jax.study import events
from somatize_jax.study.study import Study
from somatize_jax.study.trial import LiveTrial

__all__ = ["LiveTrial", "Study", "events"]
