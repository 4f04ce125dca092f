"""Sharing a stretch's trials out between a few threads, in smaller chunks if memory runs out."""

import collections
import traceback
from collections.abc import Iterable
from concurrent.futures import Executor, Future, wait
from typing import NamedTuple

import jax

from somatize_jax._sweep.cohort import Cohort, dealt
from somatize_jax._sweep.job import Job, Stretch, Track
from somatize_jax._sweep.program import Program

_JUDGED_CHUNKS = 16  # chunks that advance together, so that their survivors can be compacted


class Work(NamedTuple):
    """One group's part of a stretch."""

    program: Program
    trials: int
    cohorts: Iterable[Cohort]


class Runner:
    """Runs stretches as jobs."""

    def __init__(self, track: Track, pool: Executor) -> None:
        self._track, self._device, self._pool = track, track.device, pool
        self._flying: collections.deque[tuple[Job, Future[list[Cohort]]]] = collections.deque()

    def run(self, stretch: Stretch, work: list[Work]) -> dict[int, list[Cohort]]:
        """Run a stretch, and return each group's trials that are still running."""
        survivors: dict[int, list[Cohort]] = collections.defaultdict(list)

        def land(leave: int) -> None:
            while len(self._flying) > leave:
                job, future = self._flying.popleft()
                survivors[job.program.group] += self._result(job, future)

        sizes = list(map(self._job_size, work))  # so that all compile side by side
        for each, size in zip(work, sizes, strict=True):
            for hand in dealt(each.cohorts, size):
                job = Job(self._track, stretch, each.program, hand)
                self._flying.append((job, self._pool.submit(job.run)))
                land(leave=2 * self._device.threads)
        land(leave=0)
        return survivors

    def _job_size(self, work: Work) -> int:
        width = work.program.width(work.trials)
        if not self._track.ledger.rules.judges:
            return width
        share = width * self._device.threads
        fit = self._device.room // (4 * share * work.program.state_bytes + 1)
        return width * max(1, min(_JUDGED_CHUNKS, fit, work.trials // share))

    def _result(self, job: Job, future: Future[list[Cohort]]) -> list[Cohort]:
        """A job's survivors. If it ran out of memory, it is run again alone, in smaller chunks."""
        if (error := future.exception()) is None or not _exhausted(error):
            return future.result()
        traceback.clear_frames(error.__traceback__)  # which hold its chunks
        wait([other for _, other in self._flying])
        job.program.narrow(job.width, error)
        survivors = []
        for hand in dealt([job.unfinished()], job.program.fit.widest):
            again = Job(self._track, job.rest(), job.program, hand)
            survivors += self._result(again, self._pool.submit(again.run))
        return survivors


def _exhausted(error: BaseException) -> bool:
    if isinstance(error, jax.errors.JaxRuntimeError | ValueError):
        return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    return isinstance(error, MemoryError)
