"""Finding and building the Gymnasium environment that a spec names."""

import os
import sys
from typing import Any

import gymnasium

from rlfleet.envs.built_in import OWN, TEAMS
from rlfleet.envs.spec import Call, EnvSpec
from rlfleet.errors import Mistake, suggest, within
from rlfleet.registry import require, resolve

_EXTRAS = {
    "gymnasium.envs.box2d": ("Box2D", "box2d"),
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
}

for _id, _simulator in OWN.items():
    gymnasium.register(_id, "rlfleet.envs.single:Single", kwargs={"simulator": _simulator})


def names_user_code(env: EnvSpec) -> bool:
    """Whether the spec's `code` and `pip` can decide what this environment does."""
    return any(":" in call.id for call in (env, *env.wrappers))


def check_names(env: EnvSpec) -> None:
    """Finds wrong ids without importing a simulator or any user code."""
    known = [*gymnasium.registry, *TEAMS]
    if ":" not in env.id and env.id not in known:
        raise Mistake(f"unknown environment. {suggest(env.id, known)}", value=env.id)
    for index, wrapper in enumerate(env.wrappers):
        if ":" not in wrapper.id:
            with within("wrappers", index):
                _wrapper(wrapper)


def depends_on_history(env: EnvSpec) -> bool:
    """BipedalWalker keeps one physics world across resets, so only a new copy replays exactly."""
    return "BipedalWalker" in env.id


def make_env(env: EnvSpec, *, render: bool = False) -> Any:
    kwargs = env.kwargs | ({"render_mode": "rgb_array"} if render else {})
    if render and sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")  # the default needs a display
    made = _bare_env(env.id, kwargs)
    for wrapper in env.wrappers:
        made = _wrapper(wrapper)(made, **wrapper.kwargs)
    return made


def _bare_env(name: str, kwargs: dict[str, Any]) -> Any:
    if all(part.isidentifier() for part in name.replace(":", ".").split(".")) and ":" in name:
        return resolve(name)(**kwargs)
    if name in gymnasium.registry:
        entry_point = str(gymnasium.registry[name].entry_point)
        for package, needed in _EXTRAS.items():
            if entry_point.startswith(package):
                require(*needed)
    # Gymnasium reads module:Name-v0 as "import this, which registers that".
    return gymnasium.make(name, disable_env_checker=True, **kwargs)


def _wrapper(wrapper: Call) -> Any:
    if ":" in wrapper.id:
        return resolve(wrapper.id)
    known = gymnasium.wrappers.__all__
    if wrapper.id not in known:
        raise Mistake(f"unknown wrapper. {suggest(wrapper.id, known)}", value=wrapper.id)
    return getattr(gymnasium.wrappers, wrapper.id)
