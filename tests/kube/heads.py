"""Puts the submitter through a job's fates on real Ray heads. Run it only under `sealed`."""

import asyncio
import io
import json
import os
import shlex
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path

import psutil
import requests

from rlfleet.engine.embedded import private_environment
from rlfleet.kube import submitter
from rlfleet.kube.outcome import Outcome
from tests.support.programs import wait_for

ADDRESS = "127.0.0.1:8265"


class Head:
    def __init__(self, folder):
        options = ["--num-cpus=0", f"--object-store-memory={100 << 20}", f"--temp-dir={folder}"]
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
        self.process = psutil.Popen([*command, *options], stdout=sys.stderr)
        wait_for(lambda: ask("/api/gcs_healthz"), "the head", every=1)

    def send(self, number):
        for process in (*self.process.children(recursive=True), self.process):
            with suppress(psutil.Error):
                process.send_signal(number)


def ask(path):
    with suppress(requests.RequestException):
        headers = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        return requests.get(f"http://{ADDRESS}{path}", headers=headers, timeout=10)


def status(job):
    return (answer := ask(f"/api/jobs/{job}")) and answer.json()["status"]


def submit(job, entrypoint, **runtime_env):
    request = {"entrypoint": entrypoint, "runtime_env": runtime_env}
    outcome = asyncio.run(submitter.submit(ADDRESS, os.environ["RAY_AUTH_TOKEN"], job, request))
    return outcome.model_dump()


def ending(**outcome):
    return f"echo {shlex.quote(Outcome(**outcome).line())}; exit 1"


def fates(folder):
    def has_job():
        return bool(list(folder.glob("session_latest/logs/job-driver-*")))

    seen, head, background = {}, Head(folder), ThreadPoolExecutor()
    seen["has job"] = [has_job()]
    for job, entrypoint, runtime_env in (
        ("done", "echo héllo", {}),
        ("done", "echo a second submitter only listens", {}),
        ("passing", ending(state="failed", cause="a"), {}),
        ("recurring", ending(state="failed", cause="mine.py:3: b", will_recur=True), {}),
        ("pip", "true", {"pip": ["--no-index", "no-such-simulator"]}),
    ):
        with redirect_stdout(io.StringIO()) as log:
            seen[job] = submit(job, entrypoint, **runtime_env)
        seen[job] |= {"status": status(job), "log": log.getvalue()}
    seen["has job"].append(has_job())

    once = f"test -e {folder}/ran && exit; touch {folder}/ran; {ending(state='interrupted')}"
    drained = background.submit(submit, "drained", once)
    crashed = background.submit(submit, "crashed", "sleep 600")
    wait_for(lambda: (status("drained"), status("crashed")) == ("FAILED", "RUNNING"), "the jobs")
    time.sleep(5)  # as in the head's preStop hook
    submitter._SILENT_SECONDS = 300
    time.sleep(2 * submitter._POLL_SECONDS)
    head.send(signal.SIGKILL)
    head = Head(folder)
    seen["drained"], seen["crashed"] = drained.result(), crashed.result()

    silent = background.submit(submit, "silent", "sleep 600")
    wait_for(lambda: status("silent") == "RUNNING", "the job")
    head.send(signal.SIGSTOP)
    submitter._SILENT_SECONDS = 1
    seen["silent"] = silent.result()
    head.send(signal.SIGKILL)
    return seen


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        os.environ |= private_environment(Path(home)) | {"RAY_USAGE_STATS_REPORT_URL": ""}
        Path(sys.argv[1]).write_text(json.dumps(fates(Path(home))))
