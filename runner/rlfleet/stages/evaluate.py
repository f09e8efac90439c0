"""The `evaluate` stage: scores agents on fixed episodes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from rlfleet.settings import Json
from rlfleet.stages.agent_stage import AgentStage
from rlfleet.stages.agents import Subject
from rlfleet.stages.base import Context
from rlfleet.stages.scenes import Scene, into_scenes, load_players
from rlfleet.stages.tasks import Result, Task, Workbench

if TYPE_CHECKING:
    from rlfleet.algorithms.evaluator import Episodes
    from rlfleet.algorithms.teams.evaluator import TeamEpisodes


class Evaluate(AgentStage):
    """Scores agents on fixed episodes."""

    plays_teams = True

    def plan(self, context: Context) -> Sequence[Task]:
        tasks: list[Task] = []
        for each in into_scenes(self.subjects(context)):
            common: Json = {"id": self.play_id(context, each), "label": each.label, "stage": self}
            if isinstance(each, Scene):
                tasks.append(TeamEvaluation(**common, scene=each))
            else:
                tasks.append(Evaluation(**common, subject=each))
        return tasks


@dataclass(frozen=True, kw_only=True)
class Evaluation(Task):
    stage: Evaluate
    subject: Subject

    uses_gpu = reports_progress = True

    def cohort_key(self) -> Hashable:
        return self.subject.cohort_key

    def cohort_limit(self, gpu_memory: int) -> int:
        return max(1, min(128, (256 << 20) // self.subject.checkpoint.file.size))

    @classmethod
    def perform(cls, tasks: Sequence[Self], bench: Workbench) -> None:
        from rlfleet.algorithms.evaluator import play
        from rlfleet.stages.loading import load_agents

        stage, subjects = tasks[0].stage, [task.subject for task in tasks]
        played = play(
            subjects[0].env,
            load_agents(bench.store, subjects, bench.device),
            stage.seeds,
            deterministic=stage.deterministic,
            metrics=stage.metrics,
            watch=lambda _: bench.report(),
        )
        for member, task in enumerate(tasks):
            bench.finish(task, Result([summary(played, member)]))


@dataclass(frozen=True, kw_only=True)
class TeamEvaluation(Task):
    stage: Evaluate
    scene: Scene

    uses_gpu = reports_progress = True

    def cohort_key(self) -> Hashable:
        return self.scene.cohort_key

    def cohort_limit(self, gpu_memory: int) -> int:
        size = sum(each.checkpoint.file.size for each in self.scene.players.values())
        return max(1, min(128, (256 << 20) // size))

    @classmethod
    def perform(cls, tasks: Sequence[Self], bench: Workbench) -> None:
        from rlfleet.algorithms.teams.evaluator import play_team
        from rlfleet.envs.make import roster_of

        stage, scenes = tasks[0].stage, [task.scene for task in tasks]
        played = play_team(
            scenes[0].env,
            load_players(bench.store, scenes, bench.device),
            stage.seeds,
            deterministic=stage.deterministic,
            metrics=stage.metrics,
            watch=lambda _: bench.report(),
        )
        teams = roster_of(scenes[0].env).teams
        for member, task in enumerate(tasks):
            rows = [
                names | _seat_summary(played, member, seat, teams[names["team"]])
                for seat, names in task.scene.seats().items()
            ]
            bench.finish(task, Result(rows))


def _seat_summary(played: "TeamEpisodes", member: int, seat: int, team: list[int]) -> Json:
    """An agent's own figures are over the episodes that it took part in."""
    from rlfleet.algorithms.teams.evaluator import known_mean

    took_part = played.lengths[member, :, seat] > 0
    returns, some = played.returns[member, took_part, seat], took_part.any()
    team_returns = played.team_returns(member, team)
    metrics = {name: sums[member, :, seat] for name, sums in played.metrics.items()}
    return {
        "episodes": len(returns),
        "return_mean": float(returns.mean()) if some else None,
        "return_std": float(returns.std()) if some else None,
        "length_mean": float(played.lengths[member, took_part, seat].mean()) if some else None,
        "team_return_mean": float(team_returns.mean()) if len(team_returns) else None,
        "team_total_mean": float(played.returns[member][:, team].sum(axis=1).mean()),
    } | {f"{name}_mean": known_mean(sums) for name, sums in metrics.items()}


def summary(played: "Episodes", member: int) -> Json:
    """The columns that describe one member's episodes."""
    returns = played.returns[member]
    return {
        "episodes": len(returns),
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "length_mean": float(played.lengths[member].mean()),
    } | {f"{name}_mean": float(sums[member].mean()) for name, sums in played.metrics.items()}
