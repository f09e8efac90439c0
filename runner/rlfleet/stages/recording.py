"""Playing one episode for the `rollout` stage."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow
import torch

from rlfleet.algorithms.evaluator import Moment, play
from rlfleet.algorithms.policy import Agents
from rlfleet.envs.spec import EnvSpec
from rlfleet.settings import Json
from rlfleet.stages.video import Video, VideoFormat
from rlfleet.state import Array
from rlfleet.store.files import encode_columns

if TYPE_CHECKING:
    from rlfleet.stages.rollout import Rollout


def record_episode(
    stage: "Rollout", env: EnvSpec, agents: Agents, seed: int, alive: Callable[[], None]
) -> tuple[Json, dict[str, tuple[str, bytes]]]:
    """The episode's columns, and its files as (suffix, content) by the column that names them."""
    kind: VideoFormat = "gif" if stage.video == "gif" else "mp4"
    moments: list[Moment] = []
    with ExitStack() as cleanup:
        videos: list[Video] = []

        def watch(moment: Moment) -> None:
            alive()
            moments.append(moment)
            if stage.video:
                if not videos:
                    rate = moment.simulator.frames_per_second
                    videos.append(cleanup.enter_context(Video(kind, rate)))
                videos[0].add(moment.simulator.render(0))

        played = play(
            env,
            agents,
            [seed],
            deterministic=stage.deterministic,
            metrics=stage.metrics,
            render=bool(stage.video),
            watch=watch,
        )
        files: dict[str, tuple[str, bytes]] = {}
        if videos:
            files["video"] = kind, videos[0].finish()
    if moments:
        files["trajectory"] = "parquet", _trajectory(moments, agents if stage.activations else None)
    columns = {"return": float(played.returns[0, 0]), "length": int(played.lengths[0, 0])}
    return columns | {name: float(sums[0, 0]) for name, sums in played.metrics.items()}, files


def _trajectory(moments: list[Moment], probed: Agents | None) -> bytes:
    observations = np.concatenate([moment.observations for moment in moments])
    columns = {
        "time": np.arange(len(moments)),
        "observation": observations,
        "action": np.concatenate([moment.actions for moment in moments]),
        "reward": np.concatenate([moment.step.rewards for moment in moments]),
        "terminated": np.concatenate([moment.step.terminated for moment in moments]),
        "truncated": np.concatenate([moment.step.truncated for moment in moments]),
    }
    if probed:
        policy, weights = probed
        with torch.no_grad():
            inputs = policy.inputs(weights, torch.from_numpy(observations[None]))
            *hidden, outputs = (each[0].numpy() for each in policy.activations(weights, inputs))
        columns |= {f"hidden_{index}": layer for index, layer in enumerate(hidden)}
        columns["outputs"] = outputs
    return encode_columns({name: _column(values) for name, values in columns.items()})


def _column(values: Array) -> Any:
    if values.ndim == 1:
        return values
    return pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
