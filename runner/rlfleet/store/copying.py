"""Copying an experiment into another store."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rlfleet.errors import DamagedError, InputError
from rlfleet.store.backend import in_parallel
from rlfleet.store.experiments import StoredExperiment, slug
from rlfleet.store.records import File, Pointer, Record
from rlfleet.store.references import (
    RECORD_FOLDERS,
    References,
    inputs_of,
    jobs_folder,
    task_of,
    tasks_of,
)
from rlfleet.store.reports import PAGE, newest_report
from rlfleet.store.store import Store


@dataclass
class Copied:
    sizes: list[int] = field(default_factory=list)
    """Of the objects that the target did not have."""
    damage: list[str] = field(default_factory=list)
    """Why some results were left out."""


def copy_experiment(source: Store, experiment: StoredExperiment, target: Store) -> Copied:
    """With the experiments that it reads from, and the resume points of unfinished runs.

    Nothing is named before it is there, so a copy that is cut short can simply be repeated.
    """
    if source.url == target.url:
        raise InputError(f"{target.url} is the store that holds the experiment. Name another.")
    references, copier = References(source.backend), _Copier(source, target)
    snapshots = references.snapshots([experiment.folder])
    keys = [key for folder in snapshots for key in source.backend.keys(folder)]
    stages = references.stages(keys)
    for key in {key for snapshot in snapshots.values() for key in inputs_of(snapshot)}:
        copier.file(File(key=key, sha256=key.split("/")[1], size=0))
    in_parallel(copier.file, {stage.table for stage in stages if stage.table})
    # Ahead of the records, so that a `gc` of the target sees that they are wanted.
    copier.keys(key for key in keys if key.split("/")[3] in ("snapshot.json", "stages"))
    in_parallel(copier.record, _records(source, references, tasks_of(stages)).items())

    if page := newest_report(source.backend, experiment):
        copier.keys(key for key in keys if key.startswith(page.removesuffix(PAGE)) and key != page)
        copier.keys([page])
    for folder in snapshots:
        beats = source.backend.documents(jobs_folder(folder))
        last = max(beats, key=lambda each: (each.modified, each.key), default=None)
        if last and (data := source.backend.get(last.key)):
            target.backend.put(last.key, data)
    name, digest = experiment.snapshot.name, experiment.snapshot.hash
    target.backend.put(f"names/{slug(name)}.json", Pointer(name=name, hash=digest).encode())
    return copier.copied


def _records(source: Store, references: References, tasks: set[str]) -> dict[str, Record]:
    """Results; and for a task without one, its failures and resume points."""
    keys = [
        key
        for folder in RECORD_FOLDERS
        for key, _, _ in source.backend.documents(folder)
        if task_of(key) in tasks
    ]
    whole = {key: record for key, record in references.records(keys).items() if record}
    finished = {record.task for record in whole.values() if record.succeeded}
    return {key: each for key, each in whole.items() if each.succeeded or each.task not in finished}


class _Copier:
    def __init__(self, source: Store, target: Store) -> None:
        self._source, self._target = source, target
        self._present = set(target.backend.keys(""))
        self.copied = Copied()

    def keys(self, keys: Iterable[str]) -> None:
        in_parallel(self._key, keys)

    def file(self, file: File) -> None:
        if file.key not in self._present:
            self._put(file.key, self._source.read(file))

    def record(self, item: tuple[str, Record]) -> None:
        key, record = item
        try:
            for file in record.all_files():
                self.file(file)
        except DamagedError as damage:
            if record.succeeded:  # a running job retires its resume points as it goes
                self.copied.damage.append(str(damage))
            return
        self._key(key)

    def _key(self, key: str) -> None:
        if key not in self._present and (data := self._source.backend.get(key)) is not None:
            self._put(key, data)

    def _put(self, key: str, data: bytes) -> None:
        self._target.backend.put(key, data)
        self._present.add(key)
        self.copied.sizes.append(len(data))
