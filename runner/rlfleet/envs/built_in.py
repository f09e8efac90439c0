"""The environments that have a batched implementation."""

CLASSIC = {
    "Acrobot-v1": "rlfleet.envs.classic:Acrobot",
    "CartPole-v1": "rlfleet.envs.classic:CartPole",
    "MountainCar-v0": "rlfleet.envs.classic:MountainCar",
    "MountainCarContinuous-v0": "rlfleet.envs.classic:MountainCarContinuous",
    "Pendulum-v1": "rlfleet.envs.classic:Pendulum",
}
"""Stand in for Gymnasium's own, unless there are arguments, wrappers or pictures to draw."""

LOCOMOTION = {
    f"{body}-v{version}": f"rlfleet.envs.locomotion:{body}"
    for body in ("HalfCheetah", "Hopper", "Swimmer", "Walker2d")
    for version in (4, 5)
}
"""Likewise, unless there are metrics to collect. Their physics still takes a slot at a time."""

OWN = {
    "rlfleet/LQG-v0": "rlfleet.envs.lqg:LQG",
    "rlfleet/LeftTurn-v0": "rlfleet.envs.driving.left_turn:LeftTurn",
}
"""rlfleet's own single-agent tasks: each an `ArraySimulator`."""

TEAMS = {
    "rlfleet/Navigation-v0": "rlfleet.envs.teams.navigation:Navigation",
    "rlfleet/Push-v0": "rlfleet.envs.teams.push:Push",
    "rlfleet/PredatorPrey-v0": "rlfleet.envs.teams.predator_prey:PredatorPrey",
    "rlfleet/LeftTurn-v0": "rlfleet.envs.driving.left_turn:LeftTurnTeam",
}
"""Each an `ArrayTeamSimulator`. One that is also in `OWN` is a team if `learners` is above 1."""
