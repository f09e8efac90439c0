"""notices/STAMP.json: the records that a `gc` is about to delete, which no job may take up."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rlfleet.store.backend import Backend
from rlfleet.store.records import Notice, stamp

NOTICE_SECONDS = 3600
"""After this a notice is void, since its `gc` was killed."""


@contextmanager
def giving_notice(backend: Backend, records: Iterable[str]) -> Iterator[None]:
    backend.put(key := f"notices/{stamp()}.json", Notice(records=tuple(records)).encode())
    try:
        yield
    finally:
        backend.delete([key])


def under_notice(backend: Backend) -> set[str]:
    """Ask before listing records: a notice that is gone by then has taken its records along."""
    records: set[str] = set()
    for key, _, modified in backend.documents("notices"):
        if time.time() - modified < NOTICE_SECONDS and (data := backend.get(key)):
            records.update(Notice.decode(data, f"{backend.url}/{key}").records)
    return records
