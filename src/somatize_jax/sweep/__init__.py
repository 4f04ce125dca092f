"""Thousands of trials under `vmap`."""

from somatize_jax.sweep.entry import sweep
from somatize_jax.sweep.outcome import SweepResults
from somatize_jax.sweep.training import SweepTrial, Training

__all__ = ["SweepResults", "SweepTrial", "Training", "sweep"]
