"""Choosing agents and checkpoints from earlier stages."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    TypeAdapter,
    WithJsonSchema,
)

from rlfleet.envs.spec import EnvSpec
from rlfleet.errors import InputError, Mistake, suggest, within
from rlfleet.hashing import canonical_json
from rlfleet.settings import Count, Json, Natural, Settings, as_list
from rlfleet.stages.base import Context, Outline, Scope
from rlfleet.stages.references import StageReference, entries_of, outline_of
from rlfleet.store.experiments import Entry
from rlfleet.store.records import AgentRecord, Checkpoint

COHORT_WEIGHT_BYTES = 256 << 20
"""The most that the subjects of one stack may weigh."""

Which = Literal["last", "best", "all"] | tuple[int, ...]
_STEPS = TypeAdapter[tuple[int, ...]](Annotated[tuple[Natural, ...], Field(min_length=1)])


def _which(value: Any) -> Which:
    if value in ("last", "best", "all"):
        return value  # type: ignore[no-any-return]
    try:
        return _STEPS.validate_python(as_list(value))
    except ValueError:
        raise ValueError("should be last, best, all, or steps") from None


Checkpoints = Annotated[
    Which,
    BeforeValidator(_which),
    WithJsonSchema({"anyOf": [{"enum": ["last", "best", "all"]}, {"type": ["number", "array"]}]}),
]


@dataclass(frozen=True)
class Subject:
    """One agent at one checkpoint."""

    label: Json
    """The columns of any row about it."""
    env: EnvSpec
    blueprint: Json
    checkpoint: Checkpoint
    mates: "tuple[Subject, ...]" = field(default=(), repr=False)
    """If it was trained in a team environment: all agents of its run at this step, itself too."""

    @property
    def identity(self) -> Json:
        """What decides its behaviour, for task ids."""
        weights = self.checkpoint.weights_sha256
        return {"env": self.env.changed(), "blueprint": self.blueprint, "weights": weights}

    @property
    def cohort_key(self) -> str:
        """Subjects with equal keys can be stacked. The size tells apart critics of other shapes."""
        return canonical_json([self.env.changed(), self.blueprint, self.weight_bytes])

    @property
    def weight_bytes(self) -> int:
        return self.checkpoint.file.size


def env_columns(env: EnvSpec) -> Json:
    options = {key: value for key, value in env.changed().items() if key != "id"}
    return {"env": env.id} | ({"env_options": options} if options else {})


def setting_of(label: Json) -> str:
    """What agents that differ only in their seed have in common."""
    keys = "env", "env_options", "trained_on", "algorithm", "params", "steps"
    return canonical_json([label.get(key) for key in keys])


class Selection(StageReference):
    """Agents of one stage. A bare name stands for all of them."""

    stage: str
    """An earlier stage, or `other-experiment/stage`."""
    where: Json = Field(default_factory=dict)
    """Values, or lists of values, of `run`, `agent`, `team`, `env`, `algorithm`, `seed` or a
    setting."""
    top_settings: Count | None = None
    """Keep every seed of this many settings, ranked by their mean score."""
    top: Count | None = None
    """Keep this many agents, ranked by their last evaluation, or else by training return."""

    def outline(self, scope: Scope) -> Outline:
        breeds = outline_of(scope, self.stage)
        if breeds is None:
            return None
        if not breeds:
            raise Mistake("names a stage that yields no agents", value=self.stage)
        known = [
            breed
            for breed in breeds
            if self._admits({"env": breed.env.id, "algorithm": breed.algorithm}, only_known=True)
        ]
        if not known:
            raise Mistake("matches no agent of that stage", ("where",), self.where)
        return tuple(known)

    def choose(self, entries: Sequence[Entry]) -> list[tuple[Json, AgentRecord]]:
        found = [
            (label | {"agent": agent.name} | ({"team": agent.team} if agent.team else {}), agent)
            for _, label, record in entries
            if record and record.succeeded
            for agent in record.agents
        ]
        chosen = [(label, agent) for label, agent in found if self._admits(_filterable(label))]
        if found and not chosen:
            keys = {key for label, _ in found for key in _filterable(label)}
            hints = "".join(
                f" '{k}' is unknown. {suggest(k, keys)}" for k in self.where.keys() - keys
            )
            raise InputError(f"No agent of '{self.stage}' matches {self.where}.{hints}")
        if (self.top or self.top_settings) and any(label.get("finalist") for label, _ in chosen):
            chosen = [(label, agent) for label, agent in chosen if label.get("finalist")]
        if self.top_settings:
            scores: dict[str, list[float]] = {}
            for label, agent in chosen:
                scores.setdefault(setting_of(label), []).append(_score(agent))
            best = sorted(scores, key=lambda key: -statistics.fmean(scores[key]))[
                : self.top_settings
            ]
            chosen = [(label, agent) for label, agent in chosen if setting_of(label) in best]
        if self.top:
            chosen = sorted(chosen, key=lambda pair: -_score(pair[1]))[: self.top]
        return chosen

    def _admits(self, values: Json, *, only_known: bool = False) -> bool:
        return all(
            values[key] in as_list(wanted) or values[key] == wanted if key in values else only_known
            for key, wanted in self.where.items()
        )


def _score(agent: AgentRecord) -> float:
    return float("-inf") if agent.score is None else agent.score


def _filterable(label: Json) -> Json:
    return dict(label.get("params") or {}) | {k: v for k, v in label.items() if k != "params"}


def pick(agent: AgentRecord, which: Which) -> list[Checkpoint]:
    """A step means the first checkpoint at or after it, since steps round up to whole rollouts."""
    kept = list(agent.checkpoints)
    if which == "all":
        return kept
    if which == "best" and agent.best is not None:
        return [each for each in kept if each.step == agent.best]
    if isinstance(which, str):
        return kept[-1:]
    if not kept or max(which, default=0) > kept[-1].step:
        steps = ", ".join(str(each.step) for each in kept) or "none"
        raise InputError(f"There is no checkpoint at step {max(which)}. The steps are: {steps}.")
    wanted = {next(each.step for each in kept if each.step >= step) for step in which}
    return [each for each in kept if each.step in wanted]


class AgentChoice(Settings):
    agents: Annotated[tuple[Selection, ...], Field(min_length=1), BeforeValidator(as_list)]
    """Earlier stages: a name, `{stage, where, top, top_settings}`, or a list of these."""
    checkpoints: Checkpoints = "last"
    """`last`, `best`, `all`, or steps."""

    def breeds(self, scope: Scope) -> Outline:
        outlines = []
        for index, selection in enumerate(self.agents):
            with within("agents", *([index] if len(self.agents) > 1 else [])):
                outlines.append(selection.outline(scope))
        known = tuple(breed for outline in outlines for breed in outline or ())
        if self.checkpoints == "best" and not all(breed.has_best for breed in known):
            raise _without_best()
        return None if None in outlines else known

    def subjects(self, context: Context) -> list[Subject]:
        """Each once, however many of the selections it is in."""
        subjects: dict[object, Subject] = {}
        for selection in self.agents:
            entries = entries_of(context, selection.stage)
            teams = _teams_by_run_and_step(entries)
            for label, agent in selection.choose(entries):
                # What another experiment holds cannot be checked before the job.
                if self.checkpoints == "best" and agent.best is None and "/" in selection.stage:
                    raise _without_best()
                for checkpoint in pick(agent, self.checkpoints):
                    mates = teams.get((label["run"], checkpoint.step), ())
                    subject = replace(_subject(label, agent, checkpoint), mates=mates)
                    who = label["run"], agent.name, subject.env
                    subjects.setdefault((who, checkpoint.step, checkpoint.weights_sha256), subject)
        return list(subjects.values())


def _without_best() -> Mistake:
    return Mistake("needs `eval` in the stage that trains the agents", ("checkpoints",), "best")


def _subject(label: Json, agent: AgentRecord, checkpoint: Checkpoint) -> Subject:
    label = label | {"agent": agent.name, "step": checkpoint.step}
    return Subject(label, EnvSpec.parse(agent.env), agent.blueprint, checkpoint)


def _teams_by_run_and_step(entries: Sequence[Entry]) -> dict[tuple[str, int], tuple[Subject, ...]]:
    teams: dict[tuple[str, int], tuple[Subject, ...]] = {}
    for _, label, record in entries:
        for agent in record.agents if record else ():
            for checkpoint in agent.checkpoints if agent.team else ():
                key = label["run"], checkpoint.step
                teams[key] = *teams.get(key, ()), _subject(label, agent, checkpoint)
    return teams
