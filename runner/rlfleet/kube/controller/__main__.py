"""python -m rlfleet.kube.controller PROFILE"""

import logging
import signal
import sys
import tempfile
from pathlib import Path

from rlfleet.errors import RlfleetError
from rlfleet.kube.api import Cluster
from rlfleet.kube.controller.loop import serve
from rlfleet.kube.profile import load_profile


def main(profile_path: str) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("rlfleet").setLevel(logging.INFO)
    # A container's first process has no default handler. Any step is safe to interrupt.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        profile = load_profile(Path(profile_path))
        serve(Cluster.connect(profile.namespace), profile, Path(tempfile.gettempdir(), "alive"))
    except RlfleetError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
