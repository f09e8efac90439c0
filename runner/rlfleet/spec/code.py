"""Making the files under a spec's `code` importable."""

import atexit
import importlib
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from rlfleet.hashing import identify, sha256

_active: tuple[str, Path] | None = None


def code_digest(code: Mapping[str, bytes]) -> str:
    # Git on Windows changes line ends, which changes no program.
    return identify(
        {
            path: sha256(data.replace(b"\r\n", b"\n") if path.endswith(".py") else data)
            for path, data in code.items()
        }
    )


def activate(code: Mapping[str, bytes]) -> None:
    """Puts a private copy of `code` on the import path, in place of any earlier one.

    Being a copy, it is exactly what the run ids have hashed, whatever is edited meanwhile.
    """
    global _active
    digest = code_digest(code)
    if not code or (_active and _active[0] == digest):
        return
    if _active:
        _forget(_active[1])
    folder = Path(tempfile.mkdtemp(prefix="rlfleet-code-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for path, data in code.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    _active = digest, folder


def _forget(folder: Path) -> None:
    from rlfleet.envs.make import forget_user_environments

    forget_user_environments()
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]
