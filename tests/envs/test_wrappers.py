import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from rlfleet.algorithms.base import Cohort
from rlfleet.envs.catalogue import make_env
from rlfleet.envs.spec import EnvSpec
from tests.support.problems import problem


def wrapped(env, name, **kwargs):
    wrapper = {"id": f"rlfleet/{name}", "kwargs": kwargs}
    return EnvSpec.parse((env if isinstance(env, dict) else {"id": env}) | {"wrappers": [wrapper]})


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        problem("Corner", channels=3),
        problem("Corner", channels=3, channels_first=True),
        problem("Corner", in_dict=True),
    ],
    ids=["vector", "picture", "channels-first", "dict"],
)
def test_frames_stack_as_in_stable_baselines3(env):
    own = make_env(wrapped(env, "FrameStack", frames=3))
    peer = VecFrameStack(DummyVecEnv([lambda: make_env(EnvSpec.parse(env))]), 3)
    own.reset(seed=9), own.step(0)  # an earlier episode must leave no trace
    peer.seed(0)
    pairs = [(own.reset(seed=0)[0], peer.reset())]
    expected, _, _, (info,) = peer.step([1])
    pairs.append((own.step(1)[0], info.get("terminal_observation", expected)))
    for observation, expected in pairs:
        assert observation in own.observation_space
        flat = [gymnasium.spaces.flatten(own.observation_space, x) for x in (observation, expected)]
        np.testing.assert_array_equal(*flat)


def test_history_holds_observations_and_then_actions():
    plain, env = gymnasium.make("Pendulum-v1"), make_env(wrapped("Pendulum-v1", "History"))
    first, torque = plain.reset(seed=0)[0], np.array([0.5], np.float32)
    assert env.reset(seed=0)[0].tolist() == [0, 0, 0, *first, 0, 0]
    assert env.step(torque)[0].tolist() == [*first, *plain.step(torque)[0], 0, 0.5]


@pytest.mark.parametrize(("test_mode", "left"), [(False, 0.75), (True, 1)])
def test_the_time_feature_counts_down_the_limit(test_mode, left):
    short = {"id": "CartPole-v1", "kwargs": {"max_episode_steps": 4}}
    env = make_env(wrapped(short, "TimeFeature", test_mode=test_mode))
    for _ in range(2):
        first, second = env.reset(seed=0)[0], env.step(0)[0]
        assert (first[-1], second[-1]) == (1, left)
        assert second in env.observation_space


def test_atari_pictures_are_those_of_stable_baselines3():
    own = make_env(wrapped("BreakoutNoFrameskip-v4", "Atari"))
    peer = AtariWrapper(gymnasium.make("BreakoutNoFrameskip-v4"))
    own.reset(seed=0), peer.reset(seed=0)
    for action in [2, 3, 3, 0] * 3:
        # Stable-Baselines3 pools two frames and then takes out the colour. Gymnasium does not.
        difference = own.step(action)[0].astype(int) - peer.step(action)[0]
        assert np.abs(difference).max() <= 2


def test_atari_teaches_with_clipped_rewards_and_lost_lives_but_scores_whole_games():
    env = wrapped("ALE/SpaceInvaders-v5", "Atari", screen_size=36)
    envs, fire = Cohort(env, [0], [], steps=1).make_envs(1), np.array([[[1]]])
    rewards, lives_lost, tally = [], 0, {}
    while "return" not in tally:
        transition = envs.step(fire)
        rewards.append(transition.rewards.item())
        lives_lost += transition.terminated.item()
        tally = envs.tally.take(0)
    assert (set(rewards), lives_lost) == ({0, 1}, 3)
    assert tally["episode_length"] == len(rewards)
    assert tally["return"] >= 5 * sum(rewards)  # the cheapest invader is worth 5
