"""A study's progress bar."""

import contextlib
from collections.abc import Iterator

from somatize_jax.store.journal import Journal
from somatize_jax.study import events
from somatize_jax.study.herald import Herald


@contextlib.contextmanager
def progress_bar(name: str, total: int | None, journal: Journal, herald: Herald) -> Iterator[None]:
    """While inside, show how many trials all the workers have ended, and the best score."""
    from tqdm.auto import tqdm

    def show(event: events.Event) -> None:
        if isinstance(event, events.StudyProgress):
            if event.best is not None:
                bar.set_postfix_str(f"best {event.best:.6g}", refresh=False)
            bar.update(event.ended - bar.n)

    with journal as book:
        ended = len(book.ended)
    with tqdm(total=total, initial=ended, unit="trial", desc=name) as bar:
        unsubscribe = herald.subscribe(show)
        try:
            yield
        finally:
            unsubscribe()
            bar.update(len(journal.book.ended) - bar.n)
