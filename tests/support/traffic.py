"""Counting what is asked of a store in a folder."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

from rlfleet.store.folder import Folder


@dataclass
class Traffic:
    """Without heartbeats, which go by the clock."""

    written: list = field(default_factory=list)  # of (key, size)
    deleted: list = field(default_factory=list)
    listed: list = field(default_factory=list)

    def clear(self):
        del self.written[:], self.deleted[:], self.listed[:]

    def bytes_under(self, *folders):
        return sum(size for key, size in self.written if key.startswith(folders or ""))


@contextmanager
def counting():
    traffic, put, delete, listing = Traffic(), Folder.put, Folder.delete, Folder.listing

    def counted_put(self, key, data):
        if not key.startswith("jobs/"):
            traffic.written.append((key, len(data)))
        put(self, key, data)

    def counted_delete(self, keys):
        traffic.deleted += (keys := list(keys))
        delete(self, keys)

    def counted_listing(self, folder):
        found = listing(self, folder)
        traffic.listed += [each.key for each in found if not each.key.startswith("jobs/")]
        return found

    counted = {"put": counted_put, "delete": counted_delete, "listing": counted_listing}
    with mock.patch.multiple(Folder, **counted):
        yield traffic
