"""Holding back Ctrl-C and requests to stop, while work that they would spoil is done.

Python handles signals only in the main thread, so in any other thread this module does nothing.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_STOPS = [x for x in signal.Signals if x.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextlib.contextmanager
def signals_held() -> Iterator[list[int]]:
    """Put signals in a list in place of handling them, and raise the first that is left at the end.

    Yields the list. The caller may look at it, and empty it to have nothing raised.
    """
    pending: list[int] = []
    try:
        with _intercepted(lambda number, handle: pending.append(number)):
            yield pending
    finally:
        for caught in pending[:1]:
            signal.raise_signal(caught)


@contextlib.contextmanager
def suspension_held() -> Iterator[None]:
    """Put off Ctrl-Z to the end, since XLA may abort if a CPU device waits 40 s for another."""
    number, pending = getattr(signal, "SIGTSTP", 0), []
    is_main = threading.current_thread() is threading.main_thread()
    if not (number and is_main and signal.getsignal(number) == signal.SIG_DFL):
        yield
        return
    signal.signal(number, lambda *_: pending.append(number))
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL)
        if pending:
            signal.raise_signal(number)


@contextlib.contextmanager
def interrupting_once() -> Iterator[list[int]]:
    """Let one signal raise `KeyboardInterrupt`, and ignore the rest, which could spoil a save.

    Yields a list that then holds that signal. Python drops an exception that is raised in a
    finaliser, so the caller should also look at the list now and then.
    """
    raised: list[int] = []

    def once(number: int, handle: Callable[[], Any]) -> None:
        try:
            if not raised:
                handle()
        except KeyboardInterrupt:
            raised.append(number)
            raise

    with _intercepted(once):
        yield raised


@contextlib.contextmanager
def _intercepted(intercept: Callable[[int, Callable[[], Any]], None]) -> Iterator[None]:
    """Pass each signal that Python handles to a function, with a call of its usual handler."""
    usual: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        usual = {x: handler for x in _STOPS if callable(handler := signal.getsignal(x))}
    try:
        for number in usual:
            signal.signal(number, lambda x, frame: intercept(x, lambda: usual[x](x, frame)))
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
