"""Choosing the simulator for an environment."""

import functools
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from rlfleet.envs.adapter import Adapter
from rlfleet.envs.built_in import CLASSIC, LOCOMOTION, OWN, TEAMS
from rlfleet.envs.catalogue import (
    check_names,
    depends_on_history,
    is_trusted,
    make_env,
    names_user_code,
)
from rlfleet.envs.families import load_family
from rlfleet.envs.simulator import Simulator
from rlfleet.envs.spaces import Spaces
from rlfleet.envs.spec import EnvSpec
from rlfleet.envs.stock import is_stock
from rlfleet.envs.teams.adapter import TeamAdapter, is_pettingzoo
from rlfleet.envs.teams.simulator import Roster, TeamSimulator
from rlfleet.errors import Mistake, RlfleetError, describe, suggest
from rlfleet.registry import require, resolve

_known_layouts: dict[EnvSpec, Spaces | Roster] = {}


class Seat(EnvSpec):
    """One agent's place in a team environment, so that a single-agent learner can size it up."""

    scene: EnvSpec
    seat: int


def is_batched(env: EnvSpec) -> bool:
    """Whether slots are rows of an array, and so nearly free."""
    own = env.id in OWN or env.id in TEAMS
    has_copy = own or (env.id in CLASSIC and not env.kwargs)
    return has_copy and not env.wrappers and is_stock(env.id)


def _is_built_in_team(env: EnvSpec) -> bool:
    return env.id in TEAMS and (env.id not in OWN or env.kwargs.get("learners", 1) != 1)


def is_team(env: EnvSpec) -> bool:
    """Whether several agents act in it. Only a `module:callable` must be built to tell."""
    if _is_built_in_team(env):
        return True
    return names_user_code(env) and isinstance(layout_of(env), Roster)


def make_simulator(
    env: EnvSpec, slots: int, *, metrics: Sequence[str] = (), render: bool = False
) -> Simulator:
    if _is_built_in_team(env):
        raise RlfleetError(f"{env.id} is a team environment, and this work is for a single agent.")
    simulator: Simulator
    if is_batched(env) and not (render and env.id in CLASSIC):
        simulator = resolve((CLASSIC | OWN)[env.id])(slots, **env.kwargs)
    elif (
        env.id in LOCOMOTION
        and not (env.kwargs or env.wrappers or metrics or render)
        and is_stock(env.id)
    ):
        load_family(env.id)
        simulator = resolve(LOCOMOTION[env.id])(slots, env)
    else:
        make = functools.partial(make_env, env, render=render)
        simulator = Adapter(make, slots, metrics, fresh_each_episode=depends_on_history(env))
    return simulator


def make_team_simulator(
    env: EnvSpec, slots: int, *, metrics: Sequence[str] = (), render: bool = False
) -> TeamSimulator:
    if is_batched(env):
        simulator: TeamSimulator = resolve(TEAMS[env.id])(slots, **env.kwargs)
        return simulator
    if _is_built_in_team(env):
        bare = {"id": "rlfleet.envs.teams.parallel:BuiltInScene"}
        env = env.model_copy(update=bare | {"kwargs": env.kwargs | {"name": env.id}})
    return TeamAdapter(functools.partial(make_env, env, render=render), slots, metrics)


def layout_of(env: EnvSpec) -> Spaces | Roster:
    """Builds one copy to look at, so it also finds what is wrong with the arguments."""
    if isinstance(env, Seat):
        return roster_of(env.scene).spaces[env.seat]
    if env not in _known_layouts:
        check_names(env)
        try:
            _known_layouts[env] = _look_at(env)
        except Mistake:
            raise
        except Exception as error:
            raise Mistake(f"cannot be made: {describe(error)}", value=env.id) from error
    return _known_layouts[env]


def _look_at(env: EnvSpec) -> Spaces | Roster:
    simulator: Any
    if _is_built_in_team(env):
        simulator = make_team_simulator(env, 1)
    elif names_user_code(env):
        if env.id.startswith("mpe2."):
            require("mpe2", "multiagent")
        made = make_env(env)
        simulator = (TeamAdapter if is_pettingzoo(made) else Adapter)(lambda: made, 1)
    else:
        simulator = make_simulator(env, 1)
    with closing(simulator):
        return simulator.roster if isinstance(simulator, TeamSimulator) else simulator.spaces


def spaces_of(env: EnvSpec) -> Spaces:
    if isinstance(layout := layout_of(env), Roster):
        raise Mistake(
            "it is a team environment. Use `independent` to give each agent a single-agent "
            "learner, or `maddpg` or `matrpo`."
        )
    return layout


def roster_of(env: EnvSpec) -> Roster:
    if not isinstance(layout := layout_of(env), Roster):
        raise Mistake("it has a single agent, and this is an algorithm for teams")
    return layout


def check_team(env: EnvSpec, team: str) -> None:
    teams = roster_of(env).teams if is_team(env) else {}
    if team not in teams:
        raise Mistake(f"{env.id} has no such team. {suggest(team, teams)}", value=team)


def forget_user_environments() -> None:
    """For when the user's code has changed under the same names."""
    for env in [each for each in _known_layouts if not is_trusted(each)]:
        del _known_layouts[env]
