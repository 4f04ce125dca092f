"""Where a trial stands."""

import enum
import functools
from typing import Any

from somatize_jax.errors import HistoryError


class State(enum.StrEnum):
    """One of a trial's five states."""

    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    PRUNED = "pruned"
    FAILED = "failed"

    @classmethod
    def read(cls, text: Any) -> "State":
        """The state that `text` names."""
        if text not in STATES:
            raise HistoryError(f"{text!r} is not one of the states {list(map(str, STATES))}.")
        return cls(text)

    @functools.cached_property
    def code(self) -> int:
        """The state as arrays hold it."""
        return STATES.index(self)


STATES = tuple(State)
