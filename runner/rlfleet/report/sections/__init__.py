"""Finding the section of each kind of stage: the function `section` in KIND.py.

A plug-in's stage class, or its algorithm's settings class, names its own with
`report_section: ClassVar[str] = "module:function"`.
"""

import importlib
import importlib.util
import sys

from rlfleet.registry import ALGORITHMS, STAGES, Registry, resolve
from rlfleet.report.blocks import Section


def section_of_kind(kind: str) -> Section | None:
    return _find(STAGES, __name__, kind)


def section_of_algorithm(algorithm: str) -> Section | None:
    return _find(ALGORITHMS, f"{__name__}.algorithms", algorithm)


def _find(registry: Registry, package: str, name: str) -> Section | None:
    if registry.is_built_in(name):
        module = f"{package}.{registry.spelling(name)}"
        return importlib.import_module(module).section if importlib.util.find_spec(module) else None
    # A store is data: what it names is used only if it is installed as a plug-in or loaded already.
    if name in registry.names() or (":" in name and name.partition(":")[0] in sys.modules):
        reference = getattr(registry.load(name), "report_section", None)
        return resolve(reference) if reference else None
    return None
