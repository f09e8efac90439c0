"""notices/STAMP.json: what a `gc` is about to delete, which no job may take up."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rlfleet.store.backend import Backend
from rlfleet.store.records import Notice, stamp

log = logging.getLogger(__name__)

NOTICE_SECONDS = 3600
"""After this a notice is void, since its `gc` was killed."""


@contextmanager
def giving_notice(backend: Backend, keys: Iterable[str]) -> Iterator[None]:
    backend.put(key := f"notices/{stamp()}.json", Notice(keys=tuple(keys)).encode())
    try:
        yield
    finally:
        backend.delete([key])


def under_notice(backend: Backend) -> set[str]:
    """Ask before listing records: a notice that is gone by then has taken its records along."""
    doomed: set[str] = set()
    for key, _, modified in backend.documents("notices"):
        if time.time() - modified < NOTICE_SECONDS and (data := backend.get(key)):
            doomed.update(Notice.decode(data, f"{backend.url}/{key}").keys)
    return doomed


def claim(backend: Backend, folder: str, ensure: Callable[[], None]) -> None:
    """For keys that are reused, where `ensure` writes them unless they are there and wanted.

    A `gc` that gives notice after the first call sees that they are wanted. One that gave notice
    earlier may delete them still, so the second call comes once that has ended.
    """

    def is_doomed() -> bool:
        return any(key.startswith(f"{folder}/") for key in under_notice(backend))

    ensure()
    if is_doomed():
        log.warning("Waiting for `gc`. If it was killed, delete %s/notices.", backend.url)
        while is_doomed():
            time.sleep(1)
    ensure()
