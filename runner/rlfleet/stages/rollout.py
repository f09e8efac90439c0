"""The `rollout` stage: records whole episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rlfleet.settings import Count
from rlfleet.stages.agent_stage import AgentStage
from rlfleet.stages.agents import Subject
from rlfleet.stages.base import Context
from rlfleet.stages.tasks import Result, Task, Workbench


class Rollout(AgentStage):
    """Records trajectories as Parquet, and optionally videos."""

    episodes: Count = 1
    """Episodes for each agent."""
    video: bool | Literal["mp4", "gif"] = False
    """Film each episode. `true` means MP4."""
    activations: bool = False
    """Also record each hidden layer of the policy, and its outputs."""

    def plan(self, context: Context) -> Sequence[Task]:
        return [
            Recording(id=self.task_id(context, each), label=each.label, stage=self, subject=each)
            for each in self.subjects(context)
        ]


@dataclass(frozen=True, kw_only=True)
class Recording(Task):
    stage: Rollout
    subject: Subject

    reports_progress = True

    def compute(self, bench: Workbench) -> Result:
        from rlfleet.stages.loading import load_agents
        from rlfleet.stages.recording import record_episode

        agents = load_agents(bench.store, [self.subject])
        attempt, rows = bench.attempt(self), []
        for episode, seed in enumerate(self.stage.seeds):
            columns, files = record_episode(
                self.stage, self.subject.env, agents, seed, bench.report
            )
            keys = {
                column: attempt.write(f"episode-{episode}.{suffix}", data).key
                for column, (suffix, data) in files.items()
            }
            rows.append({"episode": episode, "env_seed": seed} | columns | keys)
        return Result(rows)
