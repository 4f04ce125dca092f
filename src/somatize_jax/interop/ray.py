"""Running a study's trials on Ray."""

from collections.abc import Callable
from concurrent import futures
from typing import Any

from somatize_jax._util.extras import need
from somatize_jax.errors import StudyError, WorkerDied


class RayExecutor(futures.Executor):
    """An executor that gives each trial its own CPUs and GPUs on the current Ray cluster.

    Further `options`, such as `memory=`, go to `ray.remote`. A trial whose worker dies is handed
    back to its study, which runs it again.
    """

    def __init__(self, num_cpus: float = 1, num_gpus: float = 0, **options: Any) -> None:
        ray = need("ray", "ray")
        if not ray.is_initialized():
            raise StudyError("Ray is not running. Call ray.init() first.")
        needs, cluster = {"CPU": num_cpus, "GPU": num_gpus}, ray.cluster_resources()
        fits = [int(cluster.get(kind, 0) / need) for kind, need in needs.items() if need]
        self._max_workers = max(1, min(fits, default=1))  # a cluster that has none may yet grow
        remote = ray.remote(num_cpus=num_cpus, num_gpus=num_gpus, max_retries=0, **options)
        self._task = remote(_call)
        lost = ray.exceptions
        self._deaths = (
            lost.WorkerCrashedError,
            lost.NodeDiedError,
            lost.OutOfMemoryError,
            lost.LocalRayletDiedError,
        )

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        """Start `fn(*args, **kwargs)` as a Ray task."""
        ours: futures.Future[Any] = futures.Future()
        ours.set_running_or_notify_cancel()

        def done(theirs: futures.Future[Any]) -> None:
            if (error := theirs.exception()) is None:
                ours.set_result(theirs.result())
            else:
                ours.set_exception(
                    WorkerDied(str(error)) if isinstance(error, self._deaths) else error
                )

        self._task.remote(fn, args, kwargs).future().add_done_callback(done)
        return ours


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)
