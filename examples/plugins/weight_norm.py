"""A stage of one's own: the size of each agent's policy weights."""

from dataclasses import dataclass

from rlfleet.plugin import AgentStage, Result, Subject, Task, load_agents


@dataclass(frozen=True, kw_only=True)
class Measurement(Task):
    subject: Subject

    def compute(self, bench):
        weights = load_agents(bench.store, [self.subject]).weights
        squares = sum(w.square().sum() for name, w in weights.items() if name.startswith("policy"))
        return Result(rows=[{"weight_norm": float(squares.sqrt())}])


class WeightNorm(AgentStage):
    def plan(self, context):
        return [
            Measurement(id=self.task_id(context, subject), label=subject.label, subject=subject)
            for subject in self.subjects(context)
        ]
