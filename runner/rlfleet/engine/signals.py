"""Turning SIGTERM and Ctrl-C into a request to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rlfleet.stages.tasks import Interrupted


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self._at_once = False

    def __bool__(self) -> bool:
        return self.signal is not None

    def ask(self) -> None:
        """As SIGTERM does, from any thread of a process that listens for it."""
        self.signal = self.signal or signal.SIGTERM
        if self._at_once:  # only a signal can interrupt the main thread
            signal.raise_signal(signal.SIGTERM)

    def _receive(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT and self:
            raise KeyboardInterrupt  # the second Ctrl-C does not wait
        self.signal = number
        if self._at_once:
            self._at_once = False
            raise Interrupted

    @contextmanager
    def listening(self, *numbers: int) -> Iterator[None]:
        with keeping_handlers(*numbers):
            if threading.current_thread() is threading.main_thread():
                for number in numbers:
                    signal.signal(number, self._receive)
            yield

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """For work that has nothing to save: a signal raises `Interrupted` in the block."""
        self._at_once = True
        try:
            if self:
                raise Interrupted
            yield
        finally:
            self._at_once = False


@contextmanager
def keeping_handlers(*numbers: int) -> Iterator[None]:
    """Puts the handlers of these signals back after the block."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in numbers if on_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
