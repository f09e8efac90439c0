"""The base of the stages that play episodes with trained agents."""

from dataclasses import replace

from rlfleet.envs.spec import EnvSpec
from rlfleet.errors import within
from rlfleet.settings import Count, Json, Natural
from rlfleet.stages.agents import AgentChoice, Subject, env_columns
from rlfleet.stages.base import Context, Outline, Scope, Stage


class AgentStage(AgentChoice, Stage):
    env: EnvSpec | None = None
    """Play here, and not where the agents were trained."""
    episodes: Count = 10
    """Episodes for each agent."""
    env_seed: Natural = 1_000_000
    """Episode `i` starts from `env.reset(seed=env_seed + i)`."""
    deterministic: bool = True
    """Take the most likely actions, and not sampled ones."""
    metrics: tuple[str, ...] = ()
    """Keys of the environment's `info` to sum over each episode."""

    @property
    def seeds(self) -> range:
        return range(self.env_seed, self.env_seed + self.episodes)

    def check(self, scope: Scope) -> Outline:
        self.breeds(scope)
        if self.env:
            with within("env"):
                scope.check_env(self.env)
        return ()

    def subjects(self, context: Context) -> list[Subject]:
        chosen = super().subjects(context)
        if self.env is None:
            return chosen
        moved = env_columns(self.env)
        return [
            replace(each, env=self.env, label=_without_options(each.label) | moved)
            for each in chosen
        ]

    def task_id(self, context: Context, *subjects: Subject, **more: object) -> str:
        """Hashes these settings and the weights read, but not how the agents were chosen."""
        from rlfleet.envs.catalogue import names_user_code

        kind = type(self)
        built_in = kind.__module__.startswith("rlfleet.")
        chosen_by = ("agents", "checkpoints", "env")
        identity = {
            "stage": kind.__name__ if built_in else f"{kind.__module__}:{kind.__name__}",
            "version": self.version,
            "settings": {k: v for k, v in self.changed().items() if k not in chosen_by},
            "subjects": [subject.identity for subject in subjects],
            **more,
        }
        own_code = not built_in or any(names_user_code(subject.env) for subject in subjects)
        return context.scope.task_id(identity, uses_user_code=own_code)


def _without_options(label: Json) -> Json:
    return {key: value for key, value in label.items() if key != "env_options"}
