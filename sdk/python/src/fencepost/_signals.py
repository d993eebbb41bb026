"""Turns SIGTERM and SIGINT into requests to stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_earlier_handlers: dict[int, Any] = {}


def _restore() -> None:
    while _earlier_handlers:
        number, handler = _earlier_handlers.popitem()
        signal.signal(number, handler or signal.SIG_DFL)


# Otherwise a handler's `multiprocessing` could not terminate its children.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)


@contextmanager
def calling_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """A third signal has its usual effect. Off the main thread, which alone may handle signals, this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received = 0

    # The event loop's own signal handlers would wait for an async handler that blocks.
    def on_signal(*_: object) -> None:
        nonlocal received
        received += 1
        stop()
        if received == 2:
            _restore()

    for number in (signal.SIGTERM, signal.SIGINT):
        _earlier_handlers[number] = signal.signal(number, on_signal)
    try:
        yield
    finally:
        _restore()
