"""A stage, as a section of the report reads it."""

import copy
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from rlfleet.errors import InputError
from rlfleet.registry import STAGES
from rlfleet.report.naming import SettingNames, task_name
from rlfleet.settings import Json
from rlfleet.store import Store
from rlfleet.store.backend import in_parallel
from rlfleet.store.experiments import Entry, StoredExperiment, rows_of
from rlfleet.store.records import File, Planned

if TYPE_CHECKING:
    from rlfleet.state import Array

Curve = dict[str, "Array"]
"""Columns of equal length in order of `step`, with NaN where a row has no value."""


class StageView:
    """Reads each thing from the store once, when it is first asked for."""

    def __init__(self, store: Store, experiment: StoredExperiment, name: str) -> None:
        self.store, self._experiment, self.name = store, experiment, name
        self._record = experiment.stage(name)
        stages = experiment.snapshot.document["spec"]["stages"]
        written = next(stage for stage in stages if stage["name"] == name)
        kind = next(key for key in written if key not in ("name", "resources", "after"))
        self.kind = STAGES.spelling(kind)
        self.settings: Json = written[kind] or {}
        """As written in the spec, so without defaults."""
        self.ended = bool(self._record and self._record.table)
        self.leads = False
        """Whether the page opens with this stage's ranking, which its section then leaves out."""

    @cached_property
    def entries(self) -> list[Entry]:
        """(task id, label, record) for each task. A record is None, or may be unfinished."""
        return self._experiment.entries(self.name)

    @cached_property
    def rows(self) -> list[Json]:
        """The stage's table: so far, if it has not ended."""
        return self._experiment.table(self.name) if self.ended else rows_of(self.entries)

    @cached_property
    def curves(self) -> dict[str, Curve]:
        """By task id, for the tasks that have one."""
        files = {
            task: record.files["curve"]
            for task, _, record in self.entries
            if record and "curve" in record.files
        }
        stored = in_parallel(self.store.read, files.values())
        return {task: decode_curve(data) for task, data in zip(files, stored, strict=True)}

    @cached_property
    def siblings(self) -> "list[StageView]":
        """The experiment's other stages."""
        names = [name for name in self._experiment.snapshot.stage_names if name != self.name]
        return [StageView(self.store, self._experiment, name) for name in names]

    def ancestors(self, label: Json) -> Iterator[tuple[Curve, int]]:
        """The curves of the runs that this one continues in the same environment, nearest first.

        Each comes with the step at which its child took over.
        """
        while (parent := label.get("parent")) and parent["run"] in self._runs_around:
            stage, planned = self._runs_around[parent["run"]]
            if task_name(planned.label) != task_name(label) or planned.task not in stage.curves:
                return
            yield stage.curves[planned.task], parent["step"]
            label = planned.label

    def read(self, file: File | str) -> bytes:
        """A file of one of the records, or its key as a row gives it."""
        if isinstance(file, str):
            if file not in self._files:
                raise InputError(f"Stage '{self.name}' has no file {file}.")
            file = self._files[file]
        return self.store.read(file)

    def setting(self, row: Json) -> str:
        """A short name for a row's or a label's setting, such as `ppo gamma=0.9`."""
        return self._names.of(row)

    def title(self, row: Json) -> str:
        """A name for a row's agent, for captions."""
        parts = [task_name(row), self.setting(row)]
        if row.get("seed") is not None:
            parts.append(f"seed {row['seed']}")
        if row.get("agent") and self._has_several_agents:
            parts.append(row["agent"])
        if row.get("step") is not None:
            parts.append(f"step {row['step']:,}")
        return ", ".join(filter(None, parts))

    def of_algorithm(self, algorithm: str) -> "StageView":
        """The same stage with only that algorithm's entries, rows and curves."""
        part = copy.copy(self)
        part._names = self._names
        part.entries = [each for each in self.entries if each.label.get("algorithm") == algorithm]
        part.rows = [row for row in self.rows if row.get("algorithm") == algorithm]
        part.curves = {e.task: self.curves[e.task] for e in part.entries if e.task in self.curves}
        return part

    @cached_property
    def _runs_around(self) -> "dict[str, tuple[StageView, Planned]]":
        """By run id, the runs of this experiment and of those that it pins."""
        pinned = map(self.store.experiments.open, self._experiment.snapshot.pins.values())
        stages = [
            StageView(self.store, experiment, name)
            for experiment in (self._experiment, *pinned)
            for name in experiment.snapshot.stage_names
        ]
        return {
            planned.label["run"]: (stage, planned)
            for stage in stages
            if stage.kind == "train" and stage._record
            for planned in stage._record.tasks
        }

    @cached_property
    def _files(self) -> dict[str, File]:
        records = (record for _, _, record in self.entries if record)
        return {file.key: file for record in records for file in record.all_files()}

    @cached_property
    def _names(self) -> SettingNames:
        planned: Iterable[Json] = (
            (each.label for each in self._record.tasks) if self._record else ()
        )
        return SettingNames([*planned, *self.rows])

    @cached_property
    def _has_several_agents(self) -> bool:
        return len({row.get("agent") for row in self.rows}) > 1


def decode_curve(data: bytes) -> Curve:
    """Straight into arrays: a thousand curves hold millions of numbers."""
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read(use_threads=False)
    return {name: table[name].to_numpy().astype(float) for name in table.column_names}
