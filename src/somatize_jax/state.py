"""Where a trial stands."""

import enum
import functools

from somatize_jax.errors import HistoryError


class State(enum.StrEnum):
    """One of a trial's six states. Each is equal to its name, such as `"completed"`.

    Attributes:
        PENDING: It has a point, and is waiting to be run, or to be run again.
        RUNNING: A worker holds it.
        COMPLETED: It ended with a score that counts. Only such a trial can be the best.
        PRUNED: It was given up on, or it diverged.
        FAILED: It raised, or kept killing its worker.
        DISCARDED: It was set aside. It stays on record, and no ranking, sampler or pruner sees it.

    Examples:
        >>> State.PRUNED == "pruned"
        True
    """

    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    PRUNED = "pruned"
    FAILED = "failed"
    DISCARDED = "discarded"

    @classmethod
    def read(cls, text: object) -> "State":
        """Read a state's name.

        Args:
            text: The name.

        Returns:
            The state.

        Raises:
            HistoryError: If no state has that name.

        Examples:
            >>> State.read("pruned") is State.PRUNED
            True
        """
        if text not in STATES:
            raise HistoryError(f"{text!r} is not one of the states {list(map(str, STATES))}.")
        return cls(str(text))

    @functools.cached_property
    def code(self) -> int:
        """The state as arrays hold it."""
        return STATES.index(self)


STATES = tuple(State)
"""The states by their codes."""
