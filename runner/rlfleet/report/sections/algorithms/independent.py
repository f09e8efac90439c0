"""What the `independent` algorithm adds to its stage's section."""

from functools import partial

from rlfleet.report.sections.teams import team_blocks

section = partial(team_blocks, algorithm="independent")
