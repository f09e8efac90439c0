"""Batched versions of Gymnasium's five classic-control tasks, with their default arguments.

Each follows Gymnasium's arithmetic and seeding, and is tested against it step for step.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from rlfleet.envs.simulator import ArraySimulator, Step
from rlfleet.envs.spaces import Spaces, box, discrete
from rlfleet.state import Array

Outcome = tuple[list[Array], Array, Array]  # next state by coordinate, rewards, terminated


class ClassicTask(ArraySimulator):
    state_arrays = ("state", "age")
    time_limit: ClassVar[int]
    start: ClassVar[tuple[list[float], list[float]]]
    """The corners of the box from which the first state is drawn."""

    def __init__(self, slots: int) -> None:
        self.state = np.zeros((slots, len(self.start[0])))
        self.age = np.zeros(slots, np.int64)

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        low, high = np.array(self.start)
        uniform = np.array([np.random.default_rng(seed).random(len(low)) for seed in seeds])
        self.state[slots] = self._as_stored(low + (high - low) * uniform)
        self.age[slots] = 0
        return self._observe(self.state[slots])

    def step(self, slots: Array, actions: Array) -> Step:
        coordinates, rewards, terminated = self._advance(self.state[slots].T, actions[:, 0])
        self.state[slots] = state = np.stack(coordinates, axis=1)
        self.age[slots] += 1
        truncated = self.age[slots] >= self.time_limit
        return Step(self._observe(state), rewards, terminated, truncated, {})

    @abstractmethod
    def _advance(self, state: Array, actions: Array) -> Outcome:
        """One step from `state` [coordinates, rows]."""

    def _observe(self, state: Array) -> Array:
        return state.astype(np.float32)

    def _as_stored(self, first_state: Array) -> Array:
        return first_state


class CartPole(ClassicTask):
    """Barto, Sutton and Anderson (1983), by Euler steps."""

    _MAX_ANGLE = 12 * 2 * np.pi / 360
    _EDGE = np.array([4.8, np.inf, 2 * _MAX_ANGLE, np.inf])
    spaces = Spaces(box(-_EDGE, _EDGE), discrete(2))
    time_limit, start = 500, ([-0.05] * 4, [0.05] * 4)

    def _advance(self, state: Array, actions: Array) -> Outcome:
        pole_mass, total_mass, half_length, dt = 0.1, 0.1 + 1.0, 0.5, 0.02
        moment = pole_mass * half_length
        x, speed, angle, spin = state
        cos, sin = np.cos(angle), np.sin(angle)
        push = (np.where(actions == 1, 10.0, -10.0) + moment * spin**2 * sin) / total_mass
        inertia = half_length * (4 / 3 - pole_mass * cos**2 / total_mass)
        spin_rate = (9.8 * sin - cos * push) / inertia
        speed_rate = push - moment * spin_rate * cos / total_mass
        x, angle = x + dt * speed, angle + dt * spin
        fallen = (np.abs(x) > 2.4) | (np.abs(angle) > self._MAX_ANGLE)
        return [x, speed + dt * speed_rate, angle, spin + dt * spin_rate], np.ones(len(x)), fallen


class Pendulum(ClassicTask):
    spaces = Spaces(box([-1, -1, -8], [1, 1, 8]), box([-2], [2]))
    time_limit, start = 200, ([-np.pi, -1], [np.pi, 1])

    def _advance(self, state: Array, actions: Array) -> Outcome:
        angle, spin = state
        torque = np.clip(actions, -2, 2)
        from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
        costs = from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = np.clip(spin + (15 * np.sin(angle) + 3 * torque) * 0.05, -8, 8)
        return [angle + spin * 0.05, spin], -costs, np.zeros(len(angle), bool)

    def _observe(self, state: Array) -> Array:
        angle, spin = state.T
        return np.stack([np.cos(angle), np.sin(angle), spin], axis=1).astype(np.float32)


def _roll(position: Array, speed: Array) -> list[Array]:
    speed = np.clip(speed, -0.07, 0.07)
    position = np.clip(position + speed, -1.2, 0.6)
    return [position, np.where((position == -1.2) & (speed < 0), 0, speed)]


class MountainCar(ClassicTask):
    """Moore (1990)."""

    spaces = Spaces(box([-1.2, -0.07], [0.6, 0.07]), discrete(3))
    time_limit, start = 200, ([-0.6, 0], [-0.4, 0])

    def _advance(self, state: Array, actions: Array) -> Outcome:
        position, speed = state
        pull = (actions - 1) * 0.001 - 0.0025 * np.cos(3 * position)
        position, speed = _roll(position, speed + pull)
        return [position, speed], np.full(len(speed), -1.0), (position >= 0.5) & (speed >= 0)


class MountainCarContinuous(ClassicTask):
    spaces = Spaces(MountainCar.spaces.observation, box([-1], [1]))
    time_limit, start = 999, MountainCar.start

    def _advance(self, state: Array, actions: Array) -> Outcome:
        # Gymnasium's state is float64 after a reset, and float32 from the first step on.
        narrow = state.astype(np.float32)
        stepped = np.where(
            (narrow == state).all(0), self._move(narrow, actions), self._move(state, actions)
        )
        position, speed = stepped.astype(np.float32)
        arrived = (position >= 0.45) & (speed >= 0)
        rewards = 100.0 * arrived - actions.astype(np.float64) ** 2 * 0.1
        return [position, speed], rewards, arrived

    def _move(self, state: Array, actions: Array) -> list[Array]:
        position, speed = state
        slope = 0.0025 * np.cos((3 * position).astype(np.float64))
        return _roll(
            position, speed + (np.clip(actions, -1, 1) * 0.0015 - slope.astype(np.float32))
        )


class Acrobot(ClassicTask):
    """Sutton and Barto's equations with unit masses and lengths, by one Runge-Kutta step."""

    _EDGE = np.array([1, 1, 1, 1, 4 * np.pi, 9 * np.pi])
    spaces = Spaces(box(-_EDGE, _EDGE), discrete(3))
    time_limit, start = 500, ([-0.1] * 4, [0.1] * 4)

    def _advance(self, state: Array, actions: Array) -> Outcome:
        torque, dt = actions - 1.0, 0.2
        k1 = self._rates(state, torque)
        k2 = self._rates(state + dt / 2 * k1, torque)
        k3 = self._rates(state + dt / 2 * k2, torque)
        k4 = self._rates(state + dt * k3, torque)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        upper, lower = state[:2] - 2 * np.pi * np.round(state[:2] / (2 * np.pi))
        spins = np.clip(state[2:], -self._EDGE[4:, None], self._EDGE[4:, None])
        high = -np.cos(upper) - np.cos(lower + upper) > 1
        return [upper, lower, *spins], high - 1.0, high

    def _rates(self, state: Array, torque: Array) -> Array:
        upper, lower, upper_spin, lower_spin = state
        cos, sin = np.cos(lower), np.sin(lower)
        d1, d2 = 0.25 + (1.25 + cos) + 1 + 1, (0.25 + 0.5 * cos) + 1
        phi2 = 4.9 * np.cos(upper + lower - np.pi / 2)
        whirl = -0.5 * lower_spin**2 * sin - lower_spin * upper_spin * sin
        phi1 = whirl + 1.5 * 9.8 * np.cos(upper - np.pi / 2) + phi2
        drive = torque + d2 / d1 * phi1 - 0.5 * upper_spin**2 * sin - phi2
        lower_rate = drive / (1.25 - d2**2 / d1)
        return np.stack([upper_spin, lower_spin, -(d2 * lower_rate + phi1) / d1, lower_rate])

    def _observe(self, state: Array) -> Array:
        upper, lower, *spins = state.T
        angles = [np.cos(upper), np.sin(upper), np.cos(lower), np.sin(lower)]
        return np.stack([*angles, *spins], axis=1).astype(np.float32)

    def _as_stored(self, first_state: Array) -> Array:
        return first_state.astype(np.float32)
