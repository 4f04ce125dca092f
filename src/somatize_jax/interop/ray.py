"""Running a study's trials on Ray."""

from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from somatize_jax._util.extras import need
from somatize_jax.errors import StudyError, WorkerDied

T = TypeVar("T")


class RayExecutor(futures.Executor):
    """An executor that gives each trial its own CPUs and GPUs on the current Ray cluster.

    It fills the cluster as that grows, and keeps one more trial waiting, which tells an autoscaler
    that there is work. To cap it, give `optimize` its `workers=`.

    A trial whose worker dies is handed back to its study, which runs it again. On Ctrl-C the
    running tasks are killed, so that none goes on writing in its `trial.dir`.

    Args:
        num_cpus: The CPUs for each trial.
        num_gpus: The GPUs for each trial, which may be a fraction.
        **options: Further arguments of `ray.remote`, such as `memory=`.

    Raises:
        StudyError: If Ray is not running.

    Examples:
        >>> import ray  # doctest: +SKIP
        >>> ray.init()  # doctest: +SKIP
        >>> study.optimize(objective, executor=RayExecutor(num_gpus=1))  # doctest: +SKIP
    """

    def __init__(self, num_cpus: float = 1, num_gpus: float = 0, **options: Any) -> None:
        ray = need("ray", "ray")
        if not ray.is_initialized():
            raise StudyError("Ray is not running. Call ray.init() first.")
        wanted = {"CPU": num_cpus, "GPU": num_gpus, "memory": options.get("memory")}
        wanted |= options.get("resources") or {}
        self._wanted = {kind: amount for kind, amount in wanted.items() if amount}
        remote = ray.remote(num_cpus=num_cpus, num_gpus=num_gpus, max_retries=0, **options)
        self._remote = remote(_call)

    @property
    def _max_workers(self) -> int:
        """As many as fit now, and one more, since an autoscaler grows only while a task waits."""
        cluster = need("ray", "ray").cluster_resources()
        fits = [int(cluster.get(kind, 0) / amount) for kind, amount in self._wanted.items()]
        return min(fits, default=0) + 1

    def submit(self, fn: Callable[..., T], /, *args: object, **kwargs: object) -> futures.Future[T]:
        """Start a Ray task.

        Args:
            fn: The function to call.
            *args: Its arguments.
            **kwargs: Its keyword arguments.

        Returns:
            Its future. Cancelling that kills the task.

        Examples:
            >>> RayExecutor().submit(pow, 2, 3).result()  # doctest: +SKIP
            8
        """
        return _Task(self._remote.remote(fn, args, kwargs))


class _Task(futures.Future[Any]):
    """A Ray task as a future, which is done only once the task has really stopped."""

    def __init__(self, reference: Any) -> None:
        super().__init__()
        self._ray, self._reference = need("ray", "ray"), reference
        self.set_running_or_notify_cancel()
        reference.future().add_done_callback(self._ended)

    def cancel(self) -> bool:
        if not self.done():
            self._ray.cancel(self._reference, force=True)
        return False  # as for any future that is running

    def _ended(self, theirs: futures.Future[Any]) -> None:
        error, kinds = theirs.exception(), self._ray.exceptions
        deaths = (
            kinds.WorkerCrashedError,
            kinds.NodeDiedError,
            kinds.OutOfMemoryError,
            kinds.LocalRayletDiedError,
        )
        if error is None:
            self.set_result(theirs.result())
        else:
            self.set_exception(WorkerDied(str(error)) if isinstance(error, deaths) else error)


def _call(function: Callable[..., T], args: tuple[object, ...], kwargs: dict[str, object]) -> T:
    return function(*args, **kwargs)
