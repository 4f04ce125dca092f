"""Where a trial stands."""

import enum


class State(enum.StrEnum):
    """One of a trial's five states."""

    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    PRUNED = "pruned"
    FAILED = "failed"

    @property
    def code(self) -> int:
        """The state as arrays hold it."""
        return STATES.index(self)


STATES = tuple(State)
