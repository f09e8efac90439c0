"""Namespaces in which a kubelet can run without changing the machine, and with no route out.

Every process inside ends with the command, and every mount goes with them.
"""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.programs import wait_for

CGROUPS = Path("/sys/fs/cgroup")
# The kubelet sets these for the whole machine unless they read so already. It is shown copies.
KUBELET_SYSCTLS = {"vm/overcommit_memory": 1, "kernel/panic": 10, "kernel/panic_on_oops": 1}


def hierarchies():
    """The mounted cgroup hierarchies: (mount point, controllers, this process's cgroup)."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, point, kind, options, *_ = line.split()
        if kind == "cgroup2":
            yield Path(point), "", own[""]
        elif kind == "cgroup":
            names = next(each for each in own if each.split(",")[0] in options.split(","))
            yield Path(point), names, own[names]


def run(folder, command):
    """Returns the command's exit status. Its pods stay within this process's own limits."""
    groups = [point / own.lstrip("/") / folder.name for point, _, own in hierarchies()]
    for group in groups:
        group.mkdir()
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if (group / setting).exists() and (group.parent / setting).exists():
                (group / setting).write_text((group.parent / setting).read_text())

    def join():
        for group in groups:
            (group / "cgroup.procs").write_text(str(os.getpid()))

    namespaces = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]
    inside = [sys.executable, "-m", __name__, folder, *command]
    try:
        unshare = ["unshare", *namespaces, "--fork", "--kill-child", "--mount-proc"]
        return subprocess.run([*unshare, *inside], preexec_fn=join).returncode
    finally:
        wait_for(lambda: all(map(_remove, groups)), "the pods to end")


def _remove(group):
    for directory, _, _ in os.walk(group, topdown=False):
        with suppress(OSError):
            Path(directory).rmdir()
    return not group.exists()


def _mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


def _furnish(folder):
    assert os.getpid() == 1, "this changes mounts, so it runs only in namespaces of its own"
    cgroups = [(point, names) for point, names, _ in hierarchies()]
    _mount("-t", "sysfs", "sysfs", "/sys")
    if cgroups != [(CGROUPS, "")]:
        _mount("-t", "tmpfs", "tmpfs", CGROUPS)
    for point, names in cgroups:
        point.mkdir(exist_ok=True)
        options = f"none,{names}" if names.startswith("name=") else names
        _mount(*(("-t", "cgroup", "-o", options) if names else ("-t", "cgroup2")), "cgroup", point)
    _mount("-t", "tmpfs", "tmpfs", "/run")
    for name in ("lib", "log"):
        (folder / name).mkdir()
        _mount("--bind", folder / name, f"/var/{name}")
    for name in ("/proc/sys/vm", "/proc/sys/kernel"):
        _mount("--bind", "-o", "ro", name, name)
    for name, value in KUBELET_SYSCTLS.items():
        (copy := folder / Path(name).name).write_text(f"{value}\n")
        _mount("--bind", copy, f"/proc/sys/{name}")
    for name in ("etc", "etc-work"):
        (folder / name).mkdir()
    layers = f"lowerdir=/etc,upperdir={folder}/etc,workdir={folder}/etc-work"
    _mount("-t", "overlay", "-o", layers, "overlay", "/etc")
    _mount("--make-rshared", "/")


if __name__ == "__main__":
    _furnish(Path(sys.argv[1]))
    os.execvp("catatonit", ["catatonit", "--", *sys.argv[2:]])  # it reaps the containers' shims
