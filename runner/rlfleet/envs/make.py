"""Choosing the simulator for an environment."""

import functools
from collections.abc import Sequence

from rlfleet.envs.adapter import Adapter
from rlfleet.envs.built_in import CLASSIC, OWN
from rlfleet.envs.catalogue import check_names, depends_on_history, make_env, names_user_code
from rlfleet.envs.simulator import Simulator
from rlfleet.envs.spaces import Spaces
from rlfleet.envs.spec import EnvSpec
from rlfleet.errors import Mistake, describe
from rlfleet.registry import resolve

_known_spaces: dict[EnvSpec, Spaces] = {}


def is_batched(env: EnvSpec) -> bool:
    """Whether slots are rows of an array, and so nearly free."""
    return not env.wrappers and (env.id in OWN or (env.id in CLASSIC and not env.kwargs))


def make_simulator(
    env: EnvSpec, slots: int, *, metrics: Sequence[str] = (), render: bool = False
) -> Simulator:
    if is_batched(env) and not (render and env.id in CLASSIC):
        simulator: Simulator = resolve((CLASSIC | OWN)[env.id])(slots, **env.kwargs)
        return simulator
    make = functools.partial(make_env, env, render=render)
    return Adapter(make, slots, metrics, fresh_each_episode=depends_on_history(env))


def spaces_of(env: EnvSpec) -> Spaces:
    """Builds one copy to look at, so it also finds what is wrong with the arguments."""
    if env not in _known_spaces:
        check_names(env)
        try:
            simulator = make_simulator(env, 1)
        except Mistake:
            raise
        except Exception as error:
            raise Mistake(f"cannot be made: {describe(error)}", value=env.id) from error
        simulator.close()
        _known_spaces[env] = simulator.spaces
    return _known_spaces[env]


def forget_user_environments() -> None:
    """For when the user's code has changed under the same names."""
    for env in [each for each in _known_spaces if names_user_code(each)]:
        del _known_spaces[env]
