"""Options for XLA's CPU compiler. They apply to our own programs only, and change no setting."""

import functools
import os
from typing import Any, Literal

import jax

from somatize_jax import host

_ALWAYS = {
    # Level 3 unrolls for twice as long, and gains nothing.
    "xla_backend_optimization_level": 2,
    # Left to itself XLA also hands this library its reductions, which are slow on short axes.
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    ),
}
_QUICK = _ALWAYS | {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 2}
_UNSPLIT = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_SERIAL = _QUICK | _UNSPLIT | {"xla_cpu_multi_thread_eigen": False}
_SMALL = _SERIAL | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter"}
_EFFORTS = {
    "full": _ALWAYS,
    "shared": _ALWAYS | _UNSPLIT,  # for programs that run side by side, and so fill the cores
    "quick": _QUICK,  # compiles in two thirds of the time, and may run a fifth slower
    # Unless the library gets a table's sums, XLA fuses them into each look-up: six times slower.
    "tables": {name: value for name, value in _QUICK.items() if "ynn" not in name},
    # Small operations lose more by being split between threads, or handed over, than they gain.
    "serial": _SERIAL | {"xla_cpu_experimental_ynn_fusion_type": ""},
    "small": _SMALL,  # for our own kernels, which have no long sums of floats to keep accurate
    "least": _SMALL | {"xla_backend_optimization_level": 0},  # a third, and three times slower
}
Effort = Literal["full", "shared", "quick", "tables", "serial", "small", "least"]


@functools.cache
def options(effort: Effort) -> dict[str, Any]:
    """The options for an effort, less any that `XLA_FLAGS` sets or this version of XLA lacks."""
    return {name: value for name, value in _EFFORTS[effort].items() if name in _usable()}


@functools.cache
def _usable() -> frozenset[str]:
    """XLA names the first option that it lacks. One that none has saves compiling to find out."""
    left: dict[str, Any] = {
        name: x for name, x in _SMALL.items() if name not in os.environ.get("XLA_FLAGS", "")
    }
    with host.scope():
        nothing = jax.jit(lambda: None).lower()
    while True:
        try:
            nothing.compile(left | {"xla_zzz": True})
        except jax.errors.JaxRuntimeError as error:
            if "xla_zzz" in str(error):
                return frozenset(left)
            if lacking := [name for name in left if name in str(error)]:
                del left[lacking[0]]
                continue
        return frozenset()
