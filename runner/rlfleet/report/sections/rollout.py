"""The section of a `rollout` stage."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from rlfleet.report.blocks import Block, Media, Text
from rlfleet.report.naming import task_name
from rlfleet.report.tabular import plural, readable
from rlfleet.report.view import StageView
from rlfleet.settings import Json

_VIDEOS_SHOWN = 12


def section(stage: StageView) -> Iterator[Block]:
    yield Text(f"{plural(len(stage.rows), 'episode')} recorded.")
    filmed: dict[str, list[Json]] = {}
    for row in stage.rows:
        if row.get("video"):
            filmed.setdefault(f"{task_name(row)} {stage.setting(row)}", []).append(row)
    # Taken in turn from each setting, and in no order of merit: the best episodes would mislead.
    in_turn = sorted(
        (pair for rows in filmed.values() for pair in enumerate(rows)), key=lambda pair: pair[0]
    )
    for index, (_, row) in enumerate(in_turn[:_VIDEOS_SHOWN], 1):
        caption = f"{stage.title(row)}: return {readable(row['return'])} in {row['length']:,} steps"
        name = f"video-{index}{PurePosixPath(row['video']).suffix}"
        yield Media(name, caption, stage.read(row["video"]))
    if len(in_turn) > _VIDEOS_SHOWN:
        yield Text(f"The table gives the place in the store of all {len(in_turn):,} videos.")
