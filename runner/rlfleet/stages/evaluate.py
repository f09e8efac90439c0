"""The `evaluate` stage: scores agents on fixed episodes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from rlfleet.settings import Json
from rlfleet.stages.agent_stage import AgentStage
from rlfleet.stages.agents import Subject
from rlfleet.stages.base import Context
from rlfleet.stages.tasks import Result, Task, Workbench

if TYPE_CHECKING:
    from rlfleet.algorithms.evaluator import Episodes


class Evaluate(AgentStage):
    """Scores agents on fixed episodes."""

    def plan(self, context: Context) -> Sequence[Task]:
        return [
            Evaluation(id=self.task_id(context, each), label=each.label, stage=self, subject=each)
            for each in self.subjects(context)
        ]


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


def summary(played: "Episodes", member: int) -> Json:
    """The columns that describe one member's episodes."""
    returns = played.returns[member]
    return {
        "episodes": len(returns),
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "length_mean": float(played.lengths[member].mean()),
    } | {f"{name}_mean": float(sums[member].mean()) for name, sums in played.metrics.items()}
