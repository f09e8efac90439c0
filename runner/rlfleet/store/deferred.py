"""Writing to the store in the background, so that training does not wait for uploads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rlfleet.store.backend import Backend, Listed

PARALLEL_UPLOADS = 64
MOST_BYTES_WAITING = 16 << 20
"""In the whole process. Beyond it a writer waits, so that a stop finds little left to upload."""

_threads = ThreadPoolExecutor(PARALLEL_UPLOADS, "upload")
_change = threading.Condition()


class Deferred(Backend):
    """Makes its writes in order, so a record never arrives before its files.

    After a write has failed it makes no more, and every call raises that error.
    """

    _bytes_waiting = 0

    def __init__(self, backend: Backend) -> None:
        self._backend, self.url = backend, backend.url
        self._waiting: deque[tuple[Callable[[], None], int]] = deque()  # the first is under way
        self._error: BaseException | None = None
        self._deletes = True

    def put(self, key: str, data: bytes) -> None:
        self._defer(partial(self._backend.put, key, data), len(data))

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._defer(partial(self._delete, key), 0)

    def skip_deletes(self) -> None:
        """Those that wait, and all later ones."""
        self._deletes = False

    def _delete(self, key: str) -> None:
        if self._deletes:
            self._backend.delete([key])

    def get(self, key: str) -> bytes | None:
        self.flush()
        return self._backend.get(key)

    def listing(self, folder: str) -> list[Listed]:
        self.flush()
        return self._backend.listing(folder)

    def flush(self) -> None:
        """Waits until everything is written."""
        with _change:
            _change.wait_for(lambda: not self._waiting)
            if self._error:
                raise self._error

    def _defer(self, write: Callable[[], None], size: int) -> None:
        with _change:
            if self._error:
                raise self._error
            self._waiting.append((write, size))
            Deferred._bytes_waiting += size
            if len(self._waiting) == 1:
                _threads.submit(self._drain)
            _change.wait_for(lambda: self._bytes_waiting <= MOST_BYTES_WAITING or not self._waiting)

    def _drain(self) -> None:
        more = True
        while more:
            try:
                if not self._error:
                    self._waiting[0][0]()
            except BaseException as error:
                self._error = error
            with _change:
                Deferred._bytes_waiting -= self._waiting.popleft()[1]
                more = bool(self._waiting)
                _change.notify_all()
