"""The settings of the `train` stage, and the runs that they stand for."""

import logging
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import Field

from rlfleet.errors import within
from rlfleet.settings import Json
from rlfleet.stages.agents import AgentChoice, Subject
from rlfleet.stages.base import Breed, Context, Outline, Scope, Stage
from rlfleet.stages.train.memory import check_memory
from rlfleet.stages.train.recipe import Recipe
from rlfleet.stages.train.run import Run, make_run
from rlfleet.stages.train.variants import (
    Layer,
    Variant,
    check_count,
    check_variant,
    combinations,
    make_variant,
)

log = logging.getLogger(__name__)


class Train(Recipe, Stage):
    """Trains agents: one run for each case, point of the grid and seed."""

    cases: tuple[Json, ...] = ()
    """Partial overrides of this block. Mappings merge, and other values replace."""
    grid: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = Field(default_factory=dict)
    """Lists of values for any setting or key of this block. Dots lead into mappings."""
    init: AgentChoice | None = None
    """Agents to continue from. Their `env`, `algorithm` and `params` are the defaults."""

    def check(self, scope: Scope) -> Outline:
        with within("init"):
            parents = self.init.breeds(scope) if self.init else (None,)
        if parents is None:
            return None
        breeds: list[Breed] = []
        checked: set[str] = set()
        runs = 0
        for parent in parents:
            for layers, variant in self._variants(parent, scope):
                if variant is None:
                    return None
                check_count(runs := runs + len(variant.recipe.seeds or [0]))
                if variant.cohort_key not in checked:
                    checked.add(variant.cohort_key)
                    check_variant(variant, layers, scope)
                    check_memory(variant, scope)
                breeds.append(variant.breed)
        return tuple(breeds)

    def plan(self, context: Context) -> Sequence[Run]:
        parents = self.init.subjects(context) if self.init else [None]
        runs = [run for parent in parents for run in self._runs(parent, context.scope)]
        distinct = list({run.id: run for run in runs}.values())
        if len(distinct) < len(runs):
            log.warning(
                "%d runs repeat others, and were merged with them.", len(runs) - len(distinct)
            )
        return distinct

    def _runs(self, parent: Subject | None, scope: Scope) -> Iterator[Run]:
        breed = parent and Breed(parent.env, parent.label["algorithm"], parent.label["params"])
        own_seed = (parent and parent.label["seed"]) or 0
        for _, variant in self._variants(breed, scope):
            assert variant, "a job that runs here can load every algorithm"
            for seed in variant.recipe.seeds or [own_seed]:
                yield make_run(variant, seed, parent, scope)

    def _variants(
        self, parent: Breed | None, scope: Scope
    ) -> Iterator[tuple[list[Layer], Variant | None]]:
        written = {
            key: value for key, value in self.written().items() if key in Recipe.model_fields
        }
        # Sorted, since kubectl and Helm reorder keys and the order of runs should survive that.
        for layers in combinations(self.cases, dict(sorted(self.grid.items()))):
            layers.insert(0, Layer((), written, ()))
            yield layers, make_variant(layers, parent, scope)
