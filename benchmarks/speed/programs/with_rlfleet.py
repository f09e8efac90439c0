"""All seeds through `rlfleet.run` in this process, with curves, checkpoints and resume points."""

import statistics
import tempfile

from protocol import EVALUATION_EPISODES, answer, cpu_seconds, read_work

import rlfleet


def run(store, *stages):
    spec = {"apiVersion": "rlfleet.dev/v1", "kind": "Experiment", "metadata": {"name": "speed"}}
    outcome = rlfleet.run(spec | {"spec": {"stages": stages}}, store, workers=0, report=False)
    if outcome.failures:
        raise SystemExit(str(outcome.failures))


work = read_work()
train = {"name": "agents", "train": work | {"checkpoint_every": work["steps"] // 2}}
first_update = work["params"].get("learning_starts", 0) + 8
with tempfile.TemporaryDirectory() as store:
    run(store, {"name": "warm-up", "train": work | {"seeds": 1, "steps": first_update}})
    seconds = cpu_seconds(lambda: run(store, train))
    steps = sum(row["step"] for row in rlfleet.results("speed", "agents", store))
    episodes = {"agents": "agents", "episodes": EVALUATION_EPISODES}
    run(store, train, {"name": "final", "evaluate": episodes})
    returns = [row["return_mean"] for row in rlfleet.results("speed", "final", store)]
answer(steps, seconds, statistics.mean(returns), rlfleet.__version__)
