"""Builds the image, and runs the scenarios on a throw-away node. See docs/cluster-testing.md.

python -m tests.e2e [PYTEST ARGUMENTS]
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.e2e import sandbox
from tests.support.programs import ROOT

PROGRAMS = """buildah catatonit conntrack containerd coredns ctr etcd helm ip iptables
kube-apiserver kube-controller-manager kube-proxy kube-scheduler kubectl kubelet openssl runc
unshare weed"""
PYTEST = [sys.executable, "-m", "pytest", str(ROOT / "tests/e2e/scenarios.py"), "--timeout=1800"]
IMAGE, STORE_IMAGE, PAUSE_IMAGE = (
    f"localhost/{name}:e2e" for name in ("rlfleet", "store", "pause")
)


def build(image, folder, *arguments):
    print(f"Building {image}", flush=True)
    options = ["--layers", "--isolation=chroot", "--network=host", f"--tag={image}"]
    subprocess.run(["buildah", "build", *options, *arguments], check=True)
    archive = folder / "images" / Path(image).name.replace(":e2e", ".tar")
    subprocess.run(
        ["buildah", "push", "-q", image, f"docker-archive:{archive}:{image}"], check=True
    )


def build_images(folder):
    (folder / "images").mkdir()
    own = shlex.split(os.environ.get("E2E_BUILD_FLAGS", ""))
    bases = [each.partition("BASE_IMAGE=")[2] for each in own if "BASE_IMAGE=" in each]
    base = bases[-1] if bases else "docker.io/library/python:3.11-slim"
    build(IMAGE, folder, "--build-arg=TORCH=cpu", "--build-arg=EXTRAS=mujoco", *own, ROOT)
    # The node reaches no registry, so its other two images are made from programs on PATH.
    for image, name, recipe in (
        (
            PAUSE_IMAGE,
            "catatonit",
            'FROM scratch\nCOPY catatonit /\nENTRYPOINT ["/catatonit", "-P"]',
        ),
        (STORE_IMAGE, "weed", f"FROM {base}\nCOPY weed /usr/local/bin/"),
    ):
        (context := folder / name).mkdir()
        shutil.copy(shutil.which(name), context)
        (context / "Dockerfile").write_text(recipe)
        build(image, folder, "--pull-never", context)


def main(arguments):
    if "E2E_CONTEXT" in os.environ:
        return subprocess.run([*PYTEST, *arguments]).returncode
    if missing := [name for name in PROGRAMS.split() if not shutil.which(name)]:
        return f"Install these first: {', '.join(missing)}. See docs/cluster-testing.md."
    if os.geteuid() != 0:
        return "A node needs root. To use an existing cluster, set E2E_CONTEXT and E2E_IMAGE."
    folder = Path(tempfile.mkdtemp(prefix="rlfleet-e2e-"))
    try:
        build_images(folder)
        os.environ.update(
            E2E_NODE=str(folder),
            E2E_IMAGE=IMAGE,
            E2E_STORE_IMAGE=STORE_IMAGE,
            E2E_PAUSE_IMAGE=PAUSE_IMAGE,
        )
        return sandbox.run(folder, [*PYTEST, *arguments])
    finally:
        for bulky in ("images", "lib", "weed"):
            shutil.rmtree(folder / bulky, ignore_errors=True)
        print(f"The logs of the node and its pods are in {folder}")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
