"""Thousands of trials under `vmap`."""

from somatize_jax._sweep.entry import sweep
from somatize_jax._sweep.outcome import SweepResults
from somatize_jax._sweep.training import SweepTrial, Training

__all__ = ["SweepResults", "SweepTrial", "Training", "sweep"]
