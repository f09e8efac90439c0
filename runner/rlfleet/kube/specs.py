"""Loading a spec that will run on a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rlfleet.documents import read_documents
from rlfleet.errors import Mistake
from rlfleet.spec.experiment import Experiment, load_experiment
from rlfleet.spec.overrides import apply_override


@contextmanager
def for_cluster(path: Path, overrides: Sequence[str]) -> Iterator[Experiment]:
    """Imports none of the user's code. Mistakes raised in the block get their file and line."""
    experiment = load_experiment(path, overrides, local=False)
    try:
        yield experiment
    except Mistake:
        document = next(
            each
            for each in read_documents(path)
            if isinstance(each.data, dict) and each.data.get("kind") == "Experiment"
        )
        for override in overrides:
            apply_override(document, override)
        with document.locating():
            raise
