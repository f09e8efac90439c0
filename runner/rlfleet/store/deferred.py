"""Writing to the store in the background, so that training does not wait for uploads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rlfleet.store.backend import PARALLEL_REQUESTS, Backend, Listed

_MOST_BYTES_WAITING = 16 << 20
_threads = ThreadPoolExecutor(PARALLEL_REQUESTS, "upload")


class Deferred(Backend):
    """Makes its writes in order, so a record never arrives before its files.

    After a write has failed it makes no more, and every call raises that error.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, self.url = backend, backend.url
        self._waiting: deque[tuple[Callable[[], None], int]] = deque()  # the first is under way
        self._change = threading.Condition()
        self._error: BaseException | None = None

    def put(self, key: str, data: bytes) -> None:
        self._defer(partial(self._backend.put, key, data), len(data))

    def delete(self, keys: Iterable[str]) -> None:
        self._defer(partial(self._backend.delete, list(keys)), 0)

    def get(self, key: str) -> bytes | None:
        self.flush()
        return self._backend.get(key)

    def listing(self, folder: str) -> list[Listed]:
        self.flush()
        return self._backend.listing(folder)

    def flush(self) -> None:
        """Waits until everything is written."""
        with self._change:
            self._change.wait_for(lambda: not self._waiting)
            if self._error:
                raise self._error

    def _defer(self, write: Callable[[], None], size: int) -> None:
        with self._change:
            if self._error:
                raise self._error
            self._waiting.append((write, size))
            if len(self._waiting) == 1:
                _threads.submit(self._drain)
            self._change.wait_for(lambda: sum(n for _, n in self._waiting) <= _MOST_BYTES_WAITING)

    def _drain(self) -> None:
        more = True
        while more:
            try:
                self._waiting[0][0]()
            except BaseException as error:
                self._error = error
            with self._change:
                self._waiting.clear() if self._error else self._waiting.popleft()
                more = bool(self._waiting)
                self._change.notify_all()
