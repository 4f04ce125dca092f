"""Telling a study's listeners what has happened. The progress bar is one of them."""

import contextlib
from collections.abc import Callable, Iterator

from somatize_jax.state import State
from somatize_jax.study import events
from somatize_jax.trials.ranking import Leaders
from somatize_jax.trials.table import TrialTable

Listener = Callable[[events.Event], object]

_ENDINGS = {
    State.COMPLETED: events.TrialCompleted,
    State.PRUNED: events.TrialPruned,
    State.FAILED: events.TrialFailed,
}


class EventBus:
    """The listeners of one `Study` object. Calling it tells them of an event."""

    def __init__(self) -> None:
        self.listeners: list[Listener] = []

    def __call__(self, *happened: events.Event) -> None:
        """Call every listener with each event."""
        for event in happened:
            for listener in list(self.listeners):
                listener(event)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return EventBus, ()  # listeners stay in their own process

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Add a listener, and return the function that removes it."""
        self.listeners.append(listener)
        return lambda: self.listeners.remove(listener)


def ending_events(leaders: Leaders, index: int, total: int | None) -> list[events.Event]:
    """The events that follow from a trial's end."""
    table = leaders.table
    leaders.catch_up()
    trial, best = table.trial(index), None
    if len(leaders.rows) and len(table.objectives.goals) == 1:
        best = table.scores.item(leaders.rows[0], 0)
    updated = [events.BestUpdated(trial)] if index in leaders.rows else []
    return [
        _ENDINGS[trial.state](trial),
        *updated,
        events.StudyProgress(table.n_committed, total, best),
    ]


@contextlib.contextmanager
def progress_bar(name: str, total: int | None, table: TrialTable, bus: EventBus) -> Iterator[None]:
    """While inside, show how many trials all the workers have ended, and the best score."""
    from tqdm.auto import tqdm

    def show(event: events.Event) -> None:
        if isinstance(event, events.StudyProgress):
            if event.best is not None:
                bar.set_postfix_str(f"best {event.best:.6g}", refresh=False)
            bar.update(event.ended - bar.n)

    with tqdm(total=total, initial=table.n_committed, unit="trial", desc=name) as bar:
        unsubscribe = bus.subscribe(show)
        try:
            yield
        finally:
            unsubscribe()
            bar.update(table.n_committed - bar.n)
