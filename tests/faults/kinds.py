"""The faults. Each is called while the study is at work, and returns once it has struck.

One that the study's end forestalls returns `MISSED`, and is tried again on the next study.
"""

import functools
import os
import signal
import time
from contextlib import suppress

import psutil

from rlfleet.store import Store
from tests.support.invented import invent, label, seeds
from tests.support.programs import wait_for
from tests.support.studies import command

MISSED = "missed"


def _signal_a_worker(rig, random, number):
    def struck():
        with suppress(psutil.NoSuchProcess, IndexError):
            random.choice(rig.busy_workers()).send_signal(number)
            return True

    return wait_for(lambda: struck() or (rig.keep_a_driver() and MISSED), "a worker")


def kill_worker(rig, random):
    return _signal_a_worker(rig, random, signal.SIGKILL)


def terminate_worker(rig, random):
    return _signal_a_worker(rig, random, signal.SIGTERM)


def kill_node(rig, random):
    node = rig.nodes.pop(random.randrange(2))
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    for process in [raylet, *raylet.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    rig.cluster.remove_node(node, allow_graceful=False)
    rig.nodes.append(rig.add_node())


def kill_driver(rig, random):
    rig.drivers[0].kill()


def terminate_driver(rig, random):
    rig.drivers[0].process.terminate()
    rig.drivers[0].wait()


def second_driver(rig, random):
    """The two share the workers for a while. Then the older one goes, as a replaced job does."""
    jobs = len(Store.open(rig.store).backend.keys("jobs"))
    rig.drivers.append(rig.new_driver())
    wait_for(lambda: len(Store.open(rig.store).backend.keys("jobs")) > jobs, "a second heartbeat")
    kill_worker(rig, random)
    rig.wait_for_progress()
    terminate_driver(rig, random)


def stop_s3(rig, random):
    with rig.minio.stopped():
        time.sleep(float(os.environ.get("FAULT_OUTAGE_SECONDS", 60)))


def refuse_requests(rig, random):
    rig.proxy.to_refuse = random.randint(3, 12)
    wait_for(lambda: rig.proxy.to_refuse <= 0, "requests to refuse")


def cut_uploads(rig, random):
    rig.proxy.to_cut = random.randint(1, 5)
    wait_for(lambda: rig.proxy.to_cut <= 0 or rig.keep_a_driver(), "uploads to cut")
    left, rig.proxy.to_cut = rig.proxy.to_cut, 0
    return MISSED if left > 0 else None


def fill_disk(rig, random):
    ballast = rig.disk / "ballast"
    with suppress(OSError), ballast.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    time.sleep(4)  # several save intervals
    ballast.unlink()


def damage_newest(rig, random):
    """Truncates a file of a run's newest resume point, and has the run read it."""
    kill_driver(rig, random)
    wait_for(lambda: not rig.busy_workers(), "the workers to end")
    backend = Store.open(rig.store).backend
    if not (saved := sorted(rig.saved_steps())):
        return MISSED
    task = random.choice(saved)
    point = next(Store.open(rig.store).tasks.resume_points(task))
    keys = [file.key for file in point.all_files()]
    key = random.choice([backend.keys(f"points/{task}")[-1], *keys[-2:]])
    backend.put(key, (backend.get(key) or b"")[:100])
    return None


def collect_garbage(rig, random):
    """With a deleted experiment to free, so that it gives notice and waits for the job."""
    invent(rig.store, seeds([1]), name="unwanted")
    for words in (["delete", "unwanted"], ["gc"]):
        done = command(*words, "--store", rig.store)
        assert done.status == 0, done.stderr
    assert not Store.open(rig.store).backend.keys(f"results/{label(0)['run']}")


def _order(kind, rig, random):
    (order := rig.orders / f"{kind}.order").touch()
    wait_for(lambda: not order.exists() or rig.keep_a_driver(), f"an environment to {kind}")
    with suppress(FileNotFoundError):
        order.unlink()
        return MISSED


ANYWHERE = {
    fault.__name__: fault
    for fault in (
        kill_worker, terminate_worker, kill_node, kill_driver, terminate_driver, second_driver,
        fill_disk, damage_newest, collect_garbage,
    )
} | {
    f"env_{kind}": functools.partial(_order, kind)
    for kind in ("raise", "hang", "crash", "nan", "shape")
}  # fmt: skip
ON_S3 = {fault.__name__: fault for fault in (stop_s3, refuse_requests, cut_uploads)}
ALL = ANYWHERE | ON_S3
