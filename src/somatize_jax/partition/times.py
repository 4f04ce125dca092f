"""Reading when each sample was taken, so that the codes are in the order of time."""

import datetime

import numpy as np

from somatize_jax.errors import SamplesError
from somatize_jax.partition import labels
from somatize_jax.partition.labels import Encoded, Labels


def read(given: Labels, n: int) -> Encoded:
    """The times of `n` samples. Those in time zones are compared as instants."""
    times = labels.read(given, n, "times")
    if times.dtype.kind not in "OUST":
        return labels.encode(times, "times")
    instants = np.fromiter(map(_instant, times.tolist()), object, n)
    zoned = {time.tzinfo is not None for time in instants if _is_datetime(time)}
    if len(zoned) > 1:
        raise SamplesError(
            "some times have a time zone and some have none, so their order is not known. "
            "Give them all a zone."
        )
    return labels.encode(instants, "times")


def _instant(time: object) -> object:
    """Text would sort by its letters, and Python compares times in one zone by their clocks."""
    if isinstance(time, str | bytes):
        try:
            text = time.decode() if isinstance(time, bytes) else time
            time = datetime.datetime.fromisoformat(text.strip())
        except ValueError:
            raise SamplesError(
                f"the time {time!r} is text, and not an ISO date such as 2024-01-31, so its order "
                "is not known. Parse the times first, for instance with pandas.to_datetime."
            ) from None
    if isinstance(time, datetime.datetime) and time.tzinfo:
        return time.astimezone(datetime.UTC)
    return time


def _is_datetime(time: object) -> bool:
    return isinstance(time, datetime.datetime) and time == time  # pandas' NaT is one too
