"""Running stages side by side, although each is written as plain blocking code.

Each is a greenlet of the calling thread, which gives way only where it waits. So stages need no
locks, and signals and debuggers find everything on the main thread.
"""

import contextvars
from collections.abc import Callable, Mapping

from greenlet import getcurrent, greenlet

Condition = Callable[[], bool]


class _Stage(greenlet):  # type: ignore[misc]
    name: str


def overlap(stages: Mapping[str, Callable[[], None]], idle: Callable[[], None]) -> None:
    """Runs all to their ends, the earliest that can go on first. Calls `idle` while none can."""
    waiting: dict[_Stage, Condition] = {}
    for name, function in stages.items():
        stage = _Stage(function)
        stage.name, stage.gr_context = name, contextvars.copy_context()
        waiting[stage] = lambda: True
    try:
        while waiting:
            ready = next((stage for stage, condition in waiting.items() if condition()), None)
            if ready is None:
                idle()
            else:
                waiting[ready] = ready.switch()
                if ready.dead:
                    del waiting[ready]
    finally:
        for stage in waiting:
            stage.throw()


def wait_until(condition: Condition) -> None:
    """Lets the other stages go on meanwhile."""
    if not condition():
        loop = getcurrent().parent
        assert loop is not None, "only a stage can wait"
        loop.switch(condition)


def current_stage() -> str:
    stage = getcurrent()
    assert isinstance(stage, _Stage), "a stage must use its context from its own thread"
    return stage.name
