"""Gymnasium's spaces as plain data, and the flat arrays that stand for their values."""

import math
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import ConfigDict

from rlfleet.errors import Mistake
from rlfleet.picture import Picture
from rlfleet.settings import Settings
from rlfleet.state import Array

Bound = tuple[float | None, ...]
"""One number for all entries, or one for each. None is no bound."""


_SMALLEST_PICTURE = 5  # pixels a side


class Space(Settings):
    """A flat observation is one-hot where it is discrete. A flat action is its indices."""

    model_config = ConfigDict(extra="ignore")

    kind: Literal["box", "discrete", "binary", "dict", "tuple"]
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    low: Bound = ()
    high: Bound = ()
    sizes: tuple[int, ...] = ()
    """The number of values that each entry of a discrete space has."""
    starts: tuple[int, ...] = ()
    parts: tuple[tuple[str, "Space"], ...] = ()

    @classmethod
    def of(cls, space: Any) -> "Space":
        from gymnasium import spaces

        match space:
            case spaces.Box():
                low, high = _bound(space.low), _bound(space.high)
                return cls(
                    kind="box", shape=space.shape, dtype=str(space.dtype), low=low, high=high
                )
            case spaces.Discrete():
                return cls(kind="discrete", sizes=(int(space.n),), starts=(int(space.start),))
            case spaces.MultiDiscrete():
                sizes, starts = (tuple(each.ravel().tolist()) for each in (space.nvec, space.start))
                return cls(kind="discrete", shape=space.shape, sizes=sizes, starts=starts)
            case spaces.MultiBinary():
                return cls(kind="binary", shape=space.shape)
            case spaces.Dict():
                return cls(kind="dict", parts=tuple((k, cls.of(v)) for k, v in space.items()))
            case spaces.Tuple():
                return cls(kind="tuple", parts=tuple(("", cls.of(part)) for part in space))
        kind = type(space).__name__
        example = ", such as minigrid.wrappers:FlatObsWrapper" if kind == "MissionSpace" else ""
        raise Mistake(
            f"has a {kind} space, which a network cannot read. "
            f"Add a wrapper that turns it into numbers or leaves it out{example}."
        )

    @property
    def is_image(self) -> bool:
        return self.kind == "box" and self.dtype == "uint8" and len(self.shape) == 3

    @property
    def picture(self) -> Picture | None:
        """The layout of an image that is large enough for a CNN. Its shortest axis is channels."""
        if not self.is_image:
            return None
        first, middle, last = self.shape
        channels_first = first < last and first <= middle
        layout = (first, middle, last) if channels_first else (last, first, middle)
        return Picture(*layout, channels_first) if min(layout[1:]) >= _SMALLEST_PICTURE else None

    @property
    def has_pictures(self) -> bool:
        return any(leaf.picture for leaf in self.leaves())

    def leaves(self) -> list["Space"]:
        """The spaces without parts, in the order in which a flat observation holds them."""
        return [leaf for _, part in self.parts for leaf in part.leaves()] or [self]

    @cached_property
    def size(self) -> int:
        """The length of a flat observation."""
        if self.parts:
            return sum(part.size for _, part in self.parts)
        return sum(self.sizes) if self.kind == "discrete" else math.prod(self.shape)

    @property
    def flat_dtype(self) -> type:
        """Of flat observations: images stay bytes, which keeps their buffers small."""
        return np.uint8 if self.is_image else np.float32

    @cached_property
    def categories(self) -> tuple[int, ...]:
        """The number of choices for each entry of a discrete action; empty for other actions."""
        if self.parts:
            each = [part.categories for _, part in self.parts]
            return sum(each, ()) if all(each) else ()
        return (2,) * self.size if self.kind == "binary" else self.sizes

    @property
    def action_size(self) -> int:
        """The length of a flat action."""
        return len(self.categories) or self.size

    def bounds(self) -> tuple[Array, Array]:
        """The lowest and highest values of a box, each [size] and infinite where it has none."""
        low = [-math.inf if each is None else each for each in self.low]
        high = [math.inf if each is None else each for each in self.high]
        return np.full(self.size, low, np.float32), np.full(self.size, high, np.float32)

    def flatten(self, observation: Any) -> Array:
        if self.parts:
            keyed = self.kind == "dict"
            pieces = [
                part.flatten(observation[name if keyed else index])
                for index, (name, part) in enumerate(self.parts)
            ]
            return np.concatenate(pieces, dtype=np.float32)
        if np.shape(observation) != self.shape:
            raise ValueError(f"expected the shape {self.shape}, but got {np.shape(observation)}")
        if self.kind != "discrete":
            return np.asarray(observation, self.flat_dtype).ravel()
        indices = np.ravel(observation).astype(np.int64) - self.starts
        if ((indices < 0) | (indices >= self.sizes)).any():
            raise ValueError(f"{observation} is outside a discrete space of {self.sizes} values")
        one_hot = np.zeros(self.size, np.float32)
        one_hot[indices + np.cumsum((0, *self.sizes[:-1]))] = 1
        return one_hot

    def action(self, flat: Array) -> Any:
        """A flat action as the environment takes it."""
        if self.kind == "box":
            return flat.astype(self.dtype).reshape(self.shape)
        if self.kind == "binary":
            return flat.astype(np.int8).reshape(self.shape)
        if self.kind == "discrete":
            if not self.shape:
                return int(flat[0]) + self.starts[0]
            return (flat.astype(np.int64) + self.starts).reshape(self.shape)
        ends = np.cumsum([part.action_size for _, part in self.parts])
        pieces = zip(self.parts, np.split(flat, ends[:-1]), strict=True)
        actions = [(name, part.action(piece)) for (name, part), piece in pieces]
        return dict(actions) if self.kind == "dict" else tuple(action for _, action in actions)


class Spaces(NamedTuple):
    observation: Space
    action: Space


def box(low: Any, high: Any) -> Space:
    """A flat float32 box."""
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    return Space(kind="box", shape=low.shape, low=_bound(low), high=_bound(high))


def discrete(*sizes: int) -> Space:
    shape = (len(sizes),) if len(sizes) > 1 else ()
    return Space(kind="discrete", shape=shape, sizes=sizes, starts=(0,) * len(sizes))


def _bound(array: Array) -> Bound:
    flat = array.ravel().astype(np.float64)
    values = flat[:1] if (flat == flat[:1]).all() else flat
    return tuple(float(value) if math.isfinite(value) else None for value in values)
