"""Shipped as the scenarios' `code`. The environments talk with the test through the store."""

import functools
import os
import socket
import time
import uuid
from pathlib import Path

import gymnasium
import numpy as np

PAUSE_SECONDS = 0.2
TRIAL_STEPS = 32  # these are not slowed, since rlfleet first tries an environment out


@functools.cache
def _store():
    from rlfleet.store import Store

    return Store.open().backend


class Gated(gymnasium.Wrapper):
    """Counts its steps, and crawls, with next to no CPU, until the test opens its gate.

    Its episodes are short, so that resuming one by replay adds few steps to the count.
    """

    def __init__(self, env, gate=None, count_every=16):
        super().__init__(gymnasium.wrappers.TimeLimit(env, 8))
        self._gate, self._count_every, self._is_open = gate, count_every, False
        self._key, self._steps = f"e2e/steps/{gate}/{socket.gethostname()}/{uuid.uuid4()}", 0

    def step(self, action):
        self._steps += 1
        if self._gate and self._steps > TRIAL_STEPS:
            self._is_open = self._is_open or _store().get(f"e2e/open/{self._gate}") is not None
            if not self._is_open or self._steps % self._count_every == 0:
                _store().put(self._key, b"%d" % self._steps)
            time.sleep(0 if self._is_open else PAUSE_SECONDS)
        return super().step(action)


class Provided(gymnasium.Wrapper):
    """Fails unless the spec's text, `pip`, Secret and volume have arrived. It leaks the Secret."""

    def __init__(self, env, text, text_in_hex):
        import only_from_pip

        super().__init__(env)
        assert only_from_pip.IS_HERE
        assert text.encode().hex() == text_in_hex, f"the text arrived as {text!r}"
        assert Path("/maps/town.txt").read_text() == "two streets"
        token = os.environ["SIMULATOR_TOKEN"]
        assert Path("/etc/rlfleet-secrets/simulator/SIMULATOR_TOKEN").read_text() == token
        assert "OTHER_TOKEN" not in os.environ and not Path("/other").exists()
        print(f"{socket.gethostname()} logs in with {token}")


class Wide(gymnasium.Env):
    """Each observation takes 64 KiB of a replay buffer."""

    observation_space = gymnasium.spaces.Box(-1, 1, (16384,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observation(), {}

    def step(self, action):
        return self._observation(), float(action), False, False, {}

    def _observation(self):
        return np.full(self.observation_space.shape, self.np_random.uniform(-1, 1), np.float32)


class Faulty(gymnasium.Wrapper):
    """Gets past the few steps with which a spec is checked."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self._steps = 0

    def step(self, action):
        self._steps += 1
        if self._steps == 100:
            raise RuntimeError("the tyre burst")
        return super().step(action)
