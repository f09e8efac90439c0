"""Packing tasks into cohorts."""

import heapq
from collections.abc import Callable, Hashable, Sequence

from rlfleet.stages.tasks import Task


def pack(
    tasks: Sequence[Task],
    workers: int,
    most_members: Callable[[Task], int] = lambda task: task.cohort_limit(0),
) -> list[list[Task]]:
    """Cohorts as large as they can be while every worker has as many, the longest first."""
    by_key: dict[tuple[type, Hashable], list[Task]] = {}
    for task in tasks:
        by_key.setdefault((type(task), task.cohort_key()), []).append(task)
    groups = list(by_key.values())
    counts = [-(-len(group) // most_members(group[0])) for group in groups]

    def priority(index: int) -> tuple[float, int]:
        return -_work(groups[index]) / counts[index], index

    splittable = [priority(i) for i, group in enumerate(groups) if counts[i] < len(group)]
    heapq.heapify(splittable)
    for _ in range(-sum(counts) % max(1, workers)):
        if not splittable:
            break
        _, index = heapq.heappop(splittable)
        counts[index] += 1
        if counts[index] < len(groups[index]):
            heapq.heappush(splittable, priority(index))

    cohorts = [
        group[part * len(group) // count : (part + 1) * len(group) // count]
        for group, count in zip(groups, counts, strict=True)
        for part in range(count)
    ]
    return sorted(cohorts, key=_work, reverse=True)


def _work(tasks: Sequence[Task]) -> int:
    return sum(task.budget or 1 for task in tasks)
