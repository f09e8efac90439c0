"""A left turn at a crossroads in SMARTS, as a Gymnasium environment with one agent."""

import subprocess
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import sumo
from smarts.core.agent_interface import AgentInterface, AgentType
from smarts.env.gymnasium.hiway_env_v1 import HiWayEnvV1
from smarts.sstudio import gen_scenario
from smarts.sstudio import sstypes as studio

NEIGHBOURS = 5
ACTIONS = ("keep_lane", "slow_down")


def build_scenario(folder: Path) -> None:
    """A grid of one junction, with two-way traffic on the road that the agent crosses."""
    netgenerate = Path(sumo.SUMO_HOME, "bin", "netgenerate")
    grid = ["--grid", "--grid.number=1", "--grid.attach-length=70", "--no-turnarounds"]
    subprocess.run(
        [netgenerate, *grid, "-o", folder / "map.net.xml"], check=True, capture_output=True
    )
    flows = [
        studio.Flow(
            route=studio.Route(begin=(f"{start}0A0", 0, 5), end=(f"A0{end}0", 0, "max")),
            rate=600,
            end=60,
            actors={studio.TrafficActor(name="car"): 1},
        )
        for start, end in (("left", "right"), ("right", "left"))
    ]
    turn = studio.Route(begin=("bottom0A0", 0, 30), end=("A0left0", 0, 25))
    scenario = studio.Scenario(
        traffic={"main_road": studio.Traffic(engine="SMARTS", flows=flows)},
        ego_missions=[studio.Mission(turn)],
    )
    gen_scenario(scenario, output_dir=folder)


class Junction(gymnasium.Env):
    """SMARTS's observations hold text and lists, so this picks a few numbers out of them."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3 + 3 * NEIGHBOURS,))
    action_space = gymnasium.spaces.Discrete(len(ACTIONS))

    def __init__(self, max_steps: int = 150) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="smarts-")
        build_scenario(Path(self._folder.name))
        interface = AgentInterface.from_type(
            AgentType.Laner, max_episode_steps=max_steps, neighborhood_vehicle_states=True
        )
        self._smarts = HiWayEnvV1(
            [self._folder.name],
            {"ego": interface},
            headless=True,
            observation_options="unformatted",
            action_options="unformatted",
        )

    def reset(self, *, seed=None, options=None):
        observations, _ = self._smarts.reset(seed=seed)
        return numbers(observations["ego"]), {}

    def step(self, action):
        observations, rewards, done, _, _ = self._smarts.step({"ego": ACTIONS[action]})
        events = observations["ego"].events
        # SMARTS reports every end as both terminated and truncated.
        truncated = events.reached_max_episode_steps
        info = {"reached_goal": events.reached_goal, "collision": bool(events.collisions)}
        terminated = done["ego"] and not truncated
        return numbers(observations["ego"]), rewards["ego"], terminated, truncated, info

    def close(self) -> None:
        self._smarts.close()
        self._folder.cleanup()


def numbers(observation) -> np.ndarray:
    """The agent's position and speed, and then those of the nearest cars, relative to it."""
    ego = observation.ego_vehicle_state
    others = [
        [*np.subtract(car.position, ego.position)[:2], car.speed]
        for car in observation.neighborhood_vehicle_states
    ]
    rows = [[*ego.position[:2], ego.speed], *sorted(others, key=lambda row: np.hypot(*row[:2]))]
    padded = [*rows, *[[0, 0, 0]] * NEIGHBOURS][: 1 + NEIGHBOURS]
    return (np.array(padded) / [100, 100, 30]).astype(np.float32).ravel()
