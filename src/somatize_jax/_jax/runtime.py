"""Where and how the library's kernels run, and the only module that uses JAX's unstable parts.

A *shell*, such as `ask`, runs its kernel at once on a CPU device of the library's own, whatever
the caller is in the middle of. That takes interfaces which JAX does not promise to keep. Each is
looked up by name and has a fallback, so a release that drops one costs speed or memory, and
neither the import nor an answer:

| interface | without it |
|---|---|
| a synchronous CPU client | JAX's own CPU device |
| `eval_context` | `jax.ensure_compile_time_eval` |
| `Tracer` | asking the array for its value |
| `set_mesh` | the kernel runs on the caller's mesh |
| the setting `jax_default_device` | `by_platform` traces both routes |
| XLA's options | its defaults |
| rules for lowering | a sweep's convolutions are XLA's own |
| the registry of caches | only its bound limits a cache |
| compilation events | a forked child is refused only if a kernel ran before the fork |
"""

import contextlib
import functools
import os
import pkgutil
import queue
import threading
import time
import warnings
from collections.abc import Callable
from concurrent import futures
from typing import Any, Literal, TypeGuard, TypeVar

import jax
import numpy as np
from jax import lax

from somatize_jax.errors import SomatizeError

T = TypeVar("T")


def _find(name: str) -> Any:
    """What `"module:attribute"` names, or None if this version of JAX lacks it."""
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        return pkgutil.resolve_name(name)
    return None


_TRACER = _find("jax.core:Tracer")
_EVAL_CONTEXT = _find("jax.core:eval_context")
_SET_MESH = _find("jax:set_mesh")


def version() -> str:
    """The versions of JAX and jaxlib, such as `"jax 0.10.2, jaxlib 0.10.2"`."""
    return f"jax {jax.__version__}, jaxlib {_find('jaxlib:__version__')}"


def is_tracer(value: object) -> TypeGuard[jax.Array]:
    """Whether a value is known only to a trace."""
    if _TRACER is not None:
        return isinstance(value, _TRACER)
    try:
        if isinstance(value, jax.Array):
            np.asarray(value)
    except (TypeError, RuntimeError) as error:
        return isinstance(error, jax.errors.TracerArrayConversionError)
    return False


def outside_trace() -> contextlib.AbstractContextManager[None]:
    """A context in which JAX computes at once, even if the caller is being traced."""
    try:
        return _EVAL_CONTEXT()
    except Exception:
        return jax.ensure_compile_time_eval()


def outside_mesh() -> contextlib.AbstractContextManager[None]:
    """A context without the mesh that the caller may have set."""
    try:
        return _SET_MESH(None)
    except Exception:
        return contextlib.nullcontext()


@functools.cache
def device() -> Any:
    """A CPU device of our own, made on first use. None of its arrays is handed to a user.

    JAX's own hands each call to another thread, which takes longer than most decisions do. Asking
    for it also starts every other backend, and so takes a GPU's memory from a torch loop.
    """
    try:
        client = _find("jaxlib.xla_client:make_cpu_client")(asynchronous=False, num_devices=1)
        with jax.default_device(client.local_devices()[0]):  # raises if JAX will not take it
            return client.local_devices()[0]
    except Exception:
        return jax.local_devices(backend="cpu")[0]


def in_scope(function: Callable[[], T]) -> T:
    """Run now and on the device, whatever trace, mesh or `disable_jit` the caller is in.

    Ctrl-C can cut a `with` short as it begins or ends, which would leave the caller's own programs
    on our device. The outer one changes nothing, and is there to put the caller's device back.
    """
    with (
        jax.default_device(getattr(jax.config, "jax_default_device", None)),
        jax.default_device(device()),
        outside_trace(),
        jax.disable_jit(False),
        outside_mesh(),
    ):
        return function()


def call(jitted: Callable[..., Any], args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    """Call a jitted function `in_scope`, and give its answer's arrays as numpy's."""
    return watched(lambda: in_scope(lambda: jax.tree.map(np.asarray, jitted(*args, **kwargs))))


def watched(function: Callable[[], T], *inputs: object) -> T:
    """Call a function of JAX. In a forked child, raise if it waits for a thread that was lost.

    If any of its `inputs` is traced it runs nothing, and has to stay on the caller's thread.
    """
    if not _FORKS.lost_threads or any(map(is_tracer, jax.tree.leaves(inputs))):
        return function()
    wide = jax.dtypes.canonicalize_dtype(float) == np.float64

    def finish() -> T:
        with jax.enable_x64(wide):
            return jax.block_until_ready(function())

    return _FORKS.run_watched(finish)


def by_platform(*args: object, cpu: Callable[..., T], default: Callable[..., T]) -> T:
    """`lax.platform_dependent`, less the time to trace both routes if the CPU has been chosen."""
    chosen = getattr(jax.config, "jax_default_device", None)
    if getattr(chosen, "platform", None) == "cpu":
        return cpu(*args)
    return lax.platform_dependent(*args, cpu=cpu, default=default)


class _Caches:
    """Functions that each clear a cache, in the form that JAX's registry of caches takes."""

    def __init__(self) -> None:
        self.clears: list[Callable[[], None]] = []

    def cache_clear(self) -> None:
        for clear in self.clears:
            clear()

    def cache_info(self) -> None:
        """JAX's own tools ask every cache for this."""


_CACHES = _Caches()
with contextlib.suppress(Exception):
    _register = _find("jax._src.util:register_cache")
    _register = _register or _find("jax.extend.backend:register_backend_cache")
    _register(_CACHES, "somatize_jax")


def clear_with_jax(clear: Callable[[], None]) -> None:
    """Make `jax.clear_caches()` call `clear`, which is kept for the life of the process."""
    _CACHES.clears.append(clear)


Effort = Literal["full", "shared", "quick", "tables", "serial", "small", "least"]
"""How XLA compiles a program for a CPU: the time to compile, against the time to run."""

Options = dict[str, Any]
_LIBRARY = "xla_cpu_experimental_ynn_fusion_type"
_FULL: Options = {
    "xla_backend_optimization_level": 2,  # level 3 unrolls for twice as long, and gains nothing
    # Left to itself XLA also hands this library its reductions, which are slow on short axes.
    _LIBRARY: "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION",
}
# This compiles in two thirds of the time, and may run a fifth slower.
_QUICK: Options = {
    "xla_backend_optimization_level": 2,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 2,
}
_UNSPLIT: Options = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_SERIAL = _FULL | _QUICK | _UNSPLIT | {"xla_cpu_multi_thread_eigen": False}
_SMALL = _SERIAL | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter"}
_EFFORTS: dict[Effort, Options] = {
    "full": _FULL,
    "shared": _FULL | _UNSPLIT,  # for programs that run side by side, and so fill the cores
    "quick": _QUICK,
    "tables": _QUICK,  # the library must get a table's sums, or XLA fuses them into each look-up
    # Small operations lose more by being split between threads, or handed over, than they gain.
    "serial": _SERIAL | {_LIBRARY: ""},
    "small": _SMALL,  # for our own kernels, which have no long sums of floats to keep accurate
    # This compiles in a third of the time, and runs three times slower.
    "least": _SMALL | {"xla_backend_optimization_level": 0},
}


def compiler_options(effort: Effort) -> Options:
    """The options for an effort, less any that `XLA_FLAGS` sets or this version of XLA refuses."""
    usable = _usable_options()
    return {name: value for name, value in _EFFORTS[effort].items() if name in usable}


@functools.cache
def _usable_options() -> Options:
    """XLA names the first option that it refuses.

    So with a made-up one at the end, it says whether it takes the others without compiling.
    """
    before_compiling()
    flags = os.environ.get("XLA_FLAGS", "")
    options = {name: value for name, value in (_SMALL | _FULL).items() if name not in flags}
    while True:
        try:
            in_scope(lambda: _nothing.lower().compile(options | {"xla_zzz": True}))
        except Exception as error:
            if "xla_zzz" in str(error):
                return options
            if refused := [name for name in options if name in str(error)]:
                del options[refused[0]]
                continue
        return {}


_nothing = jax.jit(lambda: None)

# Timing each way to do a matrix product takes a GPU longer than a short sweep does.
_GPU_QUICK: Options = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def lower_with(traced: Any, substitutes: dict[Any, Callable[..., Any]]) -> Any:
    """Lower a traced function, with some primitives computed by the functions that they map to."""
    if substitutes:
        with contextlib.suppress(Exception):
            mlir = _find("jax.interpreters.mlir")
            rules = tuple((each, mlir.lower_fun(f, False)) for each, f in substitutes.items())
            return traced.lower(_private_parameters=mlir.LoweringParameters(rules))
    return traced.lower()


def compile_for(lowered: Any, effort: Effort, platform: str) -> Any:
    """Compile a program with the options that suit an effort on a platform, or else with none."""
    if platform == "cpu":
        return lowered.compile(compiler_options(effort))
    if platform == "gpu" and effort != "full":
        flags = os.environ.get("XLA_FLAGS", "")
        try:
            return lowered.compile({name: x for name, x in _GPU_QUICK.items() if name not in flags})
        except jax.errors.JaxRuntimeError as error:
            if "option" not in str(error):
                raise
    return lowered.compile()


def configuration() -> str:
    """JAX's settings on this thread, some of which change how a traced function is compiled."""
    return repr(jax.config.values)


def debugs_nans() -> bool:
    """Whether the caller has turned `jax.debug_nans` on."""
    return bool(getattr(jax.config, "jax_debug_nans", False))


def before_compiling() -> None:
    """Call this before lowering a program. It raises in a forked child, where that would hang."""
    if _FORKS.lost_threads:
        raise SomatizeError(_FORKED)
    _FORKS.has_threads = True


_FORKED = (
    "this process was forked from one that had already run JAX, and XLA's threads do not survive "
    "a fork, so this call would hang. Start the process with spawn: "
    'multiprocessing.get_context("spawn"), mp_context= for a ProcessPoolExecutor, or '
    'multiprocessing_context="spawn" for a DataLoader.'
)


_Jobs = queue.SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]]]


class _Forks:
    """Whether XLA has started its threads, and whether a fork has left this process without them.

    Such a child cannot compile, and the pools cannot be started again. It can run what its parent
    compiled, unless XLA hands part of that to a pool, which cannot be known in advance.
    """

    def __init__(self) -> None:
        self.has_threads = self.lost_threads = False
        self._jobs: _Jobs | None = None

    def on_event(self, event: str, *_: object, **__: object) -> None:
        self.has_threads |= "backend_compile" in event

    def on_fork(self) -> None:
        self.lost_threads, self._jobs = self.has_threads, None

    def run_watched(self, function: Callable[[], T]) -> T:
        """Call `function` on another thread, and give up on it after two seconds without work."""
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            # An unusual size, or the thread would take over a lost one's stack, which XLA reads.
            usual = threading.stack_size(2**26)
            threading.Thread(target=self._serve, args=(self._jobs,), daemon=True).start()
            threading.stack_size(usual)
        future: futures.Future[T] = futures.Future()
        self._jobs.put((function, future))
        idle_polls = 0
        while idle_polls < 20:
            before = time.process_time()
            if futures.wait([future], timeout=0.1).done:
                return future.result()
            idle_polls = idle_polls + 1 if time.process_time() - before < 0.002 else 0
        self._jobs = None
        raise SomatizeError(_FORKED)

    @staticmethod
    def _serve(jobs: _Jobs) -> None:
        while True:
            function, future = jobs.get()
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)


_FORKS = _Forks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_FORKS.on_fork)
with contextlib.suppress(Exception):  # the user's own programs start the threads too
    jax.monitoring.register_event_duration_secs_listener(_FORKS.on_event)
    _FORKS.has_threads = _find("jax._src.xla_bridge:backends_are_initialized")()
