"""Reading edge lists as people have them."""

import array
import csv
import gzip
import io
import itertools
import math
import re
import unicodedata
import zlib
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from rlfleet.errors import InputError
from rlfleet.stages.influence.graph import Graph
from rlfleet.state import Array
from rlfleet.text import decode

_UNPACKED_BYTES = 512 << 20
_ADVICE = "Start the line with # if it is not an edge."
_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.0*|(\.[0-9]{1,30})?[eE]\+?[01]?[0-9])?")
_NO_VALUE = re.compile(r"n/?a|nan|<na>|null|none|-?inf|[-?.]|#.*", re.IGNORECASE)
_CELL_ERROR = r"#(N/A|REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!)"
_COMMENT = re.compile(rf"\s*(?!{_CELL_ERROR})(#|%|sep=)")
_DECIMAL_COMMA = re.compile(r"(?![1-9][0-9]{0,2},[0-9]{3}$)[0-9]+,[0-9]+")  # 1,500 is ambiguous

_SUFFIX = r"[ _.-]?(node)?[ _.-]?(id)?"
_SOURCE = re.compile(rf"(source|src|from){_SUFFIX}", re.IGNORECASE)
_TARGET = re.compile(rf"(target|dst|dest|destination|to){_SUFFIX}", re.IGNORECASE)
_WEIGHT = re.compile(r"weights?", re.IGNORECASE)
_COLUMN_NAME = re.compile(
    rf"{_SOURCE.pattern}|{_TARGET.pattern}|(start|head|end|tail|node|vertex|id){_SUFFIX}"
    r"|(node|vertex|id)[ _-]?[12ab]",
    re.IGNORECASE,
)

Row = tuple[int, list[str]]  # a line number and its fields


def read_edges(
    data: bytes, source: str, *, directed: bool, weighted: bool = False, header: bool | None = None
) -> Graph:
    """Each line is two ids, and perhaps a weight, unless a header names other columns for them."""
    text = unicodedata.normalize("NFC", decode(_unpacked(data, source), source))
    numbers: dict[str, int] = {}
    lines, ends, weights = array.array("q"), array.array("q"), array.array("d")
    for line, fields in _edge_rows(_rows(text.replace("\xa0", " ")), header):
        if len(fields) < 2 or not (fields[0] and fields[1]):
            raise InputError(
                f"{source}:{line}: expected two node ids, but found {fields[:2]}. {_ADVICE}"
            )
        lines.append(line)
        ends.append(numbers.setdefault(fields[0], len(numbers)))
        ends.append(numbers.setdefault(fields[1], len(numbers)))
        if weighted:
            weights.append(_weight(fields, f"{source}:{line}"))
    if not ends:
        raise InputError(f"{source} holds no edges.")
    ids: list[Any] = list(numbers)
    indices, whole = np.array(ends).reshape(-1, 2), list(map(_whole_number, ids))
    if None not in whole:  # then 7, 07, 7.0 and 7e+00 are one node
        distinct, merged = np.unique(np.array(whole), return_inverse=True)
        ids, indices = distinct.tolist(), merged[indices]
    elif 2 * whole.count(None) < len(ids) and (stray := _first_stray(ids, indices)) is not None:
        found = [ids[index] for index in indices[stray]]
        raise InputError(
            f"{source}:{lines[stray]}: most ids are numbers, but found {found}. {_ADVICE}"
        )
    return Graph.of(ids, indices, np.array(weights) if weighted else None, directed)


def _whole_number(text: str) -> int | None:
    """NumPy and R write whole numbers with exponents too."""
    if not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text)
    return int(number) if number == int(number) and abs(number) < 10**18 else None


def _first_stray(ids: list[str], edges: Array) -> int | None:
    """The first row that has a missing value, or that is a header below a title."""
    missing, is_name = (
        np.array([bool(pattern.fullmatch(each)) for each in ids])[edges]
        for pattern in (_NO_VALUE, _COLUMN_NAME)
    )
    strays = np.flatnonzero(missing.any(axis=1) | is_name.all(axis=1))
    return int(strays[0]) if len(strays) else None


def _edge_rows(rows: Iterator[Row], header: bool | None) -> Iterator[Row]:
    """Without the header, and with the source, the target and the weight first."""
    opening = list(itertools.islice(rows, 2))
    if opening[1:] and opening[0][1][0] == "" and len(opening[0][1]) > 2:
        # pandas writes its index first, under an empty name.
        rows = ((line, fields[1:]) for line, fields in itertools.chain(opening, rows))
        opening, header = list(itertools.islice(rows, 2)), True
    if not opening:
        return
    names, columns = opening[0][1], _named_columns(opening)
    if header is None:
        header = bool(columns) or _is_header(opening)
    if not header:
        yield from itertools.chain(opening, rows)
        return
    for line, fields in itertools.chain(opening, rows):
        if fields != names:  # files that were joined repeat their header
            padded = fields + [""] * (len(names) + 1 - len(fields))
            yield line, [padded[index] for index in columns] or fields


def _named_columns(opening: list[Row]) -> list[int]:
    """Those of the source, the target and the weight, if the first row names the first two."""
    names = opening[0][1]
    sources, targets, weights = (
        [index for index, name in enumerate(names) if pattern.fullmatch(name)]
        for pattern in (_SOURCE, _TARGET, _WEIGHT)
    )
    # Where spaces part the fields, a name such as `From Node` falls in two, and shifts the rest.
    is_split = len(names) > len(opening[-1][1]) and "".join(names[1:2]).lower() in ("node", "id")
    if len(sources) != 1 or len(targets) != 1 or is_split:
        return []
    return [*sources, *targets, weights[0] if weights else max(sources + targets) + 1]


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
        if not line.strip(' \t,;"\x1a') or _COMMENT.match(line):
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
    if len(first) < 2 or any(map(_NUMBER.fullmatch, first)):
        return False
    return all(map(_NUMBER.fullmatch, last)) or all(map(_COLUMN_NAME.fullmatch, first))


def _weight(fields: list[str], place: str) -> float:
    text = fields[2] if fields[2:] else ""
    try:
        weight = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        weight = math.nan
    if not 0 < weight < math.inf:
        raise InputError(f"{place}: expected a positive weight such as 1.5, but found {text!r}.")
    return weight
