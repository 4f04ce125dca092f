"""Making SIGTERM unwind the stack, as Ctrl-C does, so that a trial can be handed back."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def orderly_exit() -> Iterator[None]:
    """While inside, SIGTERM raises `SystemExit`. A handler of the user's own is left alone."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    pid = os.getpid()

    def leave(number: int, _: Any) -> None:
        signal.signal(number, signal.SIG_DFL)
        if os.getpid() == pid:
            raise SystemExit(128 + number)
        os.kill(os.getpid(), number)  # a forked child ends as it would have

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is leave:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
