"""Whose code a module is, and where it would be imported from."""

import functools
import os
import re
import site
import sys
import sysconfig
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Literal

Origin = Literal["rlfleet", "python", "library", "user"]

_RLFLEET = f"{Path(__file__).parents[1]}{os.sep}"
_STANDARD = tuple(f"{sysconfig.get_path(each)}{os.sep}" for each in ("stdlib", "platstdlib"))
_INSTALLED = tuple(
    f"{folder}{os.sep}" for folder in (*site.getsitepackages(), site.getusersitepackages())
)


@functools.cache
def origin_of(name: str, file: str | None) -> Origin:
    if file is None:
        return "user" if name == "__main__" else "python"
    if file.startswith(_RLFLEET):
        return "rlfleet"
    if file.startswith(_INSTALLED):
        return "library"
    if file.startswith(_STANDARD):
        return "python"
    owner = distribution_of(name.partition(".")[0], root_of(name, file))
    return "library" if owner and owner.read_text("INSTALLER") else "user"  # as by `pip --target`


def is_installed(path: str) -> bool:
    """Whether a file is part of Python or of a package, whose version stands for it."""
    return path.startswith((_RLFLEET, *_INSTALLED, *_STANDARD))


def file_of(module: object) -> str | None:
    try:  # not through `getattr`, which a lazy module would answer by importing
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return file if isinstance(file, str) else None


def root_of(name: str, file: str) -> Path:
    """The folder of the import path in which the module `name` lies."""
    path = Path(file).absolute()
    depth = name.count(".") + path.name.startswith("__init__.")
    return path.parents[min(depth, len(path.parents) - 1)]


def locate(name: str, folders: list[str] | None = None) -> ModuleSpec | None:
    """What importing `name` afresh would load, without importing it or its parents."""
    found = None
    # Part by part: given a full name, Python wants a namespace package's parent to be loaded.
    for part in name.split("."):
        finders = sys.meta_path if folders is None else [PathFinder]
        found = next(
            filter(
                None,
                (each.find_spec(part, folders) for each in finders if hasattr(each, "find_spec")),
            ),
            None,
        )
        if found is None:
            return None
        # A namespace package's own list would be searched anew along `sys.path`.
        inside = found.submodule_search_locations
        folders = list(getattr(inside, "_path", inside) or ())
    return found


def lineage(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = name.split(".")
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


def distribution_of(package: str, root: Path) -> metadata.Distribution | None:
    """The distribution in `root` that provides the top-level module `package`."""
    named = next(iter(metadata.distributions(name=package, path=[str(root)])), None)
    if named and package in packages_of(named):
        return named
    return _providers(root, _last_change(root)).get(package, named)


def packages_of(distribution: metadata.Distribution) -> set[str]:
    """Its top-level modules."""
    listed = re.findall(
        r"^(\w+)(?:/|\.py,|\.[\w.-]*so,)", distribution.read_text("RECORD") or "", re.M
    )
    return {*listed, *(distribution.read_text("top_level.txt") or "").split()} - {"__pycache__"}


def _last_change(folder: Path) -> int:
    return folder.stat().st_mtime_ns if folder.exists() else 0


@functools.cache
def _providers(root: Path, _changed: int) -> dict[str, metadata.Distribution]:
    found = metadata.distributions(path=[str(root)])
    return {package: each for each in found for package in packages_of(each)}
