"""Waiting for something that another process must do: never in silence, and not past a deadline."""

import logging
import math
import time

LOG = logging.getLogger("somatize_jax")

_QUIET = 3.0  # seconds before a wait first says what it is for


class Wait:
    """The pauses between tries. They grow, and now and then the log says what they are for."""

    def __init__(self, deadline: float = math.inf, longest_pause: float = 0.01) -> None:
        """`deadline` is on the clock of `time.monotonic`."""
        self._began, self._deadline = time.monotonic(), deadline
        self._pause, self._longest = 0.0005, longest_pause
        self._quiet = _QUIET

    def pause(self, what: str) -> bool:
        """Sleep a little while waiting for `what`, and return whether to try again."""
        now = time.monotonic()
        waited = now - self._began
        if now >= self._deadline:
            LOG.warning("stopped waiting, after %.0f s, for %s", waited, what)
            return False
        if waited >= self._quiet:
            LOG.warning("waiting, for %.0f s so far, for %s", waited, what)
            self._quiet *= 10
        time.sleep(min(self._pause, self._deadline - now))
        self._pause = min(2 * self._pause, self._longest)
        return True
