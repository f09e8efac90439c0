"""Shipped as the scenarios' `code`. It imports a package that only their `pip` provides."""

import time

import gymnasium


class Paced(gymnasium.Wrapper):
    """Slow enough to be interrupted, without using the CPU."""

    def __init__(self, env, text, text_in_hex):
        import only_from_pip

        super().__init__(env)
        assert text.encode().hex() == text_in_hex, f"the text arrived as {text!r}"
        self._pause = only_from_pip.PAUSE

    def step(self, action):
        time.sleep(self._pause)
        return super().step(action)
