"""Reading the related search that a user gave as `warm_start=`."""

import os

from somatize_jax.errors import StudyError
from somatize_jax.space import Space
from somatize_jax.store import files
from somatize_jax.store import header as headers
from somatize_jax.trials.hints import WarmStart
from somatize_jax.trials.objectives import Objectives


def warm_start_from(given: object, space: Space, objectives: Objectives) -> WarmStart | None:
    """What a folder, a study or a sweep's results have to offer a search."""
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        journal = headers.latest_journal(files.locate(given))[1]
        return WarmStart.of(journal.table, space, objectives)
    if not hasattr(given, "_read") or not hasattr(given, "objectives"):
        raise StudyError(
            f"warm_start= takes a folder, a Study or a sweep's results, not {given!r}."
        )
    return given._read(lambda table: WarmStart.of(table, space, objectives))
