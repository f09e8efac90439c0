"""Printing rows for people and for programs."""

import csv
import json
import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from rlfleet.settings import Json


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def print_rows(rows: Sequence[Json], form: Format) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if form is Format.json:
        print(json.dumps(rows, indent=2))
    elif form is Format.csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(columns)
        writer.writerows([_text(row.get(name)) for name in columns] for row in rows)
    else:
        cells = [columns, *([_text(row.get(name)) for name in columns] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for line in cells:
            print("  ".join(map(str.ljust, line, widths)).rstrip())


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
