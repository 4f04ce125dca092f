"""The loop that trains thousands of trials under `vmap`.

`api.sweep` checks its arguments into a `plan`, and `loop` walks that wave by wave and rung by rung.
The `engine` takes trials to a rung. Trials whose static knobs are equal form one of the `groups`,
for which `model` traces the user's functions and `program` compiles them once. Their states stay on
the device in a `pool`. A `job` calls the program on one pool, a chunk of trials at a time, and the
`recorder` writes what comes back in the table. `checkpoint` saves all of that in a folder.
"""

from somatize_jax._sweep.api import sweep
from somatize_jax._sweep.recorder import Reports
from somatize_jax._sweep.results import SweepResults
from somatize_jax._sweep.training import SweepTrial, Training

__all__ = ["Reports", "SweepResults", "SweepTrial", "Training", "sweep"]
