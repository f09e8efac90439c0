"""The blocks that say which setting won, and how sure that is."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rlfleet.report.blocks import Block, Figure, Table, Text
from rlfleet.report.plots import COLOURS, WIDTH, shared_legend
from rlfleet.report.standings import Place, Standings
from rlfleet.report.statistics import Estimate, performance_profile, probability_of_improvement
from rlfleet.report.tabular import number, plural
from rlfleet.settings import Json

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_SETTINGS_DRAWN, _TASKS_DRAWN = 12, 6
_FEW_SEEDS = 5
_ALL_TASKS = "All tasks"


def interval_text(estimate: Estimate) -> str | None:
    _, low, high = estimate
    return None if low is None or high is None else f"{number(low)} to {number(high)}"


def seeds_text(seeds: int, planned: int) -> str:
    return f"{seeds} of {planned}" if seeds < planned else str(seeds)


def ranking(standings: Standings) -> Iterator[Block]:
    yield Text(" ".join(_verdict(standings)))
    for caveat in _caveats(standings):
        yield Text(caveat, warning=True)
    rankings = dict(list(standings.by_task.items())[:_TASKS_DRAWN])
    caption = (
        f"Interquartile mean (IQM) of the {standings.measure} across seeds, with 95% "
        "stratified-bootstrap intervals. Small dots are single seeds."
    )
    if len(standings.tasks) > 1 and standings.overall:
        rankings = {_ALL_TASKS: standings.overall} | rankings
        caption += " A normalised score runs from 0, a task's worst seed, to 1, its best."
    if len(standings.tasks) > _TASKS_DRAWN or max(map(len, rankings.values())) > _SETTINGS_DRAWN:
        caption += f" At most {_SETTINGS_DRAWN} settings and {_TASKS_DRAWN} tasks are drawn."
    if len(standings) > 1:
        rankings = {title: _finalists(each)[:_SETTINGS_DRAWN] for title, each in rankings.items()}
        height = sum(map(_panel_height, rankings.values()))
        draw = partial(_draw_rankings, rankings, standings)
        yield Figure("ranking", caption, draw, standings.rows(), (WIDTH, height))
    yield Table("ranks", f"Settings ranked by {standings.measure}.", ranking_rows(standings))


def ranking_rows(standings: Standings) -> list[Json]:
    """For people to read."""
    return [
        {
            "Task": row["task"] or f"{_ALL_TASKS} (normalised)",
            "Rank": row["rank"],
            "Setting": row["setting"],
            "IQM": row["iqm"],
            "95% interval": interval_text(Estimate(row["iqm"], row["low"], row["high"])) or "none",
            "Seeds": seeds_text(row["seeds"], row["seeds_planned"]),
            "Note": "stopped early by the search" if row["eliminated"] else None,
        }
        for row in standings.rows()
    ]


def _finalists(places: list[Place]) -> list[Place]:
    return [place for place in places if not place.eliminated] or places


def _verdict(standings: Standings) -> Iterator[str]:
    if not standings.overall:
        for task, places in list(standings.by_task.items())[:_TASKS_DRAWN]:
            yield _winner(places, task, standings.measure)
        return
    tasks, (best, *others) = standings.tasks, standings.overall
    if len(tasks) == 1:
        yield _winner(standings.by_task[tasks[0]], tasks[0], standings.measure)
    else:
        yield _winner(standings.overall, f"{len(tasks)} tasks", "normalised score")
    if others:
        chance = probability_of_improvement(best.scores, others[0].scores)
        if chance.low is not None:
            settled = "" if chance.low > 0.5 else ", so these seeds do not tell the two apart"
            yield (
                f"It beats {others[0].setting} with probability {chance.value:.2f} "
                f"({chance.low:.2f} to {chance.high:.2f}){settled}."
            )


def _winner(places: Sequence[Place], where: str, measure: str) -> str:
    best, interval = places[0], interval_text(places[0].estimate)
    value, seeds = number(best.estimate.value), plural(best.seeds, "seed" if best.task else "run")
    detail = f"IQM of {seeds}, " + (f"95% interval {interval}" if interval else "no interval")
    score = f"a {measure} of {value} ({'one seed, so no interval' if best.seeds == 1 else detail})"
    if len(places) == 1:
        return f"On {where}, {best.setting} has {score}."
    tied = places[1].estimate.value == best.estimate.value and not places[1].eliminated
    place = "ties for first" if tied else "ranks first"
    return f"On {where}, {best.setting} {place} of {len(places)} settings, with {score}."


def _caveats(standings: Standings) -> Iterator[str]:
    places = [place for each in standings.by_task.values() for place in each]
    if missing := sum(place.planned - place.seeds for place in places):
        yield (
            f"The scores leave out {plural(missing, 'run')} that failed, had not finished or "
            "had no return, which may flatter their settings."
        )
    if eliminated := sum(place.eliminated for place in places):
        yield (
            f"The search stopped {plural(eliminated, 'setting')} early. The table lists them "
            "last, with their scores at that point."
        )
    if any(1 < place.seeds < _FEW_SEEDS for place in places):
        yield f"With fewer than {_FEW_SEEDS} seeds, bootstrap intervals are too narrow."


def _wrapped(setting: str) -> str:
    return "\n".join(textwrap.wrap(setting, 36, max_lines=3, placeholder=" …"))


def _height(settings: Sequence[str]) -> float:
    lines = max(_wrapped(setting).count("\n") + 1 for setting in settings)
    return 0.7 + (0.08 + 0.12 * lines) * len(settings)


def _panel_height(places: Sequence[Place]) -> float:
    return _height([place.setting for place in places])


def _draw_rankings(
    rankings: dict[str, list[Place]], standings: Standings, figure: "matplotlib.figure.Figure"
) -> None:
    heights = [_panel_height(places) - 0.65 for places in rankings.values()]
    column = figure.subplots(len(rankings), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, places) in zip(column, rankings.items(), strict=True):
        _draw_intervals(axes, {place.setting: place.estimate for place in places}, standings)
        for position, place in enumerate(places):
            if place.seeds > 1:
                scores = np.concatenate(place.scores)
                heights_ = np.full(len(scores), position)
                axes.plot(scores, heights_, ".", color="#333333", alpha=0.45, markersize=2.5)
        axes.set_title(title, loc="left")
        measure = standings.measure if places[0].task else "normalised score"
        axes.set_xlabel(measure.capitalize())


def _draw_intervals(axes: "Axes", estimates: dict[str, Estimate], standings: Standings) -> None:
    for position, (setting, (value, low, high)) in enumerate(estimates.items()):
        tint = standings.colour(setting)
        if low is None or high is None:
            axes.plot(value, position, "o", color=tint)
        else:
            axes.barh(position, high - low, 0.62, low, color=tint, alpha=0.4, linewidth=0)
            axes.vlines(value, position - 0.36, position + 0.36, color=tint, linewidth=2)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(estimates)), [_wrapped(setting) for setting in estimates])
    axes.set_ylim(len(estimates) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def comparisons(standings: Standings) -> Iterator[Block]:
    """The probability of improvement and, over several tasks, performance profiles."""
    if len(standings.overall) > 1:
        yield _improvement(standings)
        if len(standings.tasks) > 1:
            yield _profiles(standings)


def _improvement(standings: Standings) -> Figure:
    best, *others = standings.overall[:_SETTINGS_DRAWN]
    chances = {
        each.setting: probability_of_improvement(best.scores, each.scores) for each in others
    }

    def draw(figure: "matplotlib.figure.Figure") -> None:
        axes = figure.add_subplot()
        _draw_intervals(axes, chances, standings)
        axes.axvline(0.5, color="#555555", linewidth=0.8, linestyle="--")
        axes.set(xlim=(-0.02, 1.02), xlabel="Probability of improvement")
        title = textwrap.shorten(best.setting, 44, placeholder=" …")
        axes.set_title(f"{title} against", loc="left")

    caption = (
        f"The probability that a seed of {best.setting} scores higher than a seed of each other "
        "setting, averaged over tasks, with 95% intervals. A tie counts as half."
    )
    data = [
        {
            "setting": best.setting,
            "against": setting,
            "probability": value,
            "low": low,
            "high": high,
        }
        for setting, (value, low, high) in chances.items()
    ]
    return Figure("improvement", caption, draw, data, (WIDTH, _height(list(chances))))


def _profiles(standings: Standings) -> Figure:
    thresholds = np.linspace(0, 1, 101)
    profiles = {
        place.setting: performance_profile(place.scores, thresholds)
        for place in standings.overall[: len(COLOURS)]
    }

    def draw(figure: "matplotlib.figure.Figure") -> None:
        axes = figure.add_subplot()
        for setting, (value, low, high) in profiles.items():
            tint = standings.colour(setting)
            axes.step(thresholds, value, where="post", color=tint, label=setting)
            axes.fill_between(
                thresholds, low, high, step="post", color=tint, alpha=0.15, linewidth=0
            )
        axes.set(xlabel="Normalised score τ", ylabel="Share of runs above τ", xlim=(0, 1))
        axes.grid()
        shared_legend(figure, [axes])

    data = [
        {"setting": setting, "threshold": threshold, "share": value, "low": low, "high": high}
        for setting, band in profiles.items()
        for threshold, value, low, high in zip(thresholds, *band, strict=True)
    ]
    caption = f"Performance profiles over {len(standings.tasks)} tasks, with pointwise 95% bands."
    return Figure("profiles", caption, draw, data, (WIDTH, 2.8))
