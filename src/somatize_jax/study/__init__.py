"""The loop that runs one trial at a time, in one process or in many.

`study.Study` is what users call. Its `coordinator` claims trials in the journal and ends them,
and `held` hands back those that it cannot end. A live `trial` reports through the `reporter`, which
asks the stopping policy. `execution` runs an objective here or on an executor, and `bus` tells
listeners of the `events`.
"""

from somatize_jax.study import events
from somatize_jax.study.study import Study
from somatize_jax.study.trial import LiveTrial

__all__ = ["LiveTrial", "Study", "events"]
