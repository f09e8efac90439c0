"""The interface for a user's own algorithms and stages. See docs/extending.md.

Names are imported on first use, so a stage that needs no torch does not load it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlfleet.algorithms.base import Algorithm, Cohort
    from rlfleet.algorithms.evaluator import play
    from rlfleet.algorithms.on_policy import Batch, OnPolicy
    from rlfleet.algorithms.policy import Agents
    from rlfleet.algorithms.ppo import PPO
    from rlfleet.algorithms.settings.base import AlgorithmSettings
    from rlfleet.algorithms.settings.on_policy import OnPolicySettings
    from rlfleet.algorithms.settings.ppo import PPOSettings
    from rlfleet.errors import Mistake
    from rlfleet.report.blocks import Figure, Heading, Media, Table, Text
    from rlfleet.settings import Count, Fraction, Positive, Real, Schedule
    from rlfleet.stages.agent_stage import AgentStage
    from rlfleet.stages.agents import Subject
    from rlfleet.stages.base import Context, Stage
    from rlfleet.stages.loading import load_agents
    from rlfleet.stages.tasks import Result, Task, Workbench

_HOMES = {
    "algorithms.base": ("Algorithm", "Cohort"),
    "algorithms.evaluator": ("play",),
    "algorithms.on_policy": ("Batch", "OnPolicy"),
    "algorithms.policy": ("Agents",),
    "algorithms.ppo": ("PPO",),
    "algorithms.settings.base": ("AlgorithmSettings",),
    "algorithms.settings.on_policy": ("OnPolicySettings",),
    "algorithms.settings.ppo": ("PPOSettings",),
    "errors": ("Mistake",),
    "report.blocks": ("Figure", "Heading", "Media", "Table", "Text"),
    "settings": ("Count", "Fraction", "Positive", "Real", "Schedule"),
    "stages.agent_stage": ("AgentStage",),
    "stages.agents": ("Subject",),
    "stages.base": ("Context", "Stage"),
    "stages.loading": ("load_agents",),
    "stages.tasks": ("Result", "Task", "Workbench"),
}
__all__ = [
    "PPO", "AgentStage", "Agents", "Algorithm", "AlgorithmSettings", "Batch", "Cohort", "Context",
    "Count", "Figure", "Fraction", "Heading", "Media", "Mistake", "OnPolicy", "OnPolicySettings",
    "PPOSettings", "Positive", "Real", "Result", "Schedule", "Stage", "Subject", "Table", "Task",
    "Text", "Workbench", "load_agents", "play",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"rlfleet.{module}"), name)
    raise AttributeError(f"module 'rlfleet.plugin' has no attribute {name!r}")
