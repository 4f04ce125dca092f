"""Ctrl-C and SIGTERM: hearing of them, holding them off, and telling them from a program's exit.

A handler of the user's own is always left alone.
"""

import contextlib
import os
import signal
import threading
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Listener:
    """While one listens, it hears of Ctrl-C before the `KeyboardInterrupt` is raised.

    If it asks for SIGTERM too, that raises `SystemExit`, so that work can be saved on the way out.
    """

    _pid = 0  # of the process in which it has listened

    def listen(self, sigterm: bool) -> None:
        """Start listening. Only the main thread gets signals, so on another this does nothing."""
        if _on_main_thread():
            self._pid = os.getpid()
            _LISTENERS.add(self)
            for number, default in _DEFAULTS.items():
                if (sigterm or number == signal.SIGINT) and signal.getsignal(number) is default:
                    signal.signal(number, _handle)

    def stop_listening(self) -> None:
        """Stop, and put the default handlers back if nobody else listens."""
        _LISTENERS.discard(self)
        if self._pid and not _LISTENERS and _on_main_thread():
            for number, default in _DEFAULTS.items():
                if signal.getsignal(number) is _handle:
                    signal.signal(number, default)

    def hear(self, frame: FrameType | None) -> None:
        """Take note of a signal that came in `frame`. This must not take any lock."""


_LISTENERS: weakref.WeakSet[Listener] = weakref.WeakSet()


@contextlib.contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """While inside, SIGTERM raises `SystemExit`."""
    listener = Listener()
    try:
        listener.listen(sigterm=True)
        yield
    finally:
        listener.stop_listening()


@contextlib.contextmanager
def deferred(deliver: bool = True) -> Iterator[list[int]]:
    """While inside, signals that Python handles are only added to the list that this gives.

    They are delivered on the way out, unless the caller says that it is ending anyway.
    """
    arrived: list[int] = []
    handlers = {number: signal.getsignal(number) for number in _DEFAULTS if _on_main_thread()}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: arrived.append(number))
        yield arrived
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived and deliver:
            signal.raise_signal(arrived[0])


def is_error_exit(error: BaseException) -> bool:
    """Whether this is a `sys.exit` with a status that means neither success nor a signal."""
    if not isinstance(error, SystemExit) or not error.code:
        return False
    return error.code not in range(129, 128 + signal.NSIG)


def is_interrupt(error: BaseException) -> bool:
    """Whether this is Ctrl-C, an exit because of it, or an exit inside a signal's handler."""
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    if isinstance(error.__context__, KeyboardInterrupt):  # as Lightning's trainer does
        return True
    # A handler is the one kind of function that is passed the frame from which it is called.
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_back and _holds(frame, frame.f_back) for frame in frames)


def _holds(frame: FrameType, value: object) -> bool:
    for local in frame.f_locals.values():
        items = local if type(local) is tuple else (local,)
        if any(item is value for item in items):
            return True
    return False


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _handle(number: int, frame: FrameType | None) -> None:
    listeners = [listener for listener in _LISTENERS if listener._pid == os.getpid()]
    for listener in listeners:
        listener.hear(frame)
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    signal.signal(number, signal.SIG_DFL)  # so that a second one kills
    if not listeners:  # as in a forked child, which ends as it would have
        os.kill(os.getpid(), number)
    raise SystemExit(128 + number)
