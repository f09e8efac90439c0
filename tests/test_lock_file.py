"""CI and the image install what the lock file says."""

import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rlfleet.kube.profile import RAY_VERSION
from tests.support.programs import ROOT

PINS = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines()]


def versions(name):
    pins = [pin for pin in PINS if canonicalize_name(pin.name) == canonicalize_name(name)]
    return [each.version for pin in pins for each in pin.specifier]


def test_every_line_is_an_exact_version_and_names_no_index():
    assert all([each.operator for each in pin.specifier] == ["=="] for pin in PINS)
    assert not any(pin.url or pin.extras for pin in PINS)


def test_every_dependency_is_pinned_inside_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ranges = sum(project["optional-dependencies"].values(), project["dependencies"])
    for wanted in map(Requirement, ranges):
        if wanted.name != "rlfleet":
            assert versions(wanted.name), f"{wanted}: refresh the lock, as CONTRIBUTING.md says"
            assert all(each in wanted.specifier for each in versions(wanted.name)), wanted


def test_the_profiles_default_ray_is_the_pinned_one():
    assert versions("ray") == [RAY_VERSION]
