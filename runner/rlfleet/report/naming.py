"""Short names for settings, which spell out only what sets each apart from the others."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rlfleet.hashing import canonical_json
from rlfleet.settings import Json

_CONTINUED = "(continued)"


def task_name(label: Json) -> str:
    """The environment, with any options."""
    return f"{label.get('env') or ''} {spelled_out(label.get('env_options') or {})}".strip()


def spelled_out(mapping: Json) -> str:
    """As in `gamma=0.9 net_arch=[64,64]`."""
    return " ".join(f"{key}={_short(value)}" for key, value in _leaves(mapping))


def setting_key(label: Json) -> str:
    """Equal for rows that differ only in their task, seed, agent or checkpoint."""
    own = [label.get(key) for key in ("algorithm", "params", "steps", "trained_on")]
    return canonical_json([*own, bool(label.get("parent"))])


class SettingNames:
    """Names such as `ppo gamma=0.9`, for the rows or labels of one stage.

    A value is left out when the algorithm and the task decide it. So an algorithm that is tuned
    for each task has one name on all of them, and can be compared across them.
    """

    def __init__(self, labels: Iterable[Json]) -> None:
        rivals: dict[tuple[str, str], dict[str, Json]] = {}
        for label in labels:
            group = rivals.setdefault((task_name(label), str(label.get("algorithm"))), {})
            if (key := setting_key(label)) not in group:
                group[key] = _values(label)
        self._varied: dict[str, set[str]] = {}
        for (_, algorithm), group in rivals.items():
            self._varied.setdefault(algorithm, set()).update(_differing(list(group.values())))

    def of(self, label: Json) -> str:
        values, algorithm = _values(label), label.get("algorithm")
        shown = sorted(self._varied.get(str(algorithm), set()) & values.keys())
        words = [f"{key}={_short(values[key])}" for key in shown if key != _CONTINUED]
        ending = [_CONTINUED] if _CONTINUED in shown else []
        return " ".join([str(algorithm or ""), *words, *ending]).strip()


def _values(label: Json) -> Json:
    values = dict(_leaves(label.get("params") or {}))
    if label.get("steps"):
        values["steps"] = label["steps"]
    values |= _leaves(label.get("trained_on") or {}, "trained_on.")
    if label.get("parent"):
        values[_CONTINUED] = True
    return values


def _leaves(mapping: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict) and value:
            is_wrapping = key in ("kwargs", "policy_kwargs")
            yield from _leaves(value, prefix if is_wrapping else f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _differing(settings: Sequence[Json]) -> set[str]:
    keys = {key for values in settings for key in values}
    return {key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)}


def _short(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
