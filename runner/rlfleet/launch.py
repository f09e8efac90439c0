"""A whole job, from a spec to its report."""

from collections.abc import Sequence

from rlfleet.engine.job import Outcome, run_experiment
from rlfleet.engine.pulse import Watcher
from rlfleet.errors import InputError
from rlfleet.spec.experiment import Experiment, Source, load_experiment
from rlfleet.store import Store
from rlfleet.store.store import Location


def load_here(spec: Source, store: Location, overrides: Sequence[str] = ()) -> Experiment:
    """Loads a spec to run on this machine. It opens the store only to fetch a large input."""
    return load_experiment(
        spec, overrides, read_input=lambda sum_: Store.open(store).read_input(sum_)
    )


def launch(
    spec: Source,
    store: Location,
    *,
    workers: int | None,
    overrides: Sequence[str],
    report: bool,
    watcher: Watcher | None = None,
) -> Outcome:
    if workers is not None and workers < 0:
        raise InputError(f"workers should be 0 or more, but is {workers}.")
    experiment = load_here(spec, store, overrides)
    opened = Store.open(store, create=True)
    return run_experiment(experiment, opened, workers, watcher)
