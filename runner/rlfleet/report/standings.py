"""A stage's settings, each with one score for each task and seed, and their ranking."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from rlfleet.report.naming import task_name
from rlfleet.report.plots import COLOURS, colour
from rlfleet.report.statistics import Estimate, iqm
from rlfleet.settings import Json
from rlfleet.state import Array

if TYPE_CHECKING:
    from rlfleet.report.view import StageView

Score = Callable[[Json], float | None]


@dataclass(frozen=True)
class Place:
    """A setting's result on one task or, with `task` None, across all of them."""

    setting: str
    task: str | None
    scores: Sequence[Array]
    estimate: Estimate
    planned: int
    """The seeds that it should have had, over its tasks."""

    eliminated: bool = False
    """A search stopped it early, so its scores do not compare with those of the finalists."""

    @property
    def seeds(self) -> int:
        return sum(map(len, self.scores))

    def row(self, rank: int) -> Json:
        value, low, high = self.estimate
        row = {"task": self.task, "rank": rank, "setting": self.setting, "iqm": value}
        row |= {"low": low, "high": high, "seeds": self.seeds, "seeds_planned": self.planned}
        return row | {"eliminated": self.eliminated}


class Standings:
    """Whatever shares a seed is averaged first: a run's agents are not independent samples."""

    def __init__(self, stage: "StageView", score: Score, measure: str) -> None:
        self.measure = measure
        """What a score is, as in "final evaluation return"."""
        teams = {(task_name(row), row["team"]) for row in stage.rows if _has_own_score(row)}
        self._contested = {task for task, n in Counter(task for task, _ in teams).items() if n > 1}
        self._planned: dict[tuple[str, str], set[object]] = defaultdict(set)
        for label in [*(entry.label for entry in stage.entries), *stage.rows]:
            self._planned[self.task_of(label), stage.setting(label)].add(seed_of(label))
        self._eliminated = {
            (self.task_of(row), stage.setting(row))
            for row in stage.rows
            if row.get("finalist") is False
        }
        self.palette: Sequence[str] = ()
        """Settings in the order of their colours, if another stage has decided that."""
        by_seed: dict[tuple[str, str], dict[object, list[float]]] = {}
        for row in _last_checkpoints(stage.rows):
            value = score(row)
            if value is not None and math.isfinite(value) and row.get("status") != "failed":
                seeds = by_seed.setdefault((self.task_of(row), stage.setting(row)), {})
                seeds.setdefault(seed_of(row), []).append(value)
        self._scores = {
            key: np.array([fmean(values) for values in seeds.values()])
            for key, seeds in by_seed.items()
        }
        self.tasks = list(dict.fromkeys(task for task, _ in self._scores))

    def task_of(self, row: Json) -> str:
        """Each of several teams has a task of its own, since one's gain may be another's loss."""
        task = task_name(row)
        return f"{task}, {row['team']}" if task in self._contested and row.get("team") else task

    def __len__(self) -> int:
        return len(self._scores)

    @cached_property
    def by_task(self) -> dict[str, list[Place]]:
        """The best first."""
        places: dict[str, list[Place]] = {task: [] for task in self.tasks}
        for (task, setting), scores in self._scores.items():
            planned, out = len(self._planned[task, setting]), (task, setting) in self._eliminated
            places[task].append(Place(setting, task, [scores], iqm([scores]), planned, out))
        return {task: _ranked(each) for task, each in places.items()}

    @cached_property
    def overall(self) -> list[Place]:
        """The settings that have a score on every task. Empty if there are not two to compare.

        Over several tasks, each one's scores are scaled from 0, its worst seed, to 1, its best.
        """
        if len(self.tasks) == 1:
            return [place for place in self.by_task[self.tasks[0]] if not place.eliminated]
        scaled: dict[str, list[Array]] = defaultdict(list)
        for places in self.by_task.values():
            everyone = np.concatenate([place.scores[0] for place in places])
            for place in (place for place in places if not place.eliminated):
                gain = place.scores[0] - everyone.min()
                scaled[place.setting].append(gain / (np.ptp(everyone) or 1))
        places = [
            Place(setting, None, scores, iqm(scores), self._planned_in_all(setting))
            for setting, scores in scaled.items()
            if len(scores) == len(self.tasks)
        ]
        return _ranked(places) if len(places) > 1 else []

    @cached_property
    def settings(self) -> list[str]:
        """All of them, the best first."""
        by_rank = sorted(
            (pair for places in self.by_task.values() for pair in enumerate(places)),
            key=lambda pair: pair[0],
        )
        ranked = [place.setting for place in [*self.overall, *(place for _, place in by_rank)]]
        return list(dict.fromkeys([*ranked, *(setting for _, setting in self._planned)]))

    def colour(self, setting: str) -> str:
        return colour((self.palette or self.settings).index(setting))

    def rows(self) -> list[Json]:
        rankings = [self.overall] if len(self.tasks) > 1 else []
        return [
            place.row(rank)
            for places in [*rankings, *self.by_task.values()]
            for rank, place in with_ranks(places)
        ]

    def _planned_in_all(self, setting: str) -> int:
        return sum(len(self._planned[task, setting]) for task in self.tasks)


_KNOWN: "WeakKeyDictionary[StageView, Standings]" = WeakKeyDictionary()


def standings_of(stage: "StageView") -> Standings | None:
    """None for a kind of stage that does not score settings."""
    if stage.kind not in ("train", "evaluate"):
        return None
    if stage not in _KNOWN:
        _KNOWN[stage] = Standings(stage, *_scoring(stage))
    return _KNOWN[stage]


def leading_stage(stages: Iterable["StageView"]) -> "StageView | None":
    """The stage that compares the most settings. Of equals, the last."""
    scored = [stage for stage in stages if standings_of(stage)]
    return max(reversed(scored), key=lambda stage: len(standings_of(stage) or ()), default=None)


def share_colours(leader: "StageView", stages: Iterable["StageView"]) -> None:
    """Gives a setting one colour throughout the page, where there are enough to go round."""
    scored = [each for stage in (leader, *stages) if (each := standings_of(stage)) is not None]
    palette = list(dict.fromkeys(setting for each in scored for setting in each.settings))
    for each in scored:
        if set(each.settings[: len(COLOURS)]) <= set(palette[: len(COLOURS)]):
            each.palette = palette


def with_ranks(places: Sequence[Place]) -> list[tuple[int, Place]]:
    """Equal scores share a rank."""
    first: dict[tuple[bool, float], int] = {}
    return [
        (first.setdefault((place.eliminated, place.estimate.value), position), place)
        for position, place in enumerate(places, 1)
    ]


def final_return(row: Json) -> float | None:
    return row.get("train_return") if row.get("eval_return") is None else row["eval_return"]


def _scoring(stage: "StageView") -> tuple[Score, str]:
    if stage.kind == "evaluate":
        which = "best" if stage.settings.get("checkpoints") == "best" else "last"
        chosen = "" if stage.settings.get("checkpoints", "last") == which else " evaluated"
        return lambda row: row.get("return_mean"), f"return of the {which}{chosen} checkpoint"
    scored = [row for row in stage.rows if row.get("status") != "failed"]
    evaluated = {row.get("eval_return") is not None for row in scored}
    kind = "evaluation or training" if len(evaluated) > 1 else "evaluation"
    return final_return, f"final {kind if True in evaluated else 'training'} return"


def _has_own_score(row: Json) -> bool:
    """In training, the agents of a scene share one score."""
    return bool(row.get("team")) and row.get("return_mean") is not None


def seed_of(row: Json) -> object:
    """An imported agent may have none, and then counts as a seed of its own."""
    return row.get("run") if row.get("seed") is None else row["seed"]


def _last_checkpoints(rows: Sequence[Json]) -> list[Json]:
    last: dict[object, Json] = {}
    for row in rows:
        key = row.get("run"), row.get("agent")
        if key not in last or (row.get("step") or 0) > (last[key].get("step") or 0):
            last[key] = row
    return list(last.values())


def _ranked(places: Iterable[Place]) -> list[Place]:
    return sorted(places, key=lambda place: (place.eliminated, -place.estimate.value))
