"""Reading edge lists as people have them."""

import array
import csv
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlfleet.errors import InputError
from rlfleet.stages.influence.graph import Graph
from rlfleet.text import decode

_UNPACKED_BYTES = 512 << 20
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.0*)?")
_COLUMN_NAME = re.compile(
    r"(source|src|from|start|head|target|dst|dest|destination|to|end|tail|node|vertex|id)"
    r"[ _.-]?(node)?[ _.-]?(id)?|(node|vertex|id)[ _-]?[12ab]",
    re.IGNORECASE,
)

Row = tuple[int, list[str]]  # a line number and its fields


def read_edges(
    data: bytes, source: str, *, directed: bool, weighted: bool = False, header: bool | None = None
) -> Graph:
    """Each line is two ids, and perhaps a weight. Further columns are ignored."""
    rows = _rows(decode(_unpacked(data, source), source))
    opening = list(itertools.islice(rows, 2))
    if opening[1:] and opening[0][1][0] == "" and len(opening[0][1]) > 2:
        # pandas writes its index first, under an empty name.
        rows = ((line, fields[1:]) for line, fields in itertools.chain(opening, rows))
        opening, header = list(itertools.islice(rows, 2)), True
    if opening and (_is_header(opening) if header is None else header):
        del opening[0]
    numbers: dict[str, int] = {}
    ends, weights = array.array("q"), array.array("d")
    for line, fields in itertools.chain(opening, rows):
        if len(fields) < 2 or not (fields[0] and fields[1]):
            raise InputError(f"{source}:{line}: expected two node ids, but found {fields[:2]}.")
        ends.append(numbers.setdefault(fields[0], len(numbers)))
        ends.append(numbers.setdefault(fields[1], len(numbers)))
        if weighted:
            weights.append(_weight(fields, f"{source}:{line}"))
    if not ends:
        raise InputError(f"{source} holds no edges.")
    ids: list[Any] = list(numbers)
    indices = np.array(ends)
    if all(map(_WHOLE_NUMBER.fullmatch, ids)):  # then 7, 07 and 7.0 are one node
        distinct, merged = np.unique(
            [int(each.partition(".")[0]) for each in ids], return_inverse=True
        )
        ids, indices = distinct.tolist(), merged[indices]
    return Graph.of(ids, indices, np.array(weights) if weighted else None, directed)


def _unpacked(data: bytes, source: str) -> bytes:
    if data.startswith(b"PK\3\4"):
        raise InputError(f"{source} is a zip file or a workbook. Save it as CSV, or as plain text.")
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(_UNPACKED_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{source} is a damaged gzip file: {error}.") from None
    if len(data) > _UNPACKED_BYTES:
        raise InputError(f"{source} unpacks to more than the limit of {_UNPACKED_BYTES >> 20} MiB.")
    return data


def _rows(text: str) -> Iterator[Row]:
    separator = None
    for number, match in enumerate(re.finditer(r"^.*$", text, re.MULTILINE), 1):
        line = match[0].partition(" {")[0]  # NetworkX writes an edge's attributes in braces
        if not line.strip(' \t,;"\x1a') or line.lstrip().startswith(("#", "%", "sep=")):
            continue
        if separator is None:
            unquoted = re.sub(r'"[^"]*"', "", line.strip())
            separator = next((each for each in "\t;,|" if each in unquoted), " ")
        if '"' in line:
            fields = next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True))
        elif separator == " " or (separator == "\t" and "\t" not in line):
            fields = line.split()
        else:
            fields = line.rstrip().split(separator)
        yield number, [field.strip() for field in fields]


def _is_header(opening: list[Row]) -> bool:
    first, last = opening[0][1][:2], opening[-1][1][:2]
    if len(first) < 2 or any(map(_WHOLE_NUMBER.fullmatch, first)):
        return False
    return all(map(_WHOLE_NUMBER.fullmatch, last)) or all(map(_COLUMN_NAME.fullmatch, first))


def _weight(fields: list[str], place: str) -> float:
    try:
        weight = float(fields[2])
    except (IndexError, ValueError):
        weight = math.nan
    if not 0 < weight < math.inf:
        raise InputError(f"{place}: expected a positive weight third, but found {fields[2:3]}.")
    return weight
