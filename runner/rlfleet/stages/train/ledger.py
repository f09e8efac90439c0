"""One run's account with the store: its curve, its checkpoints and its resume points."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from rlfleet.algorithms.base import Algorithm, Journal
from rlfleet.algorithms.tables import LeavesTables
from rlfleet.envs.make import is_team
from rlfleet.envs.teams.simulator import team_by_name
from rlfleet.errors import DamagedError
from rlfleet.stages.loading import read_weights
from rlfleet.stages.tasks import Workbench
from rlfleet.stages.train.curve import Curve, ScalarMeans
from rlfleet.stages.train.judge import Verdict, curve_columns
from rlfleet.stages.train.run import Run, with_rows
from rlfleet.stages.train.shelf import shelve
from rlfleet.state import Parts, State, decode_json, encode_json, load_member, nested, save_member
from rlfleet.store.files import decode_arrays, encode_arrays, encode_columns
from rlfleet.store.records import AgentRecord, File, Record

log = logging.getLogger(__name__)

_CHUNK_BYTES = 64 << 20


@dataclass(frozen=True)
class Chunk:
    """Rows `start` to `stop` of a journal."""

    journal: str
    start: int
    stop: int

    def __str__(self) -> str:
        return f"journal/{self.journal}/{self.start}/{self.stop}"

    @classmethod
    def named(cls, name: str) -> "Chunk":
        journal, start, stop = name.removeprefix("journal/").rsplit("/", 2)
        return cls(journal, int(start), int(stop))


class Ledger:
    def __init__(self, run: Run, bench: Workbench) -> None:
        self.run, self._bench = run, bench
        self._attempt = bench.store.tasks.attempt(run.whole_id, in_background=True)
        self.iterations = self.step = 0
        self.elapsed = 0.0
        self.curve = Curve()
        self._agents: dict[str, AgentRecord] = {}
        self._scheduled: list[int] = []  # the steps of the checkpoints to keep, besides the best
        self._chunks: dict[Chunk, File] = {}
        self._tables: dict[str, File] = {}
        self._parked: State | None = None
        self._parked_rows: dict[Chunk, State] = {}

    def restore(self) -> None:
        """Takes up the furthest resume point that is whole."""
        for point in self._bench.store.tasks.resume_points(self.run.whole_id):
            if self.run.until and point.step >= self.run.until:
                continue
            try:
                self._restore(point)
                return
            except DamagedError as damage:
                log.warning("%s Run %s falls back on an earlier point.", damage, self.run.id)

    def _restore(self, point: Record) -> None:
        read = self._bench.store.read
        chunks = {Chunk.named(n): f for n, f in point.files.items() if n.startswith("journal/")}
        state, curve = decode_arrays(read(point.files["state"])), read(point.files["curve"])
        rows = {chunk: decode_arrays(read(file)) for chunk, file in chunks.items()}
        for agent in point.agents:
            for checkpoint in agent.checkpoints:
                read(checkpoint.file)
        self._parked, self._parked_rows, self._chunks = state, rows, chunks
        self.iterations, self._scheduled = decode_json(state["ledger"])
        self.step, self.elapsed, self.curve = point.step, point.elapsed, Curve(curve)
        self._agents = {agent.name: agent for agent in point.agents}

    def enter(self, algorithm: Algorithm[Any], means: ScalarMeans, member: int) -> None:
        """Makes `member` of a new cohort this run, where it last stood."""
        if self._parked:
            for chunk in sorted(self._parked_rows, key=lambda chunk: chunk.start):
                rows = self._parked_rows.pop(chunk)
                algorithm.journals()[chunk.journal].write(member, chunk.start, rows)
            load_member(_parts(algorithm, means), member, self._parked)
            self._parked = None
        elif self.run.parent_team:
            weights: State = {}
            for name, checkpoint in self.run.parent_team:
                weights |= nested(name, read_weights(self._bench.store, checkpoint))
            algorithm.start_from(member, weights)
        elif self.run.parent:
            algorithm.start_from(member, read_weights(self._bench.store, self.run.parent))

    def park(self, algorithm: Algorithm[Any], means: ScalarMeans, member: int) -> None:
        """Keeps the run in memory, to `enter` another cohort."""
        self._parked = save_member(_parts(algorithm, means), member)
        for name, journal in algorithm.journals().items():
            chunk = Chunk(name, _oldest_row(journal), journal.length)
            self._parked_rows[chunk] = journal.read(member, chunk.start, chunk.stop)

    def note(
        self, algorithm: Algorithm[Any], member: int, verdict: Verdict | None, checkpoint: bool
    ) -> None:
        """Records an evaluation, a scheduled checkpoint or both, at the present step."""
        if checkpoint and self.step not in self._scheduled:
            keep = self.run.variant.recipe.keep_checkpoints or 0
            self._scheduled = [*self._scheduled, self.step][-keep:]
        if verdict:
            self.curve.add(self.step, curve_columns(verdict))
        for name, (policy, weights) in algorithm.agents().items():
            if name not in self._agents:
                env = self.run.variant.env
                self._agents[name] = AgentRecord(
                    name=name,
                    team=team_by_name(name) if is_team(env) else None,
                    env=env.changed(),
                    blueprint=policy.blueprint.changed(),
                    checkpoints=(),
                )
            score = verdict[name]["return"] if verdict else None
            own = partial(save_member, weights, member)
            self._agents[name] = shelve(
                self._agents[name], self._attempt, self.step, score, self._scheduled, own
            )

    def save_point(self, algorithm: Algorithm[Any], means: ScalarMeans, member: int) -> None:
        state = save_member(_parts(algorithm, means), member)
        state["ledger"] = encode_json([self.iterations, self._scheduled])
        write = self._attempt.write_resume_file
        self._extend_journals(algorithm.journals(), member)
        files = {str(chunk): file for chunk, file in self._chunks.items()}
        files["state"] = write(f"{self.step}-state.safetensors", encode_arrays(state))
        files["curve"] = write(f"{self.step}-curve.parquet", self.curve.encode())
        self._attempt.save_point(self._record("running", files))

    def _extend_journals(self, journals: Mapping[str, Journal], member: int) -> None:
        self._chunks = {
            chunk: file
            for chunk, file in self._chunks.items()
            if chunk.stop > _oldest_row(journals[chunk.journal])
        }
        for number, (name, journal) in enumerate(journals.items()):
            saved = max((each.stop for each in self._chunks if each.journal == name), default=0)
            first = max(saved, _oldest_row(journal))
            if first == journal.length:
                continue
            row_bytes = sum(
                array.nbytes for array in journal.read(member, first, first + 1).values()
            )
            size = max(1, _CHUNK_BYTES // row_bytes)
            for start in range(first, journal.length, size):
                chunk = Chunk(name, start, min(start + size, journal.length))
                data = encode_arrays(journal.read(member, chunk.start, chunk.stop))
                file_name = f"journal-{number}-{start}.safetensors"
                self._chunks[chunk] = self._attempt.write_resume_file(file_name, data)

    def keep_tables(self, algorithm: Algorithm[Any], member: int) -> None:
        tables = algorithm.tables(member) if isinstance(algorithm, LeavesTables) else {}
        for name, columns in tables.items():
            self._tables[name] = self._attempt.write(f"{name}.parquet", encode_columns(columns))

    def finish(
        self, status: Literal["done", "stopped", "failed"], cause: str | None = None
    ) -> None:
        files = {"curve": self._attempt.write("curve.parquet", self.curve.encode())} | self._tables
        record = self._record(status, files).model_copy(
            update={"task": self.run.id, "cause": cause}
        )
        self.flush()
        self._bench.conclude(with_rows(record))
        if record.succeeded and not self.run.until:
            self._attempt.tidy_up(record)

    def flush(self) -> None:
        """Waits for the uploads that are under way."""
        self._attempt.flush()

    def _record(self, status: Any, files: dict[str, File]) -> Record:
        recent = self.curve.recent_return()
        unscored = {} if self.run.variant.recipe.eval else {"score": recent}
        return Record(
            task=self.run.whole_id,
            status=status,
            step=self.step,
            elapsed=self.elapsed,
            recent_return=recent,
            agents=tuple(agent.model_copy(update=unscored) for agent in self._agents.values()),
            files=files,
            provenance=self._bench.provenance,
        )


def _parts(algorithm: Algorithm[Any], means: ScalarMeans) -> Parts:
    return {"algorithm": algorithm, "means": means}


def _oldest_row(journal: Journal) -> int:
    return max(0, journal.length - journal.capacity)
